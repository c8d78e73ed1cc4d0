// What the built-in programs ask of the kernel, where an old kernel must be asked in another way.
//
// Each program is compiled twice. With FALLBACKS defined, it uses only what Linux 5.10 has, and
// only the kernel's own BTF where nothing else will do.
#pragma once

struct task_struct___old {
	long state;
	unsigned int cpu;
} RELOCATED;

struct vm_struct {
	unsigned long size;
	unsigned int nr_pages;
} RELOCATED;

struct task_struct___stack {
	void *stack;
	struct vm_struct *stack_vm_area;
} RELOCATED;

#ifndef FALLBACKS

#define TRACEPOINT(name) SEC("tp_btf/" #name)

// Reads a member of one of the kernel's structs.
#define FIELD(pointer, member) ((pointer)->member)

#define current_task() bpf_get_current_task_btf()
#define user_registers_of(task) ((struct pt_regs *)bpf_task_pt_regs(task))

// The state in which sched_switch's task leaves its CPU.
#define leaving_state(ctx, task) ((unsigned int)(ctx)[3])

// A value for each thread. It starts as zero, and goes away with its thread.
#define THREAD_MAP(name, value_type) \
	struct { \
		__uint(type, BPF_MAP_TYPE_TASK_STORAGE); \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__type(key, int); \
		__type(value, value_type); \
	} name SEC(".maps")

#define find_for(task, map) bpf_task_storage_get(map, task, 0, 0)
#define create_for(task, map) bpf_task_storage_get(map, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE)

// Reads a member of a thread's value and makes it zero. Of two that try at once, one gets zero.
// Afterwards the value is no longer to be used.
#define take_from(task, map, value, member) __sync_lock_test_and_set(&(value)->member, 0)

// Starts the definition of a loop's body, which has `index` and `s`, and ends the loop by returning
// 1. `s` must be the value of the per-CPU array `map` whose key is `s->key`.
#define LOOP_BODY(name, map, type) \
	static __always_inline long name##_body(__u32 index, type *s); \
	static long name(__u32 index, type **shared) \
	{ \
		return name##_body(index, *shared); \
	} \
	static __always_inline long name##_body(__u32 index, type *s)

#define repeat(most, body, s) \
	({ \
		void *shared = s; \
		bpf_loop(most, body, &shared, 0); \
	})

#else

#define TRACEPOINT(name) SEC("raw_tp/" #name)

#define FIELD(pointer, member) \
	({ \
		__auto_type base = pointer; \
		BPF_CORE_READ(base, member); \
	})

#define current_task() ((struct task_struct *)bpf_get_current_task())

// They lie at the top of the task's kernel stack, whose area also has a guard page.
static __always_inline struct pt_regs *user_registers_of(struct task_struct *task)
{
	struct task_struct___stack *own = (void *)task;
	__u64 size = 16384;

	if (bpf_core_field_exists(own->stack_vm_area)) {
		struct vm_struct *area = FIELD(own, stack_vm_area);
		__u64 pages = FIELD(area, nr_pages);

		if (pages)
			size = FIELD(area, size) / (pages + 1) * pages;
	}
	void *top = FIELD(own, stack) + size;
#ifndef __TARGET_ARCH_arm64
	// The last register is the stack segment, which is never zero. A kernel that is built for FRED
	// has two words of padding behind it, of which the second is always zero.
	__u16 segment = 0;

	bpf_probe_read_kernel(&segment, sizeof(segment), top - 8);
	if (!segment)
		top -= 16;
#endif
	return top - bpf_core_type_size(struct pt_regs);
}

#define leaving_state(ctx, task) state_bits_of(task)

// The key is the task's address. The variable tells probeline to delete it when the task is freed.
#define THREAD_MAP(name, value_type) \
	const volatile bool name##__is_by_task = true; \
	MAP(name, HASH, __u64, value_type, 65536)

#define find_for(task, map) bpf_map_lookup_elem(map, &(__u64){ (__u64)(task) })

#define create_for(task, map) \
	({ \
		typeof((map)->value) found = find_for(task, map); \
		if (!found) { \
			static const __u64 zeros[(sizeof(*found) + 7) / 8]; \
			bpf_map_update_elem(map, &(__u64){ (__u64)(task) }, zeros, BPF_NOEXIST); \
			found = find_for(task, map); \
		} \
		found; \
	})

#define take_from(task, map, value, member) \
	({ \
		__u64 taken = (value)->member; \
		bpf_map_delete_elem(map, &(__u64){ (__u64)(task) }) == 0 ? taken : 0; \
	})

// The verifier checks a global function only once, but such a function accepts only numbers.
#define LOOP_BODY(name, map, type) \
	static __always_inline long name##_body(__u32 index, type *s); \
	__noinline int name(__u32 index, __u32 key) \
	{ \
		type *s = bpf_map_lookup_elem(&map, &key); \
		return !s || name##_body(index, s); \
	} \
	static __always_inline long name##_body(__u32 index, type *s)

#define repeat(most, body, s) \
	_Pragma("nounroll") for (__u32 turn = 0; turn < (most) && !body(turn, (s)->key); turn++)

#endif

static __always_inline unsigned int state_bits_of(struct task_struct *task)
{
	if (bpf_core_field_exists(task->__state))
		return FIELD(task, __state);
	return FIELD((struct task_struct___old *)task, state);
}

static __always_inline __u32 cpu_of(struct task_struct *task)
{
	if (bpf_core_field_exists(task->thread_info.cpu))
		return FIELD(task, thread_info.cpu);
	return FIELD((struct task_struct___old *)task, cpu);
}
