// A sample for each call of a function that takes min_ns or longer.
#include <probeline/calls.h>

const volatile __u64 min_ns = 1000000;

struct event {
	__u64 latency_ns;
	long result;
};

EVENTS(struct event);

SEC("kprobe")
int on_entry(struct pt_regs *ctx)
{
	start_call(ctx);
	return 0;
}

SEC("kretprobe")
int on_return(struct pt_regs *ctx)
{
	struct event event = { .result = PT_REGS_RC(ctx) };

	if (end_call(ctx, &event.latency_ns) && event.latency_ns >= min_ns)
		emit(ctx, &event);
	return 0;
}
