/* How much host memory the process may have. */
#pragma once

#include <stdint.h>

/** Record that a CPU allocation has failed, with the tightest limit on the host's memory. */
void ms_record_host_failure(uint64_t requested_bytes);
