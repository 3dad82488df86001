#include "commands/open.h"

#include "base/spill.h"
#include "codec/decoder.h"
#include "import/formats.h"
#include "msmemscope/read/source.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *source;
    ms_status (*convert)(ms_conversion *conversion, const ms_paths *files);
} format;

static const format dump = {"an msMemScope dump", ms_convert_dumps},
                    snapshot = {"a PyTorch memory snapshot", ms_convert_snapshot},
                    profile = {"a torch.profiler trace", ms_convert_profile};

static ms_status recognise_text(const char *path, const format **found, ms_error *err)
{
    ms_decoder decoder;
    ms_slice start = {0};
    char *text = malloc(MS_DECODER_BLOCK_BYTES);
    ms_status status = ms_decoder_open(&decoder, path, err);
    if (status == MS_OK)
        status = text ? ms_decoder_read(&decoder, text, &start.length, err) : ms_out_of_memory(err);
    start.at = text;
    if (status == MS_OK && ms_dump_csv_has_header(start))
        *found = &dump;
    else if (status == MS_OK && (start = ms_slice_trim(start)).length &&
             (*start.at == '{' || *start.at == '['))
        *found = &profile;
    ms_decoder_close(&decoder);
    free(text);
    return status;
}

static ms_status recognise(const char *path, const format **found, ms_error *err)
{
    ms_input input;
    char bytes[sizeof MS_SQLITE_MAGIC];
    ms_slice start = {bytes, 0};
    ms_status status = ms_input_open(&input, path, err);
    if (status == MS_OK)
        status = ms_input_read(&input, bytes, sizeof bytes, &start.length, err);
    ms_input_close(&input);
    if (status != MS_OK ||
        (ms_slice_starts(start, MS_TRACE_MAGIC) && memchr(bytes, 0, start.length)))
        return status;
    if (ms_slice_starts(start, "PK\x03\x04") || ms_slice_starts(start, "\xD0\xCF\x11\xE0"))
        return ms_fail(err, MS_ERR_FORMAT,
                       "%s: a workbook, a zip archive or a checkpoint, which cannot be read; give "
                       "the dump as CSV, or the snapshot as pickle.dump wrote it",
                       path);
    if (ms_slice_starts(start, MS_SQLITE_MAGIC))
        *found = &dump;
    else if (start.length > 1 && *bytes == '\x80' && bytes[1] >= 2 && bytes[1] < ' ')
        *found = &snapshot;
    return *found ? MS_OK : recognise_text(path, found, err);
}

static ms_status find_files(const char *path, ms_arena *arena, ms_paths *files,
                            const format **found, ms_error *err)
{
    struct stat file;
    if (stat(path, &file) != 0 || access(path, R_OK) != 0)
        return MS_OK;
    if (S_ISREG(file.st_mode))
        return MS_PUSH(*files, path) ? recognise(path, found, err) : ms_out_of_memory(err);
    if (!S_ISDIR(file.st_mode) || ms_folder_list(path, arena, files, err) != MS_ERR_FORMAT)
        return MS_OK;
    MS_TRY(ms_find_dumps(path, arena, files, err));
    *found = files->count ? &dump : NULL;
    return MS_OK;
}

static ms_status convert(const format *kind, const char *path, const ms_paths *files,
                         ms_imported *imported, ms_error *err)
{
    MS_TRY(ms_temporary_file(&imported->file, err));
    ms_conversion conversion = {.source = kind->source,
                                .folder = files->items[0] == path ? NULL : path,
                                .sorter = ms_sorter_create(),
                                .file = imported->file,
                                .err = err};
    ms_status status = ms_conversion_check(&conversion, conversion.sorter);
    if (status == MS_OK)
        status = kind->convert(&conversion, files);
    if (status == MS_OK)
        status =
            ms_conversion_check(&conversion, MS_EXTEND(imported->traces, conversion.writers.count));
    for (size_t i = 0; i < conversion.writers.count; i++) {
        ms_writer *writer = conversion.writers.items[i];
        if (status == MS_OK) {
            imported->traces.items[i] = writer->trace;
            writer->trace = (ms_trace){0};
        }
        ms_writer_destroy(writer);
    }
    free((void *)conversion.writers.items);
    ms_map_clear(&conversion.numbers);
    ms_map_clear(&conversion.thread_numbers);
    ms_sorter_destroy(conversion.sorter);
    return status;
}

/* If `path` is memscope's own, or of no known format, `imported` stays empty. */
static ms_status import(const char *path, ms_imported *imported, ms_error *err)
{
    ms_arena arena = {0};
    ms_paths files = {0};
    const format *kind = NULL;
    ms_status status = find_files(path, &arena, &files, &kind, err);
    if (status == MS_OK && kind)
        status = convert(kind, path, &files, imported, err);
    free((void *)files.items);
    ms_arena_clear(&arena);
    return status;
}

ms_status ms_run_find(const char *path, ms_run **out, ms_error *err)
{
    char newest[PATH_MAX];
    if (!path) {
        *out = NULL;
        MS_TRY(ms_folder_newest(newest, err));
        path = newest;
    }
    MS_TRY(ms_run_create(path, out, err));
    MS_TRY(import(path, &(*out)->imported, err));
    return ms_run_load(*out, err);
}

ms_status ms_run_open_for(const char *path, ms_selection selection, ms_analyses analyses,
                          ms_run **out, ms_error *err)
{
    MS_TRY(ms_run_find(path, out, err));
    return ms_run_select_for(*out, selection, analyses, err);
}

ms_status ms_run_open(const char *path, ms_selection selection, ms_run **out, ms_error *err)
{
    return ms_run_open_for(path, selection, NULL, out, err);
}
