// A sample each time a thread has been off the CPU for min_ns or longer.
#include <probeline/waits.h>

const volatile __u64 min_ns = 1000000;

enum state { runnable, sleeping, blocked, stopped, idle };

struct event {
	__u64 off_cpu_ns;
	enum state state;
};

// For a wait of which only a part is in the recording. A reader tells it apart by its size.
struct partial_wait {
	__u64 off_cpu_ns;
	enum state state;
	bool began_earlier, unfinished;
	long : 64;
};

EVENTS(struct event);
ALSO_SENT(partial_wait);

static __always_inline enum state state_of(unsigned int bits)
{
	enum { UNINTERRUPTIBLE = 0x2, STOPPED = 0x4, TRACED = 0x8, NOLOAD = 0x400 };

	if (bits & (STOPPED | TRACED))
		return stopped;
	if (bits & UNINTERRUPTIBLE)
		return bits & NOLOAD ? idle : blocked;
	return bits ? sleeping : runnable;
}

static __always_inline void describe(struct partial_wait *event, struct wait *wait, __u64 time_ns)
{
	__builtin_memset(event, 0, sizeof(*event)); // the padding too
	event->off_cpu_ns = time_ns;
	event->state = wait->what;
	event->began_earlier = wait->began_earlier;
}

TRACEPOINT(sched_switch)
int BPF_PROG(on_leave, bool preempted, struct task_struct *prev)
{
	if (FIELD(prev, pid) == 0) // a CPU's idle task
		return 0;
	return begin_wait(prev, preempted ? runnable : state_of(leaving_state(ctx, prev)));
}

// This runs in the thread that came back, so the sample has its name and its stack.
SEC("kprobe/finish_task_switch")
int on_return(struct pt_regs *ctx)
{
	struct task_struct *task = current_task();
	struct partial_wait event;
	__u64 time_ns;
	struct wait wait;

	// A thread that was outside the target in between has run unseen.
	if (!end_wait(task, &wait, &time_ns) || time_ns < min_ns || wait.switches != switches_of(task))
		return 0;
	describe(&event, &wait, time_ns);
	if (event.began_earlier)
		emit(ctx, &event);
	else
		emit(ctx, (struct event *)&event);
	return 0;
}

static __always_inline bool is_waiting(struct task_struct *task, __u32 *what)
{
	*what = state_of(state_bits_of(task));
	return true;
}

static __always_inline bool is_still_waiting(struct task_struct *task, struct wait *wait)
{
	return !is_on_cpu(task) && wait->switches == switches_of(task);
}

static __always_inline void report_open(struct wait *wait, __u64 time_ns, bool ends,
					struct thread *thread)
{
	struct partial_wait event;

	describe(&event, wait, time_ns);
	event.unfinished = true;
	if (time_ns >= min_ns)
		set_payload(thread, &event);
}
