/* A line of a report, fitted to a terminal's width and coloured. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/** How many columns the first `length` bytes of UTF-8 `text` take. */
size_t ms_text_columns(const char *text, size_t length);
/** How many bytes of `text` fit into `columns`. It never cuts a character. */
size_t ms_bytes_within(const char *text, size_t columns);

typedef enum {
    MS_TONE_PLAIN,
    MS_TONE_NEUTRAL, /* a title that is neither good nor bad news */
    MS_TONE_GOOD,
    MS_TONE_DOUBT,
    MS_TONE_BAD,
    MS_TONE_PLACE /* "train.py:12" */
} ms_tone;

enum { MS_STARTS_COLUMN = 0x80 };

typedef struct {
    const char *text;
    const uint8_t *marks; /* for each byte its ms_tone, perhaps plus MS_STARTS_COLUMN; or NULL */
} ms_marked_text;

typedef struct {
    size_t width;
    bool colour;
} ms_terminal_page;

/**
 * Write `line`, which has no control characters, and a newline. What is wider than the page wraps
 * beneath the line's last column. Only spaces at a break are lost.
 */
void ms_typeset(FILE *out, ms_marked_text line, ms_terminal_page page);
