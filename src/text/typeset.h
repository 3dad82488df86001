/* A line of a report, fitted to a terminal's width and coloured. */
#ifndef MS_TEXT_TYPESET_H
#define MS_TEXT_TYPESET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/** How many columns the first `length` bytes of UTF-8 `text` take. */
size_t ms_text_columns(const char *text, size_t length);
/** How many bytes of `text` fit into `columns`. It never cuts a character. */
size_t ms_bytes_within(const char *text, size_t columns);

/**
 * Write `line`, which has no control characters, and a newline. What is wider than `columns` goes
 * on beneath its own column. Only spaces at a break are lost. With `colour`, a finding's title and
 * each "file:line" stand out.
 */
void ms_typeset(FILE *out, const char *line, size_t columns, bool colour);

#endif
