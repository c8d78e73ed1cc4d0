// A workload for explain: `shop` calls checkout() for 20 orders. Just before order 17, the thread
// "backup" takes the lock of the order log and compresses the log for 300 ms.

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <time.h>

enum { ORDERS = 20, UNLUCKY_ORDER = 17, BACKUP_MS = 300 };

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned long order_log;
static sem_t backup_has_begun;

// The attribute keeps these two as functions, which the optimiser would otherwise inline.
__attribute__((noipa)) void compress_log(void)
{
	struct timespec used;

	do {
		for (int byte = 0; byte < 1000000; byte++)
			order_log = order_log * 31 + byte;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	} while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < BACKUP_MS);
}

__attribute__((noipa)) int checkout(long order)
{
	pthread_mutex_lock(&log_lock);
	order_log += order;
	pthread_mutex_unlock(&log_lock);
	return 0;
}

static void *backup(void *unused)
{
	prctl(PR_SET_NAME, "backup");
	pthread_mutex_lock(&log_lock);
	sem_post(&backup_has_begun);
	compress_log();
	pthread_mutex_unlock(&log_lock);
	return unused;
}

int main(void)
{
	pthread_t thread;

	sem_init(&backup_has_begun, 0, 0);
	for (long order = 1; order <= ORDERS; order++) {
		if (order == UNLUCKY_ORDER && pthread_create(&thread, NULL, backup, NULL) == 0) {
			sem_wait(&backup_has_begun);
			pthread_detach(thread);
		}
		checkout(order);
	}
	return 0;
}
