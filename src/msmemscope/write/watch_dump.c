/* msMemScope's `watch_dump` folders: an entry for each watched tensor, around each operator. */
#include "base/output.h"
#include "codec/csv.h"
#include "msmemscope/write/writer.h"

#include <inttypes.h>
#include <stdlib.h>

/* Where links cannot be made, each entry is a copy. Past this, entries are checksums. */
#define MAX_COPIED_BYTES ((uint64_t)4 << 30)

typedef struct ms_watch_folder {
    const char *device;
    char id[16], path[PATH_MAX];
    ms_output checksums; /* its file is NULL until it has a row */
} folder;

/* The latest file that had to be copied, for the next entries to link to. */
typedef struct ms_watch_copy {
    char *source, *path;
} copy;

static ms_status open_folder(folder *made, ms_dump_writer *writer, const char *device)
{
    const ms_dump_device *known = ms_dump_device_named(writer, device);
    const char *colon = strchr(device, ':');
    made->device = device;
    if (known && ms_is_digit(*known->id))
        memcpy(made->id, known->id, sizeof made->id);
    else if (colon)
        snprintf(made->id, sizeof made->id, "%lu", strtoul(colon + 1, NULL, 10) & INT16_MAX);
    else
        strcpy(made->id, "cpu");
    char name[64];
    snprintf(name, sizeof name, "device_%s/watch_dump", made->id);
    return ms_dump_join(made->path, writer->folder, name, writer->err);
}

static ms_status find_folder(ms_watch_dump *dump, ms_dump_writer *writer, const char *device,
                             folder **found)
{
    for (size_t i = 0; i < dump->folders.count; i++)
        if ((*found = dump->folders.items[i])->device == device)
            return MS_OK;
    folder **place = MS_APPEND(dump->folders);
    if (!place || !(*found = *place = calloc(1, sizeof **place)))
        return ms_out_of_memory(writer->err);
    return open_folder(*found, writer, device);
}

static ms_status put_checksum(folder *to, ms_dump_writer *writer, const char *entry,
                              uint64_t checksum)
{
    if (!to->checksums.file) {
        char name[96], path[PATH_MAX];
        snprintf(name, sizeof name, "watch_dump_data_check_sum_%s.csv", writer->stamp);
        MS_TRY(ms_dump_join(path, to->path, name, writer->err));
        ms_output output;
        MS_TRY(ms_output_open(&output, path, MS_DUMP_FILE_MODE, writer->err));
        to->checksums = output;
        fputs("Tensor info,Check data sum\n", output.file);
    }
    ms_csv_put_text(to->checksums.file, entry, false);
    fprintf(to->checksums.file, ",%016" PRIx64 "\n", checksum);
    return MS_OK;
}

static ms_status copy_file(FILE *from, const char *path, ms_error *err)
{
    ms_output output;
    MS_TRY(ms_output_open(&output, path, MS_DUMP_FILE_MODE, err));
    char bytes[1 << 14];
    while (!feof(from) && !ferror(from))
        fwrite(bytes, 1, fread(bytes, 1, sizeof bytes, from), output.file);
    return ms_output_close(
        &output,
        ferror(from) ? ms_fail(err, MS_ERR_IO, "%s: cannot read the contents for it", path) : MS_OK,
        err);
}

/* `*done` stays false if the run has lost the file, or too much has been copied. */
static ms_status put_file(ms_watch_dump *dump, copy *last, const char *source, const char *path,
                          uint64_t size_bytes, bool *done, ms_error *err)
{
    *done = ms_output_link(source, path) ||
            (last->source && last->path && strcmp(last->source, source) == 0 &&
             ms_output_link_closed(last->path, path));
    FILE *from =
        *done || dump->copied_bytes + size_bytes > MAX_COPIED_BYTES ? NULL : fopen(source, "rbe");
    if (!from)
        return MS_OK;
    ms_status status = copy_file(from, path, err);
    fclose(from);
    free(last->source);
    free(last->path);
    *last = (copy){strdup(source), strdup(path)};
    dump->copied_bytes += size_bytes;
    *done = true;
    return status;
}

static ms_status put_entry(ms_watch_dump *dump, ms_dump_writer *writer, const ms_reading *reading,
                           size_t slot)
{
    const ms_watch *watch = &writer->replay->watches.items[slot];
    const ms_watched *what = watch->what;
    folder *to = NULL;
    MS_TRY(find_folder(dump, writer, what->device, &to));
    ms_dump_name op, maker;
    ms_dump_spell_operator(reading->op, &op);
    ms_dump_spell_operator(what->op, &maker);
    char entry[PATH_MAX], source[PATH_MAX], path[PATH_MAX];
    int length = snprintf(entry, sizeof entry,
                          "%s_%" PRIu32 "/%.1000s_%" PRIu64 "-%.1000s_%" PRIu64 "_%s.bin", to->id,
                          writer->replay->tid, op.text, reading->call,
                          what->op.name ? maker.text : what->name, what->output,
                          reading->moment == MS_CHECK_BEFORE ? "before" : "after");
    bool done = false;
    if (length <= NAME_MAX && ms_contents_path(&writer->process->trace, what, watch->now, source)) {
        MS_TRY(ms_dump_join(path, to->path, entry, writer->err));
        for (char *slash = path + strlen(path) - length; (slash = strchr(slash, '/'));)
            *slash = '.';
        if (!MS_EXTEND(dump->copies, slot + 1))
            return ms_out_of_memory(writer->err);
        MS_TRY(put_file(dump, &dump->copies.items[slot], source, path, what->size_bytes, &done,
                        writer->err));
    }
    return done ? MS_OK : put_checksum(to, writer, entry, watch->now.checksum);
}

/* --device chooses among an operator's outputs. A tensor that the job has named is always meant. */
static bool is_shown(ms_dump_writer *writer, const ms_watched *what)
{
    const ms_dump_device *device = ms_dump_device_named(writer, what->device);
    return what->op.name && device ? device->is_shown
                                   : ms_run_shows_device(writer->run, what->device);
}

ms_status ms_watch_dump_add(ms_watch_dump *dump, ms_dump_writer *writer, const ms_reading *reading)
{
    if (!writer->is_recording ||
        (reading->moment != MS_CHECK_BEFORE && reading->moment != MS_CHECK_AFTER))
        return MS_OK;
    for (size_t slot = 0; slot < writer->replay->watches.count; slot++) {
        const ms_watch *watch = &writer->replay->watches.items[slot];
        if (watch->readings && is_shown(writer, watch->what))
            MS_TRY(put_entry(dump, writer, reading, slot));
    }
    return MS_OK;
}

ms_status ms_watch_dump_close(ms_watch_dump *dump, ms_status status, ms_error *err)
{
    for (size_t i = 0; i < dump->folders.count; i++) {
        folder *each = dump->folders.items[i];
        if (each && each->checksums.file)
            status = ms_output_close(&each->checksums, status, err);
        free(each);
    }
    for (size_t i = 0; i < dump->copies.count; i++) {
        free(dump->copies.items[i].source);
        free(dump->copies.items[i].path);
    }
    free((void *)dump->folders.items);
    free(dump->copies.items);
    return status;
}
