// `stores N` stores N times to an 8-byte global, and never reads it. `stores --address` prints
// the global's address, which is the same in every run because the program is not a PIE.
#include "workload.h"

// Initialised, or the kernel would store to it too, when it clears .bss.
volatile long target = -1;

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: stores N|--address");
	if (!strcmp(argv[1], "--address")) {
		printf("%p\n", (void *)&target);
		return 0;
	}
	for (long left = parse_count(argv[1]); left > 0; left--)
		target = left;
	return 0;
}
