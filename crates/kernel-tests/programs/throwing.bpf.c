// Selects the large writes, and throws at the others. Linux 6.7 brought exceptions.
#include <linux/types.h>
#include <bpf/bpf_helpers.h>

extern void bpf_throw(__u64 cookie) __ksym;

const volatile __u64 thrown = 0;

static __always_inline int judge(__u64 *args)
{
	if (args[4] < 8192)
		bpf_throw(thrown);
	return 1;
}

SEC("?tp/syscalls/sys_enter_write")
int plainly(__u64 *args)
{
	return judge(args);
}

int on_exception(__u64 cookie)
{
	return cookie == 2;
}

SEC("?tp/syscalls/sys_enter_write")
__attribute__((btf_decl_tag("exception_callback:on_exception")))
int with_callback(__u64 *args)
{
	return judge(args);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
