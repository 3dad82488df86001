/* Writing CSV that a spreadsheet shows as text. Write errors stay in the FILE. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/**
 * Whether a spreadsheet would take `text` for a formula, once any leading apostrophes are off. Such
 * a cell is written with one more apostrophe, so a reader takes one off any that has both.
 */
bool ms_csv_is_formula(const char *text);

/** Write one cell, in quotes if it needs them or is `quoted`. A formula gets an apostrophe, and a
 * byte that is not UTF-8 becomes U+FFFD. */
void ms_csv_put_text(FILE *out, const char *text, bool quoted);
