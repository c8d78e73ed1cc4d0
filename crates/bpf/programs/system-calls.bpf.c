// A sample for the entry and the return of each wanted system call, with what its arguments point
// to. The loader fills `plans`; crates/output/src/trace/capture.rs reads these layouts.
#include <probeline/syscalls.h>

struct super_block {
	unsigned long s_magic;
} RELOCATED;

struct inode {
	unsigned long i_ino;
	struct super_block *i_sb;
} RELOCATED;

struct qstr {
	const unsigned char *name;
} RELOCATED;

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
} RELOCATED;

struct vfsmount {
	struct dentry *mnt_root;
} RELOCATED;

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
} RELOCATED;

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
} RELOCATED;

struct file {
	struct path f_path;
} RELOCATED;

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
} RELOCATED;

struct files_struct {
	struct fdtable *fdt;
} RELOCATED;

enum { ARGUMENTS = 6, RESULT = 6, SLOTS = 7, NUMBERS = 1024 };
enum { LONGEST = 4096, LONGEST_WORD = 256, LONGEST_ADDRESS = 128, ROOM = 16384 };
enum { MOST_WORDS = 32, MOST_VECTORS = 8, MOST_STEPS = 64 };

enum how { NOTHING, STRING, BYTES, COUNTED_BYTES, DESCRIPTOR, PROGRAM, WORDS, VECTORS, MESSAGE };
enum when { ON_ENTRY = 1, ON_RETURN = 2 };
enum mark { WHOLE, CUT, MORE };

// How to copy what one argument, or the result, stands for.
struct capture {
	__u8 how, when;
	__u16 count_slot; // the slot that counts the units, or SLOTS for one
	__u16 unit, most;
};

struct plan {
	__u32 is_wanted;
	__u32 whens; // those of all captures
	struct capture captures[SLOTS];
};

struct call {
	__u16 size; // with the pieces that follow
	__u8 is_return;
	__u8 is_late; // an entry that was sent only with its return
	enum syscall syscall;
	__u64 serial; // the same at entry and return; 0 if the entry was not seen
	__u64 values[ARGUMENTS]; // the arguments, or the result
};

struct piece {
	__u8 slot, mark;
	__u16 length;
	char bytes[];
} __attribute__((packed));

struct thread {
	__u64 serial, arguments[ARGUMENTS];
	enum syscall syscall;
	__u8 is_in_call;
	__u8 unread; // the slots whose memory was not paged in at entry
};

// Loops keep their state here, where the verifier does not follow it, so it checks each once.
struct scratch {
	struct plan plan;
	__u64 values[8], address, count, left;
	struct dentry *dentry;
	struct mount *mount;
	__u32 key, end, slot, most, unread, has_failed, has_ended, is_32_bit;
	struct call call;
	char pieces[ROOM + LONGEST + 64];
};

// Set if the ids in `ignored` are not those of the first pid namespace.
struct pid_view {
	__u64 device, inode;
};

struct bpf_pidns_info {
	__u32 pid, tgid;
};

EVENTS(struct call);
// The native calls, then one for all other numbers, then the 32-bit calls.
MAP(plans, ARRAY, __u32, struct plan, NUMBERS + 1 + COUNT_32_BIT_CALLS);
MAP(ignored, HASH, __u32, bool, 1024);
MAP(pid_view, ARRAY, __u32, struct pid_view, 1);
MAP(scratch, PERCPU_ARRAY, __u32, struct scratch, 2);
THREAD_MAP(threads, struct thread);

#define INLINE static __always_inline

INLINE struct piece *next_piece(struct scratch *s)
{
	__u64 end = *(volatile __u32 *)&s->end;

	barrier_var(end);
	if (end > ROOM) {
		s->has_failed = true;
		return 0;
	}
	return (struct piece *)(s->pieces + end);
}

INLINE void keep(struct scratch *s, struct piece *piece, long length, enum mark mark)
{
	piece->slot = s->slot;
	piece->mark = mark;
	piece->length = length;
	s->end += sizeof(*piece) + length;
}

INLINE void add_empty(struct scratch *s, enum mark mark)
{
	struct piece *piece = next_piece(s);

	if (piece)
		keep(s, piece, 0, mark);
}

