#include "msmemscope/session/process_folder.h"

#include "base/output.h"
#include "trace/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER_SUFFIX "_ascend"

enum { FOLDER_MODE = 0750, NAME_TRIES = 1000, STAMP_DIGITS = MS_DUMP_STAMP_BYTES - 1 };

ms_process_id ms_own_id(void)
{
    ms_process_status status = {0};
    ms_process_status_of((uint32_t)getpid(), &status);
    return (ms_process_id){(uint64_t)getpid(), status.start_ticks};
}

static ms_status cannot_make(const char *path, ms_error *err)
{
    return ms_fail(err, MS_ERR_IO,
                   "%.1500s: cannot make this folder: %s; choose another output path", path,
                   strerror(errno));
}

ms_status ms_process_folder_create(const ms_compat_settings *settings, uint64_t pid,
                                   uint64_t wall_ns, ms_process_folder *folder, ms_error *err)
{
    /* Containers that share a disk have the same pids, and start in the same second. */
    for (uint64_t later_s = 0; later_s < NAME_TRIES; later_s++) {
        ms_dump_stamp(wall_ns + later_s * 1000000000U, folder->stamp);
        errno = ENAMETOOLONG;
        if (snprintf(folder->path, PATH_MAX, "%s/msmemscope_%" PRIu64 "_%s" FOLDER_SUFFIX,
                     settings->output, pid, folder->stamp) < PATH_MAX &&
            ms_make_folders(folder->path, FOLDER_MODE) == 0) {
            ms_dump_options options = ms_settings_options(settings);
            return ms_dump_write_config(&options, folder->path, err);
        }
        if (errno != EEXIST)
            break;
    }
    return cannot_make(folder->path, err);
}

ms_status ms_process_folder_file(const ms_process_folder *folder, const char *subfolder,
                                 const char *prefix, const char *suffix, char path[PATH_MAX],
                                 ms_error *err)
{
    errno = ENAMETOOLONG;
    if (snprintf(path, PATH_MAX, "%s/%s/%s%s%s", folder->path, subfolder, prefix, folder->stamp,
                 suffix) >= PATH_MAX)
        return cannot_make(folder->path, err);
    char *slash = strrchr(path, '/');
    *slash = '\0';
    if (ms_make_folders(path, FOLDER_MODE) != 0 && errno != EEXIST)
        return cannot_make(path, err);
    *slash = '/';
    return MS_OK;
}

/* A path that is too long becomes "", which no call accepts. */
static const char *record_path(const char *traces, ms_process_id id, const char *suffix,
                               char path[PATH_MAX])
{
    if (snprintf(path, PATH_MAX, "%s/%" PRIu64 "-%" PRIu64 "%s", traces, id.pid, id.start_ticks,
                 suffix) >= PATH_MAX)
        *path = '\0';
    return path;
}

static ms_status record_folder(const char *traces, ms_process_id id,
                               const ms_process_folder *folder, ms_error *err)
{
    char path[PATH_MAX];
    ms_output output;
    MS_TRY(ms_output_open(&output, record_path(traces, id, ".folder", path), 0600, err));
    fputs(folder->path, output.file);
    return ms_output_close(&output, MS_OK, err);
}

ms_status ms_traces_create(const ms_compat_settings *settings, char traces[PATH_MAX],
                           ms_process_folder *folder, ms_error *err)
{
    ms_process_id id = ms_own_id();
    MS_TRY(ms_process_folder_create(settings, id.pid, ms_clock_ns(CLOCK_REALTIME), folder, err));
    errno = ENAMETOOLONG;
    if (snprintf(traces, PATH_MAX, "%s/" MS_TRACES_FOLDER, folder->path) >= PATH_MAX ||
        mkdir(traces, FOLDER_MODE) != 0)
        return cannot_make(traces, err);
    ms_folder_request request = {
        .path = traces, .advice = "choose another output path", .append_advice = ""};
    MS_TRY(ms_folder_claim(&request, &(ms_folder){0}, err));
    return record_folder(traces, id, folder, err);
}

bool ms_process_record_find_folder(const char *traces, ms_process_id id, ms_process_folder *folder)
{
    char path[PATH_MAX];
    size_t length =
        ms_read_small_file(record_path(traces, id, ".folder", path), folder->path, PATH_MAX);
    size_t tail = STAMP_DIGITS + strlen(FOLDER_SUFFIX);
    if (length <= tail)
        return false;
    memcpy(folder->stamp, folder->path + length - tail, STAMP_DIGITS);
    folder->stamp[STAMP_DIGITS] = '\0';
    return true;
}

ms_status ms_process_record_claim_folder(const char *traces, ms_process_id id, uint64_t wall_ns,
                                         const ms_compat_settings *settings,
                                         ms_process_folder *folder, ms_error *err)
{
    if (ms_process_record_find_folder(traces, id, folder))
        return MS_OK;
    MS_TRY(ms_process_folder_create(settings, id.pid, wall_ns, folder, err));
    return record_folder(traces, id, folder, err);
}

bool ms_process_record_find_settings(const char *traces, ms_process_id id,
                                     ms_compat_settings *settings)
{
    char path[PATH_MAX];
    ms_compat_settings found;
    if (ms_settings_read(record_path(traces, id, "/config.json", path), &found, &(ms_error){0}) !=
        MS_OK)
        return false;
    *settings = found;
    return true;
}

ms_status ms_process_record_add_settings(const char *traces, ms_process_id id,
                                         const ms_compat_settings *settings, ms_error *err)
{
    char path[PATH_MAX];
    ms_compat_settings all = *settings, earlier;
    if (ms_process_record_find_settings(traces, id, &earlier))
        ms_settings_widen(&all, &earlier);
    ms_dump_options options = ms_settings_options(&all);
    return ms_dump_write_config(&options, record_path(traces, id, "", path), err);
}
