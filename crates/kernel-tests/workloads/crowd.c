// `crowd T` starts T threads and prints `ready`. For each line of input, each of them makes one
// write, and then it prints `done`. It exits at the end of its input.
#include "workload.h"

static pthread_barrier_t turn;
static int null;

static void *write_in_turn(void *unused)
{
	for (;;) {
		pthread_barrier_wait(&turn);
		if (write(null, "", 1) < 0)
			err(1, "write");
		pthread_barrier_wait(&turn);
	}
	return unused;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: crowd T");
	long count = parse_count(argv[1]);
	pthread_attr_t small;
	char line[64];

	null = open("/dev/null", O_WRONLY);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	pthread_attr_setguardsize(&small, 0);
	pthread_setattr_default_np(&small);
	pthread_barrier_init(&turn, NULL, count + 1);
	for (long i = 0; i < count; i++)
		start_thread(write_in_turn, NULL);
	say("ready");
	while (fgets(line, sizeof(line), stdin)) {
		pthread_barrier_wait(&turn);
		pthread_barrier_wait(&turn);
		say("done");
	}
	return 0;
}
