// A workload for large_writes.c: `writes [TOTAL [LARGE]]` calls write() on /dev/null TOTAL times
// (1,000). LARGE of the calls (a tenth), evenly spread, write 8,192 bytes, and the rest 64.

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SMALL_SIZE = 64, LARGE_SIZE = 8192 };

// Returns -1 for anything but a count.
static long parse_count(const char *text)
{
	char *end;

	errno = 0;
	long count = strtol(text, &end, 10);
	return errno || end == text || *end || count < 0 ? -1 : count;
}

int main(int argc, char **argv)
{
	static char buffer[LARGE_SIZE];
	long total = argc > 1 ? parse_count(argv[1]) : 1000;
	long large = argc > 2 ? parse_count(argv[2]) : total / 10;

	if (argc > 3 || total < 0 || large < 0 || large > total) {
		fputs("usage: writes [TOTAL [LARGE]], with LARGE at most TOTAL\n", stderr);
		return 2;
	}
	int fd = open("/dev/null", O_WRONLY);
	if (fd < 0) {
		perror("writes: /dev/null");
		return 1;
	}
	// Each call earns LARGE credits, and a large write costs TOTAL.
	unsigned long credit = 0;
	for (long i = 0; i < total; i++) {
		size_t size = SMALL_SIZE;

		credit += large;
		if (credit >= (unsigned long)total) {
			credit -= total;
			size = LARGE_SIZE;
		}
		if (write(fd, buffer, size) < 0) {
			perror("writes: /dev/null");
			return 1;
		}
	}
	return 0;
}
