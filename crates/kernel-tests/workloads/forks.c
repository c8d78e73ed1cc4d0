// `forks N [WRITES]` forks N children, one after another. Each makes WRITES writes (none).
#include "workload.h"

int main(int argc, char **argv)
{
	if (argc < 2 || argc > 3)
		errx(2, "usage: forks N [WRITES]");
	long writes = argc > 2 ? parse_count(argv[2]) : 0;
	for (long left = parse_count(argv[1]); left > 0; left--)
		run_child(writes);
	return 0;
}
