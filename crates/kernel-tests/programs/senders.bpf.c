// Ways to send each large write, numbered from 1. A term picks one.
#include <linux/types.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} array SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} ring SEC(".maps");

struct write {
	__u32 number;
	__s32 descriptor;
	__u64 bytes;
	char comm[16];
	struct {
		enum { SMALL, LARGE } class;
		__s16 pair[2];
	} extra;
};

__u32 sent;

static __always_inline void fill(struct write *write, __u64 *args)
{
	*write = (struct write){ .descriptor = args[2], .bytes = args[4], .extra = { LARGE, { -1, 2 } } };
	write->number = ++sent;
	bpf_get_current_comm(write->comm, sizeof(write->comm));
}

#define SENDER(name) SEC("?tp/syscalls/sys_enter_write") int name(__u64 *args)

SENDER(to_array)
{
	struct write write;

	if (args[4] != 8192)
		return 0;
	fill(&write, args);
	bpf_perf_event_output(args, &array, BPF_F_CURRENT_CPU, &write, sizeof(write));
	return 0;
}

SENDER(to_first_slot)
{
	struct write write;

	fill(&write, args);
	bpf_perf_event_output(args, &array, 0, &write, sizeof(write));
	return 0;
}

SENDER(by_copy)
{
	struct write write;

	if (args[4] != 8192)
		return 0;
	fill(&write, args);
	bpf_ringbuf_output(&ring, &write, sizeof(write), 0);
	return 0;
}

SENDER(by_reserve)
{
	struct write *write = args[4] == 8192 ? bpf_ringbuf_reserve(&ring, sizeof(*write), 0) : NULL;

	if (write) {
		fill(write, args);
		bpf_ringbuf_submit(write, 0);
	}
	return 0;
}

SENDER(by_print)
{
	if (args[4] == 8192)
		bpf_printk("write %d of %d bytes", ++sent, args[4]);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
