/*
 * How a report marks its titles, places and table cells.
 *
 * Every call writes plain text to an ordinary FILE. Only a stream from ms_open_typesetter also
 * takes note of the marks, and uses them to colour and wrap. Marks travel beside the text and never
 * in it, so no file name or label can imitate one.
 */
#pragma once

#include "base/attributes.h"
#include "text/typeset.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/** Write `title` in `tone`, then the rest as printf does: ("No leak", ": %s.\n", reason). */
void ms_put_title(FILE *out, ms_tone tone, const char *title, const char *format, ...)
    MS_PRINTF(4, 5);
/** For text that takes several calls to write. End it with MS_TONE_PLAIN. */
void ms_set_tone(FILE *out, ms_tone tone);

/** Begin a line with "memscope: ", which tells our messages from the job's output. */
void ms_put_prefix(FILE *out);

/**
 * The line's next column starts here; nothing is written. A long line wraps beneath its last
 * column. Successive lines with the same four or more columns are laid out as one table.
 */
void ms_next_column(FILE *out);
/** Write `text` padded as by "%*s" and two spaces, and start the next column. */
void ms_put_cell(FILE *out, int width, const char *text);
/** A cell for each text that follows the array `widths`. The caller writes the last column. */
#define MS_PUT_CELLS(out, widths, ...)                                                             \
    ms_put_cells(out, widths, (const char *[]){__VA_ARGS__, NULL})
void ms_put_cells(FILE *out, const int *widths, const char *const *cells);

/** What follows is for a program to read, such as JSON or XML, so it must not be wrapped. */
void ms_stop_typesetting(FILE *out);

/**
 * A stream that fits its lines to `columns` and passes them to `out`; with 0, bytes pass unchanged.
 * It calls any `before_output` each time that it gets text. There can be two, both for one thread,
 * and they last until the process ends. Returns `out` itself on failure.
 */
FILE *ms_open_typesetter(FILE *out, size_t columns, bool colour, void (*before_output)(void));
