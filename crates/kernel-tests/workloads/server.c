// `server N` starts a second thread and prints `ready`. For each line of input it makes N writes
// and prints `done`. The line says who makes them: `main`, `thread` (the second one),
// `new-thread` or `child`. It exits at the end of its input.
#include "workload.h"

static long writes;
static pthread_barrier_t turn;

static void *second_thread(void *unused)
{
	for (;;) {
		pthread_barrier_wait(&turn);
		make_writes(writes);
		pthread_barrier_wait(&turn);
	}
	return unused;
}

static void serve(const char *request)
{
	if (!strcmp(request, "main")) {
		make_writes(writes);
	} else if (!strcmp(request, "thread")) {
		pthread_barrier_wait(&turn);
		pthread_barrier_wait(&turn);
	} else if (!strcmp(request, "new-thread")) {
		pthread_join(start_thread(make_writes_in_thread, &writes), NULL);
	} else if (!strcmp(request, "child")) {
		run_child(writes);
	} else {
		errx(2, "'%s' is not main, thread, new-thread or child", request);
	}
}

int main(int argc, char **argv)
{
	char line[64];

	if (argc != 2)
		errx(2, "usage: server N");
	writes = parse_count(argv[1]);
	pthread_barrier_init(&turn, NULL, 2);
	start_thread(second_thread, NULL);
	say("ready");
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		serve(line);
		say("done");
	}
	return 0;
}
