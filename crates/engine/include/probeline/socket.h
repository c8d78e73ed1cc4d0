#pragma once

#include <probeline/constants/network.h>
#include <probeline/types.h>

#ifndef __VMLINUX_H__
typedef unsigned short sa_family_t;

struct sockaddr {
	sa_family_t sa_family;
	char sa_data[14];
};
#endif

/* In the kernel this name is a macro, so BTF lacks it. */
struct sockaddr_storage {
	sa_family_t ss_family;
	char ss_data[126];
} __attribute__((aligned(8)));

/* Both x86-64 and arm64 are little-endian. */
#ifndef htons
#define htons(value) __builtin_bswap16(value)
#define ntohs(value) __builtin_bswap16(value)
#define htonl(value) __builtin_bswap32(value)
#define ntohl(value) __builtin_bswap32(value)
#endif
