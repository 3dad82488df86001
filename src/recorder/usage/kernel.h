/* What /proc says of this process. Raw system calls into static buffers: one thread at a time. */
#pragma once

#include "format/usage.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t code_bytes;    /* changes when a library is loaded */
    bool tells_files_apart; /* gVisor's status does not, so there the mappings have to */
} ms_status_extras;

/* Each sets its own measures, and leaves them as they were if the kernel will not say. */

/** The three kinds of resident memory, and the threads. Some 16 us. */
ms_status_extras ms_read_status(uint64_t values[MS_USAGE_MEASURES]);
/** Returns how much of what it inherited it no longer shares. Some 16 ms for each resident GiB. */
uint64_t ms_read_sharing(uint64_t values[MS_USAGE_MEASURES]);
/**
 * Libraries' data and threads' stacks. It costs up to twice as much. With `knows_files`, in a
 * process that has inherited nothing, it also sets all that ms_read_sharing would. False if it
 * cannot.
 */
bool ms_read_mappings(uint64_t values[MS_USAGE_MEASURES], bool knows_files);
/** Where the heap that brk extends begins, or 0 until the mappings have been read. */
uint64_t ms_heap_start_address(void);
/** How much of the whole pages in this range is mapped but not resident. */
uint64_t ms_absent_bytes(uint64_t address, uint64_t size_bytes);
