// Times calls from a probe at a function's entry to one at its return.
#pragma once

#include <probeline/builtin.h>

// probeline reads these two structs, and has its own with the same layout.
//
// The stack pointer tells apart the calls that a process has under way, even in coroutines that
// move between threads. After a tail call, two functions share one.
//
// Go moves a goroutine's stack as it grows, so there each pointer into the stack is kept as its
// distance from the stack's end.
struct call {
	__u64 process;
	__u64 stack_pointer;
	__u64 function;
	__u64 goroutine;
};

// probeline sets this for functions that Go has compiled.
const volatile bool has_goroutines = false;
// probeline sets this if a call is the span between two events. A thread is in one at a time.
const volatile bool is_span = false;

#define SPAN (~0ULL)

struct call_start {
	__u64 time;
	__u64 pid_tgid;
	__u64 return_address;
	__u64 frame_pointer;
#ifdef FALLBACKS
	// The call that its thread had open before it. probeline reads only the members above.
	struct call outer;
#endif
};

MAP(call_starts, HASH, struct call, struct call_start, 32768);

#ifdef FALLBACKS
// A program cannot walk over a map, so each thread's open calls are a list that starts here.
THREAD_MAP(innermost_calls, struct call);

// Takes a call out of the running thread's list. With coroutines it need not be the innermost.
static __always_inline void unlink_call(const struct call *call, const struct call_start *start)
{
	enum { MOST_STEPS = 16 };
	struct call *link = find_for(current_task(), &innermost_calls);

	for (int step = 0; link && step < MOST_STEPS; step++) {
		if (link->stack_pointer == call->stack_pointer && link->function == call->function &&
		    link->goroutine == call->goroutine) {
			*link = start->outer;
			return;
		}
		struct call_start *inner = bpf_map_lookup_elem(&call_starts, link);
		link = inner ? &inner->outer : 0;
	}
}
#endif

enum unfinished { left_without_returning, thread_exited, still_running };

MAP(unfinished_calls, HASH, enum unfinished, __u64, 3);

// How many calls the threads with these ids have open. A thread that exits with none is quickly done.
#define THREAD_BUCKETS 4096
__s64 open_calls[THREAD_BUCKETS];

#define is_user_address(address) ((__s64)(address) >= 0)

static __always_inline __s64 *open_calls_of(__u64 pid_tgid)
{
	return &open_calls[pid_tgid % THREAD_BUCKETS];
}

static __always_inline void count_unfinished(enum unfinished cause)
{
	__u64 zero = 0;

	bpf_map_update_elem(&unfinished_calls, &cause, &zero, BPF_NOEXIST);
	__u64 *count = bpf_map_lookup_elem(&unfinished_calls, &cause);
	if (count)
		__sync_fetch_and_add(count, 1);
}

// Go's description of a goroutine starts with the bounds of its stack. Zero if it cannot be read.
static __always_inline __u64 stack_end_of(__u64 goroutine)
{
	__u64 end;

	bpf_probe_read_user(&end, sizeof(end), (void *)goroutine + 8);
	return end;
}

// The call whose return address is `popped` bytes below the stack pointer.
static __always_inline struct call call_at(struct pt_regs *ctx, __u64 popped)
{
	__u64 pid_tgid = bpf_get_current_pid_tgid();

	if (is_span)
		return (struct call){ pid_tgid >> 32, pid_tgid, SPAN };
	struct call call = { pid_tgid >> 32, PT_REGS_SP(ctx) - popped, bpf_get_func_ip(ctx) };
	if (has_goroutines) {
#ifdef __TARGET_ARCH_arm64
		call.goroutine = ((__u64 *)ctx)[28];
#else
		call.goroutine = ((__u64 *)ctx)[1]; // This is r14.
#endif
		call.stack_pointer = stack_end_of(call.goroutine) - call.stack_pointer;
	}
	return call;
}

#define entered_call(ctx) call_at(ctx, 0)
#define returning_call(ctx) call_at(ctx, RETURN_ADDRESS_SIZE)

static __always_inline void note_frame(struct pt_regs *ctx, const struct call *call, struct call_start *start)
{
	start->frame_pointer = PT_REGS_FP(ctx);
#ifdef __TARGET_ARCH_arm64
	start->return_address = PT_REGS_RET(ctx);
#else
	if (is_user_address(call->function))
		bpf_probe_read_user(&start->return_address, 8, (void *)PT_REGS_SP(ctx));
#ifdef FALLBACKS
	else
		bpf_probe_read_kernel(&start->return_address, 8, (void *)PT_REGS_SP(ctx));
#endif
#endif
	if (has_goroutines)
		start->frame_pointer = stack_end_of(call->goroutine) - start->frame_pointer;
}

static __always_inline void start_call(struct pt_regs *ctx, const struct call *call)
{
	__u64 pid_tgid = bpf_get_current_pid_tgid();
	struct call_start start = { .pid_tgid = pid_tgid };

	if (!is_span)
		note_frame(ctx, call, &start);
	struct call_start *abandoned = bpf_map_lookup_elem(&call_starts, call);
	if (abandoned) {
		__sync_fetch_and_add(open_calls_of(abandoned->pid_tgid), -1);
		count_unfinished(left_without_returning);
	}
#ifdef FALLBACKS
	struct call *innermost = create_for(current_task(), &innermost_calls);
	if (!innermost) {
		drop();
		return;
	}
	if (abandoned)
		unlink_call(call, abandoned);
	start.outer = *innermost;
#endif
	start.time = bpf_ktime_get_ns();
	if (bpf_map_update_elem(&call_starts, call, &start, BPF_ANY)) {
		drop();
		return;
	}
	__sync_fetch_and_add(open_calls_of(pid_tgid), 1);
#ifdef FALLBACKS
	*innermost = *call;
#endif
}

// Takes a call out of the table. False if probeline has ended it first, since only one of us may report it.
static __always_inline bool claim_call(const struct call *call, const struct call_start *start)
{
	enum { ENOENT = 2 };

	__sync_fetch_and_add(open_calls_of(start->pid_tgid), -1);
	// Newer kernels give up on a lock that they cannot get in time, so that is tried once more.
	int error = bpf_map_delete_elem(&call_starts, call);
	if (error && error != -ENOENT)
		error = bpf_map_delete_elem(&call_starts, call);
	return error != -ENOENT;
}

// False if the call began before the recording, was dropped, or ends on a CPU that is not recorded.
// `caller` becomes the return address, or 0 under fexit.
static __always_inline bool
end_call(struct pt_regs *ctx, const struct call *call, __u64 *latency_ns, __u64 *caller)
{
	__u64 now = bpf_ktime_get_ns();
	struct call_start *start = bpf_map_lookup_elem(&call_starts, call);
	if (!start)
		return false;
	*latency_ns = now - start->time;
	*caller = is_span ? 0 : PT_REGS_IP(ctx);
#ifdef FALLBACKS
	// An old kernel's kretprobe shows its own trampoline.
	if (*caller && !is_user_address(call->function))
		*caller = start->return_address;
	unlink_call(call, start);
#endif
	return claim_call(call, start) && is_recorded_cpu();
}
