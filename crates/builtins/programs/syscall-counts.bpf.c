// Counts each system call.
#include <probeline/syscalls.h>

MAP(syscall_counts, HASH, enum syscall, __u64, 2048);

SEC("tp_btf/sys_enter")
int BPF_PROG(on_entry, struct pt_regs *regs, long number)
{
	enum syscall syscall = syscall_of(bpf_get_current_task_btf(), number);
	__u64 *count = bpf_map_lookup_elem(&syscall_counts, &syscall);

	if (!count) {
		// Another CPU may be adding the same key, so both add a zero and then count.
		__u64 zero = 0;

		bpf_map_update_elem(&syscall_counts, &syscall, &zero, BPF_NOEXIST);
		count = bpf_map_lookup_elem(&syscall_counts, &syscall);
	}
	if (!count)
		return drop();
	__sync_fetch_and_add(count, 1);
	return 0;
}
