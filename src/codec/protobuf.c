#include "codec/protobuf.h"

#include "base/cursor.h"
#include "text/text.h"

#include <string.h>

enum { VARINT = 0, DELIMITED = 2 };

static void append(ms_protobuf *out, const void *bytes, size_t count)
{
    size_t at = out->bytes.count;
    if (!(out->failed |= !MS_EXTEND(out->bytes, at + count)))
        memcpy(out->bytes.items + at, bytes, count);
}

void ms_protobuf_item(ms_protobuf *out, uint64_t value)
{
    uint8_t bytes[MS_VARINT_MAX_BYTES];
    append(out, bytes, (size_t)(ms_put_varint(bytes, value) - bytes));
}

void ms_protobuf_number(ms_protobuf *out, unsigned field, uint64_t value)
{
    ms_protobuf_item(out, field << 3 | VARINT);
    ms_protobuf_item(out, value);
}

size_t ms_protobuf_open(ms_protobuf *out, unsigned field)
{
    ms_protobuf_item(out, field << 3 | DELIMITED);
    return out->bytes.count;
}

/* The length is known only now, and goes in front. */
void ms_protobuf_close(ms_protobuf *out, size_t opened)
{
    uint8_t head[MS_VARINT_MAX_BYTES];
    size_t length = out->bytes.count - opened,
           head_bytes = (size_t)(ms_put_varint(head, length) - head);
    append(out, head, head_bytes);
    if (out->failed)
        return;
    memmove(out->bytes.items + opened + head_bytes, out->bytes.items + opened, length);
    memcpy(out->bytes.items + opened, head, head_bytes);
}

void ms_protobuf_text(ms_protobuf *out, unsigned field, const char *text)
{
    size_t opened = ms_protobuf_open(out, field);
    for (ms_piece piece; (piece = ms_next_utf8_piece(&text)).length;)
        append(out, piece.bytes, piece.length);
    ms_protobuf_close(out, opened);
}
