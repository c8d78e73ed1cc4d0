// Keeps every `every`th write of a task whose name starts with 'w', with libbpf's headers,
// kernel types, a function call, a global and a map in `.maps`.
#include <vmlinux.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} every SEC(".maps");

u64 seen;

static __noinline char first_letter(void)
{
	struct task_struct *task = (void *)bpf_get_current_task();

	return BPF_CORE_READ(task, comm[0]);
}

SEC("syscalls:sys_enter_write")
int some_writes(void *ctx)
{
	u32 zero = 0;
	u64 *period = bpf_map_lookup_elem(&every, &zero);

	if (!period || !*period || first_letter() != 'w')
		return 0;
	return ++seen % *period == 0;
}

char LICENSE[] SEC("license") = "GPL";
