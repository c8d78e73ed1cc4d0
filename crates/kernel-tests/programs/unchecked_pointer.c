// The verifier must reject this.
#define SEC(name) __attribute__((section(name), used))

SEC("syscalls:sys_enter_write")
int unchecked(unsigned long *args)
{
	char *buffer = (char *)args[3];

	return buffer[0] == 'x';
}
