// A sample each time a thread has been off the CPU for min_ns or longer.
#include <probeline/off_cpu.h>

static __always_inline bool is_wanted(const struct wait *wait)
{
	return true;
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
