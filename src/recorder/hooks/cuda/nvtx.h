/*
 * NVTX's marks and ranges. Each library has a copy of NVTX compiled in, which on first use loads
 * the library that NVTX_INJECTION64_PATH names and lets it fill a table of functions.
 */
#pragma once

/** The job uses CUDA: record a notice, once, if another tool receives its ranges. */
void ms_nvtx_check_injection(void);
