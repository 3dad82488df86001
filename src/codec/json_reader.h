/* Reading JSON as a stream of tokens, in bounded memory. */
#pragma once

#include "base/slice.h"
#include "codec/decoder.h"

enum { MS_JSON_MAX_DEPTH = 64, MS_JSON_MAX_TOKEN_BYTES = 16 << 20 };

typedef enum {
    MS_TOKEN_END,    /* of the file, whether or not everything was closed */
    MS_TOKEN_OBJECT, /* its start */
    MS_TOKEN_ARRAY,
    MS_TOKEN_CLOSE,  /* of either */
    MS_TOKEN_STRING, /* a key too */
    MS_TOKEN_WORD,   /* a number, true, false, null, or anything else without quotes */
} ms_token;

typedef struct {
    ms_decoder decoder;
    ms_token token;
    ms_slice text; /* without quotes and escapes; valid until the next token */
    uint64_t line;
    size_t depth; /* how many containers are open */
    /* Private to the reader. */
    char *buffer;
    size_t at, end, capacity;
    char closers[MS_JSON_MAX_DEPTH];
    bool drained;
} ms_json_reader;

/** As ms_input_open. */
MS_MUST_USE ms_status ms_json_reader_open(ms_json_reader *json, const char *path, ms_error *err);
/** Brackets must match, but commas and colons count as blanks: profilers misplace them. */
MS_MUST_USE ms_status ms_json_next(ms_json_reader *json, ms_error *err);
/** If the current token opens a container, go to its close. */
MS_MUST_USE ms_status ms_json_skip(ms_json_reader *json, ms_error *err);
void ms_json_reader_close(ms_json_reader *json);

/** A JSON number times 10^`scale`, cut to a whole one. False if it is none, or out of range. */
bool ms_json_scaled(ms_slice text, int scale, int64_t *number);
