// In the manner of the programs that augmented `perf trace`, with both kinds of map. Nothing fills
// the array of programs, so the call falls through, and the writes are kept.
#include <unistd.h>
#include <asm/unistd.h>
#include <linux/limits.h>
#include <linux/socket.h>
#include <bpf/bpf_helpers.h>

struct arguments {
	unsigned long common;
	long number;
	unsigned long values[6];
};

struct payload {
	struct sockaddr_storage address;
	char path[PATH_MAX];
};

bpf_map(augmenters, PROG_ARRAY, u32, u32, 512);
bpf_map(scratch, PERCPU_ARRAY, int, struct payload, 1);

struct bpf_map SEC("maps") by_hand = {
	.type = BPF_MAP_TYPE_ARRAY,
	.key_size = sizeof(int),
	.value_size = sizeof(long),
	.max_entries = 1,
};

SEC("!syscalls:sys_enter_openat")
int augment_openat(struct arguments *args)
{
	int zero = 0;
	struct payload *payload = bpf_map_lookup_elem(&scratch, &zero);

	return payload && probe_read_str(payload->path, PATH_MAX, (void *)args->values[1]) > 0;
}

SEC("raw_syscalls:sys_enter")
int on_syscall(struct arguments *args)
{
	int zero = 0;
	long *size = bpf_map_lookup_elem(&by_hand, &zero);

	bpf_tail_call(args, &augmenters, args->number);
	return size && args->number == __NR_write && args->values[2] == *size;
}

license(GPL);
