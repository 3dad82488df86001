#include "msmemscope/read/seal.h"

#include "import/formats.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_dump(const char *process_folder, ms_slice device)
{
    char folder[PATH_MAX + 64];
    snprintf(folder, sizeof folder, "%s/device_%.*s/dump", process_folder, (int)device.length,
             device.at);
    ms_arena arena = {0};
    ms_paths found = {0};
    bool has_any = ms_find_dumps(folder, &arena, &found, &(ms_error){0}) == MS_OK && found.count;
    free((void *)found.items);
    ms_arena_clear(&arena);
    return has_any;
}

/* Someone who names one device's file or folder has not asked for the others. */
static void look_for_devices(const ms_dump_file_tally *file, ms_slice devices, ms_writer *writer)
{
    char folder[PATH_MAX], searched[PATH_MAX];
    if (!file->searched || !ms_dump_is_in_tree(file->path) || !realpath(file->path, folder) ||
        !realpath(file->searched, searched))
        return;
    for (unsigned up = 0; up < 3; up++) /* device_<N>/dump/<name> */
        *strrchr(folder, '/') = '\0';
    for (unsigned count = 0;
         devices.length && count < MS_MAX_POOLS && strlen(searched) <= strlen(folder); count++) {
        ms_slice device = ms_slice_take(&devices, ' ');
        if (!memchr(device.at, '/', device.length) && !has_dump(folder, device))
            MS_WRITE_GAP(writer, "%s lacks the dump of device_%.*s; copy the whole folder", folder,
                         (int)device.length, device.at);
    }
}

bool ms_dump_take_seal(ms_dump_file_tally *file, const ms_dump_row *row, ms_writer *writer)
{
    ms_slice missing = ms_row_text(row, MS_SEAL_MISSING);
    if (missing.length)
        MS_WRITE_GAP(writer, "the dump was written from a part of the run: %.*s",
                     (int)missing.length, missing.at);
    if (!ms_slice_is(ms_row_text(row, MS_SEAL_WRITER), "memscope"))
        return missing.length;
    uint64_t rows = 0;
    file->open_count += ms_row_number(row, MS_SEAL_ROWS, &rows) ? -1 : 1;
    file->promised_rows += rows;
    file->writer = writer;
    look_for_devices(file, ms_row_text(row, MS_SEAL_DEVICES), writer);
    return true;
}

void ms_dump_end_file(const ms_dump_file_tally *file)
{
    if (file->open_count > 0)
        MS_WRITE_GAP(
            file->writer,
            "%s is cut short: it lacks its closing STOP_TRACE row; copy or export it again",
            file->path);
    else if (file->rows < file->promised_rows)
        MS_WRITE_GAP(file->writer,
                     "%s was written with %" PRIu64 " rows, and has only %" PRIu64
                     "; use the whole file",
                     file->path, file->promised_rows, file->rows);
}
