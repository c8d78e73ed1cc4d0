// Follows a thread from when it leaves its CPU, through its wake-up, until it is back.
//
// A program that includes this defines the two functions that are declared here.
#pragma once

#include <probeline/interrupts.h>

const volatile __u64 min_ns = 1000000;
// probeline sets this to the inode of its pid namespace, unless that is the first.
const volatile __u32 pid_namespace = 0;

enum state { runnable, sleeping, blocked, stopped, idle, exited };

#define NO_SYSCALL ((enum syscall)-1)

struct waker {
	int tid;
	// A thread's name, or an interrupt's in brackets.
	char name[24];
};

struct details {
	// The address of the futex that it waits on, or 0.
	__u64 lock;
	// When it was woken, or 0.
	__u64 woken_at;
	enum syscall syscall;
	enum woken_by woken_by;
	struct waker waker;
	bool in_iowait;
#ifdef WATCHES_QUEUES
	struct queueing queueing;
#endif
};

static inline void note_details(struct task_struct *task, enum state state, struct details *details);
#define WAIT_DETAILS
#include <probeline/waits.h>

// Whether the program makes a sample of such a wait.
static __always_inline bool is_wanted(const struct wait *wait);
// Sends the sample of a wait that has ended.
static __always_inline void report(void *ctx, const struct wait *wait, __u64 time_ns);

// A reader tells payloads apart by their sizes, so each has one of its own.
//
// This is for a wait of which only a part is in the recording.
struct partial_wait {
	__u64 off_cpu_ns;
	enum state state;
	bool began_earlier, unfinished;
#ifdef WATCHES_QUEUES
	// These are for a thread that is still waiting for a CPU, and has been for this long.
	bool throttled;
	__u64 runnable_ns;
#else
	long : 64;
#endif
};

// probeline looks the holder up in the thread's memory.
struct unfinished_lock_wait {
	__u64 off_cpu_ns;
	enum state state;
	bool began_earlier, unfinished;
	void *lock;
	int holder_tid;
};

ALSO_SENT(partial_wait);
ALSO_SENT(unfinished_lock_wait);

// What a thread sends as it ends a long wait, for the sake of its own stack.
struct wakeup {
	__u64 waited_ns;
	int waiter_tid;
};

struct task_struct___io {
	unsigned int in_iowait : 1;
} RELOCATED;

struct signal_struct___signals {
	struct sigpending___syscalls shared_pending;
} RELOCATED;

struct task_struct___signals {
	struct signal_struct___signals *signal;
	struct sigpending___syscalls pending;
	struct {
		unsigned long sig[1];
	} blocked;
} RELOCATED;

static __always_inline enum state state_of(unsigned int bits)
{
	enum { UNINTERRUPTIBLE = 0x2, STOPPED = 0x4, TRACED = 0x8, DEAD = 0x80, NOLOAD = 0x400 };

	if (bits & DEAD)
		return exited;
	if (bits & (STOPPED | TRACED))
		return stopped;
	if (bits & UNINTERRUPTIBLE)
		return bits & NOLOAD ? idle : blocked;
	return bits ? sleeping : runnable;
}

