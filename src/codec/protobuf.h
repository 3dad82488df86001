/* Writing Protocol Buffers into memory. A zeroed buffer is empty; free(bytes.items) ends it. */
#pragma once

#include "base/vector.h"

#include <stdint.h>

typedef struct {
    MS_VECTOR(uint8_t) bytes;
    bool failed; /* memory ran out: check it once, at the end */
} ms_protobuf;

void ms_protobuf_number(ms_protobuf *out, unsigned field, uint64_t value);
/** A byte that is not UTF-8 becomes U+FFFD, since readers refuse it. */
void ms_protobuf_text(ms_protobuf *out, unsigned field, const char *text);
/** Begin a message or a packed list. Give the result to ms_protobuf_close. */
size_t ms_protobuf_open(ms_protobuf *out, unsigned field);
void ms_protobuf_close(ms_protobuf *out, size_t opened);
/** An item of a packed list. */
void ms_protobuf_item(ms_protobuf *out, uint64_t value);
