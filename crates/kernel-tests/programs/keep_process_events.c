// A glob, whose tracepoints include ones with strings of any length.
#define SEC(name) __attribute__((section(name), used))

SEC("sched:sched_process_[ef][xo][er]*")
int keep(void *ctx)
{
	return 1;
}
