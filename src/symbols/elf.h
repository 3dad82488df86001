/* The functions and the build id of a 64-bit little-endian ELF file. */
#pragma once

#include "base/build_id.h"
#include "base/vector.h"

#include <stdint.h>

typedef struct {
    uint64_t address, size_bytes;
    const char *name; /* in the file's bytes */
} ms_elf_function;

/** Zeroed, it is empty; free(functions.items) ends it. */
typedef struct {
    MS_VECTOR(ms_elf_function) functions;  /* by address */
    char build_id[MS_BUILD_ID_TEXT_BYTES]; /* hexadecimal, or "" */
} ms_elf;

/** Bytes that are no such file, or a damaged one, give fewer functions. False if memory
 * runs out. */
MS_MUST_USE bool ms_elf_read(ms_elf *elf, const uint8_t *bytes, size_t count);
/** NULL if there is none. */
const ms_elf_function *ms_elf_function_around(const ms_elf *elf, uint64_t address);
/** The mangled name of that function, or NULL. */
const char *ms_elf_function_at(const ms_elf *elf, uint64_t address);
