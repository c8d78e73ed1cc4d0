#pragma once

/*
 * The value of argument N, a constant from 0, of the probe in the program's section. A program's
 * parameters hold only the first three. The loader replaces this call.
 */
#define probe_argument(N) (((unsigned long (*)(void))(0x70720000UL + (N)))())
