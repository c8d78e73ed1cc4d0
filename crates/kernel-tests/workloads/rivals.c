// rivals N: a real-time thread wakes N times and calls getppid(), while the main thread does nothing
// else. On one CPU, the first keeps preempting the second. Prints how many calls the two made.
#include "workload.h"

#include <sched.h>
#include <stdatomic.h>

static atomic_bool is_done;

static void *interrupt(void *count)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		err(1, "sched_setscheduler");
	for (long i = 0; i < *(long *)count; i++) {
		usleep(500);
		getppid();
	}
	is_done = 1;
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: rivals N");
	long wakeups = parse_count(argv[1]), calls = wakeups;
	pthread_t rival = start_thread(interrupt, &wakeups);

	for (; !is_done; calls++)
		getppid();
	pthread_join(rival, NULL);
	printf("%ld\n", calls);
}
