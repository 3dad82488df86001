/* Makes text from the job or from a file safe to print. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/** Decode the character at `text`. Returns its length in bytes, or 0 if it is not UTF-8. */
size_t ms_utf8_next(const char *text, uint32_t *point);

typedef struct {
    const char *bytes;
    size_t length; /* 0 at the text's end */
} ms_piece;

/** Take the next run of UTF-8 off `*text`; for a stray byte, U+FFFD. */
ms_piece ms_next_utf8_piece(const char **text);

/**
 * Write text for a terminal: control characters and stray bytes come out as escapes. Beyond
 * `max_characters` it is cut with "..."; 0 means no limit.
 */
void ms_put_text(FILE *out, const char *text, size_t max_characters);
/** The same for a path that the reader may paste into a shell. */
void ms_put_shell_word(FILE *out, const char *text);
