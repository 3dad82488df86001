/* Tables of a report that are wider than the terminal. */
#pragma once

#include "text/typeset.h"

/**
 * Typeset `count` rows with equally many columns, which lie end to end with their terminators. If
 * the first row is too wide, the cells lose their spare padding. If that is not enough, the table
 * is shown in parts, each with the first column.
 */
void ms_typeset_table(FILE *out, ms_marked_text rows, size_t count, ms_terminal_page page);
