// Each program uses something that no kernel has, or has in another form.
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sched_entity {
	long vruntmie;
};
struct task_struct___mistaken {
	int pid;
	struct sched_entity se;
	void *tgid;
};
struct no_such_type {
	int member;
};
#pragma clang attribute pop

enum pid_type { PIDTYPE_TGDI };

static __noinline long runtime_of(struct task_struct___mistaken *task)
{
	return BPF_CORE_READ(task, pid) + BPF_CORE_READ(task, se.vruntmie);
}

#define PROGRAM(name, result) \
	SEC("kprobe/vfs_write") int name(void *ctx) \
	{ \
		struct task_struct___mistaken *task = (void *)bpf_get_current_task(); \
		return result; \
	}

PROGRAM(misspelt, runtime_of(task) > 0)
PROGRAM(mistyped, BPF_CORE_READ(task, tgid) != 0)
PROGRAM(unknown, BPF_CORE_READ((struct no_such_type *)task, member) != 0)
PROGRAM(enumerator, task && bpf_core_enum_value(enum pid_type, PIDTYPE_TGDI))
PROGRAM(guarded, !bpf_core_field_exists(task->se.vruntmie) || BPF_CORE_READ(task, se.vruntmie))

char LICENSE[] SEC("license") = "GPL";
