// Keeps every call of kernel_clone(), through a kprobe.
#define SEC(name) __attribute__((section(name), used))

SEC("forks=kernel_clone")
int keep_forks(void *ctx)
{
	return 1;
}

char _license[] SEC("license") = "Dual MIT/GPL";
int _version SEC("version") = 0x60100;
