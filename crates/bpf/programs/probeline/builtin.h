// What the built-in programs share. It declares the little that they need of the kernel, so they
// compile with no vmlinux.h; libbpf finds the real offsets when it loads them.
#pragma once

#include <stdbool.h>

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef int __s32;
typedef unsigned int __u32, __be32, __wsum;
typedef long long __s64;
typedef unsigned long long __u64;

#define RELOCATED __attribute__((preserve_access_index))

#ifdef __TARGET_ARCH_arm64
struct user_pt_regs {
	__u64 regs[31], sp, pc;
} RELOCATED;

struct pt_regs {
	__u64 regs[31], pstate;
	int syscallno;
} RELOCATED;

#define RETURN_ADDRESS_SIZE 0
#else
struct pt_regs {
	unsigned long ax, bx, cx, dx, si, di, bp, sp, r8, r9, r10, orig_ax, ip, cs;
} RELOCATED;

#define RETURN_ADDRESS_SIZE 8
#endif

struct thread_info {
	unsigned long flags;
	__u32 status, cpu;
} RELOCATED;

struct mm_struct {
	unsigned long arg_start, arg_end, env_end;
} RELOCATED;

struct task_struct {
	struct thread_info thread_info;
	struct mm_struct *mm;
	struct files_struct *files;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	unsigned long nvcsw, nivcsw;
	unsigned int flags, __state;
	int pid, tgid;
} RELOCATED;

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_LRU_HASH = 9,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
};

#define BPF_ANY 0
#define BPF_NOEXIST 1
#define BPF_F_NO_PREALLOC 1
#define BPF_F_CURRENT_CPU 0xffffffffULL
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The events that the program could not keep track of. probeline reports them.
__u64 dropped;

static __always_inline int drop(void)
{
	__sync_fetch_and_add(&dropped, 1);
	return 0;
}

// Keeps later reads behind earlier writes. clang would turn an addition of a constant zero into an
// operation that old kernels lack.
static __always_inline void order_memory(__u64 *any)
{
	__u64 zero = 0;

	barrier_var(zero);
	__sync_fetch_and_add(any, zero);
}

// Whether -C has this CPU. The programs of an object that asks run on every CPU, so that they can
// follow a thread that moves. probeline puts its own code in the place of the call.
static bool (*const is_recorded_cpu)(void) = (void *)0x63707500;

#define MAP(name, kind, key_type, value_type, entries) \
	struct { \
		__uint(type, BPF_MAP_TYPE_##kind); \
		__uint(max_entries, entries); \
		__type(key, key_type); \
		__type(value, value_type); \
	} name SEC(".maps")

#include <probeline/kernel_calls.h>

// The map through which emit() writes samples. The pointer puts the payload's type into BTF.
#define EVENTS(payload) \
	payload *unused_payload; \
	MAP(events, PERF_EVENT_ARRAY, int, int, 0)

// Puts another payload's type into BTF.
#define ALSO_SENT(name) struct name *unused_##name

#define emit(ctx, event) \
	bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, event, sizeof(*(event)))

// Slot i counts the values from 2^i up to 2^(i+1).
#define HISTOGRAM(name) MAP(name, ARRAY, __u32, __u64, 64)

static __always_inline void count_in(void *histogram, __u64 value)
{
	__u32 slot = 0;

	for (int bits = 32; bits; bits /= 2)
		if (value >> (slot + bits))
			slot += bits;
	__u64 *count = bpf_map_lookup_elem(histogram, &slot);
	if (count)
		__sync_fetch_and_add(count, 1);
}

// Shows that a text was cut, by ending its array with "...".
#define mark_cut(text) __builtin_memcpy(text + sizeof(text) - 4, "...", 4)
