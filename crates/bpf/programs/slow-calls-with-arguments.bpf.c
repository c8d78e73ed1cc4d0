// It stands in for slow-calls when that has args=, so that other calls pay nothing for them.
#define KEEPS_ARGUMENTS
#include "slow-calls.bpf.c"
