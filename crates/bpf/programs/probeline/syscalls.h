// System call numbers as an enum, so that they print by name.
#pragma once

#include <probeline/builtin.h>

#ifdef __TARGET_ARCH_arm64
#define NATIVE_CALLS <probeline/syscalls-arm64.inc>
#define CALLS_OF_32_BITS <probeline/syscalls-arm.inc>
#else
#define NATIVE_CALLS <probeline/syscalls-x86.inc>
#define CALLS_OF_32_BITS <probeline/syscalls-i386.inc>
#endif

// 32-bit programs number their calls differently, so theirs are moved clear of the native ones.
#define FIRST_32_BIT_CALL 32000
#define COUNT_32_BIT_CALLS 1000
// The end of that range is for the calls inside x86's socketcall(), and for Arm's private ones.
#define FIRST_INDIRECT_CALL 900

// In the lists of 32-bit calls, a SHARED name is a native call's too, and an OWN name is not.
enum syscall {
#include NATIVE_CALLS
#define SHARED(name, number)
#define OWN(name, number) name = FIRST_32_BIT_CALL + number,
#include CALLS_OF_32_BITS
#undef SHARED
#undef OWN
};

// Only what these functions need of the kernel's types.
struct seccomp___syscalls {
	int mode;
} RELOCATED;

struct sigpending___syscalls {
	struct {
		unsigned long sig[1];
	} signal;
} RELOCATED;

struct task_struct___syscalls {
	struct seccomp___syscalls seccomp;
	struct sigpending___syscalls pending;
} RELOCATED;

struct pt_regs___syscalls {
	__u64 orig_x0;
} RELOCATED;

static __always_inline bool is_32_bit_call(struct task_struct *task)
{
#ifdef __TARGET_ARCH_arm64
	return FIELD(task, thread_info.flags) & 1 << 22; // TIF_32BIT
#else
	return FIELD(task, thread_info.status) & 2; // TS_COMPAT
#endif
}

// A number for the task's present call that tells a 32-bit one from a native one.
static __always_inline int unique_number(struct task_struct *task, long number)
{
	if (!is_32_bit_call(task))
		return number;
#ifdef __TARGET_ARCH_arm64
	if (number >> 4 == 0xf000)
		return FIRST_32_BIT_CALL + FIRST_INDIRECT_CALL + (number & 0xf);
#else
	if (FIRST_32_BIT_CALL + number == socketcall) {
		__u32 inner = FIELD(user_registers_of(task), bx);

		if (inner >= 1 && inner <= 20) // SYS_SOCKET to SYS_SENDMMSG
			return FIRST_32_BIT_CALL + FIRST_INDIRECT_CALL + inner;
	}
#endif
	return (__u32)number < FIRST_INDIRECT_CALL ? FIRST_32_BIT_CALL + number : number;
}

// The task's present call by its name, which a 32-bit call shares with the native one.
static __always_inline enum syscall syscall_of(struct task_struct *task, long number)
{
	// Each has the native number plus one, so that zero can stand for none.
	static const __u16 native_calls[COUNT_32_BIT_CALLS] = {
#define SHARED(name, number) [number] = name + 1,
#define OWN(name, number)
#include CALLS_OF_32_BITS
#undef SHARED
#undef OWN
	};
	int unique = unique_number(task, number);
	__u64 index = (__u32)(unique - FIRST_32_BIT_CALL);

	barrier_var(index);
	if (index < COUNT_32_BIT_CALLS && native_calls[index])
		return native_calls[index] - 1;
	return unique;
}

// Whether the kernel makes the task issue this call, to serve a user probe.
static __always_inline bool is_made_by_probe(enum syscall syscall)
{
#ifdef __TARGET_ARCH_arm64
	return false;
#else
	return syscall == uretprobe || syscall == uprobe;
#endif
}

// The number of the call that is under way. It is -1 once sigreturn has replaced the registers.
static __always_inline int number_in(struct pt_regs *regs)
{
#ifdef __TARGET_ARCH_arm64
	return FIELD(regs, syscallno);
#else
	return FIELD(regs, orig_ax);
#endif
}

// The programs on sys_enter and sys_exit may be moved to the tracepoints of raw_syscalls, which
// cannot be preempted. All that both kinds of context share is the number of a call that begins.
struct call_entry {
	__u64 : 64;
	long number;
};

// The result of the call that is returning.
static __always_inline long result_in(struct task_struct *task, struct pt_regs *regs)
{
#ifdef __TARGET_ARCH_arm64
	return is_32_bit_call(task) ? (int)FIELD(regs, regs[0]) : (long)FIELD(regs, regs[0]);
#else
	return FIELD(regs, ax);
#endif
}

// Reads the six arguments of the call that is under way.
static __always_inline void read_arguments(__u64 *to, struct pt_regs *regs, bool is_32_bit)
{
#ifdef __TARGET_ARCH_arm64
	to[0] = FIELD((struct pt_regs___syscalls *)regs, orig_x0);
	to[1] = FIELD(regs, regs[1]), to[2] = FIELD(regs, regs[2]);
	to[3] = FIELD(regs, regs[3]), to[4] = FIELD(regs, regs[4]), to[5] = FIELD(regs, regs[5]);
#else
	to[0] = FIELD(regs, di), to[1] = FIELD(regs, si), to[2] = FIELD(regs, dx);
	to[3] = FIELD(regs, r10), to[4] = FIELD(regs, r8), to[5] = FIELD(regs, r9);
	if (is_32_bit) {
		to[3] = to[1], to[4] = to[0];
		to[0] = FIELD(regs, bx), to[1] = FIELD(regs, cx), to[5] = FIELD(regs, bp);
	}
#endif
	for (int i = 0; is_32_bit && i < 6; i++)
		to[i] = (__u32)to[i];
}

// The kernel reports only the return of a call that a seccomp filter refuses.
static __always_inline bool has_seccomp_filter(struct task_struct *task)
{
	struct task_struct___syscalls *own = (void *)task;

	return bpf_core_field_exists(own->seccomp.mode) && FIELD(own, seccomp.mode) == 2;
}

// A call that seccomp answers with SIGSYS has no result, and the register holds something else.
static __always_inline long result_of_refusal(struct task_struct *task, long result)
{
	enum { SIGSYS = 31, ENOSYS = 38 };
	struct task_struct___syscalls *own = (void *)task;

	return FIELD(own, pending.signal.sig[0]) >> (SIGSYS - 1) & 1 ? -ENOSYS : result;
}
