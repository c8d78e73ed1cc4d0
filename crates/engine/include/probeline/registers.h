/* struct pt_regs, whose members go by both the kernel's names (di) and user space's (rdi). */
#pragma once

#include <probeline/types.h>

#if defined(__VMLINUX_H__) && defined(__TARGET_ARCH_x86)
#define rax ax
#define rbx bx
#define rcx cx
#define rdx dx
#define rsi si
#define rdi di
#define rbp bp
#define rsp sp
#define rip ip
#define eflags flags
#define orig_rax orig_ax
#endif

#ifndef __VMLINUX_H__
#ifdef __TARGET_ARCH_arm64
struct user_pt_regs {
	__u64 regs[31], sp, pc, pstate;
};

struct pt_regs {
	union {
		struct user_pt_regs user_regs;
		struct {
			__u64 regs[31], sp, pc, pstate;
		};
	};
	__u64 orig_x0;
	__s32 syscallno;
};

typedef struct user_pt_regs bpf_user_pt_regs_t;
#else
struct pt_regs {
	unsigned long r15, r14, r13, r12;
	union { unsigned long bp, rbp; };
	union { unsigned long bx, rbx; };
	unsigned long r11, r10, r9, r8;
	union { unsigned long ax, rax; };
	union { unsigned long cx, rcx; };
	union { unsigned long dx, rdx; };
	union { unsigned long si, rsi; };
	union { unsigned long di, rdi; };
	union { unsigned long orig_ax, orig_rax; };
	union { unsigned long ip, rip; };
	unsigned long cs;
	union { unsigned long flags, eflags; };
	union { unsigned long sp, rsp; };
	unsigned long ss;
};

typedef struct pt_regs bpf_user_pt_regs_t;
#endif

struct bpf_perf_event_data {
	bpf_user_pt_regs_t regs;
	__u64 sample_period, addr;
};
#endif
