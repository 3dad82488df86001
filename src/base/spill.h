/* A stack of fixed-size records that spills to a temporary file, to bound an analysis's memory. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

/** Set `record_bytes` and zero the rest. No file is made while the records fit in a megabyte. */
typedef struct {
    size_t record_bytes, count;
    char *buffer;
    FILE *file;
    uint64_t stored_buffers;
} ms_spill;

MS_MUST_USE ms_status ms_spill_push(ms_spill *spill, const void *record, ms_error *err);
/** The latest record, valid until the next call; NULL when there is none left. */
MS_MUST_USE ms_status ms_spill_pop(ms_spill *spill, const void **record, ms_error *err);
void ms_spill_clear(ms_spill *spill);

/** A nameless file in TMPDIR, open for reading and writing. */
MS_MUST_USE ms_status ms_temporary_file(FILE **file, ms_error *err);
/** Describe, from errno, why such a file could not be used. */
ms_status ms_temporary_file_failed(ms_error *err);