// A thread's id as samples have it, or -1 for a thread outside probeline's pid namespace.
static __always_inline int visible_tid(struct task_struct *task)
{
	enum { DEEPEST = 8 };

	if (!pid_namespace || !FIELD(task, pid))
		return FIELD(task, pid);
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	for (__u32 level = 1, own = BPF_CORE_READ(pid, level); level <= DEEPEST && level <= own; level++) {
		struct upid *number = number_at(pid, level);

		if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return -1;
}

static __always_inline void note_details(struct task_struct *task, enum state state, struct details *details)
{
	enum { PF_KTHREAD = 0x200000 };
	struct pt_regs *registers = user_registers_of(task);

	__builtin_memset(details, 0, sizeof(*details));
	details->syscall = NO_SYSCALL;
	if (state == runnable)
		return;
	details->in_iowait = BPF_CORE_READ_BITFIELD_PROBED((struct task_struct___io *)task, in_iowait);
	if (FIELD(task, flags) & (PF_KTHREAD | PF_IO_WORKER) || number_in(registers) == -1)
		return;
	enum syscall call = details->syscall = syscall_of(task, number_in(registers));
	if (state == sleeping && (call == futex || call == futex_time64 || call == futex_wait)) {
		__u64 arguments[6];

		read_arguments(arguments, registers, is_32_bit_call(task));
		details->lock = arguments[0];
	}
}

// The wait of a thread that is off its CPU. One that was outside the target meanwhile has run unseen.
static __always_inline struct wait *present_wait(struct task_struct *task)
{
	struct wait *wait = find_for(task, &waits);

	return wait && wait->since && wait->switches == switches_of(task) ? wait : 0;
}

static __always_inline void name_waker(struct waker *waker, enum woken_by source, struct irqaction *action)
{
	if (source == thread) {
		waker->tid = visible_tid(current_task());
		bpf_get_current_comm(waker->name, 16);
	} else if (action) {
		__u64 size = bpf_probe_read_kernel_str(waker->name + 1, sizeof(waker->name) - 2,
						       BPF_CORE_READ(action, name));

		barrier_var(size);
		waker->name[0] = '[';
		if (size < sizeof(waker->name) - 1)
			waker->name[size] = ']';
	} else if (source == timer) {
		__builtin_memcpy(waker->name, "[timer]", 7);
	} else if (source == signalled) {
		__builtin_memcpy(waker->name, "[signal]", 8);
	} else if (source == disk) {
		__builtin_memcpy(waker->name, "[disk]", 6);
	} else if (source == network) {
		__builtin_memcpy(waker->name, "[network]", 9);
	} else {
		__builtin_memcpy(waker->name, "[interrupt]", 11);
	}
}

// Programs wait for signals in these calls, so the sender of one is who they waited for.
static __always_inline bool awaits_signals(enum syscall call)
{
#ifndef __TARGET_ARCH_arm64
	if (call == select)
		return true;
#endif
	return call == wait4 || call == waitid || call == pause || call == rt_sigsuspend ||
	       call == rt_sigtimedwait || call == poll || call == ppoll ||
	       call == pselect6 || call == epoll_wait || call == epoll_pwait;
}

// Whether a signal is cutting the wait short. Its sender has released no lock and sent no data.
static __always_inline bool is_cut_short(struct task_struct *task, const struct wait *wait)
{
	enum { KILL_BIT = 1 << 8 };
	struct task_struct___signals *own = (void *)task;

	if (wait->what != sleeping)
		return false;
	__u64 pending = FIELD(own, pending.signal.sig[0]) | BPF_CORE_READ(own, signal, shared_pending.signal.sig[0]);
	pending &= ~FIELD(own, blocked.sig[0]);
	return pending && (pending & KILL_BIT || !awaits_signals(wait->details.syscall));
}

// For sched_waking, which runs in the waker. Returns the wait that this ends, if there is one.
static __always_inline struct wait *note_waker(void *ctx, struct task_struct *task)
{
	struct wait *wait = present_wait(task);
	struct interruption *now = wait ? interruption() : 0;

	if (!now || wait->what == runnable)
		return 0;
	enum woken_by source = who_runs(ctx, now);
	if (source == thread && is_cut_short(task, wait))
		source = signalled;
	wait->details.woken_at = bpf_ktime_get_ns();
	wait->details.woken_by = source == device && wait->details.in_iowait ? disk : source;
	name_waker(&wait->details.waker, source, now->action);
	return wait;
}

// Has the running thread send a sample, if it ends a long wait.
static __always_inline void report_wakeup(void *ctx, void *map, struct task_struct *task, struct wait *wait)
{
	struct wakeup event;

	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.waited_ns = bpf_ktime_get_ns() - wait->since;
	if (event.waited_ns < min_ns || !is_wanted(wait) || !is_recorded_cpu())
		return;
	event.waiter_tid = visible_tid(task);
	bpf_perf_event_output(ctx, map, BPF_F_CURRENT_CPU, &event, sizeof(event));
}

// For sched_switch. Returns the state in which the thread leaves.
static __always_inline enum state leave(__u64 *ctx, bool preempted, struct task_struct *prev)
{
	enum state state = preempted ? runnable : state_of(leaving_state(ctx, prev));

	if (FIELD(prev, pid) != 0 && state != exited) // Each CPU's idle task has 0.
		begin_wait(prev, state);
	return state;
}

// This runs in the thread that came back, so the sample has its name and its stack.
SEC("kprobe/finish_task_switch")
int on_return(struct pt_regs *ctx)
{
	struct task_struct *task = current_task();
	__u64 time_ns;
	struct wait wait;

	if (end_wait(task, &wait, &time_ns) && time_ns >= min_ns && wait.switches == switches_of(task) &&
	    is_wanted(&wait))
		report(ctx, &wait, time_ns);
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
	struct unfinished_lock_wait event;

	if (time_ns < min_ns || !is_wanted(wait))
		return;
	__builtin_memset(&event, 0, sizeof(event));
	event.off_cpu_ns = time_ns;
	event.state = wait->what;
	event.began_earlier = wait->began_earlier;
	event.unfinished = true;
#ifdef WATCHES_QUEUES
	if (wait->what == runnable || wait->details.woken_at) {
		struct partial_wait *queued = (void *)&event;

		queued->throttled = wait->details.queueing.is_throttled;
		queued->runnable_ns = wait->what == runnable ? time_ns : bpf_ktime_get_ns() - wait->details.woken_at;
		set_payload(thread, queued);
		return;
	}
#endif
	event.lock = (void *)wait->details.lock;
	if (event.lock)
		set_payload(thread, &event);
	else
		set_payload(thread, (struct partial_wait *)&event);
}
