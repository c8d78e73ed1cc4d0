// Sends each write above limit[1] bytes to `channel`, numbered from 1, through legacy maps.
#define SEC(name) __attribute__((section(name), used))

struct map {
	unsigned int type, key_size, value_size, max_entries;
};

struct map SEC("maps") limit = { 2 /* array */, 4, 4, 3 };
static struct map SEC("maps") sequence = { 2 /* array */, 4, 8, 1 };
// One slot is too few for the guest's CPUs.
struct map SEC("maps") channel = { 4 /* perf event array */, 4, 4, 1 };

static void *(*lookup)(struct map *, void *) = (void *)1;
static int (*output)(void *, struct map *, unsigned long, void *, unsigned long) = (void *)25;

SEC("syscalls:sys_enter_write")
int send_large(unsigned long *args)
{
	int zero = 0, one = 1;
	unsigned int *bytes = lookup(&limit, &one);
	unsigned long *sent = lookup(&sequence, &zero);

	if (bytes && sent && args[4] > *bytes) {
		unsigned int payload[3] = { ++*sent, args[4], 0x21 };

		output(args, &channel, 0xffffffff, payload, sizeof(payload));
	}
	return 0;
}

char _license[] SEC("license") = "GPL";
