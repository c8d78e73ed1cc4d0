// A histogram of the time that a function's calls take.
#include <probeline/calls.h>

HISTOGRAM(latency);

SEC("kprobe")
int on_entry(struct pt_regs *ctx)
{
	start_call(ctx);
	return 0;
}

SEC("kretprobe")
int on_return(struct pt_regs *ctx)
{
	__u64 latency_ns;

	if (end_call(ctx, &latency_ns))
		count_in(&latency, latency_ns);
	return 0;
}
