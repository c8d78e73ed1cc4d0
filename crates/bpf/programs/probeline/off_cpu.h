// The samples of the event offcpu-time.
#pragma once

#include <probeline/sleeps.h>

// This is for a thread that nothing had to wake.
struct event {
	__u64 off_cpu_ns;
	enum state state;
};

struct woken {
	__u64 off_cpu_ns;
	enum state state;
	int waker_tid;
	char waker[24];
};

struct woken_from_earlier {
	__u64 off_cpu_ns;
	enum state state;
	int waker_tid;
	char waker[24];
	bool began_earlier, unfinished;
};

EVENTS(struct event);
ALSO_SENT(woken);
ALSO_SENT(woken_from_earlier);

static __always_inline void report(void *ctx, const struct wait *wait, __u64 time_ns)
{
	union {
		struct partial_wait partial;
		struct woken_from_earlier woken;
	} event;

	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.partial.off_cpu_ns = time_ns;
	event.partial.state = wait->what;
	if (wait->details.woken_by == nothing) {
		event.partial.began_earlier = wait->began_earlier;
		if (wait->began_earlier)
			emit(ctx, &event.partial);
		else
			emit(ctx, (struct event *)&event);
		return;
	}
	event.woken.waker_tid = wait->details.waker.tid;
	__builtin_memcpy(event.woken.waker, wait->details.waker.name, sizeof(event.woken.waker));
	event.woken.began_earlier = wait->began_earlier;
	if (wait->began_earlier)
		emit(ctx, &event.woken);
	else
		emit(ctx, (struct woken *)&event);
}
