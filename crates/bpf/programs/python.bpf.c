// Sends the Python frames of a thread when it is sampled, or when it leaves its CPU.
//
// It is no event. The recorder loads it when it first sees CPython, tells it of each such process,
// and puts the frames among the native ones of the samples.
#include <probeline/builtin.h>

enum { BPF_MAP_TYPE_RINGBUF = 27 };
enum { BPF_RB_NO_WAKEUP = 1 };

#define MOST_FRAMES 256
// By default, Python allows a thousand calls within each other.
#define MOST_STEPS 1024
#define MOST_THREADS 1024
#define CACHE_SIZE 16384
#define ENTRY_FROM_C 0xffffffff

// The members that all versions have at one offset.
enum {
	THREAD_PREVIOUS = 0,
	THREAD_NEXT = 8,
	FRAME_INSTRUCTION = 56,
	CODE_FILE = 112,
	CODE_NAME = 128,
	CODE_LINES = 136,
	OBJECT_LENGTH = 16,
	STRING_STATE = 32,
	BYTES_DATA = 32,
	// Before 3.13, each entry from C has a struct on the C stack. These are its members in 3.11.
	C_FRAME_TOP = 8,
	C_FRAME_PREVIOUS = 16,
};

// The offsets of the others.
struct layout {
	__u32 minor_version;
	// In an interpreter's state, its list of threads.
	__u32 first_thread;
	// In a thread's state, its id, and its innermost frame or the struct that points to that.
	__u32 thread_id, top_frame;
	// In a frame, its code, its caller, and the byte that marks an entry from C.
	__u32 code, caller, entry_mark;
	// In a code object, its first line and its instructions.
	__u32 first_line, instructions;
	// In a string, its text.
	__u32 ascii_text, other_text;
	__u32 padding;
};

struct process {
	// The address of its pointer to the main interpreter's state.
	__u64 main;
	// Its pid namespace.
	__u64 device, inode;
	// Tells it from every other process, and from its own earlier programs.
	__u64 serial;
	struct layout layout;
};

enum kind { SAMPLED, SWITCHED, CODE };

// A code object and the offset of an instruction in it, or ENTRY_FROM_C and an address in the
// native frame that runs the frames before it.
struct frame {
	__u64 address;
	// Tells the code object from others that have had its address.
	__u32 stamp;
	__u32 offset;
};

struct stack {
	enum kind kind;
	__u32 tid;
	__u64 serial;
	// When the walk began and ended.
	__u64 begin, end;
	struct frame frames[MOST_FRAMES];
};

struct text {
	// Its size in bytes, and that of each character.
	__u32 size, width;
	__u8 bytes[512];
};

struct code {
	enum kind kind;
	__u32 first_line;
	__u64 serial;
	struct frame frame;
	struct text name, file;
	__u8 lines[16384];
};

struct walk {
	struct process process;
	// The thread's id as the process sees it.
	__u64 own_tid;
	__u64 thread, frame, c_frame;
	__u32 count;
	struct stack stack;
	struct code code;
};

// The recorder's pid namespace, unless that is the first.
const volatile __u64 recorder_namespace[2];

MAP(processes, HASH, __u32, struct process, 8192);
// One for each kind of stack, since a sample can interrupt a switch.
MAP(walks, PERCPU_ARRAY, __u32, struct walk, 2);
// These two are indexed by a hash, since a map that takes locks is not safe in an interrupt.
MAP(thread_states, ARRAY, __u32, __u64, CACHE_SIZE);
MAP(sent_code, ARRAY, __u32, __u64, CACHE_SIZE);
// For each kind of stack, how many could not be sent.
MAP(losses, ARRAY, __u32, __u64, 2);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 8 << 20);
} records SEC(".maps");

struct bpf_pidns_info {
	__u32 pid, tgid;
};

