/* Found at run time, so that neither building nor reading needs the library. */
#include "symbols/lines.h"

#include "base/library.h"

#include <stdlib.h>

typedef struct {
    void *opaque[4];
} unit; /* Dwarf_Die */

struct ms_dwarf_lines {
    void *dwarf;
    unit *(*unit_at)(void *dwarf, uint64_t address, unit *found);
    void *(*row_at)(unit *in, uint64_t address);
    const char *(*file_of)(void *row, uint64_t *time, uint64_t *size);
    int (*line_of)(void *row, int *line);
    int (*end)(void *dwarf);
};

ms_dwarf_lines *ms_dwarf_lines_open(int fd)
{
    enum { READ_ONLY = 0 };
    void *(*begin)(int fd, int command) = NULL;
    ms_dwarf_lines *lines = calloc(1, sizeof *lines);
    if (!lines)
        return NULL;
    const ms_library_symbol symbols[] = {{"dwarf_begin", (void *)&begin},
                                         {"dwarf_addrdie", (void *)&lines->unit_at},
                                         {"dwarf_getsrc_die", (void *)&lines->row_at},
                                         {"dwarf_linesrc", (void *)&lines->file_of},
                                         {"dwarf_lineno", (void *)&lines->line_of},
                                         {"dwarf_end", (void *)&lines->end},
                                         {0}};
    if (ms_load_library("libdw.so.1", symbols) && (lines->dwarf = begin(fd, READ_ONLY)))
        return lines;
    free(lines);
    return NULL;
}

const char *ms_dwarf_lines_find(ms_dwarf_lines *lines, uint64_t address, uint64_t *line)
{
    unit found;
    void *row = lines && lines->unit_at(lines->dwarf, address, &found)
                    ? lines->row_at(&found, address)
                    : NULL;
    int number = 0;
    if (!row || lines->line_of(row, &number) != 0 || number <= 0)
        return NULL;
    *line = (uint64_t)number;
    return lines->file_of(row, NULL, NULL);
}

void ms_dwarf_lines_close(ms_dwarf_lines *lines)
{
    if (lines)
        lines->end(lines->dwarf);
    free(lines);
}
