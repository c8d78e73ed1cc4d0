// Programs that end, or send, in unusual ways. A term picks one.
#include <vmlinux.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} sent SEC(".maps");

const volatile __u32 size = 8;
char blob[65536];
__u32 writes;

// The seventh payload has `size` bytes.
SEC("?tp/syscalls/sys_enter_write")
int sends_blob(void *ctx)
{
	bpf_perf_event_output(ctx, &sent, BPF_F_CURRENT_CPU, blob, ++writes == 7 ? size : 8);
	return 0;
}

SEC("?fentry/ksys_write")
int at_entry(void *ctx)
{
	return 1;
}

SEC("?uretprobe//usr/bin/throws:parse")
int keeps_even(struct pt_regs *ctx)
{
	return PT_REGS_RC(ctx) % 2 == 0;
}

struct returned {
	__u64 function, caller;
};

SEC("?uretprobe//usr/bin/throws:parse")
int sends_caller(struct pt_regs *ctx)
{
	struct returned returned = { bpf_get_func_ip(ctx), PT_REGS_IP(ctx) };

	bpf_perf_event_output(ctx, &sent, BPF_F_CURRENT_CPU, &returned, sizeof(returned));
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
