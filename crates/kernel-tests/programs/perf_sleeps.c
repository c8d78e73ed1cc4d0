// Keeps the sleeps of exactly 300 ms.
#include <bpf.h>
#include <linux/time64.h>

int probe(hrtimer_nanosleep, rqtp)(void *ctx, int err, long long ns)
{
	return !err && ns == 300 * NSEC_PER_MSEC;
}

license(GPL);
