// Reports the calls that a thread is still in when it exits, as a hung program's are at Ctrl-C.
//
// A program that includes this defines report_unfinished().
#pragma once

#include <probeline/calls.h>
#include <probeline/threads.h>

static __always_inline void
report_unfinished(void *ctx, const struct call *call, __u64 caller, __u64 latency_ns);

// Calls are kept in a hash, which probeline reads by itself.
static __always_inline void on_thread(struct task_struct *task, enum request request,
				      struct thread *thread)
{
}

// Whether the running thread's stack still has the call. An exception or longjmp leaves no other sign.
static __always_inline bool is_on_stack(const struct call *call, const struct call_start *start)
{
	struct pt_regs *registers = user_registers_of(current_task());

	if (!is_user_address(call->function))
		return true;
	if (!has_goroutines && PT_REGS_SP_CORE(registers) > call->stack_pointer)
		return false;
#ifdef __TARGET_ARCH_arm64
	if (has_goroutines)
		return true;
	// The return address is in its register or, as each function saves it, in a frame record.
	__u64 record[2] = { PT_REGS_FP_CORE(registers), PT_REGS_RET_CORE(registers) };
	for (int depth = 0; depth < MOST_FRAMES; depth++) {
		if ((record[1] ^ start->return_address) << 16 == 0)
			return true;
		if (record[0] >= call->stack_pointer ||
		    bpf_probe_read_user(record, sizeof(record), (void *)record[0]))
			break;
	}
	return false;
#else
	__u64 return_address = 0, slot = call->stack_pointer;

	if (has_goroutines)
		slot = stack_end_of(call->goroutine) - slot;
	bpf_probe_read_user(&return_address, 8, (void *)slot);
	return return_address == start->return_address;
#endif
}

static __always_inline long
end_own_call(void *map, const struct call *call, struct call_start *start, void **ctx)
{
	if (start->pid_tgid != bpf_get_current_pid_tgid())
		return 0;
	__u64 latency_ns = bpf_ktime_get_ns() - start->time;
	__u64 caller = start->return_address;
	// The table's own copy goes with the claim.
	struct call ended = *call;
	bool is_open = is_on_stack(call, start);

	if (!claim_call(call, start))
		return 0;
	if (!is_open) {
		count_unfinished(left_without_returning);
	} else if (is_recorded_cpu()) {
		count_unfinished(thread_exited);
		report_unfinished(*ctx, &ended, caller, latency_ns);
	}
	return 0;
}

#ifdef FALLBACKS
// False once the list has ended. The verifier checks a global function only once.
__noinline int end_innermost_call(struct pt_regs *ctx)
{
	struct call *innermost = find_for(current_task(), &innermost_calls);

	if (!innermost)
		return false;
	struct call call = *innermost;
	struct call_start *start = bpf_map_lookup_elem(&call_starts, &call);
	if (!start)
		return false;
	*innermost = start->outer;
	end_own_call(0, &call, start, (void **)&ctx);
	return true;
}

#define MOST_OPEN_CALLS 1024
#define end_own_calls(ctx) \
	_Pragma("nounroll") for (int turn = 0; turn < MOST_OPEN_CALLS && end_innermost_call(ctx); turn++)
#else
#define end_own_calls(ctx) bpf_for_each_map_elem(&call_starts, end_own_call, &ctx, 0)
#endif

// The thread still has its memory here, so a sample shows where it was.
SEC("kprobe/do_exit")
int on_exit(struct pt_regs *ctx)
{
	if (*open_calls_of(bpf_get_current_pid_tgid()))
		end_own_calls(ctx);
	return 0;
}
