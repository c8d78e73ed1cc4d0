// `operands` fires USDT probes of the provider `demo`, whose operands take each form that gcc gives
// them when it optimises. Each fires once, but for `twice`, which has two places.
// `demo:guarded` fires three times, and only while its semaphore says that it is traced.
// `operands --wait` then prints `ready`, and ends when that semaphore is zero.
#define _SDT_HAS_SEMAPHORES 1
#include <sched.h>
#include <stdio.h>
#include <sys/sdt.h>

#define SEMAPHORE(name) volatile unsigned short demo_##name##_semaphore __attribute__((section(".probes")))
SEMAPHORE(symbols);
SEMAPHORE(indexed);
SEMAPHORE(local);
SEMAPHORE(constants);
SEMAPHORE(twice);
SEMAPHORE(label);
SEMAPHORE(guarded);

int counter;
struct {
	int first;
	short second;
} pair;
long table[8];
__thread int own;
__thread long own_table[4];

__attribute__((noipa)) static void fire(long index, const long *row)
{
	STAP_PROBE2(demo, symbols, counter, pair.second);
	STAP_PROBE2(demo, indexed, row[index], row[index + 2]);
	STAP_PROBE2(demo, local, own, own_table[index]);
	STAP_PROBE2(demo, constants, (signed char)-3, 1L << 40);
	STAP_PROBE1(demo, twice, (unsigned char)(index + 200));
	STAP_PROBE2(demo, twice, (int)-index, index);
	STAP_PROBE2(demo, label, 1.5, index);
}

int main(int argc, char **argv __attribute__((unused)))
{
	counter = -5;
	pair.second = -2;
	table[3] = 30;
	table[5] = -50;
	own = -9;
	own_table[3] = 33;
	fire(3, table);
	for (int turn = 0; turn < 3; turn++) {
		if (demo_guarded_semaphore)
			STAP_PROBE1(demo, guarded, turn);
	}
	if (argc > 1) {
		puts("ready");
		fflush(stdout);
		while (demo_guarded_semaphore)
			sched_yield();
	}
	return 0;
}
