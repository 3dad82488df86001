/* How much host memory the process may have. */
#ifndef MS_RECORDER_CORE_HOST_H
#define MS_RECORDER_CORE_HOST_H

#include <stdint.h>

/** Record that the CPU's allocator has refused, with the bound that left the least room. */
void ms_record_host_failure(uint64_t requested_bytes);

#endif
