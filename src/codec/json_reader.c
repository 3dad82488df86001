#include "codec/json_reader.h"

#include "codec/json_string.h"

#include <inttypes.h>
#include <stdlib.h>

ms_status ms_json_reader_open(ms_json_reader *json, const char *path, ms_error *err)
{
    *json = (ms_json_reader){.line = 1};
    return ms_decoder_open(&json->decoder, path, err);
}

static ms_status refuse(const ms_json_reader *json, const char *cause, ms_error *err)
{
    return ms_fail(err, MS_ERR_FORMAT, "%s: line %" PRIu64 ": %s; export the trace again",
                   json->decoder.input.path, json->line, cause);
}

/* Keeps the unread text and at least doubles it, so that a long token is scanned a few times. */
static ms_status refill(ms_json_reader *json, ms_error *err)
{
    size_t kept = json->end - json->at, wanted = kept * 2 + MS_DECODER_BLOCK_BYTES;
    if (kept > MS_JSON_MAX_TOKEN_BYTES)
        return refuse(json, "a string of over 16 MiB, or a quote that is never closed", err);
    if (!json->buffer || wanted > json->capacity) {
        char *buffer = realloc(json->buffer, wanted);
        if (!buffer)
            return ms_out_of_memory(err);
        json->buffer = buffer;
        json->capacity = wanted;
    }
    memmove(json->buffer, json->buffer + json->at, kept);
    json->at = 0;
    for (json->end = kept; !json->drained && json->end <= kept * 2;) {
        size_t got = 0;
        MS_TRY(ms_decoder_read(&json->decoder, json->buffer + json->end, &got, err));
        json->drained = !got;
        json->end += got;
    }
    return MS_OK;
}

static bool is_filler(char byte)
{
    return (uint8_t)byte <= ' ' || byte == ',' || byte == ':';
}

static bool is_bracket(char byte)
{
    return (byte | 0x20) == '{' || (byte | 0x20) == '}';
}

static ms_status take_bracket(ms_json_reader *json, char bracket, ms_error *err)
{
    json->at++;
    if (bracket == '}' || bracket == ']') {
        json->token = MS_TOKEN_CLOSE;
        return json->depth && json->closers[--json->depth] == bracket
                   ? MS_OK
                   : refuse(json, "not JSON: a bracket that matches none", err);
    }
    if (json->depth == MS_JSON_MAX_DEPTH)
        return refuse(json, "nested more than 64 deep, as no trace is", err);
    json->token = bracket == '{' ? MS_TOKEN_OBJECT : MS_TOKEN_ARRAY;
    json->closers[json->depth++] = bracket == '{' ? '}' : ']';
    return MS_OK;
}

/* torch.profiler has left quotes in names unescaped, so one ends a string only where JSON could go
   on after it. */
static const char *string_end(const char *at, const char *end)
{
    for (; (at = ms_json_string_end(at, end)) < end; at++) {
        const char *next = at + 1;
        while (next < end && ms_is_blank(*next))
            next++;
        if (next == end || *next == ',' || *next == ':' || *next == '}' || *next == ']')
            return next == end ? end : at;
    }
    return end;
}

/* False if it may go on past the buffer's end. */
static bool take_scalar(ms_json_reader *json)
{
    char *start = json->buffer + json->at;
    const char *end = json->buffer + json->end, *stop = start + 1;
    bool is_string = *start == '"';
    if (is_string)
        stop = string_end(stop, end);
    while (!is_string && stop < end && !is_filler(*stop) && !is_bracket(*stop))
        stop++;
    if (stop == end)
        return false;
    json->token = is_string ? MS_TOKEN_STRING : MS_TOKEN_WORD;
    json->text = ms_slice_between(start + is_string, stop);
    json->at = (size_t)(stop - json->buffer) + is_string;
    if (is_string && memchr(json->text.at, '\\', json->text.length))
        json->text = ms_json_unescape(json->text, start + 1);
    return true;
}

ms_status ms_json_next(ms_json_reader *json, ms_error *err)
{
    json->text = ms_slice_of("");
    for (;;) {
        for (; json->at < json->end && is_filler(json->buffer[json->at]); json->at++)
            json->line += json->buffer[json->at] == '\n';
        if (json->at < json->end && is_bracket(json->buffer[json->at]))
            return take_bracket(json, json->buffer[json->at], err);
        if (json->at < json->end && take_scalar(json))
            return MS_OK;
        if (json->drained)
            break;
        MS_TRY(refill(json, err));
    }
    json->at = json->end;
    json->token = MS_TOKEN_END;
    return MS_OK;
}

ms_status ms_json_skip(ms_json_reader *json, ms_error *err)
{
    if (json->token != MS_TOKEN_OBJECT && json->token != MS_TOKEN_ARRAY)
        return MS_OK;
    for (size_t depth = json->depth; json->depth >= depth && json->token != MS_TOKEN_END;)
        MS_TRY(ms_json_next(json, err));
    return MS_OK;
}

void ms_json_reader_close(ms_json_reader *json)
{
    ms_decoder_close(&json->decoder);
    free(json->buffer);
    json->buffer = NULL;
}

static bool take_sign(ms_slice *text)
{
    bool negative = ms_slice_starts(*text, "-");
    if (negative || ms_slice_starts(*text, "+"))
        *text = ms_slice_after(*text, 1);
    return negative;
}

static ms_slice take_digits(ms_slice *text)
{
    ms_slice digits = {text->at, 0};
    while (digits.length < text->length && ms_is_digit(text->at[digits.length]))
        digits.length++;
    *text = ms_slice_after(*text, digits.length);
    return digits;
}

/* In decimal, since a double cannot hold nanoseconds since 1970. */
bool ms_json_scaled(ms_slice text, int scale, int64_t *number)
{
    enum { MAX_EXPONENT = 400 };
    bool negative = take_sign(&text), shrinks = false;
    ms_slice whole = take_digits(&text), fraction = {0};
    uint64_t exponent = 0;
    if (ms_slice_starts(text, ".")) {
        text = ms_slice_after(text, 1);
        fraction = take_digits(&text);
    }
    if (text.length && (*text.at | 0x20) == 'e') {
        text = ms_slice_after(text, 1);
        shrinks = take_sign(&text);
        if (!ms_slice_number(take_digits(&text), &exponent) || exponent > MAX_EXPONENT)
            return false;
    }
    if (text.length || !whole.length)
        return false;
    int64_t value = 0,
            digits = (int64_t)whole.length + scale + (shrinks ? -1 : 1) * (int64_t)exponent;
    for (size_t i = 0; (int64_t)i < digits; i++) {
        int digit = i < whole.length                     ? whole.at[i] - '0'
                    : i - whole.length < fraction.length ? fraction.at[i - whole.length] - '0'
                                                         : 0;
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    *number = negative ? -value : value;
    return true;
}
