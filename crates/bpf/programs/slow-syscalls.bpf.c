// A sample for each system call that takes min_ns or longer.
#include <probeline/syscalls.h>
#include <probeline/waits.h>

const volatile __u64 min_ns = 1000000;

// A reader tells payloads apart by their sizes, so each has one of its own.
struct event {
	enum syscall syscall;
	__u64 latency_ns;
	long result;
};

struct earlier_call {
	enum syscall syscall;
	__u64 latency_ns;
	long result;
	bool began_earlier;
};

struct unfinished_call {
	enum syscall syscall;
	__u64 latency_ns;
	bool began_earlier, unfinished;
	long : 64;
	long : 64;
};

EVENTS(struct event);
ALSO_SENT(earlier_call);
ALSO_SENT(unfinished_call);

TRACEPOINT(sys_enter)
int on_entry(struct call_entry *ctx)
{
	struct task_struct *task = current_task();

	return begin_wait(task, syscall_of(task, ctx->number));
}

TRACEPOINT(sys_exit)
int on_return(void *ctx)
{
	struct task_struct *task = current_task();
	struct earlier_call event;
	__u64 time_ns;
	struct wait wait;

	if (!end_wait(task, &wait, &time_ns) || time_ns < min_ns || is_made_by_probe(wait.what))
		return 0;
	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.syscall = wait.what;
	event.latency_ns = time_ns;
	event.result = result_in(task, user_registers_of(task));
	event.began_earlier = wait.began_earlier;
	if (event.began_earlier)
		emit(ctx, &event);
	else
		emit(ctx, (struct event *)&event);
	return 0;
}

static __always_inline bool is_waiting(struct task_struct *task, __u32 *what)
{
	int number = number_in(user_registers_of(task));

	*what = syscall_of(task, number);
	return number != -1 && FIELD(task, mm) && !(FIELD(task, flags) & PF_IO_WORKER);
}

static __always_inline bool is_still_waiting(struct task_struct *task, struct wait *wait)
{
	__u32 what;

	return is_waiting(task, &what) && what == wait->what;
}

static __always_inline void report_open(struct wait *wait, __u64 time_ns, bool ends,
					struct thread *thread)
{
	struct unfinished_call event;

	__builtin_memset(&event, 0, sizeof(event));
	event.syscall = wait->what;
	event.latency_ns = time_ns;
	event.began_earlier = wait->began_earlier;
	event.unfinished = true;
	if (time_ns >= min_ns)
		set_payload(thread, &event);
}
