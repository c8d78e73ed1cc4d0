// `uring PATH...` opens each path for writing through io_uring, creating it if it can.
#include "workload.h"

#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static void *map_part(int ring, off_t part)
{
	void *start = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part);

	if (start == MAP_FAILED)
		err(1, "mmap");
	return start;
}

int main(int argc, char **argv)
{
	struct io_uring_params layout = {};
	int ring = syscall(SYS_io_uring_setup, 8, &layout);

	if (ring < 0 || argc > 9)
		err(1, "io_uring_setup");
	char *queue = map_part(ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *requests = map_part(ring, IORING_OFF_SQES);
	for (int done = 0; done < argc - 1; done++) {
		requests[done] = (struct io_uring_sqe){
			.opcode = IORING_OP_OPENAT,
			.fd = AT_FDCWD,
			.addr = (unsigned long)argv[done + 1],
			.open_flags = O_WRONLY | O_CREAT,
			.len = 0600,
		};
		((unsigned *)(queue + layout.sq_off.array))[done] = done;
		__atomic_store_n((unsigned *)(queue + layout.sq_off.tail), done + 1, __ATOMIC_RELEASE);
		if (syscall(SYS_io_uring_enter, ring, 1, done + 1, IORING_ENTER_GETEVENTS, NULL, 0) < 0)
			err(1, "io_uring_enter");
	}
	return 0;
}