// Returns the length with the NUL. One byte more is read than is kept, to tell if it was cut.
INLINE long add_string(struct scratch *s, __u64 address, int most, bool is_kernel)
{
	struct piece *piece = next_piece(s);

	if (!piece)
		return 0;
	long size = is_kernel ? bpf_probe_read_kernel_str(piece->bytes, most + 2, (void *)address) :
				bpf_probe_read_user_str(piece->bytes, most + 2, (void *)address);
	if (size == 0)
		size = 1; // some kernels do not count the NUL of an empty string
	if (size < 0)
		s->has_failed = true;
	else
		keep(s, piece, size > most ? most : size - 1, size > most + 1);
	return size;
}

INLINE void add_bytes(struct scratch *s, __u64 address, __u64 length, __u64 most)
{
	struct piece *piece = next_piece(s);
	__u64 size = length < most ? length : most;

	barrier_var(size);
	if (!piece || size > LONGEST || bpf_probe_read_user(piece->bytes, size, (void *)address))
		s->has_failed = true;
	else
		keep(s, piece, size, length > most);
}

INLINE bool read_user(struct scratch *s, void *to, int size, __u64 address)
{
	s->has_failed |= bpf_probe_read_user(to, size, (void *)address) != 0;
	return !s->has_failed;
}

// Reads an element of an array of the task's pointers or longs.
INLINE bool read_word(struct scratch *s, __u64 *to, __u64 array, __u64 index)
{
	*to = 0;
	if (s->is_32_bit)
		return read_user(s, to, 4, array + index * 4);
	return read_user(s, to, 8, array + index * 8);
}

INLINE long end_list(struct scratch *s)
{
	s->has_ended = true;
	return 1;
}

// Adds a piece for each step, and marks a list that goes on.
#define add_list(s, most, step) \
	do { \
		s->has_ended = false; \
		repeat(most, step, s); \
		if (!s->has_ended) \
			add_empty(s, MORE); \
	} while (0)

LOOP_BODY(add_word, scratch, struct scratch)
{
	__u64 word;

	if (!read_word(s, &word, s->address, index) || !word)
		return end_list(s);
	if (index < MOST_WORDS)
		add_string(s, word, LONGEST_WORD, false);
	return 0;
}

// After an exec, the words lie end to end on the new stack.
LOOP_BODY(add_new_word, scratch, struct scratch)
{
	if (s->address >= s->left || s->has_failed)
		return end_list(s);
	if (index == MOST_WORDS)
		return 1;
	long size = add_string(s, s->address, LONGEST_WORD, false);
	s->address += size;
	return size > LONGEST_WORD + 1;
}

LOOP_BODY(add_vector, scratch, struct scratch)
{
	__u64 vector[2];

	if (index >= s->count || !s->left || !read_word(s, &vector[0], s->address, 2 * index) ||
	    !read_word(s, &vector[1], s->address, 2 * index + 1))
		return end_list(s);
	if (index == MOST_VECTORS)
		return 1;
	__u64 length = vector[1] < s->left ? vector[1] : s->left;
	s->left -= length;
	add_bytes(s, vector[0], length, s->most);
	return 0;
}

// One step from a file towards the root.
LOOP_BODY(add_name, scratch, struct scratch)
{
	struct dentry *dentry = s->dentry;
	struct mount *mount = s->mount;

	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		s->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		s->mount = BPF_CORE_READ(mount, mnt_parent);
		return s->mount == mount ? end_list(s) : 0;
	}
	add_string(s, (__u64)BPF_CORE_READ(dentry, d_name.name), LONGEST_WORD, true);
	s->dentry = BPF_CORE_READ(dentry, d_parent);
	return s->dentry == dentry ? end_list(s) : 0;
}

// The first piece is empty, or has the file system and inode of a file that is in no folder.
// The names follow, last first.
INLINE void add_path(struct scratch *s, __u32 descriptor)
{
	struct fdtable *table = FIELD(FIELD(current_task(), files), fdt);
	struct file *file;

	if (descriptor >= FIELD(table, max_fds))
		return;
	bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
	struct piece *piece = next_piece(s);
	if (!file || !piece)
		return;
	struct vfsmount *mounted = BPF_CORE_READ(file, f_path.mnt);
	struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry);
	if (dentry == BPF_CORE_READ(dentry, d_parent) && dentry != BPF_CORE_READ(mounted, mnt_root)) {
		struct inode *inode = BPF_CORE_READ(dentry, d_inode);
		struct super_block *system = BPF_CORE_READ(inode, i_sb);

		bpf_core_read(piece->bytes, 8, &system->s_magic);
		bpf_core_read(piece->bytes + 8, 8, &inode->i_ino);
		keep(s, piece, 16, WHOLE);
	} else {
		keep(s, piece, 0, WHOLE);
	}
	s->dentry = dentry;
	s->mount = (void *)mounted - bpf_core_field_offset(struct mount, mnt);
	add_list(s, MOST_STEPS, add_name);
}

