// Keeps a call's arguments from its entry, and sends them behind its payload.
#pragma once

#include <probeline/calls.h>

// probeline has these limits too.
#define MOST_ARGUMENTS 4
#define ARGUMENTS_ROOM 512
#define LARGEST_PAYLOAD 40

// probeline lays them out. A number takes 8 bytes, and has no string size.
const volatile __u16 argument_offsets[MOST_ARGUMENTS] = {}, string_sizes[MOST_ARGUMENTS] = {};
const volatile __u16 argument_count = 0, arguments_size = 0;

// The sample is put together here, since it is too large for the stack, and a buffer for each CPU
// would not do for a program that can be preempted.
struct kept {
	__u8 payload[LARGEST_PAYLOAD];
	char arguments[ARGUMENTS_ROOM];
	__u64 room_for_addresses[2];
	__u64 are_read;
};

// A call that is left by an exception never takes its entry out.
MAP(call_arguments, LRU_HASH, struct call, struct kept, 16384);

// The probe has each argument's value or address, and behind those the length of each string.
#define probe_argument(N) (((__u64(*)(void))(0x70720000UL + (N)))())

static __always_inline void keep_string(char *copy, __u64 room, __u64 address, __u64 length)
{
	__u64 size = length + 1;

	barrier_var(size);
	if (size > room)
		size = room;
	if (!length)
		return;
	long copied = is_user_address(address) ? bpf_probe_read_user_str(copy, size, (void *)address) :
						 bpf_probe_read_kernel_str(copy, size, (void *)address);
	if (copied < 0)
		__builtin_memcpy(copy, "(fault)", 8);
	else if (copied == room)
		__builtin_memcpy(copy + room - 4, "...", 4);
}

#define keep_argument(kept, N) \
	if (N < argument_count && string_sizes[N]) \
		keep_string(kept->arguments + argument_offsets[N], string_sizes[N], probe_argument(N), \
			    probe_argument(MOST_ARGUMENTS + N)); \
	else if (N < argument_count) \
		*(__u64 *)(kept->arguments + argument_offsets[N]) = probe_argument(N)

static __always_inline void keep_arguments(const struct call *call, bool has_failed)
{
	static const struct kept empty;

	bpf_map_update_elem(&call_arguments, call, &empty, BPF_ANY);
	struct kept *kept = bpf_map_lookup_elem(&call_arguments, call);
	if (!kept || has_failed)
		return;
	keep_argument(kept, 0);
	keep_argument(kept, 1);
	keep_argument(kept, 2);
	keep_argument(kept, 3);
	kept->are_read = true;
}

// False if the call has none, and nothing is sent.
static __always_inline bool
emit_with_arguments(void *ctx, const struct call *call, void *event, __u32 size, __u64 *addresses)
{
	struct kept *kept = bpf_map_lookup_elem(&call_arguments, call);

	if (!kept)
		drop();
	if (!kept || !kept->are_read)
		return false;
	__u8 *start = kept->payload + LARGEST_PAYLOAD - size;
	__u64 *end = (__u64 *)(kept->arguments + arguments_size);

	bpf_probe_read_kernel(start, size, event);
	end[0] = addresses[0];
	end[1] = addresses[1];
	bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, start, size + arguments_size + 16);
	return true;
}

#define forget_arguments(call) bpf_map_delete_elem(&call_arguments, call)
