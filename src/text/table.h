/* Tables of a report that are wider than the terminal. */
#ifndef MS_TEXT_TABLE_H
#define MS_TEXT_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/** Whether a line is ASCII, and has four or more cells with two spaces or more between them. */
bool ms_is_table_row(const char *line);

/**
 * Typeset such rows, which lie end to end with their terminators. If the first is too wide, the
 * spare room between cells goes first. Then the table is shown in parts, each with the first
 * column.
 */
void ms_typeset_table(FILE *out, const char *rows, size_t count, size_t columns, bool colour);

#endif
