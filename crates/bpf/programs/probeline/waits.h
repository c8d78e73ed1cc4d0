// Times something that a thread is in once at a time, such as a wait or a system call.
//
// A program that includes this defines the three functions that are declared here. With
// WAIT_DETAILS, it has already declared `struct details`, and note_details() to fill one.
#pragma once

#include <probeline/threads.h>

struct wait {
	// When it began, or 0 if the thread is in none.
	__u64 since;
	// How often the thread had left a CPU by then.
	__u64 switches;
	// What it waits for, in the program's own terms.
	__u32 what;
	// Whether it was under way when the recording started.
	bool began_earlier;
#ifdef WAIT_DETAILS
	struct details details;
#else
#define note_details(task, what, details)
#endif
};

THREAD_MAP(waits, struct wait);

// Whether a thread that is off its CPU is in a wait. If so, it sets `what`.
static __always_inline bool is_waiting(struct task_struct *task, __u32 *what);
// Whether the thread is still in a wait that nothing has ended.
static __always_inline bool is_still_waiting(struct task_struct *task, struct wait *wait);
// Reports a wait that is still open: in the thread's payload or, if it `ends`, in a histogram.
static __always_inline void report_open(struct wait *wait, __u64 time_ns, bool ends,
					struct thread *thread);

static __always_inline int begin_wait(struct task_struct *task, __u32 what)
{
	struct wait *wait = create_for(task, &waits);

	if (!wait)
		return drop();
	note_details(task, what, &wait->details);
	wait->what = what;
	wait->began_earlier = false;
	wait->switches = switches_of(task);
	wait->since = bpf_ktime_get_ns();
	return 0;
}

// Copies the thread's wait to `ended`. False if it is in none, or is on a CPU that is not recorded.
static __always_inline bool end_wait(struct task_struct *task, struct wait *ended, __u64 *time_ns)
{
	struct wait *wait = find_for(task, &waits);

	if (!wait || !wait->since)
		return false;
	*ended = *wait;
	// The iterator may be ending it too, and only one of us may report it.
	__u64 since = take_from(task, &waits, wait, since);
	*time_ns = bpf_ktime_get_ns() - since;
	return since && is_recorded_cpu();
}

static __always_inline void adopt_wait(struct task_struct *task)
{
	__u64 switches = switches_of(task);
	__u32 what = 0;

	if (is_on_cpu(task) || !is_waiting(task, &what))
		return;
	struct wait *wait = create_for(task, &waits);
	if (!wait) {
		drop();
	} else if (!wait->since) {
		*wait = (struct wait){ bpf_ktime_get_ns(), switches, what, .began_earlier = true };
		note_details(task, what, &wait->details);
		// If it has woken meanwhile, nothing will end this wait.
		order_memory(&wait->switches);
		if ((is_on_cpu(task) || switches_of(task) != switches) && wait->began_earlier)
			wait->since = 0;
	}
}

static __always_inline void on_thread(struct task_struct *task, enum request request,
				      struct thread *thread)
{
	if (request == BEGIN) {
		adopt_wait(task);
		return;
	}
	struct wait *wait = request == LIST_ALL ? 0 : find_for(task, &waits);
	if (!wait || !is_still_waiting(task, wait)) {
		if (wait && request == FORGET)
			wait->since = 0;
		return;
	}
	bool ends = request == END || request == FORGET;
	struct wait open = *wait;
	thread->since = ends ? take_from(task, &waits, wait, since) : open.since;
	// What led up to a wait from before the recording is in no ring, so it pulls no trigger.
	bool is_wanted = request != FORGET && !(request == LIST_OVERDUE && open.began_earlier);
	if (thread->since && is_wanted)
		report_open(&open, bpf_ktime_get_ns() - thread->since, ends, thread);
}