// It is 0 if it cannot be read.
static __always_inline __u64 word_at(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

// A size that is less than `room`, which is a power of two. It stays a multiple of a character's.
static __always_inline __u64 below(__u64 size, __u64 room)
{
	if (size >= room)
		size = room - 4;
	// An old verifier loses the comparison if the compiler has made a copy, but it follows a mask.
	asm volatile("" : "+r"(size));
	return size & (room - 1);
}

static __always_inline __u64 *cached(void *cache, __u64 hash)
{
	__u32 index = hash % CACHE_SIZE;

	return bpf_map_lookup_elem(cache, &index);
}

// Moves to the innermost frame of the thread at hand, which is 0 if it runs no Python.
static __always_inline __u64 start_frames(struct walk *walk)
{
	__u32 version = walk->process.layout.minor_version;

	walk->frame = walk->c_frame = word_at(walk->thread + walk->process.layout.top_frame);
	if (version < 13)
		walk->frame = word_at(walk->c_frame + (version == 11 ? C_FRAME_TOP : 0));
	return walk->frame;
}

// The functions that loops call are global, so that the verifier follows each only once.
// Each returns 1 to end its loop.

__noinline int try_next_thread(__u32 kind)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &kind);

	// Until a new thread runs, its state has the id of its creator, but no frames.
	if (!walk || (word_at(walk->thread + walk->process.layout.thread_id) == walk->own_tid && start_frames(walk)))
		return 1;
	__u64 next = word_at(walk->thread + THREAD_NEXT);
	if (next)
		walk->thread = next;
	return !next;
}

static __always_inline bool find_thread(struct walk *walk, __u32 kind, bool is_first_thread)
{
	struct layout *layout = &walk->process.layout;
	__u64 first = word_at(word_at(walk->process.main) + layout->first_thread);
	__u64 *known = cached(&thread_states, mix(walk->process.serial, walk->own_tid));

	if (!known || !first)
		return false;
	// A state that has been freed is no longer in the list.
	walk->thread = *known;
	if (word_at(walk->thread + layout->thread_id) == walk->own_tid &&
	    (walk->thread == first ||
	     word_at(word_at(walk->thread + THREAD_PREVIOUS) + THREAD_NEXT) == walk->thread))
		return true;

	walk->thread = first;
	for (int tried = 0; tried < MOST_THREADS && !try_next_thread(kind); tried++)
		;
	*known = walk->thread;
	// After a fork, some versions keep the parent's id in the one state that is left, which is the last.
	return word_at(walk->thread + layout->thread_id) == walk->own_tid ||
	       (is_first_thread && !word_at(walk->thread + THREAD_NEXT));
}

static __always_inline long copy_text(struct text *text, __u64 string, struct layout *layout)
{
	__u64 state = word_at(string + STRING_STATE);
	__u64 width = state >> 2 & 7;
	__u64 size = below(word_at(string + OBJECT_LENGTH) * width, sizeof(text->bytes));
	bool is_ascii = state >> 6 & 1;

	text->size = size;
	text->width = width;
	return bpf_probe_read_user(text->bytes, size,
				   (void *)string + (is_ascii ? layout->ascii_text : layout->other_text));
}

// Sends what the recorder needs to name a code object, unless it has that already.
static __always_inline __u32 stamp_code(struct walk *walk, __u64 address)
{
	struct layout *layout = &walk->process.layout;
	struct code *code = &walk->code;
	__u64 name = word_at(address + CODE_NAME), file = word_at(address + CODE_FILE);
	__u64 lines = word_at(address + CODE_LINES);
	__u32 first_line = word_at(address + layout->first_line);
	__u32 stamp = mix(mix(mix(first_line, name), file), lines);
	__u64 key = mix(mix(walk->process.serial, address), stamp);
	__u64 *sent = cached(&sent_code, key);

	if (!sent || *sent == key)
		return stamp;
	code->kind = CODE;
	code->first_line = first_line;
	code->serial = walk->process.serial;
	code->frame = (struct frame){ address, stamp };
	__u64 size = below(word_at(lines + OBJECT_LENGTH), sizeof(code->lines));
	if (!copy_text(&code->name, name, layout) && !copy_text(&code->file, file, layout) &&
	    !bpf_probe_read_user(code->lines, size, (void *)lines + BYTES_DATA) &&
	    !bpf_ringbuf_output(&records, code, __builtin_offsetof(struct code, lines) + size,
				BPF_RB_NO_WAKEUP))
		*sent = key;
	return stamp;
}

