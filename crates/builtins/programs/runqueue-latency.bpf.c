// A histogram of the time from when a thread could run until it does.
#include <probeline/builtin.h>

HISTOGRAM(runqueue_latency);
THREAD_MAP(runnable_since, __u64);

// A wake-up happens in whichever task is running, so its two programs must see all tasks.
static int wake(struct task_struct *task)
{
	__u64 *since = create_for(task, &runnable_since);

	if (!since)
		return drop();
	if (!*since)
		*since = bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct *task)
{
	return wake(task);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_first_wakeup, struct task_struct *task)
{
	return wake(task);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_leave, bool preempted, struct task_struct *prev, struct task_struct *next,
	     unsigned int prev_state)
{
	if (prev->pid == 0) // a CPU's idle task
		return 0;
	__u64 *since = create_for(prev, &runnable_since);
	if (!since)
		return drop();
	*since = preempted || prev_state == 0 ? bpf_ktime_get_ns() : 0;
	return 0;
}

// This runs in the thread that got the CPU, so only the recorded threads are counted.
SEC("kprobe/finish_task_switch")
int on_run(struct pt_regs *ctx)
{
	__u64 *since = find_for(bpf_get_current_task_btf(), &runnable_since);

	if (since && *since) {
		count_in(&runqueue_latency, bpf_ktime_get_ns() - *since);
		*since = 0;
	}
	return 0;
}
