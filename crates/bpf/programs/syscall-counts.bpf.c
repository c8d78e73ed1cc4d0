// Counts each system call.
#include <probeline/syscalls.h>

MAP(syscall_counts, HASH, enum syscall, __u64, 2048);
THREAD_MAP(is_in_call, bool);

static __always_inline int count_call(enum syscall syscall)
{
	if (is_made_by_probe(syscall) || !is_recorded_cpu())
		return 0;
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

TRACEPOINT(sys_enter)
int on_entry(struct call_entry *ctx)
{
	struct task_struct *task = current_task();
	bool *is_counted = create_for(task, &is_in_call);

	if (!is_counted)
		return drop();
	*is_counted = true;
	return count_call(syscall_of(task, ctx->number));
}

// Counts the calls that show no entry: those that seccomp refuses, and those already under way.
TRACEPOINT(sys_exit)
int on_return(void *ctx)
{
	struct task_struct *task = current_task();
	bool *is_counted = find_for(task, &is_in_call);

	if (is_counted && *is_counted) {
		*is_counted = false;
		return 0;
	}
	struct pt_regs *regs = user_registers_of(task);
	int number = number_in(regs);
	if (number == -1)
		return 0;
	enum syscall syscall = syscall_of(task, number);
	// A new task starts by returning from its parent's call.
	if (result_in(task, regs) == 0 &&
	    (syscall == clone || syscall == clone3 || syscall == fork || syscall == vfork))
		return 0;
	return count_call(syscall);
}
