/* The gzip format, through zlib, which is loaded on first use. */
#pragma once

#include "base/output.h"

#include <stdint.h>

/** Each is zlib's function of that name. */
typedef struct {
    void *(*gzdopen)(int fd, const char *mode);
    int (*gzread)(void *file, void *bytes, unsigned count);
    int (*gzwrite)(void *file, const void *bytes, unsigned count);
    int (*gzsetparams)(void *file, int level, int strategy);
    const char *(*gzerror)(void *file, int *code);
    int (*gzclose)(void *file);
} ms_zlib;

/** NULL if the library is missing. */
const ms_zlib *ms_load_zlib(void);
/** Write `bytes` as the whole of `output`. The first `plain_count` are left uncompressed. */
MS_MUST_USE ms_status ms_write_gzip(ms_output *output, const uint8_t *bytes, size_t count,
                                    unsigned plain_count, ms_error *err);
