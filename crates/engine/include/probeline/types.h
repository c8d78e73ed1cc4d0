/*
 * What <linux/types.h>, <linux/bpf.h>, <linux/ptrace.h> and their like lead to when no kernel
 * headers are installed: the kernel's integer types, and declarations made from its BTF.
 */
#pragma once

#ifndef __VMLINUX_H__
#include <probeline/kernel.h>
#endif

#ifndef __VMLINUX_H__
#include <stdint.h>

typedef signed char __s8, s8;
typedef short __s16, s16;
typedef int __s32, s32;
typedef long long __s64, s64;
typedef unsigned char __u8, u8;
typedef unsigned short __u16, u16, __le16, __be16, __sum16, umode_t;
typedef unsigned int __u32, u32, __le32, __be32, __wsum, uid_t, gid_t, dev_t;
typedef unsigned long long __u64, u64, __le64, __be64;
typedef int pid_t;
typedef long ssize_t, off_t;
typedef long long loff_t;
typedef unsigned long size_t;

/* Spelled as <stdbool.h> spells them, so that a program may include both. */
#define bool _Bool
#define true 1
#define false 0
#endif

#ifndef NULL
#define NULL ((void *)0)
#endif
#ifndef offsetof
#define offsetof(type, member) __builtin_offsetof(type, member)
#endif
#ifndef __user
#define __user
#endif
#ifndef __aligned_u64
#define __aligned_u64 __u64 __attribute__((aligned(8)))
#endif
#ifndef __force
#define __force
#endif
#ifndef __always_inline
#define __always_inline inline __attribute__((always_inline))
#endif
