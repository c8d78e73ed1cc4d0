// Threads that hang. It prints "ready", and obeys each line of its input with "done":
//
// block    starts a thread "blocked", which waits in take_lock, and waits until it does
// spin     starts a thread "spinner", which loops in spin_forever
// read N   starts N threads, and waits until each waits in read()
// release  lets all of those that wait go on, and waits until they have ended
#include "workload.h"

#include <sched.h>
#include <sys/prctl.h>

#define MOST_THREADS 200

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int wake_up[2];
static _Atomic int started;
static volatile long turns;

__attribute__((noipa)) int take_lock(void)
{
	started = gettid();
	pthread_mutex_lock(&lock);
	return pthread_mutex_unlock(&lock);
}

__attribute__((noipa)) void spin_forever(void)
{
	started = gettid();
	while (++turns)
		continue;
}

static void *be_blocked(void *unused)
{
	prctl(PR_SET_NAME, "blocked");
	take_lock();
	return unused;
}

static void *be_spinner(void *unused)
{
	prctl(PR_SET_NAME, "spinner");
	spin_forever();
	return unused;
}

static void *be_reader(void *unused)
{
	char byte;

	started = gettid();
	return read(wake_up[0], &byte, 1) == 0 ? unused : NULL;
}

// The kernel tells where a thread waits only once it has left its CPU.
static int is_asleep(int tid)
{
	char path[64], place[8] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", tid);
	int fd = open(path, O_RDONLY);
	if (fd < 0 || pread(fd, place, sizeof(place), 0) < 0)
		err(1, "%s", path);
	close(fd);
	return place[0] >= '0' && place[0] <= '9';
}

static pthread_t start(void *(*body)(void *))
{
	started = 0;
	pthread_t thread = start_thread(body, NULL);
	while (!started || (body != be_spinner && !is_asleep(started)))
		sched_yield();
	return thread;
}

int main(void)
{
	static pthread_t waiting[MOST_THREADS];
	char line[32];
	int count = 0, readers;

	if (pipe(wake_up) < 0 || pthread_mutex_lock(&lock))
		err(1, "cannot start");
	say("ready");
	while (fgets(line, sizeof(line), stdin)) {
		if (!strcmp(line, "block\n") && count < MOST_THREADS) {
			waiting[count++] = start(be_blocked);
		} else if (!strcmp(line, "spin\n")) {
			start(be_spinner);
		} else if (sscanf(line, "read %d", &readers) == 1 && readers <= MOST_THREADS - count) {
			while (readers-- > 0)
				waiting[count++] = start(be_reader);
		} else if (!strcmp(line, "release\n")) {
			pthread_mutex_unlock(&lock);
			close(wake_up[1]);
			while (count)
				pthread_join(waiting[--count], NULL);
		} else {
			errx(2, "cannot obey %s", line);
		}
		say("done");
	}
	return 0;
}
