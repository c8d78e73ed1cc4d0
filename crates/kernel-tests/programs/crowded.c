// Keeps large writes while using every register and most of the stack, which leaves the wrapper
// only a stack slot for the context.
#define SEC(name) __attribute__((section(name), used))

static unsigned long (*now)(void) = (void *)5;

SEC("syscalls:sys_enter_write")
int crowded(unsigned long *args)
{
	volatile unsigned long words[56];
	unsigned long a = now(), b = now(), c = now(), d = now(), e = now();

#pragma unroll
	for (int i = 0; i < 56; i++)
		words[i] = args[4];
	if (a > b || b > c || c > d || d > e)
		return 0;
	return words[0] + words[55] > 2 * 4096;
}
