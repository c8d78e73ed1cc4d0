// One program for each of libbpf's sections. Each selects the large writes, or the odd orders.
#include <vmlinux.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
#include <bpf/usdt.bpf.h>

enum { LARGE = 8192, WRITE = 1 };

SEC("kprobe/vfs_write")
int BPF_KPROBE(on_kprobe, struct file *file, const char *buffer, size_t count)
{
	return count == LARGE && BPF_CORE_READ(file, f_inode, i_rdev) == (1 << 20 | 3);
}

SEC("kretprobe/vfs_write")
int BPF_KRETPROBE(on_kretprobe, long result)
{
	return result == LARGE;
}

SEC("ksyscall/write")
int BPF_KSYSCALL(on_ksyscall, int fd, const char *buffer, size_t count)
{
	return count == LARGE;
}

SEC("kretsyscall/write")
int BPF_KRETPROBE(on_kretsyscall, long result)
{
	return result == LARGE;
}

SEC("tracepoint/syscalls/sys_enter_write")
int on_tracepoint(struct trace_event_raw_sys_enter *ctx)
{
	return ctx->args[2] == LARGE && bpf_get_attach_cookie(ctx) == 0;
}

SEC("raw_tp/sys_exit")
int BPF_PROG(on_raw_tp, struct pt_regs *registers, long result)
{
	return BPF_CORE_READ(registers, orig_ax) == WRITE && result == LARGE;
}

SEC("tp_btf/sys_enter")
int BPF_PROG(on_tp_btf, struct pt_regs *registers, long number)
{
	return number == WRITE && registers->dx == LARGE;
}

SEC("fentry/vfs_write")
int BPF_PROG(on_fentry, struct file *file, const char *buffer, size_t count)
{
	return count == LARGE && file->f_inode->i_rdev == (1 << 20 | 3);
}

SEC("fexit/vfs_write")
int BPF_PROG(on_fexit, struct file *file, const char *buffer, size_t count, loff_t *at, long result)
{
	return result == LARGE;
}

SEC("uprobe//usr/bin/orders:place_order")
int BPF_UPROBE(on_uprobe, void *order, long quantity)
{
	return quantity & 1;
}

SEC("uretprobe/orders:place_order")
int BPF_URETPROBE(on_uretprobe, long result)
{
	return result & 2;
}

SEC("usdt/orders:shop:placed")
int BPF_USDT(on_usdt, int id, const char *note)
{
	char text[8] = {};

	bpf_probe_read_user_str(text, sizeof(text), note);
	return id & 1 && text[3] == 'a';
}

SEC("?kprobe")
int BPF_KPROBE(anywhere, void *first, void *second, size_t third)
{
	return third == LARGE;
}

char LICENSE[] SEC("license") = "GPL";
