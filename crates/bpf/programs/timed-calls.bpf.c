// Hands the time of each call to a tally. It stands in for latency when totals are made by key.
#include <probeline/unfinished.h>

SEC("kprobe")
int on_entry(struct pt_regs *ctx)
{
	struct call call = entered_call(ctx);

	start_call(ctx, &call);
	return 0;
}

// The result is one more than the time, since zero selects nothing.
SEC("kretprobe")
__u64 on_return(struct pt_regs *ctx)
{
	struct call call = returning_call(ctx);
	__u64 latency_ns, caller;

	return end_call(ctx, &call, &latency_ns, &caller) ? latency_ns + 1 : 0;
}

// Such calls are only counted.
static __always_inline void
report_unfinished(void *ctx, const struct call *call, __u64 caller, __u64 latency_ns)
{
}
