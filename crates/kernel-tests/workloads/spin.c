// `spin MS [--ready]` uses MS milliseconds of CPU time in main > spin_outer > spin_middle >
// spin_inner. With --ready it prints `ready` first.
#include "workload.h"

#include <time.h>

static long cpu_milliseconds(void)
{
	struct timespec now;

	if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now))
		err(1, "clock_gettime");
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

__attribute__((noinline)) void spin_inner(long milliseconds)
{
	long start = cpu_milliseconds();

	while (cpu_milliseconds() - start < milliseconds)
		for (volatile long i = 0; i < 1000000; i++)
			;
}

__attribute__((noinline)) void spin_middle(long milliseconds)
{
	spin_inner(milliseconds);
}

__attribute__((noinline)) void spin_outer(long milliseconds)
{
	spin_middle(milliseconds);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[2], "--ready"))
		say("ready");
	else if (argc != 2)
		errx(2, "usage: spin MS [--ready]");
	spin_outer(parse_count(argv[1]));
	return 0;
}
