// Calls of known length, for the built-in programs.
//
// `requests [THREADS]`: each thread (one) calls handle_request() with 0 to 19, which it returns.
//                       Requests 3, 7, 11, 15 and 19 sleep for 300 ms. Each calls getppid() once.
// `requests nested`:    descend(3) calls descend(2) and so on to 0. All but that sleep for 300 ms.
#include "workload.h"

#include <sys/syscall.h>
#include <time.h>

__attribute__((noipa)) static void wait_for_backend(void)
{
	struct timespec time = { .tv_nsec = 300 * 1000 * 1000 };

	// Unlike nanosleep(), syscall() leaves the frame pointer alone.
	if (syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, NULL) < 0)
		err(1, "nanosleep");
}

__attribute__((noipa)) static long handle_request(long number)
{
	syscall(SYS_getppid);
	if (number % 4 == 3)
		wait_for_backend();
	return number;
}

__attribute__((noipa)) static void *serve(void *unused)
{
	for (long number = 0; number < 20; number++)
		handle_request(number);
	return unused;
}

__attribute__((noipa)) static long descend(long depth)
{
	if (depth > 0) {
		wait_for_backend();
		descend(depth - 1);
	}
	return depth;
}

int main(int argc, char **argv)
{
	pthread_t threads[64];

	if (argc == 2 && strcmp(argv[1], "nested") == 0)
		return descend(3) != 3;
	long count = argc > 1 ? parse_count(argv[1]) : 1;
	if (argc > 2 || count < 1 || count > 64)
		errx(2, "usage: requests [THREADS | nested], with 1 to 64 threads");
	for (long i = 1; i < count; i++)
		threads[i] = start_thread(serve, NULL);
	serve(NULL);
	for (long i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
