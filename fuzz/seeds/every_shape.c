// Types of every shape, in maps, variables and each way of sending them.
#define SEC(name) __attribute__((section(name), used))

static void *(*lookup)(void *map, void *key) = (void *)1;
static long (*output)(void *ctx, void *map, long flags, void *data, long size) = (void *)25;
static long (*ring_output)(void *map, void *data, long size, long flags) = (void *)130;
static void *(*reserve)(void *map, long size, long flags) = (void *)131;
static void (*submit)(void *data, long flags) = (void *)132;

enum mode { BACK = -1, READ = 1 };
typedef struct { unsigned short port; unsigned char address[4]; } peer_t;
struct timespec { long tv_sec, tv_nsec; };
struct __kernel_timespec { long tv_sec, tv_nsec; } pause;
struct task { int pid; } __attribute__((preserve_access_index));

struct event {
	unsigned long ip;
	enum mode mode;
	_Bool done;
	int low : 3;
	unsigned high : 20;
	char comm[8];
	peer_t peers[2];
	short grid[2][2];
	union { unsigned whole; float ratio; };
	double precise;
	unsigned __int128 wide;
	void *owner;
	char rest[];
};

struct { int (*type)[4]; } events SEC(".maps");
struct { int (*type)[27]; } ring SEC(".maps");
struct { int (*type)[6]; unsigned *key; struct event *value; } scratch SEC(".maps");
struct { int (*type)[1]; peer_t *key; unsigned (*value)[8]; } histograms SEC(".maps");

const volatile peer_t wanted = { 80 };
struct event last;

static __attribute__((noinline)) void send_time(void *ctx, long seconds)
{
	struct timespec time = { seconds };

	output(ctx, &events, 0, &time, sizeof(time));
}

SEC("kprobe/vfs_read")
int send(struct task *task)
{
	unsigned zero = 0;
	struct event *event = lookup(&scratch, &zero);

	if (event)
		output(task, &events, 0, event, sizeof(*event));
	send_time(task, task->pid);
	ring_output(&ring, &last, sizeof(last), 0);

	peer_t *peer = reserve(&ring, sizeof(*peer), 0);

	if (!peer)
		return 1;
	peer->port = wanted.port;
	submit(peer, 0);
	return 0;
}
