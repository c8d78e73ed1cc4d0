// A sample for each system call that takes min_ns or longer.
#include <probeline/syscalls.h>

const volatile __u64 min_ns = 1000000;

struct event {
	enum syscall syscall;
	__u64 latency_ns;
	long result;
};

struct entry {
	__u64 time;
	enum syscall syscall;
};

EVENTS(struct event);
THREAD_MAP(entries, struct entry);

SEC("tp_btf/sys_enter")
int BPF_PROG(on_entry, struct pt_regs *regs, long number)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct entry *entry = create_for(task, &entries);

	if (!entry)
		return drop();
	entry->syscall = syscall_of(task, number);
	entry->time = bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/sys_exit")
int BPF_PROG(on_return, struct pt_regs *regs, long result)
{
	struct entry *entry = find_for(bpf_get_current_task_btf(), &entries);
	struct event event;

	if (!entry || !entry->time)
		return 0;
	__builtin_memset(&event, 0, sizeof(event)); // the padding too
	event.syscall = entry->syscall;
	event.latency_ns = bpf_ktime_get_ns() - entry->time;
	event.result = result;
	entry->time = 0;
	if (event.latency_ns >= min_ns)
		emit(ctx, &event);
	return 0;
}
