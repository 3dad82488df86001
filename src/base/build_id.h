/* Finds the GNU build id in an ELF note section, whether loaded or read from a file. */
#pragma once

#include "base/cursor.h"

#include <elf.h>
#include <string.h>

enum { MS_BUILD_ID_TEXT_BYTES = 65 };

/** Write the id to `text` in hexadecimal, cut to fit. Leaves `text` alone if there is none. */
static inline void ms_find_build_id(ms_cursor notes, uint64_t alignment,
                                    char text[MS_BUILD_ID_TEXT_BYTES])
{
    const uint8_t *start = notes.at;
    size_t mask = alignment == 8 ? 7 : 3;
    for (Elf64_Nhdr note; !notes.failed && notes.end - notes.at >= (ptrdiff_t)sizeof note;) {
        memcpy(&note, ms_take_span(&notes, sizeof note).at, sizeof note);
        ms_cursor name = ms_take_span(&notes, note.n_namesz);
        ms_take_span(&notes, (size_t)(start - notes.at) & mask);
        ms_cursor body = ms_take_span(&notes, note.n_descsz);
        if (!notes.failed && note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
            memcmp(name.at, "GNU", 4) == 0) {
            size_t count = MS_MIN((size_t)note.n_descsz * 2, (size_t)MS_BUILD_ID_TEXT_BYTES - 1);
            for (size_t i = 0; i < count; i++)
                text[i] = "0123456789abcdef"[body.at[i / 2] >> (i % 2 ? 0 : 4) & 15];
            text[count] = '\0';
            return;
        }
        ms_take_span(&notes, (size_t)(start - notes.at) & mask);
    }
}
