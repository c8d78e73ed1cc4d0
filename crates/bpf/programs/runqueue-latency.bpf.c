// A histogram of the time from when a thread could run until it does.
#include <probeline/waits.h>

HISTOGRAM(runqueue_latency);
// The part that is in the recording of the waits that span its start or its end.
HISTOGRAM(runqueue_latency_partial);

// A wake-up happens in whichever task is running, so its two programs must see all tasks.
static __always_inline int wake(struct task_struct *task)
{
	struct wait *wait = find_for(task, &waits);

	// A thread that was preempted on its way to sleep is waiting already.
	if (wait && wait->since && wait->switches == switches_of(task))
		return 0;
	return begin_wait(task, 0);
}

TRACEPOINT(sched_wakeup)
int BPF_PROG(on_wakeup, struct task_struct *task)
{
	return wake(task);
}

TRACEPOINT(sched_wakeup_new)
int BPF_PROG(on_first_wakeup, struct task_struct *task)
{
	return wake(task);
}

TRACEPOINT(sched_switch)
int BPF_PROG(on_leave, bool preempted, struct task_struct *prev)
{
	if (FIELD(prev, pid) == 0) // a CPU's idle task
		return 0;
	if (preempted || leaving_state(ctx, prev) == 0)
		return begin_wait(prev, 0);
	struct wait *wait = find_for(prev, &waits);
	if (wait)
		wait->since = 0;
	return 0;
}

// This runs in the thread that got the CPU, so only the recorded threads are counted.
SEC("kprobe/finish_task_switch")
int on_run(struct pt_regs *ctx)
{
	struct task_struct *task = current_task();
	__u64 time_ns;
	struct wait wait;

	if (!end_wait(task, &wait, &time_ns) || wait.switches != switches_of(task))
		return 0;
	if (wait.began_earlier)
		count_in(&runqueue_latency_partial, time_ns);
	else
		count_in(&runqueue_latency, time_ns);
	return 0;
}

static __always_inline bool is_waiting(struct task_struct *task, __u32 *what)
{
	return state_bits_of(task) == 0;
}

static __always_inline bool is_still_waiting(struct task_struct *task, struct wait *wait)
{
	return !is_on_cpu(task) && wait->switches == switches_of(task);
}

static __always_inline void report_open(struct wait *wait, __u64 time_ns, bool ends,
					struct thread *thread)
{
	if (ends)
		count_in(&runqueue_latency_partial, time_ns);
}