LOOP_BODY(add_slot, scratch, struct scratch)
{
	__u64 slot = index;

	barrier_var(slot);
	if (slot >= SLOTS)
		return 1;
	struct capture *capture = &s->plan.captures[slot];
	bool is_return = s->call.is_return;
	long result = s->values[RESULT];
	if (!(capture->when & (is_return ? (result >= 0) * ON_RETURN : ON_ENTRY)) &&
	    !(is_return && s->unread >> slot & 1))
		return 0;

	__u32 start = s->end, length;
	__u64 message[4];
	s->slot = slot;
	s->has_failed = false;
	s->address = s->values[slot];
	s->count = capture->count_slot < SLOTS ? s->values[capture->count_slot & 7] : 1;
	s->most = capture->most;
	s->left = capture->when == ON_RETURN ? result : -1;
	struct mm_struct *new_memory = FIELD(current_task(), mm);
	bool has_new_program = is_return && result == 0;

	switch (s->address || capture->how == DESCRIPTOR ? capture->how : NOTHING) {
	case PROGRAM:
		if (has_new_program)
			s->address = FIELD(new_memory, env_end); // exec leaves the file's name there
		// fallthrough
	case STRING:
		add_string(s, s->address, LONGEST, false);
		break;
	case COUNTED_BYTES:
		if (!read_user(s, &length, sizeof(length), s->count))
			break;
		s->count = length;
		// fallthrough
	case BYTES:
		add_bytes(s, s->address, (__u64)(__u32)s->count * capture->unit, s->most);
		break;
	case DESCRIPTOR:
		add_path(s, s->address);
		if (s->has_failed)
			s->end = start;
		return 0; // by the return it may be another file
	case WORDS:
		if (has_new_program) {
			s->address = FIELD(new_memory, arg_start);
			s->left = FIELD(new_memory, arg_end);
			add_list(s, MOST_WORDS + 1, add_new_word);
		} else {
			add_list(s, MOST_WORDS + 1, add_word);
		}
		break;
	case MESSAGE:
		// A struct msghdr starts with the address, its length, the vectors and their count.
		for (int i = 0; i < 4; i++)
			read_word(s, &message[i], s->address, i);
		if (s->has_failed)
			break;
		add_bytes(s, message[0], message[0] ? (__u32)message[1] : 0, LONGEST_ADDRESS);
		s->address = message[2];
		s->count = message[3];
		// fallthrough
	case VECTORS:
		add_list(s, MOST_VECTORS + 1, add_vector);
	}
	if (s->has_failed) {
		s->end = start;
		s->unread |= 1 << slot;
	}
	return 0;
}

INLINE bool is_ignored(void)
{
	__u32 zero = 0;
	struct pid_view *view = bpf_map_lookup_elem(&pid_view, &zero);
	struct bpf_pidns_info ids = { .tgid = bpf_get_current_pid_tgid() >> 32 };

	if (view && view->inode)
		bpf_get_ns_current_pid_tgid(view->device, view->inode, &ids, sizeof(ids));
	return bpf_map_lookup_elem(&ignored, &ids.tgid);
}

INLINE bool is_of_32_bits(enum syscall syscall)
{
	return (__u32)syscall - FIRST_32_BIT_CALL < COUNT_32_BIT_CALLS;
}

INLINE struct plan *plan_of(enum syscall syscall)
{
	__u32 index = (__u32)syscall < NUMBERS ? syscall : NUMBERS;

	if (is_of_32_bits(syscall))
		index = NUMBERS + 1 + syscall - FIRST_32_BIT_CALL;
	struct plan *plan = bpf_map_lookup_elem(&plans, &index);
	return plan && plan->is_wanted && !is_ignored() ? plan : 0;
}

