// Lets probeline look at threads that are not running, and so cannot report themselves.
//
// A program that includes this first defines on_thread(). probeline runs the iterator when a
// recording starts or stops, and now and then for a trigger.
#pragma once

#include <probeline/builtin.h>

enum request {
	// Describe every thread.
	LIST_ALL,
	// Describe the threads whose open wait has passed its threshold.
	LIST_OVERDUE,
	// Describe the chosen threads, with their stacks and their open waits.
	SAMPLE,
	// The same, and end those waits, since the recording stops.
	END,
	// Take the chosen threads' present waits to begin now, since the recording starts.
	BEGIN,
	// Drop every thread's open wait.
	FORGET,
};

enum { PF_EXITING = 0x4, PF_IO_WORKER = 0x10 };

#define MOST_THREADS (1 << 22)
#define MOST_FRAMES 127

struct orders {
	enum request request;
	// A bit for each of the kernel's thread ids.
	__u8 chosen[MOST_THREADS / 8];
};

// probeline's struct `Thread` has the same layout.
struct thread {
	// The kernel's process id and thread id, and those in the recorder's pid namespace.
	__u64 pid_tgid;
	__u32 pid, tid;
	// When its open wait began, or 0. The payload is that wait's sample, if it has one.
	__u64 since;
	__u8 payload[40];
	__u32 payload_size;
	__u32 cpu;
	bool is_on_cpu, is_in_user_space, is_32_bit, has_stacks;
	__u32 kernel_stack_size;
};

// These follow a thread that has stacks.
struct stacks {
	__u64 user_registers[34];
	__u64 kernel_stack[MOST_FRAMES];
};

MAP(thread_orders, ARRAY, __u32, struct orders, 1);
MAP(thread_stacks, PERCPU_ARRAY, __u32, struct stacks, 1);

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct pid_namespace {
	struct ns_common ns;
} RELOCATED;

struct upid {
	int nr;
	struct pid_namespace *ns;
} RELOCATED;

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

struct bpf_iter_meta {
	struct seq_file *seq;
} RELOCATED;

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
} RELOCATED;

static __always_inline void on_thread(struct task_struct *task, enum request request,
				      struct thread *thread);

#define set_payload(thread, event) \
	(__builtin_memcpy((thread)->payload, event, sizeof(*(event))), \
	 (thread)->payload_size = sizeof(*(event)))

struct task_struct___running {
	int on_cpu;
} RELOCATED;

// The member is an int or a byte, and libbpf adapts a plain read only to another unsigned size.
static __always_inline bool is_on_cpu(struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD_PROBED((struct task_struct___running *)task, on_cpu);
}

// How often a thread has left a CPU. While that stays the same, one that is off its CPU has not run.
static __always_inline __u64 switches_of(struct task_struct *task)
{
	return FIELD(task, nvcsw) + FIELD(task, nivcsw);
}

#ifdef __TARGET_ARCH_arm64
#define USER_REGISTERS_SIZE (34 * 8)
#define runs_32_bit_code(registers) (FIELD(registers, pstate) & 0x10) // PSR_MODE32_BIT
#else
#define USER_REGISTERS_SIZE (21 * 8)
#define runs_32_bit_code(registers) ((__u16)FIELD(registers, cs) == 0x23) // __USER32_CS
#endif

static __always_inline struct upid *number_at(struct pid *pid, __u32 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

// The number that a task has in the pid namespace of the thread that reads the iterator.
static __always_inline __u32 own_number(struct pid *pid)
{
	struct upid *own = number_at(pid, FIELD(FIELD(current_task(), thread_pid), level));

	return BPF_CORE_READ(own, nr);
}

SEC("?iter/task")
int visit_thread(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	__u32 zero = 0;
	struct orders *orders = bpf_map_lookup_elem(&thread_orders, &zero);
	struct stacks *stacks = bpf_map_lookup_elem(&thread_stacks, &zero);

	if (!task || !orders || !stacks || FIELD(task, flags) & PF_EXITING)
		return 0;
	enum request request = orders->request;
	__u32 id = FIELD(task, pid);
	bool is_chosen = orders->chosen[id / 8 % sizeof(orders->chosen)] >> id % 8 & 1;
	bool has_stacks = request == SAMPLE || request == END;
	if (!is_chosen && (has_stacks || request == BEGIN))
		return 0;

	struct thread thread = {
		.pid_tgid = (__u64)FIELD(task, tgid) << 32 | id,
		.is_on_cpu = is_on_cpu(task),
		.has_stacks = has_stacks,
	};
	on_thread(task, request, &thread);
	if (request == BEGIN || request == FORGET || (request == LIST_OVERDUE && !thread.payload_size))
		return 0;
	thread.pid = own_number(BPF_CORE_READ(task, group_leader, thread_pid));
	thread.tid = own_number(BPF_CORE_READ(task, thread_pid));
	thread.cpu = cpu_of(task);
	if (has_stacks) {
		struct pt_regs *registers = user_registers_of(task);
		long size = bpf_get_task_stack(task, stacks->kernel_stack, sizeof(stacks->kernel_stack), 0);

		thread.kernel_stack_size = size > 0 ? size : 0;
		thread.is_in_user_space = FIELD(task, mm) && !(FIELD(task, flags) & PF_IO_WORKER);
		thread.is_32_bit = runs_32_bit_code(registers);
		bpf_probe_read_kernel(stacks->user_registers, USER_REGISTERS_SIZE, registers);
	}
	bpf_seq_write(ctx->meta->seq, &thread, sizeof(thread));
	if (has_stacks)
		bpf_seq_write(ctx->meta->seq, stacks, sizeof(*stacks));
	return 0;
}
