// Keeps the write() calls of more than 4,096 bytes:
//
//     probeline record -e examples/large_writes.c -- COMMAND

#define SEC(name) __attribute__((section(name), used))

// What the tracepoint passes, as listed in
// /sys/kernel/tracing/events/syscalls/sys_enter_write/format.
struct write_args {
	unsigned long common; // the fields that every tracepoint starts with
	long syscall_nr;
	unsigned long fd;
	const char *buf;
	unsigned long count;
};

// The section names the tracepoint. The kernel runs the program at each hit:
// zero drops the sample, and anything else keeps it.
SEC("syscalls:sys_enter_write")
int large_writes(struct write_args *args)
{
	return args->count > 4096;
}

// The kernel reads this to decide which helper functions the program may call.
char _license[] SEC("license") = "Dual MIT/GPL";
