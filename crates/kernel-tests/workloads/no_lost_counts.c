// `no-lost-counts COMMAND...` runs the command as if the kernel lacked PERF_FORMAT_LOST, as those
// before 6.0 do unless they have the backport. The command keeps this pid, and a helper answers
// each of its calls of perf_event_open.
#include "workload.h"

#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#define FORMAT_LOST (1 << 4)

static int asks_for_lost_counts(const struct seccomp_notif *call)
{
	__u64 format = 0;
	struct iovec ours = { &format, sizeof(format) };
	struct iovec theirs = {
		(char *)call->data.args[0] + offsetof(struct perf_event_attr, read_format),
		sizeof(format),
	};

	process_vm_readv(call->pid, &ours, 1, &theirs, 1, 0);
	return format & FORMAT_LOST;
}

// Answers until the process that `command` refers to has exited.
static void answer(int listener, int command)
{
	struct pollfd ready[] = { { listener, POLLIN, 0 }, { command, POLLIN, 0 } };

	while (poll(ready, 2, -1) > 0 && !ready[1].revents) {
		struct seccomp_notif call = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		struct seccomp_notif_resp reply = { .id = call.id };
		if (asks_for_lost_counts(&call))
			reply.error = -EINVAL;
		else
			reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
	}
}

int main(int argc, char **argv)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	if (argc < 2)
		errx(2, "usage: no-lost-counts COMMAND...");
	int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
			       SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
	int command = syscall(SYS_pidfd_open, getpid(), 0);
	if (listener < 0 || command < 0)
		err(1, "cannot intercept perf_event_open");
	// The helper is a grandchild, so that the command finds no child of its own.
	if (!fork()) {
		if (!fork())
			answer(listener, command);
		_exit(0);
	}
	wait(NULL);
	execvp(argv[1], argv + 1);
	err(127, "%s", argv[1]);
}
