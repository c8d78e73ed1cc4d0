// A sample each time a thread comes back after min_ns or longer off the CPU.
#include <probeline/builtin.h>

const volatile __u64 min_ns = 1000000;

enum state { runnable, sleeping, blocked, stopped, idle };

struct event {
	__u64 off_cpu_ns;
	enum state state;
};

struct departure {
	__u64 time;
	enum state state;
};

EVENTS(struct event);
THREAD_MAP(departures, struct departure);

static enum state state_of(unsigned int bits)
{
	enum { UNINTERRUPTIBLE = 0x2, STOPPED = 0x4, TRACED = 0x8, NOLOAD = 0x400 };

	if (bits & (STOPPED | TRACED))
		return stopped;
	if (bits & UNINTERRUPTIBLE)
		return bits & NOLOAD ? idle : blocked;
	return bits ? sleeping : runnable;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_leave, bool preempted, struct task_struct *prev, struct task_struct *next,
	     unsigned int prev_state)
{
	if (prev->pid == 0) // a CPU's idle task
		return 0;
	struct departure *departure = create_for(prev, &departures);
	if (!departure)
		return drop();
	departure->time = bpf_ktime_get_ns();
	departure->state = preempted ? runnable : state_of(prev_state);
	return 0;
}

// This runs in the thread that came back, so the sample has its name and its stack.
SEC("kprobe/finish_task_switch")
int on_return(struct pt_regs *ctx)
{
	struct departure *departure = find_for(bpf_get_current_task_btf(), &departures);
	struct event event;

	if (!departure || !departure->time)
		return 0;
	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.off_cpu_ns = bpf_ktime_get_ns() - departure->time;
	event.state = departure->state;
	departure->time = 0;
	if (event.off_cpu_ns >= min_ns)
		emit(ctx, &event);
	return 0;
}
