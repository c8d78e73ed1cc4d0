// `orders` calls place_order() ten times, for probes on user code. Call N, from 0, has the id
// 100 + N and the quantity -N, fires the USDT probe shop:placed, and returns 2 N.
// `orders busy` spends 20 ms of CPU time in each call, and as much in idle_work() between them.
#include "workload.h"

#include <sys/sdt.h>
#include <time.h>

struct order {
	int id;
	const char *customer;
	struct {
		unsigned short port;
	} peer;
	unsigned int urgent : 1, lane : 3;
};

long orders_placed;
static long busy_ns;

static inline __attribute__((always_inline)) void burn(void)
{
	struct timespec start, now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do {
		for (volatile long i = 0; i < busy_ns / 200; i++)
			;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < busy_ns);
}

__attribute__((noipa)) static void idle_work(void)
{
	burn();
}

__attribute__((noipa)) static long place_order(struct order *order, long quantity, const char *note)
{
	volatile long result = -2 * quantity;

	DTRACE_PROBE2(shop, placed, order->id, note);
	burn();
	orders_placed++; // The tests probe this line, which is 6 below the function's name.
	return result;
}

int main(int argc, char **argv)
{
	// Probes cannot fault pages in, so the strings are on the stack.
	char customer[] = "ada", note[] = "by air";

	if (argc == 2 && strcmp(argv[1], "busy") == 0)
		busy_ns = 20 * 1000 * 1000;
	else if (argc != 1)
		errx(2, "usage: orders [busy]");
	orders_placed = 1000;
	for (int number = 0; number < 10; number++) {
		struct order order = { 100 + number, customer, { 8080 }, number % 2, 5 };

		place_order(&order, -number, note);
		idle_work();
	}
	return 0;
}
