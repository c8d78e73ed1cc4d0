// A sample for each attempt to open a file.
#include <probeline/builtin.h>

const volatile bool only_failed = false;

struct open_how {
	__u64 flags;
} RELOCATED;

struct event {
	char path[256];
	__u32 flags;
	int result;
};

EVENTS(struct event);

// open(), creat(), openat() and openat2() all come here. By its end the path is paged in.
SEC("fexit/do_sys_openat2")
int BPF_PROG(on_open, int directory, const char *path, struct open_how *how, int result)
{
	if (only_failed && result >= 0)
		return 0;
	struct event event = { .flags = how->flags, .result = result };
	if (bpf_probe_read_user_str(event.path, sizeof(event.path), path) == sizeof(event.path))
		mark_cut(event.path);
	emit(ctx, &event);
	return 0;
}
