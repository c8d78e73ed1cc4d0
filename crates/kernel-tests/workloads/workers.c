// `workers T N` starts T threads named worker-0, worker-1 and so on. Each calls handle() N times, for
// totals by key. Job I, from 0, has the weight I % 10, the kind "odd" or "even", and a balance of
// (I % 4 - 2) * 2^61. handle() fires the USDT probe jobs:done with the kind and the weight, and
// returns the weight. Every tenth job has no note, and the others have a note of 600 letters.
#include "workload.h"

#include <sys/prctl.h>
#include <sys/sdt.h>

struct job {
	int weight;
	long balance;
	const char *kind, *note;
};

static long jobs;

__attribute__((noipa)) static int handle(struct job *job)
{
	DTRACE_PROBE2(jobs, done, job->kind, job->weight);
	return job->weight;
}

__attribute__((noipa)) static void handle_odd(void)
{
}

static void *work(void *number)
{
	// Probes cannot fault pages in, so the strings are on the stack.
	char name[16], kinds[2][8] = { "even", "odd" }, note[601] = { 0 };

	memset(note, 'n', sizeof(note) - 1);
	snprintf(name, sizeof(name), "worker-%hhu", (unsigned char)(long)number);
	prctl(PR_SET_NAME, name);
	for (long i = 0; i < jobs; i++) {
		struct job job = { i % 10, (i % 4 - 2) * (1L << 61), kinds[i % 2], i % 10 ? note : NULL };

		handle(&job);
		if (i % 2)
			handle_odd();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: workers T N");
	long count = parse_count(argv[1]);
	pthread_t *threads = calloc(count, sizeof(*threads));

	jobs = parse_count(argv[2]);
	if (!threads)
		err(1, "calloc");
	for (long i = 0; i < count; i++)
		threads[i] = start_thread(work, (void *)i);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
