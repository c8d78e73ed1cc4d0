// `crowd T` starts T threads and prints `ready`. After a line of input, or at its end, each of them
// makes one write, and it exits.
#include "workload.h"

static pthread_barrier_t start;

static void *write_once(void *unused)
{
	pthread_barrier_wait(&start);
	make_writes(1);
	return unused;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: crowd T");
	long count = parse_count(argv[1]);
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;

	if (!threads)
		err(1, "calloc");
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	pthread_attr_setguardsize(&small, 0);
	pthread_setattr_default_np(&small);
	pthread_barrier_init(&start, NULL, count + 1);
	for (long i = 0; i < count; i++)
		threads[i] = start_thread(write_once, NULL);
	say("ready");
	getchar();
	pthread_barrier_wait(&start);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
