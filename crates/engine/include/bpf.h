/*
 * The <bpf.h> of programs written for perf. It may come before or after <bpf/bpf_helpers.h>.
 * Helpers are macros here, so that a program is free to declare any of them itself.
 */
#pragma once

#include <linux/types.h>
#include <uapi/linux/bpf.h>

#define PROBELINE_SECTION(name) __attribute__((section(name), used))
#ifndef SEC
#define SEC(name) PROBELINE_SECTION(name)
#endif

/* `bpf_map` names both a struct and a macro, and the kernel has its own struct of that name. */
#define bpf_map probeline_map

struct probeline_map {
	unsigned int type, key_size, value_size, max_entries, map_flags, inner_map_idx, numa_node;
};

#define probeline_map(name, kind, key_type, value_type, entries) \
	struct { \
		int (*type)[BPF_MAP_TYPE_##kind]; \
		int (*max_entries)[entries]; \
		__typeof__(key_type) *key; \
		__typeof__(value_type) *value; \
	} name PROBELINE_SECTION(".maps")

#define pid_map(name, value_type) probeline_map(name, HASH, int, value_type, 64)

/* Each stands for a function's name: int probe(vfs_read, count)(void *ctx, int err, long count) */
#define probe(function, ...) PROBELINE_SECTION(#function "=" #function " " #__VA_ARGS__) function
#define syscall_enter(name) PROBELINE_SECTION("syscalls:sys_enter_" #name) syscall_enter_##name
#define syscall_exit(name) PROBELINE_SECTION("syscalls:sys_exit_" #name) syscall_exit_##name

#define license(name) \
	char _license[] PROBELINE_SECTION("license") = #name; \
	int _version PROBELINE_SECTION("version") = LINUX_VERSION_CODE;

#define PROBELINE_HELPER(result, name, ...) ((result (*)(__VA_ARGS__))(long)BPF_FUNC_##name)

#define bpf_map_lookup_elem(...) \
	PROBELINE_HELPER(void *, map_lookup_elem, void *, const void *)(__VA_ARGS__)
#define bpf_map_update_elem(...) \
	PROBELINE_HELPER(long, map_update_elem, void *, const void *, const void *, __u64)(__VA_ARGS__)
#define bpf_tail_call(...) PROBELINE_HELPER(long, tail_call, void *, void *, __u32)(__VA_ARGS__)
#define probe_read(...) PROBELINE_HELPER(int, probe_read, void *, int, const void *)(__VA_ARGS__)
#define probe_read_str(...) \
	PROBELINE_HELPER(int, probe_read_str, void *, int, const void *)(__VA_ARGS__)
#define perf_event_output(...) \
	PROBELINE_HELPER(int, perf_event_output, void *, void *, __u64, const void *, __u64)(__VA_ARGS__)
