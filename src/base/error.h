/* Errors are values: a status, and a one-line message written where the cause is known. */
#pragma once

#include "base/attributes.h"

typedef enum {
    MS_OK,
    MS_ERR_NOMEM,
    MS_ERR_IO,      /* the system refused */
    MS_ERR_FORMAT,  /* the input is not what it should be */
    MS_ERR_VERSION, /* the input comes from a later release */
    MS_ERR_USAGE,   /* a wrong call */
} ms_status;

typedef struct {
    char text[2048];
} ms_error;

/** Describe a fault in `err`, without allocating. */
void ms_describe(ms_error *err, const char *format, ...) MS_PRINTF(2, 3);

/** Describe a fault and evaluate to `status`. */
#define ms_fail(err, status, ...) (ms_describe(err, __VA_ARGS__), (status))
#define ms_out_of_memory(err) ms_fail(err, MS_ERR_NOMEM, "out of memory")

/** Return from the caller unless `call` gives MS_OK. For functions that own nothing yet. */
#define MS_TRY(call)                                                                               \
    do {                                                                                           \
        ms_status tried_ = (call);                                                                 \
        if (MS_UNLIKELY(tried_ != MS_OK))                                                          \
            return tried_;                                                                         \
    } while (0)
