// A histogram of the time that a function's calls take.
#include <probeline/unfinished.h>

HISTOGRAM(latency);
// The time so far of the calls that did not return.
HISTOGRAM(latency_unfinished);

SEC("kprobe")
int on_entry(struct pt_regs *ctx)
{
	start_call(ctx);
	return 0;
}

SEC("kretprobe")
int on_return(struct pt_regs *ctx)
{
	__u64 latency_ns, caller;

	if (end_call(ctx, &latency_ns, &caller))
		count_in(&latency, latency_ns);
	return 0;
}

static __always_inline void report_unfinished(void *ctx, __u64 latency_ns)
{
	count_in(&latency_unfinished, latency_ns);
}
