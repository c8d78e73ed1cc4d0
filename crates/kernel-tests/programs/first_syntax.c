// A program in the form that perf first took: its section is only the name of a function, which
// Linux has since renamed, and it gives the version of the kernel that it was built for.
#define IN_SECTION(name) __attribute__((section(name), used))

IN_SECTION("do_fork")
int fork(void *registers)
{
	return 0;
}

char _license[] IN_SECTION("license") = "Dual MIT/GPL";
int _version IN_SECTION("version") = 0x40200;
