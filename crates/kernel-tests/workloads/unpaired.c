// Makes the system calls whose entry and return are hard to pair.
//
//   unpaired refused  under seccomp: 4 rmdirs and 2 opens that fail with EACCES, a chdir that
//                     raises SIGSYS, and one fork
//   unpaired exec     a second thread runs `true`, and so takes over the first one's id
#include "workload.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void answer(int number, unsigned int action)
{
	struct sock_filter steps[] = {
		{ BPF_LD | BPF_W | BPF_ABS, 0, 0, 0 },
		{ BPF_JMP | BPF_JEQ | BPF_K, 1, 0, number },
		{ BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW },
		{ BPF_RET | BPF_K, 0, 0, action },
	};
	struct sock_fprog filter = { sizeof(steps) / sizeof(*steps), steps };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		err(1, "seccomp");
}

static void ignore(int signal)
{
	(void)signal;
}

static void make_refused_calls(void)
{
	char path[] = "forbidden";

	signal(SIGSYS, ignore);
	answer(SYS_rmdir, SECCOMP_RET_ERRNO | EACCES);
	answer(SYS_openat, SECCOMP_RET_ERRNO | EACCES);
	answer(SYS_chdir, SECCOMP_RET_TRAP);
	for (int i = 0; i < 4; i++)
		rmdir(path);
	for (int i = 0; i < 2; i++)
		open(path, O_WRONLY);
	syscall(SYS_chdir, path);
	if (fork() == 0)
		_exit(0);
	wait(NULL);
}

static void *replace_program(void *unused)
{
	(void)unused;
	execl("/usr/bin/true", "true", "from a thread", NULL);
	err(1, "true");
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc > 1 && strcmp(argv[1], "refused") == 0) {
		make_refused_calls();
		return 0;
	}
	pthread_create(&thread, NULL, replace_program, NULL);
	for (;;)
		pause();
}
