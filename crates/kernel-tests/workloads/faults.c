// `faults` takes the same page faults in every run, at the same addresses and instructions.
// With `--wait`, it first prints `ready` and reads a line.
#include "workload.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define START ((volatile char *)0x10000000)
#define PAGE 4096
#define QUARTER 64

// A page that is read first faults again when it is written.
static void touch_quarter(int quarter, int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only))
		err(1, "sched_setaffinity");
	for (int page = quarter * QUARTER; page < (quarter + 1) * QUARTER; page++) {
		if (page % 4 == 0)
			(void)START[page * PAGE];
		START[page * PAGE + page] = 1;
	}
}

static void *worker(void *unused)
{
	prctl(PR_SET_NAME, "a-long-worker-1");
	touch_quarter(1, 1);
	return unused;
}

int main(int argc, char **argv)
{
	size_t size = 4 * QUARTER * PAGE;
	int status;

	if (argc > 2 || (argc == 2 && strcmp(argv[1], "--wait")))
		errx(2, "usage: faults [--wait]");
	if (argc == 2) {
		say("ready");
		getchar();
	}
	if (mmap((void *)START, size, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED)
		err(1, "mmap");
	madvise((void *)START, size, MADV_NOHUGEPAGE);

	touch_quarter(0, 0);
	pthread_join(start_thread(worker, NULL), NULL);
	pid_t child = fork();
	if (child == 0) {
		touch_quarter(2, 1);
		_exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
		errx(1, "the child failed");
	// Named on one CPU and sampled on the other, so the two records are in different rings.
	prctl(PR_SET_NAME, "renamed");
	touch_quarter(3, 1);
	return 0;
}
