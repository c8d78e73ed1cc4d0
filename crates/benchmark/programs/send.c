// Sends PAYLOAD bytes for each write of 8,192 bytes, in a form that perf 6.1 also loads.
#define SEC(name) __attribute__((section(name), used))
#define NUMBER(name, value) int (*name)[value]

// perf fills an array only if it has no more slots than there are CPUs.
struct {
	NUMBER(type, 4); // perf event array
	NUMBER(key_size, 4);
	NUMBER(value_size, 4);
	NUMBER(max_entries, CPUS);
} channel SEC(".maps");

struct {
	NUMBER(type, 2); // array
	NUMBER(key_size, 4);
	NUMBER(value_size, PAYLOAD);
	NUMBER(max_entries, 1);
} payloads SEC(".maps");

static void *(*lookup)(void *, void *) = (void *)1;
static int (*output)(void *, void *, unsigned long, void *, unsigned long) = (void *)25;

SEC("syscalls:sys_enter_write")
int send(unsigned long *args)
{
	int first = 0;
	void *payload = args[4] == 8192 ? lookup(&payloads, &first) : 0;

	if (payload)
		output(args, &channel, 0xffffffff, payload, PAYLOAD);
	return 0;
}

char _license[] SEC("license") = "Dual MIT/GPL";
