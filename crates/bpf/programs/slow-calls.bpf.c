// A sample for each call of a function that takes min_ns or longer.
#include <probeline/unfinished.h>

const volatile __u64 min_ns = 1000000;
// probeline sets this when it places the probes itself, and so knows each function's result type.
const volatile bool is_built_in = false;

// What probeline then passes in the second argument's register.
enum result_type { NO_RESULT, SIGNED, UNSIGNED, POINTER };

// A reader tells payloads apart by their sizes, so each has one of its own.
struct no_result {
	__u64 latency_ns;
};

struct event {
	__u64 latency_ns;
	long result;
};

struct unsigned_result {
	__u64 latency_ns;
	unsigned long result;
	long : 64;
};

struct pointer_result {
	__u64 latency_ns;
	void *result;
	long : 64;
	long : 64;
};

struct unfinished_call {
	__u64 latency_ns;
	bool unfinished;
	long : 64;
	long : 64;
	long : 64;
};

EVENTS(struct event);
ALSO_SENT(no_result);
ALSO_SENT(unsigned_result);
ALSO_SENT(pointer_result);
ALSO_SENT(unfinished_call);

#ifdef KEEPS_ARGUMENTS
#include <probeline/arguments.h>
#else
#define keep_arguments(call, has_failed)
#define emit_with_arguments(ctx, call, event, size, addresses) false
#define forget_arguments(call)
#endif

// Sends a payload, and behind it the function and its caller. probeline takes those off again, and
// makes the stack start at the caller.
#define emit_with_caller(ctx, call, type, function, caller, ...) \
	do { \
		struct { \
			struct type event; \
			__u64 addresses[2]; \
		} sent; \
		__builtin_memset(&sent, 0, sizeof(sent)); \
		sent.event.latency_ns = latency_ns; \
		__VA_ARGS__; \
		sent.addresses[0] = function; \
		sent.addresses[1] = caller; \
		if (!emit_with_arguments(ctx, call, &sent.event, sizeof(sent.event), sent.addresses)) \
			bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, &sent, \
					      is_built_in ? sizeof(sent) : sizeof(sent.event)); \
	} while (0)

SEC("kprobe")
int on_entry(struct pt_regs *ctx, int err)
{
	struct call call = entered_call(ctx);

	keep_arguments(&call, err);
	start_call(ctx, &call);
	return 0;
}

static __always_inline void report(struct pt_regs *ctx, const struct call *call, __u64 caller, __u64 latency_ns)
{
	__u64 function = is_span ? 0 : call->function, result = is_span ? 0 : PT_REGS_RC(ctx);
	enum result_type type = is_span ? NO_RESULT : is_built_in ? PT_REGS_PARM2(ctx) : SIGNED;

	if (type == SIGNED)
		emit_with_caller(ctx, call, event, function, caller, sent.event.result = result);
	else if (type == UNSIGNED)
		emit_with_caller(ctx, call, unsigned_result, function, caller, sent.event.result = result);
	else if (type == POINTER)
		emit_with_caller(ctx, call, pointer_result, function, caller, sent.event.result = (void *)result);
	else
		emit_with_caller(ctx, call, no_result, function, caller);
}

SEC("kretprobe")
int on_return(struct pt_regs *ctx)
{
	struct call call = returning_call(ctx);
	__u64 latency_ns, caller;

	if (end_call(ctx, &call, &latency_ns, &caller) && latency_ns >= min_ns)
		report(ctx, &call, caller, latency_ns);
	forget_arguments(&call);
	return 0;
}

// A goroutine's call is not on its thread's stack, so its sample says where it is.
static __always_inline void
report_unfinished(void *ctx, const struct call *call, __u64 caller, __u64 latency_ns)
{
	if (latency_ns >= min_ns)
		emit_with_caller(ctx, call, unfinished_call, has_goroutines ? call->function : 0,
				 has_goroutines ? caller : 0, sent.event.unfinished = true);
	forget_arguments(call);
}
