// Probes functions by the names that they had in 2015.
#define SEC(name) __attribute__((section(name), used))

SEC("do_fork")
int oldest(void *ctx)
{
	return 1;
}

SEC("fork=_do_fork")
int older(void *ctx)
{
	return 1;
}

SEC("write=sys_write")
int system_call(void *ctx)
{
	return 1;
}

char _license[] SEC("license") = "GPL";
int _version SEC("version") = 0x40100;
