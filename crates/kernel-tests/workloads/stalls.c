// Makes handle_request() slow for a known reason.
//
//   stalls lock        it waits for "middle", which waits for "backup", which computes
//   stalls neighbour   it shares its CPU with "hog"
//   stalls compute     it computes for 300 ms
//   stalls little      it computes for 40 ms, for a cgroup that allows less
//   stalls disk PATH   it reads from this disk
//   stalls socket      it asks "peer" over TCP, which computes
//   stalls sleep       it sleeps
//   stalls mixed       order 1 computes, order 2 sleeps, and 30 others are quick
//   stalls coroutine   it yields to other work on its thread
//   stalls deadlock    it and "other" each hold the lock that the other wants
#include "workload.h"

#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>

#define APART __attribute__((noipa))

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t quiet = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_ended = PTHREAD_COND_INITIALIZER;
static atomic_int stage;
static int descriptor;
static ucontext_t request, scheduler;
static void (*work)(long order);

static void need(int succeeded, const char *what)
{
	if (!succeeded)
		err(1, "%s", what);
}

static long cpu_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void burn(long ms)
{
	for (long end = cpu_ms() + ms; cpu_ms() < end;)
		for (volatile int turn = 0; turn < 200000; turn++)
			;
}

static void await_stage(int wanted)
{
	while (stage < wanted)
		sched_yield();
}

APART void compress_log(void)
{
	burn(300);
}

APART void checksum(long order)
{
	burn(order ? 300 : 40);
}

APART void nap(long order)
{
	usleep(order < 3 ? 300000 : 100);
}

static void *backup(void *unused)
{
	pthread_setname_np(pthread_self(), "backup");
	pthread_mutex_lock(&inner);
	stage++;
	await_stage(3);
	compress_log();
	pthread_mutex_unlock(&inner);
	return unused;
}

static void *middle(void *name)
{
	pthread_setname_np(pthread_self(), name);
	await_stage(1);
	pthread_mutex_lock(&outer);
	stage++;
	pthread_mutex_lock(&inner);
	pthread_mutex_unlock(&inner);
	pthread_mutex_unlock(&outer);
	return NULL;
}

static void *idler(void *unused)
{
	pthread_setname_np(pthread_self(), "idler");
	pthread_mutex_lock(&quiet);
	while (stage < 4)
		pthread_cond_wait(&has_ended, &quiet);
	pthread_mutex_unlock(&quiet);
	return unused;
}

static void *hog(void *unused)
{
	pthread_setname_np(pthread_self(), "hog");
	for (stage++;;)
		;
	return unused;
}

APART void take_outer(long order)
{
	stage += order;
	pthread_mutex_lock(&outer);
	pthread_mutex_unlock(&outer);
}

APART void read_blocks(long order)
{
	static _Alignas(4096) char block[4096];

	for (int count = 0; count < 3 * order; count++)
		need(read(descriptor, block, sizeof(block)) > 0, "read");
}

APART void ask_peer(long order)
{
	need(send(descriptor, &order, 1, 0) == 1 && recv(descriptor, &order, 1, 0) == 1, "asking");
}

static void mixed(long order)
{
	(order == 1 ? checksum : nap)(order);
}

static void yield(long order)
{
	need(swapcontext(&request, &scheduler) == 0 && order, "swapcontext");
}

APART long handle_request(long order, const char *path)
{
	DTRACE_PROBE1(stalls, begin, path);
	work(order);
	DTRACE_PROBE(stalls, end);
	return order + 1;
}

APART void serve(void)
{
	handle_request(1, "/cart");
}

// The loopback device of a new namespace is ours to bring up.
static void start_peer(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	struct sockaddr_in address = { AF_INET, htons(80), { htonl(INADDR_LOOPBACK) }, { 0 } };
	char byte;

	need(unshare(CLONE_NEWNET) == 0, "unshare");
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	descriptor = socket(AF_INET, SOCK_STREAM, 0);
	need(ioctl(listener, SIOCSIFFLAGS, &loopback) == 0 && bind(listener, &address, sizeof(address)) == 0 &&
		     listen(listener, 1) == 0 && connect(descriptor, &address, sizeof(address)) == 0,
	     "connecting");
	if (fork() == 0) {
		int client = accept(listener, NULL, NULL);

		prctl(PR_SET_NAME, "peer");
		need(recv(client, &byte, 1, 0) == 1, "recv");
		compress_log();
		_exit(send(client, &byte, 1, 0) != 1);
	}
}

// Says so once both others sleep, which they do only on their locks.
static void *watch(void *unused)
{
	char path[64], status[256] = "";

	await_stage(3);
	for (int tid = getpid(), asleep = 0; asleep < 2; tid = tid == gettid() ? getpid() : tid + 1) {
		snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", tid);
		int file = open(path, O_RDONLY);

		if (tid == getpid())
			asleep = 0;
		if (file >= 0 && read(file, status, sizeof(status) - 1) > 5)
			asleep += atoi(status) == SYS_futex;
		close(file);
	}
	say("stuck");
	return unused;
}

int main(int count, char **arguments)
{
	const char *kind = count > 1 ? arguments[1] : "";

	if (!strcmp(kind, "lock")) {
		pthread_t threads[] = { start_thread(idler, NULL), start_thread(backup, NULL),
					start_thread(middle, "middle") };

		work = take_outer;
		await_stage(2);
		serve();
		pthread_mutex_lock(&quiet);
		stage++;
		pthread_mutex_unlock(&quiet);
		pthread_cond_signal(&has_ended);
		for (int index = 0; index < 3; index++)
			pthread_join(threads[index], NULL);
	} else if (!strcmp(kind, "deadlock")) {
		work = take_outer;
		pthread_mutex_lock(&inner);
		stage++;
		start_thread(middle, "other");
		start_thread(watch, NULL);
		await_stage(2);
		serve();
	} else if (!strcmp(kind, "neighbour") || !strcmp(kind, "little")) {
		work = checksum;
		if (kind[0] == 'n') {
			need(sched_setaffinity(0, sizeof(long), (cpu_set_t *)&(long){ 1 }) == 0, "affinity");
			start_thread(hog, NULL);
			await_stage(1);
			need(nice(10) == 10, "nice");
		}
		handle_request(0, "/cart");
	} else if (!strcmp(kind, "mixed")) {
		work = mixed;
		for (long order = 1; order <= 32; order++)
			handle_request(order, order == 1 ? "/search" : order == 2 ? "/pay" : "/ping");
	} else if (!strcmp(kind, "coroutine")) {
		static char stack[1 << 16];

		work = yield;
		getcontext(&request);
		request.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
		request.uc_link = &scheduler;
		makecontext(&request, serve, 0);
		swapcontext(&scheduler, &request);
		compress_log();
		swapcontext(&scheduler, &request);
	} else {
		if (!strcmp(kind, "disk") && count == 3) {
			work = read_blocks;
			descriptor = open(arguments[2], O_RDONLY | O_DIRECT);
		} else if (!strcmp(kind, "socket")) {
			work = ask_peer;
			start_peer();
		} else if (!strcmp(kind, "compute") || !strcmp(kind, "sleep")) {
			work = kind[0] == 'c' ? checksum : nap;
		} else {
			errx(2, "unknown kind of stall");
		}
		serve();
		wait(NULL);
	}
	return 0;
}
