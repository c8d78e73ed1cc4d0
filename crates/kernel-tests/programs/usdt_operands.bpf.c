// Prints the arguments of the USDT probes in the workload `operands`, which is linked as ./subject.
#include <linux/bpf.h>
#include <linux/ptrace.h>
#include <bpf/usdt.bpf.h>

#define PRINT_BOTH(name) \
	SEC("usdt/./subject:demo:" #name) \
	int BPF_USDT(name, long first, long second) \
	{ \
		bpf_printk(#name " %ld %ld", first, second); \
		return 0; \
	}

PRINT_BOTH(symbols)
PRINT_BOTH(indexed)
PRINT_BOTH(local)
PRINT_BOTH(constants)

SEC("usdt/./subject:demo:twice")
int BPF_USDT(twice, long first)
{
	bpf_printk("twice %ld, %d of size %d", first, bpf_usdt_arg_cnt(ctx), bpf_usdt_arg_size(ctx, 0));
	return 0;
}

// The first operand of this probe names a label that is not in the file.
SEC("usdt/./subject:demo:label")
int after_label(struct pt_regs *ctx)
{
	long second, third;

	bpf_usdt_arg(ctx, 1, &second);
	bpf_printk("label %ld %d", second, bpf_usdt_arg(ctx, 2, &third));
	return 0;
}

SEC("?usdt/./subject:demo:label")
int BPF_USDT(of_label, long first)
{
	return first != 0;
}

SEC("usdt/./subject:demo:guarded")
int guarded(void *ctx)
{
	return 1;
}

char LICENSE[] SEC("license") = "GPL";
