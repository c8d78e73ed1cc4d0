// System call numbers as an enum, so that they print by name.
#pragma once

#include <probeline/builtin.h>

enum syscall {
#ifdef __TARGET_ARCH_arm64
#include <probeline/syscalls-arm64.inc>
#else
#include <probeline/syscalls-x86.inc>
#endif
};

// 32-bit programs number their calls differently, so theirs are moved clear of the names.
#define FIRST_32_BIT_CALL 32000

static inline enum syscall syscall_of(struct task_struct *task, long number)
{
#ifdef __TARGET_ARCH_arm64
	bool is_32_bit = task->thread_info.flags & 1 << 22; // TIF_32BIT
#else
	bool is_32_bit = task->thread_info.status & 2; // TS_COMPAT
#endif
	return is_32_bit ? FIRST_32_BIT_CALL + number : number;
}
