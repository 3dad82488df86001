/* Finding dumps that a folder holds twice: under another name, gzipped, sorted or as a database. */
#include "base/hash.h"
#include "import/formats.h"
#include "msmemscope/read/rows.h"

typedef struct {
    uint64_t owner;    /* of the first row that has a device: its process and that device */
    uint64_t contents; /* of all rows, in any order */
    uint64_t earliest; /* of the earliest row that has a device */
    uint64_t earliest_ns;
} hashes;

/* A file that cannot be read keeps no hashes, and the importer says what is wrong with it. */
static hashes hash_rows(const char *path, bool reads_all)
{
    hashes found = {.earliest_ns = UINT64_MAX};
    ms_error ignored;
    ms_dump_rows *rows = NULL;
    ms_status status = ms_dump_rows_open(path, &rows, &ignored);
    for (const ms_dump_row *row = NULL;
         status == MS_OK && (reads_all || !found.owner) &&
         (status = ms_dump_rows_next(rows, &row, &ignored)) == MS_OK && row;) {
        uint64_t fields[] = {
            (uint64_t)row->pid, (uint64_t)row->device, row->event, row->time_ns, row->ptr, 0};
        ms_row_number(row, "size", &fields[MS_COUNT(fields) - 1]);
        uint64_t hash = ms_slice_hash((ms_slice){(const char *)fields, sizeof fields}, 0);
        found.contents += hash;
        if (row->device == MS_ROW_NO_DEVICE)
            continue;
        found.owner = found.owner ? found.owner : ms_hash_bytes(fields, 2 * sizeof *fields) | 1;
        if (row->time_ns < found.earliest_ns ||
            (row->time_ns == found.earliest_ns && hash < found.earliest)) {
            found.earliest_ns = row->time_ns;
            found.earliest = hash;
        }
    }
    ms_dump_rows_close(rows);
    return status == MS_OK ? found : (hashes){0};
}

typedef struct {
    const ms_paths *files;
    ms_arena *arena;
    ms_dump_choice *choices;
    ms_map by_contents, by_earliest; /* a file's index, plus one */
} finder;

static bool compare_file(finder *self, size_t index)
{
    const char *path = self->files->items[index];
    hashes own = hash_rows(path, true);
    if (!own.owner)
        return true;
    uint32_t same = ms_map_get(&self->by_contents, own.contents),
             alike = ms_map_get(&self->by_earliest, own.earliest);
    self->choices[index].is_copy = same;
    if (same)
        return (self->choices[same - 1].warning =
                    ms_arena_printf(self->arena, "%s is a copy of %s, and is left out", path,
                                    self->files->items[same - 1])) != NULL;
    if (alike &&
        !(self->choices[index].warning = ms_arena_printf(
              self->arena,
              "%s starts as %s does, so one process may be counted twice; read one of them", path,
              self->files->items[alike - 1])))
        return false;
    return ms_map_put(&self->by_contents, own.contents, (uint32_t)index + 1) &&
           ms_map_put(&self->by_earliest, own.earliest, (uint32_t)index + 1);
}

/* Only files that share a process and a device are read twice. */
ms_status ms_dump_find_copies(const ms_paths *files, ms_arena *arena, ms_dump_choice **choices,
                              ms_error *err)
{
    finder self = {.files = files,
                   .arena = arena,
                   .choices = *choices = ms_arena_alloc(arena, files->count, sizeof **choices)};
    uint64_t *owners = ms_arena_alloc(arena, files->count, sizeof *owners);
    ms_map counts = {0};
    bool ok = self.choices && owners;
    for (size_t i = 0; ok && files->count > 1 && i < files->count; i++) {
        owners[i] = hash_rows(files->items[i], false).owner;
        ok = ms_map_put(&counts, owners[i], ms_map_get(&counts, owners[i]) + 1);
    }
    /* Files in a process's own folder come first, so that they stay with its other devices. */
    for (int in_tree = 1; in_tree >= 0; in_tree--)
        for (size_t i = 0; ok && i < files->count; i++)
            if (ms_map_get(&counts, owners[i]) > 1 &&
                ms_dump_is_in_tree(files->items[i]) == in_tree)
                ok = compare_file(&self, i);
    ms_map_clear(&counts);
    ms_map_clear(&self.by_contents);
    ms_map_clear(&self.by_earliest);
    return ok ? MS_OK : ms_out_of_memory(err);
}
