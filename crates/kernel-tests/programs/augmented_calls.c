// In the manner of the programs that augmented `perf trace`: the loader fills the arrays of programs,
// and each entry goes out with what its pointers lead to.
#include <unistd.h>
#include <pid_filter.h>
#include <linux/limits.h>
#include <linux/socket.h>

struct entry {
	unsigned long common;
	long number;
	unsigned long values[6];
};

struct payload {
	struct entry entry;
	union {
		struct {
			unsigned int size;
			int error;
			char text[PATH_MAX];
		} path;
		struct sockaddr_storage address;
	};
};

struct settings {
	_Bool enabled;
	u16 string_args_len[6];
};

bpf_map(__augmented_syscalls__, PERF_EVENT_ARRAY, int, u32, __NR_CPUS__);
bpf_map(syscalls, ARRAY, int, struct settings, 512);
bpf_map(syscalls_sys_enter, PROG_ARRAY, u32, u32, 512);
bpf_map(syscalls_sys_exit, PROG_ARRAY, u32, u32, 512);
bpf_map(scratch, PERCPU_ARRAY, int, struct payload, 1);
pid_filter(pids_filtered);

static inline struct payload *payload(void)
{
	int zero = 0;

	return bpf_map_lookup_elem(&scratch, &zero);
}

static inline int send(void *context, struct payload *sent, unsigned long size)
{
	return perf_event_output(context, &__augmented_syscalls__, BPF_F_CURRENT_CPU, sent,
				 sizeof(sent->entry) + size);
}

SEC("!raw_syscalls:unaugmented")
int unaugmented(void *context)
{
	return 1;
}

SEC("!syscalls:sys_enter_openat")
int with_path(struct entry *entry)
{
	struct payload *sent = payload();

	if (!sent)
		return 1;
	int size = probe_read_str(sent->path.text, PATH_MAX, (void *)entry->values[1]);
	sent->path.error = size < 0 ? size : 0;
	sent->path.size = size < 0 ? 0 : size;
	return send(entry, sent, 8 + (*(volatile unsigned int *)&sent->path.size & (PATH_MAX - 1)));
}

SEC("!syscalls:sys_enter_connect")
int with_address(struct entry *entry)
{
	struct payload *sent = payload();
	unsigned long size = entry->values[2] & (sizeof(sent->address) - 1);

	if (!sent || probe_read(&sent->address, size, (void *)entry->values[1]))
		return 1;
	return send(entry, sent, size);
}

SEC("raw_syscalls:sys_enter")
int on_entry(struct entry *entry)
{
	struct payload *sent = payload();
	int number = entry->number;
	struct settings *settings = bpf_map_lookup_elem(&syscalls, &number);

	if (!sent || !settings || !settings->enabled || pid_filter__has(&pids_filtered, getpid()))
		return 0;
	probe_read(&sent->entry, sizeof(sent->entry), entry);
	bpf_tail_call(entry, &syscalls_sys_enter, number);
	return 0;
}

SEC("raw_syscalls:sys_exit")
int on_return(struct entry *entry)
{
	if (!pid_filter__has(&pids_filtered, getpid()))
		bpf_tail_call(entry, &syscalls_sys_exit, entry->number);
	return 0;
}

license(GPL);
