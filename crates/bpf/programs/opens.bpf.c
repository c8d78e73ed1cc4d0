// A sample for each attempt to open a file.
#include <probeline/syscalls.h>

const volatile bool only_failed = false;

struct open_how {
	__u64 flags;
} RELOCATED;

struct filename {
	const char *name;
} RELOCATED;

struct io_open {
	struct filename *filename;
	struct open_how how;
} RELOCATED;

// Newer kernels wrap that pointer.
struct delayed_filename {
	struct filename *__incomplete_filename;
} RELOCATED;

struct io_open___delayed {
	struct delayed_filename filename;
} RELOCATED;

struct io_cqe {
	int res;
} RELOCATED;

struct io_kiocb {
	struct io_cqe cqe;
} RELOCATED;

struct event {
	char path[256];
	__u32 flags;
	int result;
};

EVENTS(struct event);
THREAD_MAP(ring_opens, struct event);

// `size` is the result of copying the path.
static __always_inline void mark_if_partial(struct event *event, long size)
{
	if (size == sizeof(event->path))
		mark_cut(event->path);
	else if (size < 0)
		__builtin_memcpy(event->path, "...", 4);
}

static __always_inline int send_open(void *ctx, const char *path, __u32 flags, int result)
{
	if (only_failed && result >= 0)
		return 0;
	struct event event = { .flags = flags, .result = result };
	mark_if_partial(&event, bpf_probe_read_user_str(event.path, sizeof(event.path), path));
	emit(ctx, &event);
	return 0;
}

// open(), creat(), openat() and openat2() all come here. By its end the path is paged in.
SEC("fexit/do_sys_openat2")
int BPF_PROG(on_open, int directory, const char *path, struct open_how *how, int result)
{
	return send_open(ctx, path, FIELD(how, flags), result);
}

// io_uring has a function of its own, which frees the path before it returns.
SEC("?fentry/io_openat2")
int BPF_PROG(on_ring_open, struct io_kiocb *request)
{
	struct event *event = create_for(current_task(), &ring_opens);
	struct io_open *command = (void *)request;
	const char *path = 0;

	if (!event)
		return drop();
	*event = (struct event){ .result = -22 }; // EINVAL, until a function gives another
	if (bpf_core_field_exists(command->filename)) {
		path = BPF_CORE_READ(command, filename, name);
		event->flags = BPF_CORE_READ(command, how.flags);
	}
	struct io_open___delayed *delayed = (void *)request;
	if (bpf_core_field_exists(delayed->filename.__incomplete_filename)) {
		path = BPF_CORE_READ(delayed, filename.__incomplete_filename, name);
		event->flags = BPF_CORE_READ(command, how.flags);
	}
	mark_if_partial(event, bpf_probe_read_kernel_str(event->path, sizeof(event->path), path));
	return 0;
}

#ifdef FALLBACKS
// A request may not keep its result, so that is taken from the two functions that make it.
SEC("?fexit/__get_unused_fd_flags")
int BPF_PROG(on_descriptor, unsigned int flags, unsigned long limit, int result)
{
	struct event *event = find_for(current_task(), &ring_opens);

	if (event)
		event->result = result;
	return 0;
}

SEC("?fexit/do_filp_open")
int BPF_PROG(on_file, int directory, void *path, void *flags)
{
	enum { MAX_ERRNO = 4095 };
	struct event *event = find_for(current_task(), &ring_opens);
	__u64 file = 0;

	bpf_get_func_ret(ctx, &file);
	if (event && file >= -(__u64)MAX_ERRNO)
		event->result = file;
	return 0;
}
#endif

SEC("?fexit/io_openat2")
int BPF_PROG(on_ring_opened, struct io_kiocb *request, unsigned int flags, int outcome)
{
	enum { WILL_RETRY = -11 }; // EAGAIN
	struct event *event = find_for(current_task(), &ring_opens);

	if (!event || outcome == WILL_RETRY)
		return 0;
	if (bpf_core_field_exists(request->cqe))
		event->result = request->cqe.res;
	if (!only_failed || event->result < 0)
		emit(ctx, event);
	return 0;
}

// Those that seccomp refuses do not get so far. This runs only in tasks that use seccomp.
static __always_inline int send_refusal(void *ctx, bool returns_permission)
{
	enum { CREAT_FLAGS = 01101 }; // O_WRONLY | O_CREAT | O_TRUNC
	struct task_struct *task = current_task();
	struct pt_regs *regs = user_registers_of(task);
	__u64 verdict = 0, arguments[6];
	__u32 flags = 0;

	// The function's parameters differ between kernels, and so does the place of its result.
	bpf_get_func_ret(ctx, &verdict);
	if (returns_permission ? (__u8)verdict : (int)verdict != -1)
		return 0;
	read_arguments(arguments, regs, is_32_bit_call(task));
#ifdef __TARGET_ARCH_arm64
	int result = result_of_refusal(task, FIELD(regs, regs[0]));
#else
	int result = result_of_refusal(task, FIELD(regs, ax));
#endif
	switch (syscall_of(task, number_in(regs))) {
	case open:
		return send_open(ctx, (void *)arguments[0], arguments[1], result);
	case creat:
		return send_open(ctx, (void *)arguments[0], CREAT_FLAGS, result);
	case openat:
		return send_open(ctx, (void *)arguments[1], arguments[2], result);
	case openat2:
		bpf_probe_read_user(&flags, sizeof(flags), (void *)arguments[2]);
		return send_open(ctx, (void *)arguments[1], flags, result);
	default:
		return 0;
	}
}

// A kernel with seccomp has one of these two functions.
SEC("?fexit/__secure_computing")
int BPF_PROG(on_refusal)
{
	return send_refusal(ctx, false);
}

SEC("?fexit/__seccomp_permit_syscall")
int BPF_PROG(on_permission)
{
	return send_refusal(ctx, true);
}
