// Texts of 8, 14 and 4 bytes, which perf's own puts() sent as 0, 12 and 0.
#include <stdio.h>

int syscall_enter(write)(void *args)
{
	puts("seven!!");
	puts("Hello, world!");
	puts("abc");
	return 0;
}

license(GPL);
