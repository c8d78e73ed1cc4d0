// `stacks DEPTH BYTES` calls sched_yield() ten times from main > wide > descend (DEPTH times), where
// `wide` has a frame of BYTES bytes. The call is made in place, so that no frame lacks its pointer.
#include "workload.h"

#include <sys/syscall.h>

__attribute__((noipa)) void descend(long depth)
{
	long result = SYS_sched_yield;

	if (depth > 1)
		descend(depth - 1);
	else
#ifdef __aarch64__
		__asm__ volatile("mov x8, %0; svc #0" : : "r"(result), "r"(__builtin_frame_address(0)) : "x0", "x8");
#else
		__asm__ volatile("syscall" : "+a"(result) : "r"(__builtin_frame_address(0)) : "rcx", "r11");
#endif
}

__attribute__((noipa)) void wide(long depth, long bytes)
{
	char room[bytes + 1];

	// The kernel's copy of a stack stops at a page that was never touched.
	explicit_bzero(room, sizeof(room));
	descend(depth);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: stacks DEPTH BYTES");
	for (int i = 0; i < 10; i++)
		wide(parse_count(argv[1]), parse_count(argv[2]));
	return 0;
}
