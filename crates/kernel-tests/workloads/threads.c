// `threads T N` starts T threads, each of which makes N writes. The main thread makes none.
#include "workload.h"

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: threads T N");
	long count = parse_count(argv[1]), writes = parse_count(argv[2]);
	pthread_t *threads = calloc(count, sizeof(*threads));

	if (!threads)
		err(1, "calloc");
	for (long i = 0; i < count; i++)
		threads[i] = start_thread(make_writes_in_thread, &writes);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
