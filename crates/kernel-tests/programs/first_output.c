// Sends a record for each write, in the form that bpf-output first had: the kernel's own header, a
// hand-made map definition, helpers as pointers, and the two macros that perf defines.
#include <uapi/linux/bpf.h>

#define IN_SECTION(name) __attribute__((section(name), used))

struct bpf_map_def {
	unsigned int type, key_size, value_size, max_entries;
};

static long (*current_cpu)(void) = (void *)BPF_FUNC_get_smp_processor_id;
static long (*print)(const char *, int, ...) = (void *)BPF_FUNC_trace_printk;
static long (*send)(void *, void *, int, void *, long) = (void *)BPF_FUNC_perf_event_output;

struct bpf_map_def channel IN_SECTION("maps") = {
	BPF_MAP_TYPE_PERF_EVENT_ARRAY, sizeof(int), sizeof(u32), __NR_CPUS__
};

IN_SECTION("each_write=sys_write")
int each_write(void *registers)
{
	char complaint[] = "failed to output\n";
	u64 cpu = current_cpu();

	if (send(registers, &channel, cpu, &cpu, sizeof(cpu)) != 0)
		print(complaint, sizeof(complaint));
	return 0;
}

char _license[] IN_SECTION("license") = "Dual MIT/GPL";
int _version IN_SECTION("version") = LINUX_VERSION_CODE;
