// A 32-bit program that needs no C library. It makes a fixed series of calls, one of them slow, and
// then runs `true`.
enum { EXIT = 1, READ = 3, OPEN = 5, CLOSE, UNLINK = 10, EXECVE, LSEEK = 19, GETPPID = 64 };
enum { SOCKETCALL = 102, WRITEV = 146, NANOSLEEP = 162, PWRITE64 = 181, FSTAT64 = 197 };
enum { SOCKETPAIR = 8, SENDMSG = 16, CLOCK_NANOSLEEP_TIME64 = 407 };

static long call(long number, long a, long b, long c, long d, long e)
{
	long result;

	asm volatile("int $0x80"
		     : "=a"(result)
		     : "a"(number), "b"(a), "c"(b), "d"(c), "S"(d), "D"(e)
		     : "memory");
	return result;
}

void _start(void)
{
	long parts[] = { (long)"two ", 4, (long)"parts", 5 }, status[32], pair[2];
	long nap[] = { 0, 300000000 }, short_nap[] = { 0, 0, 7, 0 };
	long words[] = { (long)"true", (long)"from 32 bits", 0 };
	char buffer[8];

	call(OPEN, (long)"/absent", 0, 0, 0, 0);
	long fd = call(OPEN, (long)"made", 02 | 0100 | 0100000, 0640, 0, 0);
	call(WRITEV, fd, (long)parts, 2, 0, 0);
	call(LSEEK, fd, -5, 1, 0, 0);
	call(READ, fd, (long)buffer, sizeof(buffer), 0, 0);
	call(PWRITE64, fd, (long)"far", 3, 5, 1);
	call(FSTAT64, fd, (long)status, 0, 0, 0);
	call(CLOSE, fd, 0, 0, 0, 0);
	call(UNLINK, (long)"made", 0, 0, 0, 0);

	long pair_arguments[] = { 1, 2, 0, (long)pair };
	call(SOCKETCALL, SOCKETPAIR, (long)pair_arguments, 0, 0, 0);
	long message[] = { 0, 0, (long)parts, 2, 0, 0, 0 };
	long message_arguments[] = { pair[0], (long)message, 0 };
	call(SOCKETCALL, SENDMSG, (long)message_arguments, 0, 0, 0);

	for (int i = 0; i < 7; i++)
		call(GETPPID, 0, 0, 0, 0, 0);
	call(NANOSLEEP, (long)nap, 0, 0, 0, 0);
	call(CLOCK_NANOSLEEP_TIME64, 1, 0, (long)short_nap, 0, 0);
	call(EXECVE, (long)"/usr/bin/true", (long)words, 0, 0, 0);
	call(EXIT, 1, 0, 0, 0, 0);
}
