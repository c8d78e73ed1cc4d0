// A sample for each program that is started.
#include <probeline/builtin.h>

struct linux_binprm {
	const char *filename;
} RELOCATED;

struct event {
	char filename[256];
	char arguments[512];
} __attribute__((aligned(8)));

EVENTS(struct event);
MAP(scratch, PERCPU_ARRAY, __u32, struct event, 1); // too large for the stack

TRACEPOINT(sched_process_exec)
int BPF_PROG(on_exec, struct task_struct *task, int old_pid, struct linux_binprm *program)
{
	__u32 zero = 0;
	struct event *event = bpf_map_lookup_elem(&scratch, &zero);

	if (!event)
		return drop();
	__builtin_memset(event, 0, sizeof(*event));
	if (bpf_probe_read_kernel_str(event->filename, sizeof(event->filename),
				      FIELD(program, filename)) == sizeof(event->filename))
		mark_cut(event->filename);

	// The arguments lie end to end on the new stack, each with its NUL.
	struct mm_struct *memory = FIELD(task, mm);
	__u64 start = FIELD(memory, arg_start), size = FIELD(memory, arg_end) - start;
	bool is_cut = size > sizeof(event->arguments);
	if (bpf_probe_read_user(event->arguments, is_cut ? sizeof(event->arguments) : size,
				(void *)start))
		is_cut = true;
	for (__u64 i = 0; i + 1 < size && i < sizeof(event->arguments); i++)
		if (!event->arguments[i])
			event->arguments[i] = ' ';
	if (is_cut)
		mark_cut(event->arguments);
	emit(ctx, event);
	return 0;
}
