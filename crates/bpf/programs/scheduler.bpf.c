// What record --explain adds: a small sample for each context switch, and for each wait of min_ns
// or longer, the stacks of the waiter and of the waker.
struct queueing {
	// The queue of its cgroup when it could first run, and how long that had been throttled by then.
	unsigned long queue, throttled_ns;
	// When it was last moved while it waited for a CPU, and from which.
	unsigned long moved_at;
	unsigned int moved_from, is_throttled;
};

#define WATCHES_QUEUES
#include <probeline/off_cpu.h>

// Each sample has the whole of a run and of a wait, so a lost one leaves a hole and misleads nobody.
struct context_switch {
	// How long the thread that leaves has run, or 0 if it was running before the recording.
	__u64 ran_ns;
	// How long the next thread has been off the CPU, or 0 if that is not known.
	__u64 next_waited_ns;
	// The last part of that, in which it could have run.
	__u64 next_runnable_ns;
	// The last part of that again, in which it was queued on this CPU, and not on `next_first_cpu`.
	__u64 next_queued_ns;
	void *next_lock;
	enum state prev_state, next_state;
	int next_tid, waker_tid;
	enum woken_by woken_by;
	enum syscall next_syscall;
	__u16 next_first_cpu;
	bool next_in_iowait, next_throttled;
};

ALSO_SENT(context_switch);
ALSO_SENT(wakeup);
MAP(switches, PERF_EVENT_ARRAY, int, int, 0);
MAP(wakeups, PERF_EVENT_ARRAY, int, int, 0);

// The thread that a CPU last switched to.
struct arrival {
	__u64 time, switches;
	__u32 tid;
};

MAP(arrivals, PERCPU_ARRAY, __u32, struct arrival, 1);

struct cfs_rq {
	int throttle_count;
	__u64 throttled_clock_self_time, throttled_clock_pelt_time, throttled_clock_task_time;
} RELOCATED;

struct sched_entity {
	struct cfs_rq *cfs_rq;
} RELOCATED;

struct task_struct___fair {
	struct sched_entity se;
} RELOCATED;

// Null on a kernel that cannot throttle cgroups.
static __always_inline struct cfs_rq *queue_of(struct task_struct *task)
{
	if (!bpf_core_field_exists(((struct cfs_rq *)0)->throttle_count))
		return 0;
	return FIELD((struct task_struct___fair *)task, se.cfs_rq);
}

static __always_inline __u64 throttled_ns_of(struct cfs_rq *queue)
{
	if (bpf_core_field_exists(queue->throttled_clock_self_time))
		return FIELD(queue, throttled_clock_self_time);
	if (bpf_core_field_exists(queue->throttled_clock_pelt_time))
		return FIELD(queue, throttled_clock_pelt_time);
	return FIELD(queue, throttled_clock_task_time);
}

// Notes whether the thread's cgroup has been throttled since the last call for this wait.
static __always_inline void watch_queue(struct task_struct *task, struct queueing *queueing)
{
	struct cfs_rq *queue = queue_of(task);

	if (!queue)
		return;
	__u64 throttled_ns = throttled_ns_of(queue);
	if (FIELD(queue, throttle_count) > 0 ||
	    (queueing->queue == (__u64)queue && queueing->throttled_ns != throttled_ns))
		queueing->is_throttled = true;
	queueing->queue = (__u64)queue;
	queueing->throttled_ns = throttled_ns;
}

// The kernel's idle workers are many, and their stacks are all alike.
static __always_inline bool is_wanted(const struct wait *wait)
{
	return wait->what != idle;
}

static __always_inline void describe_wait(struct context_switch *event, struct task_struct *next, __u64 now)
{
	struct wait *wait = present_wait(next);

	if (!wait)
		return;
	struct details *details = &wait->details;
	// A thread can be woken before it has left its CPU. It was then runnable throughout. But a long
	// wait may have had a wake-up that this program missed, so nothing is claimed of it.
	if (wait->what != runnable && !details->woken_at && now - wait->since > 1000000)
		return;
	__u64 runnable_since = details->woken_at ?: wait->since;
	bool has_moved = details->queueing.moved_at > runnable_since;

	watch_queue(next, &details->queueing);
	event->next_waited_ns = now - wait->since;
	event->next_runnable_ns = now - runnable_since;
	event->next_queued_ns = now - (has_moved ? details->queueing.moved_at : runnable_since);
	event->next_first_cpu = has_moved ? details->queueing.moved_from : bpf_get_smp_processor_id();
	event->next_lock = (void *)details->lock;
	event->next_state = wait->what;
	event->waker_tid = details->waker.tid;
	event->woken_by = details->woken_by;
	event->next_syscall = details->syscall;
	event->next_in_iowait = details->in_iowait;
	event->next_throttled = details->queueing.is_throttled;
}

TRACEPOINT(sched_switch)
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct arrival *arrival = bpf_map_lookup_elem(&arrivals, &(__u32){ 0 });
	struct context_switch event;

	if (!arrival)
		return 0;
	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.prev_state = leave(ctx, preempted, prev);
	struct wait *wait = event.prev_state == runnable ? present_wait(prev) : 0;
	if (wait)
		watch_queue(prev, &wait->details.queueing);

	event.next_tid = visible_tid(next);
	event.next_syscall = NO_SYSCALL;
	__u64 now = bpf_ktime_get_ns();
	if (arrival->tid == FIELD(prev, pid) && arrival->switches + 1 == switches_of(prev))
		event.ran_ns = now - arrival->time;
	*arrival = (struct arrival){ now, switches_of(next), FIELD(next, pid) };
	if (event.next_tid)
		describe_wait(&event, next, now);
	bpf_perf_event_output(ctx, &switches, BPF_F_CURRENT_CPU, &event, sizeof(event));
	return 0;
}

TRACEPOINT(sched_waking)
int BPF_PROG(on_waking, struct task_struct *task)
{
	struct wait *wait = note_waker(ctx, task);

	if (!wait)
		return 0;
	watch_queue(task, &wait->details.queueing);
	if (wait->details.woken_by == thread)
		report_wakeup(ctx, &wakeups, task, wait);
	return 0;
}

TRACEPOINT(sched_wakeup_new)
int BPF_PROG(note_new_thread, struct task_struct *task)
{
	return begin_wait(task, runnable);
}

TRACEPOINT(sched_migrate_task)
int BPF_PROG(note_move, struct task_struct *task)
{
	struct wait *wait = present_wait(task);

	if (wait) {
		wait->details.queueing.moved_at = bpf_ktime_get_ns();
		wait->details.queueing.moved_from = cpu_of(task);
	}
	return 0;
}
