// Keeps a sampling event's samples only while place_order() is running.
#include <linux/types.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, __u64);
	__type(value, __u64);
} active SEC(".maps");

SEC("uprobe/orders:place_order")
int begin(void *ctx)
{
	__u64 thread = bpf_get_current_pid_tgid();

	bpf_map_update_elem(&active, &thread, &thread, BPF_ANY);
	return 0;
}

SEC("uretprobe/orders:place_order")
int end(void *ctx)
{
	__u64 thread = bpf_get_current_pid_tgid();

	bpf_map_delete_elem(&active, &thread);
	return 0;
}

SEC("perf_event")
int sample(void *ctx)
{
	__u64 thread = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&active, &thread) != NULL;
}

char LICENSE[] SEC("license") = "GPL";
