// The kernel itself would test only bit 0 of this result, and drop every hit.
#define SEC(name) __attribute__((section(name), used))

SEC("syscalls:sys_enter_write")
int return_two(void *ctx)
{
	return 2;
}

// There is no licence on purpose: a filter needs none.
