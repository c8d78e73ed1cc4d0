#pragma once

#include <probeline/constants/files.h>

#define S_ISREG(mode) (((mode) & S_IFMT) == S_IFREG)
#define S_ISDIR(mode) (((mode) & S_IFMT) == S_IFDIR)
#define S_ISLNK(mode) (((mode) & S_IFMT) == S_IFLNK)
#define S_ISCHR(mode) (((mode) & S_IFMT) == S_IFCHR)
#define S_ISBLK(mode) (((mode) & S_IFMT) == S_IFBLK)
#define S_ISFIFO(mode) (((mode) & S_IFMT) == S_IFIFO)
#define S_ISSOCK(mode) (((mode) & S_IFMT) == S_IFSOCK)

#define MAJOR(device) ((unsigned int)(device) >> MINORBITS)
#define MINOR(device) ((unsigned int)(device) & ((1U << MINORBITS) - 1))
#define MKDEV(major, minor) ((major) << MINORBITS | (minor))
