/* A set of process IDs. */
#pragma once

#include <bpf.h>

#define pid_filter(name) pid_map(name, _Bool)

/* Zero, or an error if the set is full or has the ID already. */
static inline int pid_filter__add(void *set, int pid)
{
	_Bool present = 1;

	return bpf_map_update_elem(set, &pid, &present, BPF_NOEXIST);
}

static inline _Bool pid_filter__has(void *set, int pid)
{
	return bpf_map_lookup_elem(set, &pid) != 0;
}
