// `numbered` prints `ready`, and then makes writes whose sizes count up from 1, so that a gap or a
// repeat shows. Each line of input says what to do, and is answered with `done`:
//
//   N         N writes
//   N slowly  the same, with a pause after every 20
//   0 slow    a call of handle_request() that takes 300 ms
//   0 endless writes until it is killed, after the answer
#include "workload.h"

static long last;

__attribute__((noipa)) static void handle_request(int is_slow)
{
	if (is_slow)
		usleep(300 * 1000);
}

static void make_numbered(int fd, long count, int pauses)
{
	// /dev/null reads nothing of the buffer.
	static char *volatile buffer = "";

	while (count--) {
		if (write(fd, buffer, ++last) < 0)
			err(1, "write");
		if (pauses && last % 20 == 0)
			usleep(1000);
	}
}

int main(void)
{
	char line[64];
	int fd = open("/dev/null", O_WRONLY);

	if (fd < 0)
		err(1, "/dev/null");
	say("ready");
	while (fgets(line, sizeof(line), stdin)) {
		make_numbered(fd, atol(line), strstr(line, "slowly") != NULL);
		handle_request(strstr(line, "slow\n") != NULL);
		say("done");
		if (strstr(line, "endless"))
			make_numbered(fd, -1, 0);
	}
	return 0;
}
