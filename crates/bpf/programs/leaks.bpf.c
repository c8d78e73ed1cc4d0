// Keeps a table of live allocations, and sends the stacks of the sites that they come from.
// probeline adds the table up by site, and gives each site's stack its total.
#include <probeline/builtin.h>

// probeline reads this, and leaves out younger allocations.
const volatile __u64 age_ns = 0;

// How a function is called. probeline passes it as the probe's argument.
enum signature { FREE, SIZE_FIRST, SIZE_SECOND, COUNT_AND_SIZE, RESIZE, INTO_POINTER };

// probeline reads the next three structs, and has its own with the same layout.
struct block {
	__u64 process, address;
};

struct allocation {
	__u64 size, site, time;
};

// What is known of a site if none of its stacks arrives.
struct site {
	__u64 pid_tgid, time, caller;
	__u64 calls;
	__u64 has_stack;
};

// One allocator's function may call another, so a thread can have several calls under way.
struct frame {
	__u64 pid_tgid, stack_pointer;
};

struct request {
	__u64 size, site, caller;
	// Where the result is stored, unless it is returned.
	__u64 destination;
	// The block that is being resized, which stays if that fails.
	__u64 old_address;
	struct allocation old;
};

// What probeline makes of a site's samples.
struct event {
	__u64 leaked_bytes, allocations;
};

struct merged_leak {
	__u64 leaked_bytes, allocations;
	bool merged;
};

EVENTS(struct event);
ALSO_SENT(merged_leak);
MAP(live_allocations, HASH, struct block, struct allocation, 1 << 19);
// The sites of processes that have gone make room for new ones.
MAP(sites, LRU_HASH, __u64, struct site, 1 << 16);
// A call that throws never takes its entry out.
MAP(requests, LRU_HASH, struct frame, struct request, 1 << 16);

struct mm_struct___code {
	unsigned long start_code, end_code;
} RELOCATED;

struct task_struct___image {
	__u64 start_time, self_exec_id;
} RELOCATED;

static __always_inline __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

// A process id is used again, and an exec gives the same addresses a new meaning.
static __always_inline __u64 this_process(void)
{
	struct task_struct___image *leader = (void *)FIELD(current_task(), group_leader);

	return mix(mix(bpf_get_current_pid_tgid() >> 32, FIELD(leader, start_time)), FIELD(leader, self_exec_id));
}

// A site is a process's function, its caller and a depth of the stack. Wrappers such as operator new
// would make many paths alike, so the nearest return addresses into the main program count too.
static __always_inline __u64 site_of(__u64 function, __u64 caller, __u64 stack_pointer)
{
	enum { WORDS = 16, MOST_CALLERS = 2 };
	struct mm_struct___code *memory = (void *)FIELD(current_task(), mm);
	__u64 start = FIELD(memory, start_code), size = FIELD(memory, end_code) - start;
	__u64 words[WORDS], callers = 0;
	// The stacks of threads all end at one place in a page.
	__u64 site = mix(mix(function, caller), stack_pointer % 4096);

	bpf_probe_read_user(words, sizeof(words), (void *)stack_pointer + RETURN_ADDRESS_SIZE);
	for (int index = 0; index < WORDS && callers < MOST_CALLERS; index++) {
		if (words[index] - start < size) {
			site = mix(site, words[index]);
			callers++;
		}
	}
	return site;
}

// Takes the stack at the site's calls 1, 2, 4 and so on, so that probeline can see if paths have merged.
static __always_inline void visit_site(void *ctx, __u64 id, __u64 caller)
{
	struct site *site = bpf_map_lookup_elem(&sites, &id);

	if (!site) {
		struct site new = { bpf_get_current_pid_tgid(), bpf_ktime_get_ns(), caller };

		bpf_map_update_elem(&sites, &id, &new, BPF_NOEXIST);
		site = bpf_map_lookup_elem(&sites, &id);
	}
	if (!site)
		return;
	__u64 calls = ++site->calls;
	if ((!site->has_stack || !(calls & (calls - 1))) && emit(ctx, &id) == 0)
		site->has_stack = true;
}

SEC("uprobe")
int on_call(struct pt_regs *ctx, int err, enum signature signature)
{
	__u64 first = PT_REGS_PARM1(ctx), second = PT_REGS_PARM2(ctx), third = PT_REGS_PARM3(ctx);
	struct block block = { this_process(), first };
	struct frame frame = { bpf_get_current_pid_tgid(), PT_REGS_SP(ctx) };
	struct request request = {};

	// Another thread can be given the address before this call returns, so it is taken out now.
	if (signature == FREE) {
		bpf_map_delete_elem(&live_allocations, &block);
		return 0;
	}
	struct allocation *old = signature == RESIZE ? bpf_map_lookup_elem(&live_allocations, &block) : 0;
	if (old) {
		request.old_address = first;
		request.old = *old;
		bpf_map_delete_elem(&live_allocations, &block);
	}
	if (signature == INTO_POINTER) {
		request.destination = first;
		request.size = third;
	} else {
		request.size = signature == SIZE_FIRST ? first : signature == COUNT_AND_SIZE ? first * second : second;
	}
#ifdef __TARGET_ARCH_arm64
	request.caller = PT_REGS_RET(ctx);
#else
	bpf_probe_read_user(&request.caller, 8, (void *)frame.stack_pointer);
#endif
	request.site = site_of(mix(block.process, PT_REGS_IP(ctx)), request.caller, frame.stack_pointer);
	visit_site(ctx, request.site, request.caller);
	return bpf_map_update_elem(&requests, &frame, &request, BPF_ANY) ? drop() : 0;
}

// This is on every return instruction of those functions. Where one calls another, the outer one
// returns last and replaces the inner one's entry, so the block counts once.
SEC("uretprobe")
int on_return(struct pt_regs *ctx)
{
	struct frame frame = { bpf_get_current_pid_tgid(), PT_REGS_SP(ctx) - RETURN_ADDRESS_SIZE };
	struct request *found = bpf_map_lookup_elem(&requests, &frame);

	if (!found || found->caller != PT_REGS_IP(ctx))
		return 0;
	struct request request = *found;
	struct block block = { this_process(), PT_REGS_RC(ctx) };
	struct allocation allocation = { request.size, request.site, bpf_ktime_get_ns() };

	bpf_map_delete_elem(&requests, &frame);
	if (request.destination) {
		if ((int)block.address != 0)
			return 0;
		if (bpf_probe_read_user(&block.address, 8, (void *)request.destination))
			return drop();
	} else if (!block.address && request.size) {
		block.address = request.old_address;
		allocation = request.old;
	}
	if (block.address && bpf_map_update_elem(&live_allocations, &block, &allocation, BPF_ANY))
		drop();
	return 0;
}
