/* Naming native addresses, from the files that the job had loaded. */
#pragma once

#include "base/attributes.h"
#include "base/vector.h"

#include <stdint.h>

/** Zeroed, it is ready. A file is read when an address in it is first asked for. */
typedef struct {
    MS_VECTOR(struct ms_symbol_file) files;
    char *text;
} ms_symbols;

/** Valid until the next call. */
typedef struct {
    const char *function;
    const char *file; /* of the source, or NULL */
    uint64_t line;
} ms_symbol;

/**
 * If the file is gone, or is another build than the one recorded, the function is the address in
 * hexadecimal: a wrong name would be worse. `path` and `build_id` must outlive `symbols`. False
 * if memory runs out.
 */
MS_MUST_USE bool ms_symbols_find(ms_symbols *symbols, const char *path, const char *build_id,
                                 uint64_t address, ms_symbol *symbol);
/** The same as a mangled name and an offset from it; where there is no name, "" and the address. */
MS_MUST_USE bool ms_symbols_locate(ms_symbols *symbols, const char *path, const char *build_id,
                                   uint64_t address, const char **function, uint64_t *offset);
void ms_symbols_clear(ms_symbols *symbols);
