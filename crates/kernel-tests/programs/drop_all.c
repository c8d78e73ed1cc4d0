#define SEC(name) __attribute__((section(name), used))

SEC("syscalls:sys_enter_write")
int drop_writes(void *ctx)
{
	return 0;
}

SEC("kernel_clone")
int drop_forks(void *ctx)
{
	return 0;
}
