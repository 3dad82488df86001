#include "recorder/watch/contents.h"

#include "recorder/output/write.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DEFAULT_LIMIT_MIB = 1024, MIN_FILE_BYTES = 4096 };

static const char past_limit[] =
    "some contents of watched tensors have only a checksum, because the limit for one process "
    "was reached; raise " MS_WATCH_LIMIT_VARIABLE " (default 1024)";
static const char unwritable[] = "some contents of watched tensors have only a checksum, because "
                                 "their files could not be written; is the disk full?";

static const char no_room[] = "some contents of watched tensors have only a checksum, to leave the "
                              "job room on its disk; pass -o with a folder on a larger one";

static uint64_t limit_bytes(void)
{
    const char *text = ms_variable(MS_WATCH_LIMIT_VARIABLE);
    uint64_t mib = *text >= '0' && *text <= '9' ? ms_number_after(text, "") : DEFAULT_LIMIT_MIB;
    return MS_MIN(mib, UINT64_MAX >> 20) << 20;
}

static ms_builder folder_of(char path[PATH_MAX], ms_trace_slot trace_slot)
{
    ms_builder text = {.text = path, .capacity = PATH_MAX};
    ms_build_text(&text, ms_config.folders[trace_slot]);
    ms_build_text(&text, "/" MS_CONTENTS_FOLDER "/");
    return text;
}

/* After the trace, whose name no other process of the run has. */
static void name_temporary(ms_contents *contents, ms_trace_slot trace_slot)
{
    const char *trace = strrchr(ms_self->files[trace_slot].path, '/');
    ms_builder text = folder_of(contents->temporary, trace_slot);
    ms_build_text(&text, ".");
    ms_build_text(&text, trace ? trace + 1 : "");
    ms_build_text(&text, ".part");
}

void ms_contents_begin(ms_contents *contents, uint32_t traces, uint64_t size_bytes)
{
    contents->writing = 0;
    contents->written_bytes = 0;
    for (ms_trace_slot trace_slot = 0; trace_slot < MS_TRACE_SLOTS; trace_slot++) {
        if (!(traces & 1U << trace_slot) || ms_self->files[trace_slot].state != MS_FILE_OPEN)
            continue;
        if (contents->used_bytes[trace_slot] + size_bytes > limit_bytes()) {
            contents->trouble = past_limit;
            continue;
        }
        if (!ms_room_for_extra(&contents->rooms[trace_slot], ms_self->files[trace_slot].path,
                               contents->used_bytes[trace_slot], size_bytes)) {
            contents->trouble = no_room;
            continue;
        }
        mkdir(folder_of(contents->path, trace_slot).text, 0700);
        name_temporary(contents, trace_slot);
        contents->files[trace_slot] =
            ms_open_for_writing(contents->temporary, O_WRONLY | O_CREAT | O_EXCL);
        if (contents->files[trace_slot] >= 0)
            contents->writing |= 1U << trace_slot;
        else
            contents->trouble = unwritable;
    }
}

static void close_file(ms_contents *contents, ms_trace_slot trace_slot)
{
    syscall(SYS_close, contents->files[trace_slot]);
    contents->writing &= ~(1U << trace_slot);
    name_temporary(contents, trace_slot);
}

void ms_contents_add(ms_contents *contents, const uint8_t *bytes, size_t count)
{
    for (ms_trace_slot trace_slot = 0; trace_slot < MS_TRACE_SLOTS; trace_slot++)
        if (contents->writing & 1U << trace_slot &&
            ms_write_at(contents->files[trace_slot], bytes, count, contents->written_bytes)) {
            close_file(contents, trace_slot);
            unlink(contents->temporary);
            contents->trouble = unwritable;
        }
    contents->written_bytes += count;
}

uint32_t ms_contents_end(ms_contents *contents, bool whole, uint64_t checksum)
{
    char name[MS_CONTENTS_NAME_BYTES];
    ms_contents_name(checksum, contents->written_bytes, name);
    uint32_t kept = 0;
    for (ms_trace_slot trace_slot = 0; trace_slot < MS_TRACE_SLOTS; trace_slot++) {
        if (!(contents->writing & 1U << trace_slot))
            continue;
        close_file(contents, trace_slot);
        ms_builder path = folder_of(contents->path, trace_slot);
        ms_build_text(&path, name);
        bool known = whole && access(path.text, F_OK) == 0;
        bool added = whole && !known && rename(contents->temporary, path.text) == 0;
        if (added)
            contents->used_bytes[trace_slot] +=
                MS_MAX(contents->written_bytes, (uint64_t)MIN_FILE_BYTES);
        else
            unlink(contents->temporary);
        kept |= (uint32_t)(known || added) << trace_slot;
    }
    return kept;
}