static __always_inline void push(struct walk *walk, __u64 address, __u32 stamp, __u32 offset)
{
	__u64 index = walk->count;

	if (index < MOST_FRAMES) {
		walk->stack.frames[index] = (struct frame){ address, stamp, offset };
		walk->count++;
	}
}

__noinline int add_frame(__u32 kind)
{
	struct walk *walk = bpf_map_lookup_elem(&walks, &kind);

	if (!walk || !walk->frame || walk->count >= MOST_FRAMES)
		return 1;
	struct layout *layout = &walk->process.layout;
	__u64 frame = walk->frame;
	__u8 mark = word_at(frame + layout->entry_mark);

	walk->frame = word_at(frame + layout->caller);
	// From 3.12, an entry from C has a frame of its own, on the C stack.
	if (layout->minor_version > 11 && mark >= 3) {
		push(walk, frame, 0, ENTRY_FROM_C);
		return 0;
	}
	// From 3.14, the lowest bits of the pointer are a tag.
	__u64 code = word_at(frame + layout->code) & ~3ULL;
	// The last place is kept for the entry from C, which says where the frames before it belong.
	if (walk->count < MOST_FRAMES - 1)
		push(walk, code, stamp_code(walk, code),
		     (word_at(frame + FRAME_INSTRUCTION) - code - layout->instructions) & ~1U);
	if (layout->minor_version == 11 && mark) {
		push(walk, walk->c_frame, 0, ENTRY_FROM_C);
		walk->c_frame = word_at(walk->c_frame + C_FRAME_PREVIOUS);
	}
	return 0;
}

static __always_inline void send_stack(__u32 kind)
{
	__u64 ids = bpf_get_current_pid_tgid();
	struct bpf_pidns_info seen = { ids, ids >> 32 }, own;

	if (recorder_namespace[1] && bpf_get_ns_current_pid_tgid(recorder_namespace[0], recorder_namespace[1], &seen, sizeof(seen)))
		return;
	struct process *process = bpf_map_lookup_elem(&processes, &seen.tgid);
	struct walk *walk = bpf_map_lookup_elem(&walks, &kind);
	__u64 *lost = bpf_map_lookup_elem(&losses, &kind);
	if (!process || !walk || !lost ||
	    bpf_get_ns_current_pid_tgid(process->device, process->inode, &own, sizeof(own)))
		return;

	walk->stack.kind = kind;
	walk->stack.tid = seen.pid;
	walk->stack.serial = process->serial;
	walk->stack.begin = bpf_ktime_get_ns();
	walk->process = *process;
	walk->own_tid = own.pid;
	walk->count = 0;
	if (find_thread(walk, kind, own.pid == own.tgid)) {
		start_frames(walk);
		for (int added = 0; added < MOST_STEPS && !add_frame(kind); added++)
			;
	}
	walk->stack.end = bpf_ktime_get_ns();
	__u64 count = walk->count;
	if (count <= MOST_FRAMES &&
	    bpf_ringbuf_output(&records, &walk->stack, __builtin_offsetof(struct stack, frames) + count * sizeof(struct frame),
			       BPF_RB_NO_WAKEUP))
		__sync_fetch_and_add(lost, 1);
}

SEC("perf_event")
int python_sample(void *ctx)
{
	send_stack(SAMPLED);
	return 1;
}

SEC("raw_tp/sched_switch")
int python_switch(void *ctx)
{
	send_stack(SWITCHED);
	return 0;
}
