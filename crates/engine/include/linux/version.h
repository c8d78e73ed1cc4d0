/* LINUX_VERSION_CODE itself is defined for every program. */
#pragma once

#ifndef KERNEL_VERSION
#define KERNEL_VERSION(major, minor, patch) \
	((major) * 65536 + (minor) * 256 + ((patch) < 255 ? (patch) : 255))
#endif