INLINE void send_half(void *ctx, struct scratch *s, struct plan *plan, enum when when)
{
	s->call.is_return = when == ON_RETURN;
	s->is_32_bit = is_of_32_bits(s->call.syscall);
	s->end = 0;
	if (s->call.serial && (plan->whens & when || s->unread)) {
		s->plan = *plan;
		repeat(SLOTS, add_slot, s);
	}
	__u64 size = sizeof(s->call) + *(volatile __u32 *)&s->end;
	barrier_var(size);
	if (size > sizeof(s->call) + sizeof(s->pieces))
		return;
	s->call.size = size;
	if (is_recorded_cpu())
		bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, &s->call, size);
}

#ifndef __TARGET_ARCH_arm64
// On x86, the arguments of a call inside socketcall() are in an array.
INLINE void read_socket_arguments(__u64 *arguments)
{
	__u32 *array = (__u32 *)arguments[1];

	for (int i = 0; i < ARGUMENTS; i++) {
		__u32 argument;

		bpf_probe_read_user(&argument, sizeof(argument), array + i);
		arguments[i] = argument;
	}
}
#endif

INLINE int send_entry(void *ctx, struct task_struct *task, struct pt_regs *regs,
		      enum syscall syscall, bool is_late)
{
	struct plan *plan = plan_of(syscall);
	__u32 index = is_late; // that of the program that is running

	if (!plan)
		return 0;
	struct thread *thread = create_for(task, &threads);
	struct scratch *s = bpf_map_lookup_elem(&scratch, &index);
	if (!thread || !s)
		return drop();
	s->key = index;
	read_arguments(thread->arguments, regs, is_32_bit_call(task));
#ifndef __TARGET_ARCH_arm64
	if (is_of_32_bits(syscall) && syscall >= FIRST_32_BIT_CALL + FIRST_INDIRECT_CALL)
		read_socket_arguments(thread->arguments);
#endif
	__builtin_memcpy(s->values, thread->arguments, sizeof(thread->arguments));
	__builtin_memcpy(s->call.values, thread->arguments, sizeof(thread->arguments));
	s->call.syscall = thread->syscall = syscall;
	s->call.serial = ++thread->serial;
	s->call.is_late = is_late;
	s->unread = 0;
	send_half(ctx, s, plan, ON_ENTRY);
	thread->unread = s->unread;
	thread->is_in_call = true;
	return 0;
}

TRACEPOINT(sys_enter)
int on_entry(struct call_entry *ctx)
{
	struct task_struct *task = current_task();
	struct pt_regs *regs = user_registers_of(task);

	return send_entry(ctx, task, regs, unique_number(task, ctx->number), false);
}

TRACEPOINT(sys_exit)
int on_return(void *ctx)
{
	struct task_struct *task = current_task();
	struct thread *thread = find_for(task, &threads);
	__u32 index = 1;
	struct scratch *s = bpf_map_lookup_elem(&scratch, &index);

	if (!s)
		return drop();
	s->key = index;
	struct pt_regs *regs = user_registers_of(task);
	long result = result_in(task, regs);
	int number = number_in(regs);
	// A pause can hide one call's return and the next one's entry. Only an exec changes its number.
	if (thread && number != -1 && unique_number(task, number) != thread->syscall &&
	    syscall_of(task, number) != execve)
		thread->is_in_call = false;
	if (!thread || !thread->is_in_call) {
		if (number == -1)
			return 0;
		s->call.syscall = unique_number(task, number);
		s->call.serial = 0;
		if (has_seccomp_filter(task)) {
			result = result_of_refusal(task, result);
			// The registers of a refused call still hold its arguments.
			if (result < 0)
				send_entry(ctx, task, regs, s->call.syscall, true);
			thread = find_for(task, &threads);
		}
	}
	if (thread && thread->is_in_call) {
		thread->is_in_call = false;
		s->call.syscall = thread->syscall;
		s->call.serial = thread->serial;
		s->unread = thread->unread;
		__builtin_memcpy(s->values, thread->arguments, sizeof(thread->arguments));
	}
	struct plan *plan = plan_of(s->call.syscall);
	if (!plan)
		return 0;
	__builtin_memset(s->call.values, 0, sizeof(s->call.values));
	s->call.values[0] = s->values[RESULT] = result;
	s->call.is_late = false;
	send_half(ctx, s, plan, ON_RETURN);
	return 0;
}
