// What the manual's examples mean by prog.c: it sends each write's size, and selects it.
#include <vmlinux.h>
#include <bpf/bpf_helpers.h>

const volatile __u64 least;

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, 4);
	__uint(value_size, 4);
} channel SEC(".maps");

SEC("syscalls:sys_enter_write")
int on_write(struct syscall_trace_enter *ctx)
{
	struct {
		__u64 bytes;
	} event = { ctx->args[2] };

	if (event.bytes < least)
		return 0;
	bpf_perf_event_output(ctx, &channel, BPF_F_CURRENT_CPU, &event, sizeof(event));
	return 1;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
