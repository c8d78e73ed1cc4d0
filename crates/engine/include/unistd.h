#pragma once

#include <bpf.h>

/* The process's ID, in every one of its threads. */
static inline int getpid(void)
{
	return PROBELINE_HELPER(__u64, get_current_pid_tgid, void)() >> 32;
}
