// Sends back what the terms set, and counts writes in maps of several kinds.
#include <linux/types.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MAP(name, kind, size, key_type, value_type) \
	struct {                                    \
		__uint(type, BPF_MAP_TYPE_##kind);  \
		__uint(max_entries, size);          \
		__type(key, key_type);              \
		__type(value, value_type);          \
	} name SEC(".maps")

enum mode { QUIET, LOUD };

struct range {
	__s16 low, high;
};

MAP(numbers, ARRAY, 10, __u32, __s32);
MAP(sparse, HASH, 8, __s32, __s64);
MAP(ranges, ARRAY, 2, __u32, struct range);
MAP(by_size, HASH, 8, __u64, __u64);
MAP(calls, PERCPU_ARRAY, 1, __u32, __u64);
MAP(sizes, ARRAY, 32, __u32, __u64);
MAP(counter, PERF_EVENT_ARRAY, 1, __u32, __u32);
MAP(out, PERF_EVENT_ARRAY, 1, __u32, __u32);

const volatile __u8 small = 1;
const volatile enum mode mode = QUIET;
const volatile char label[8];
__s64 offset = 5;
__u64 total;

struct report {
	__s32 numbers[10];
	__s64 sparse;
	struct range range;
	__u8 small;
	enum mode mode;
	char label[8];
	__s64 offset;
};

SEC("tp/syscalls/sys_enter_exit_group")
int report(void *ctx)
{
	struct report report = { .small = small, .mode = mode, .offset = offset };
	__s32 key = -3;
	__s64 *found = bpf_map_lookup_elem(&sparse, &key);
	struct range *range;

	report.sparse = found ? *found : 0;
	key = 1;
	range = bpf_map_lookup_elem(&ranges, &key);
	if (range)
		report.range = *range;
	for (__u32 index = 0; index < 10; index++) {
		__u32 slot = index;
		__s32 *number = bpf_map_lookup_elem(&numbers, &slot);

		report.numbers[index] = number ? *number : 0;
	}
	for (int index = 0; index < 8; index++)
		report.label[index] = label[index];
	bpf_perf_event_output(ctx, &out, BPF_F_CURRENT_CPU, &report, sizeof(report));
	return 0;
}

static __always_inline void count(void *map, void *key)
{
	__u64 zero = 0, *value;

	bpf_map_update_elem(map, key, &zero, BPF_NOEXIST);
	value = bpf_map_lookup_elem(map, key);
	if (value)
		__sync_fetch_and_add(value, 1);
}

SEC("?tp/syscalls/sys_enter_write")
int tally(__u64 *args)
{
	__u64 size = args[4];
	__u32 first = 0, log2 = size == 64 ? 6 : 13;

	count(&by_size, &size);
	count(&calls, &first);
	count(&sizes, &log2);
	total += size;
	return 0;
}

struct reading {
	__s64 counted;
};

SEC("?tp/syscalls/sys_enter_exit_group")
int read_counter(void *ctx)
{
	struct reading reading = { bpf_perf_event_read(&counter, BPF_F_CURRENT_CPU) };

	bpf_perf_event_output(ctx, &out, BPF_F_CURRENT_CPU, &reading, sizeof(reading));
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
