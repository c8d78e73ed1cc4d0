// Times calls from a probe at a function's entry to one at its return.
#pragma once

#include <probeline/builtin.h>

// The stack pointer tells apart the calls that one thread has under way.
struct call {
	__u64 thread;
	__u64 stack_word;
};

MAP(call_starts, HASH, struct call, __u64, 32768);

static inline void start_call(struct pt_regs *ctx)
{
	struct call call = { bpf_get_current_pid_tgid(), PT_REGS_SP(ctx) / 8 };
	__u64 now = bpf_ktime_get_ns();

	if (bpf_map_update_elem(&call_starts, &call, &now, BPF_NOEXIST) == 0)
		return;
	// Either the map is full, or an earlier call from this spot was never seen to return.
	drop();
	bpf_map_update_elem(&call_starts, &call, &now, BPF_ANY);
}

// False if the call began before the recording, or was dropped.
static inline bool end_call(struct pt_regs *ctx, __u64 *latency_ns)
{
	__u64 now = bpf_ktime_get_ns();
	__u64 stack = PT_REGS_SP(ctx);

#ifdef __TARGET_ARCH_x86
	stack--; // back into the return address, which has been popped
#endif
	struct call call = { bpf_get_current_pid_tgid(), stack / 8 };
	__u64 *start = bpf_map_lookup_elem(&call_starts, &call);
	if (!start)
		return false;
	*latency_ns = now - *start;
	bpf_map_delete_elem(&call_starts, &call);
	return true;
}
