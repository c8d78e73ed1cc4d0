// Keeps the first write of each process, whichever thread makes it.
#include <pid_filter.h>
#include <unistd.h>

pid_filter(seen);

int syscall_enter(write)(void *args)
{
	if (pid_filter__has(&seen, getpid()))
		return 0;
	return pid_filter__add(&seen, getpid()) == 0;
}

license(GPL);
