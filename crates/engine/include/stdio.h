/* puts("literal") writes a sample. The program's context must be named `args`. */
#pragma once

#include <bpf.h>

bpf_map(__bpf_stdout__, PERF_EVENT_ARRAY, int, __u32, __NR_CPUS__);

/* The kernel pads a payload to 4 bytes past a multiple of 8, with whatever the ring held. */
#define puts(literal) ({ \
	char probeline_text[(sizeof(literal) + 3) / 8 * 8 + 4] = literal; \
	perf_event_output(args, &__bpf_stdout__, 0xffffffff /* this CPU */, probeline_text, \
			  sizeof(probeline_text)); \
})
