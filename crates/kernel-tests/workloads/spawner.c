// Starts threads, or processes, for as long as a recorder takes to attach.
//
// `spawner threads|processes`: prints "ready", and starts one worker after another until it reads
// a line. Then every worker makes one large write, and it prints "workers N".
#include "workload.h"

#include <poll.h>

#define IDLE_THREADS 60
#define MOST_WORKERS 1500

// Workers wait for the end of this pipe.
static int start[2];
static int makes_processes;

static void *idle(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static void *work(void *unused)
{
	char byte;

	if (read(start[0], &byte, 1) != 0)
		err(1, "read");
	make_writes(1);
	return unused;
}

static void *spawn(void *unused)
{
	static pthread_t threads[MOST_WORKERS];
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	char text[32];
	int count = 0;

	say("ready");
	while (poll(&input, 1, count < MOST_WORKERS ? 10 : -1) == 0) {
		if (!makes_processes) {
			threads[count] = start_thread(work, NULL);
		} else if (fork() == 0) {
			close(start[1]);
			_exit(work(NULL) != NULL);
		}
		count++;
	}
	close(start[1]);
	for (int i = 0; i < count; i++)
		if (makes_processes ? wait(NULL) < 0 : pthread_join(threads[i], NULL) != 0)
			errx(1, "a worker is missing");
	snprintf(text, sizeof(text), "workers %d", count);
	say(text);
	return unused;
}

int main(int argc, char **argv)
{
	if (argc != 2 || pipe(start) < 0)
		errx(2, "usage: spawner threads|processes");
	makes_processes = strcmp(argv[1], "processes") == 0;
	// These come first in the list of threads, so the one that spawns is attached to last.
	for (int i = 0; i < IDLE_THREADS; i++)
		start_thread(idle, NULL);
	return pthread_join(start_thread(spawn, NULL), NULL);
}
