#pragma once

#include <probeline/constants/time.h>

/* The kernel gave up these names in 5.6. */
struct timespec {
	long tv_sec, tv_nsec;
};

struct timeval {
	long tv_sec, tv_usec;
};
