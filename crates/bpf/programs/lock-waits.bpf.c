// A sample for each wait on a futex of min_ns or longer, and one of the thread that ends it.
#include <probeline/sleeps.h>

struct event {
	__u64 off_cpu_ns;
	void *lock;
	int releaser_tid;
	char releaser[24];
};

struct earlier_wait {
	__u64 off_cpu_ns;
	void *lock;
	int releaser_tid;
	char releaser[24];
	bool began_earlier;
	long : 64;
	long : 64;
};

EVENTS(struct event);
ALSO_SENT(earlier_wait);
ALSO_SENT(wakeup);
MAP(lock_releases, PERF_EVENT_ARRAY, int, int, 0);

static __always_inline bool is_wanted(const struct wait *wait)
{
	return wait->details.lock;
}

static __always_inline void report(void *ctx, const struct wait *wait, __u64 time_ns)
{
	struct earlier_wait event;

	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.off_cpu_ns = time_ns;
	event.lock = (void *)wait->details.lock;
	event.releaser_tid = wait->details.waker.tid;
	__builtin_memcpy(event.releaser, wait->details.waker.name, sizeof(event.releaser));
	if (wait->began_earlier) {
		event.began_earlier = true;
		emit(ctx, &event);
	} else {
		emit(ctx, (struct event *)&event);
	}
}

TRACEPOINT(sched_switch)
int BPF_PROG(on_leave, bool preempted, struct task_struct *prev)
{
	leave(ctx, preempted, prev);
	return 0;
}

TRACEPOINT(sched_waking)
int BPF_PROG(note_waking, struct task_struct *task)
{
	note_waker(ctx, task);
	return 0;
}

// Any thread is named as a releaser, but only those of the target give their stacks.
TRACEPOINT(sched_waking)
int BPF_PROG(on_release, struct task_struct *task)
{
	struct wait *wait = present_wait(task);
	struct interruption *now = wait && is_wanted(wait) ? interruption() : 0;

	if (now && who_runs(ctx, now) == thread && !is_cut_short(task, wait))
		report_wakeup(ctx, &lock_releases, task, wait);
	return 0;
}
