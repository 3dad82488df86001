/* A file's bytes in order, unpacked if it is gzipped. The system's zlib is loaded only then. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <sys/types.h>

typedef struct {
    const char *path;
    int fd;
    off_t offset; /* how much of the file has been read */
    void *packed; /* zlib's gzFile, or NULL */
} ms_input;

/** Only a regular file will do. `path` is borrowed. Close `input` whatever the result. */
MS_MUST_USE ms_status ms_input_open(ms_input *input, const char *path, ms_error *err);
/** `*got` is less than `count` only at the end. */
MS_MUST_USE ms_status ms_input_read(ms_input *input, void *bytes, size_t count, size_t *got,
                                    ms_error *err);
/** A zeroed input may be closed too. */
void ms_input_close(ms_input *input);
