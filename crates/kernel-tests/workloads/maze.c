// `maze MS` uses MS milliseconds of CPU time on 500 fixed call paths of 4 to 19 functions. Each
// path ends in an inlined loop, and one in four in a system call as well.
#include "workload.h"

#include <stdint.h>
#include <sys/stat.h>
#include <time.h>

#define ROOMS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DECLARE(n) void room_##n(uint64_t path, int depth);
#define LIST(n) room_##n,

ROOMS(DECLARE)
static void (*const rooms[])(uint64_t, int) = { ROOMS(LIST) };

static inline __attribute__((always_inline)) void pace(int steps)
{
	for (volatile int i = 0; i < steps; i++)
		;
}

static inline __attribute__((always_inline)) void rest(uint64_t path)
{
	struct stat status;

	pace(3000);
	if (path % 4 == 0 && stat("/proc/self/exe", &status))
		err(1, "stat");
}

#define DEFINE(n)                                                         \
	__attribute__((noinline)) void room_##n(uint64_t path, int depth) \
	{                                                                 \
		pace(20 * n);                                             \
		if (depth > 0)                                            \
			rooms[path % 8](path / 8, depth - 1);             \
		else                                                      \
			rest(path);                                       \
	}
ROOMS(DEFINE)

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: maze MS");
	for (long end = parse_count(argv[1]) * (CLOCKS_PER_SEC / 1000); clock() < end;)
		for (uint64_t path = 0; path < 500; path++)
			room_0(path * 0x9e3779b97f4a7c15, 3 + path % 16);
	return 0;
}
