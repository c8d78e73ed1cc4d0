// A fixed series of system calls with arguments of every kind. `calls N` instead makes N opens, stats,
// reads, writes and closes in turn, and prints the nanoseconds that each took on average.
#include "workload.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>

static long must(long result)
{
	if (result < 0)
		err(1, "a call failed");
	return result;
}

// A copy of `text` in a page that is not mapped in yet.
static const char *paged_out(const char *text)
{
	int fd = must(memfd_create("text", 0));

	must(pwrite(fd, text, strlen(text) + 1, 0));
	const char *copy = (const char *)must((long)mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0));
	close(fd);
	return copy;
}

static void use_files(void)
{
	struct iovec parts[] = { { "two ", 4 }, { "parts", 5 } };
	struct stat status;
	char buffer[100];

	must(mkdir("scratch", 0750));
	int folder = must(open("scratch", O_RDONLY | O_DIRECTORY));
	int fd = must(openat(folder, "caf\xc3\xa9 \x1b[0m", O_RDWR | O_CREAT | O_CLOEXEC, 0640));
	must(write(fd, "hello", 5));
	must(writev(fd, parts, 2));
	must(write(fd, "0123456789012345678901234567890123456789", 40));
	must(lseek(fd, 0, SEEK_SET));
	must(read(fd, buffer, 14));
	must(syscall(SYS_fstat, fd, &status));
	must(renameat(folder, "caf\xc3\xa9 \x1b[0m", AT_FDCWD, "scratch/moved"));
	must(symlink("moved", "scratch/link"));
	must(readlink("scratch/link", buffer, sizeof(buffer)));
	if (open(paged_out("/no/such/file"), O_RDONLY) >= 0 || close(99) == 0 || rmdir("scratch") == 0)
		errx(1, "a call did not fail");
	must(unlink("scratch/link"));
	must(unlinkat(folder, "moved", 0));
	must(rmdir("scratch"));
	close(fd);
	close(folder);
}

static void use_sockets(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(4321) };
	struct sockaddr_un absent = { AF_UNIX, "no-such-socket" };
	char buffer[8];
	struct iovec part = { buffer, sizeof(buffer) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	socklen_t length = sizeof(any);
	int pair[2], fd = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	must(bind(fd, (void *)&any, length));
	must(getsockname(fd, (void *)&any, &length));
	close(fd);
	fd = must(socket(AF_UNIX, SOCK_STREAM, 0));
	if (connect(fd, (void *)&absent, sizeof(absent)) == 0)
		errx(1, "a call did not fail");
	close(fd);
	must(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
	must(send(pair[0], "ping", 4, MSG_DONTWAIT));
	must(poll(&(struct pollfd){ pair[1], POLLIN, 0 }, 1, 0));
	must(recvmsg(pair[1], &message, 0));
}

static void repeat(long count)
{
	struct timespec start, end;
	struct stat status;
	char buffer[64], line[32];

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (long made = 0; made < count; made += 5) {
		int fd = must(open("/dev/zero", O_RDWR));

		must(syscall(SYS_fstat, fd, &status));
		must(read(fd, buffer, sizeof(buffer)));
		must(write(fd, buffer, sizeof(buffer)));
		close(fd);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	snprintf(line, sizeof(line), "%ld",
		 ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / count);
	say(line);
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		repeat(parse_count(argv[1]) ?: 1);
		return 0;
	}
	use_files();
	use_sockets();
	must(nanosleep(&(struct timespec){ 0, 300000000 }, NULL));
	execl(paged_out("/usr/bin/true"), "true", paged_out("an argument"), NULL);
	err(1, "true");
}
