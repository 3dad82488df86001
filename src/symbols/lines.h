/* Source lines from DWARF, through libdw if this machine has it. */
#pragma once

#include <stdint.h>

typedef struct ms_dwarf_lines ms_dwarf_lines;

/** NULL if there is no libdw, or the file has no debugging information. `fd` must stay open. */
ms_dwarf_lines *ms_dwarf_lines_open(int fd);
/** The source file, valid until closing, or NULL. `lines` may be NULL. */
const char *ms_dwarf_lines_find(ms_dwarf_lines *lines, uint64_t address, uint64_t *line);
void ms_dwarf_lines_close(ms_dwarf_lines *lines);
