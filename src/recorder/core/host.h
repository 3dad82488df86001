/* How much host memory the process may have. */
#pragma once

#include <stdint.h>

/** Record that an allocation on the host has failed, with the tightest limit on the
 * host's memory. */
void ms_record_host_failure(uint32_t pool, uint64_t requested_bytes);
/** How much more the process could take under its tightest limit, its cgroup's included. */
uint64_t ms_spare_host_bytes(void);
