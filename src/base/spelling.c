#include "base/spelling.h"

#include "base/attributes.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

enum { MAX_LETTERS = 31 };

/* Letters added, dropped, changed or swapped. `known` is in lower case. */
static size_t distance_between(const char *typed, const char *known)
{
    size_t rows = strlen(typed), columns = strlen(known), table[MAX_LETTERS + 1][MAX_LETTERS + 1];
    if (rows > MAX_LETTERS || columns > MAX_LETTERS)
        return SIZE_MAX;
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            if (!i || !j) {
                table[i][j] = i + j;
                continue;
            }
            size_t changed = table[i - 1][j - 1] + (tolower((uint8_t)typed[i - 1]) != known[j - 1]);
            table[i][j] = MS_MIN(changed, MS_MIN(table[i - 1][j], table[i][j - 1]) + 1);
            if (i > 1 && j > 1 && typed[i - 1] == known[j - 2] && typed[i - 2] == known[j - 1])
                table[i][j] = MS_MIN(table[i][j], table[i - 2][j - 2] + 1);
        }
    return table[rows][columns];
}

void ms_guess_offer(ms_guess *guess, const char *known)
{
    size_t length = strlen(guess->typed), distance = distance_between(guess->typed, known);
    if (length >= 3 && strncmp(guess->typed, known, length) == 0)
        distance = MS_MIN(distance, (size_t)1);
    if (distance <= (length + 1) / 3 && (!guess->best || distance < guess->distance))
        *guess = (ms_guess){guess->typed, known, distance};
}
