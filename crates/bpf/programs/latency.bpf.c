// A histogram of the time that a function's calls take.
#include <probeline/unfinished.h>

HISTOGRAM(latency);
// The time so far of the calls that did not return.
HISTOGRAM(latency_unfinished);

SEC("kprobe")
int on_entry(struct pt_regs *ctx)
{
	struct call call = entered_call(ctx);

	start_call(ctx, &call);
	return 0;
}

SEC("kretprobe")
int on_return(struct pt_regs *ctx)
{
	struct call call = returning_call(ctx);
	__u64 latency_ns, caller;

	if (end_call(ctx, &call, &latency_ns, &caller))
		count_in(&latency, latency_ns);
	return 0;
}

static __always_inline void
report_unfinished(void *ctx, const struct call *call, __u64 caller, __u64 latency_ns)
{
	count_in(&latency_unfinished, latency_ns);
}
