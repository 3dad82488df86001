/* `memscope export --to csv|db`: a folder for each process, with all that it recorded. */
#include "base/output.h"
#include "msmemscope/write/csv_and_db.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

static ms_dump_options options_for(const ms_process *process, ms_dump_format format,
                                   const char *path)
{
    enum { DEEPEST = 1000 };
    const ms_replay_totals *totals = &process->totals;
    ms_dump_options options = ms_dump_defaults();
    options.format = format;
    options.levels = MS_DUMP_LEVEL_OP | MS_DUMP_LEVEL_KERNEL;
    options.analyses =
        MS_DUMP_DECOMPOSE | MS_DUMP_OOM | (totals->accesses ? MS_DUMP_INEFFICIENT : 0);
    options.written = options.collected =
        MS_DUMP_ALLOC | MS_DUMP_FREE | (totals->accesses ? MS_DUMP_ACCESS : 0) |
        (totals->spans[MS_SPAN_OPERATOR] || totals->kernels ? MS_DUMP_LAUNCH : 0);
    options.has_python_stack = options.has_c_stack = true;
    options.python_depth = options.c_depth = DEEPEST;
    options.cpu = options.traceback = options.is_effective = options.is_export = true;
    options.output_dir = path;
    return options;
}

/* A launcher, or a helper of the job's, may have a trace and nothing in it. */
static bool has_rows(const ms_run *run, const ms_process *process)
{
    const ms_replay_totals *totals = &process->totals;
    for (size_t i = 0; i < totals->pool_count; i++)
        if (ms_run_shows_pool(run, &totals->pools[i]))
            return true;
    return !run->selection.device && (totals->marks || totals->snapshots || totals->failures ||
                                      totals->kernels || totals->spans[MS_SPAN_OPERATOR]);
}

static ms_status check_not_input(const ms_run *run, const char *folder, bool or_inside,
                                 ms_error *err)
{
    char input[PATH_MAX], output[PATH_MAX];
    if (!realpath(run->path, input) || !realpath(folder, output))
        return MS_OK;
    size_t length = strlen(output);
    return strncmp(input, output, length) == 0 &&
                   (!input[length] || (or_inside && input[length] == '/'))
               ? ms_fail(err, MS_ERR_USAGE,
                         "%s: this is the input, which would be changed; choose another path",
                         folder)
               : MS_OK;
}

/* A recording by msMemScope has a folder of the same name as its export. */
static ms_status check_replaceable(const ms_run *run, const char *folder, ms_error *err)
{
    char path[PATH_MAX], input[PATH_MAX];
    ms_output_target target;
    if (run->imported.file && realpath(folder, path) && realpath(run->path, input) &&
        strncmp(path, input, strlen(input)) == 0 && path[strlen(input)] == '/')
        return check_not_input(run, input, false, err);
    MS_TRY(ms_dump_join(path, folder, "config.json", err));
    return ms_output_find_target(path, MS_OUTPUT_EXPORT_CONFIG, &target, err);
}

/* Processes on two hosts, or before and after an exec, can share a pid and a second. */
static ms_status name_folder(const ms_process *process, ms_map *taken, char name[NAME_MAX],
                             char stamp[MS_DUMP_STAMP_BYTES], ms_error *err)
{
    for (uint64_t wall_ns = process->trace.header.wall_ns;; wall_ns += 1000000000) {
        ms_dump_stamp(wall_ns, stamp);
        snprintf(name, NAME_MAX, "msmemscope_%" PRId64 "_%s_ascend", MS_MAX(process->pid, 0),
                 stamp);
        uint64_t key = ms_hash_bytes(name, strlen(name));
        if (!ms_map_get(taken, key))
            return ms_map_put(taken, key, 1) ? MS_OK : ms_out_of_memory(err);
    }
}

static ms_status write_folders(ms_run *run, const char *path, ms_dump_format format, ms_map *taken,
                               ms_error *err)
{
    MS_TRY(check_not_input(run, path, false, err));
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_process *process = run->selected.items[i];
        if (!has_rows(run, process))
            continue;
        char name[NAME_MAX], stamp[MS_DUMP_STAMP_BYTES], folder[PATH_MAX];
        MS_TRY(name_folder(process, taken, name, stamp, err));
        MS_TRY(ms_dump_join(folder, path, name, err));
        MS_TRY(check_not_input(run, folder, true, err));
        MS_TRY(check_replaceable(run, folder, err));
        ms_dump_options options = options_for(process, format, path);
        MS_TRY(ms_dump_write_process(run, process, &options, folder, stamp, err));
    }
    return taken->count ? MS_OK
                        : ms_fail(err, MS_ERR_USAGE,
                                  "%s: nothing was recorded, so there is nothing to export; see "
                                  "`memscope summary`",
                                  run->path);
}

static ms_status write_tree(ms_run *run, const char *path, ms_dump_format format, ms_error *err)
{
    ms_map taken = {0};
    ms_output_group files; /* some of a run's processes must not pass for all of them */
    ms_output_begin_group(&files);
    ms_status status = write_folders(run, path, format, &taken, err);
    ms_map_clear(&taken);
    return ms_output_end_group(&files, status, err);
}

ms_status ms_export_csv(ms_run *run, const char *path, ms_error *err)
{
    return write_tree(run, path, MS_DUMP_CSV, err);
}

ms_status ms_export_db(ms_run *run, const char *path, ms_error *err)
{
    return write_tree(run, path, MS_DUMP_DB, err);
}
