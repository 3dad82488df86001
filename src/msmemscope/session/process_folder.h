/*
 * A process's own folder in the output tree, `msmemscope_<pid>_<ts>_ascend`.
 *
 * Until the dumps are written, a recording's traces lie in the folder of the process that began it.
 * Beside them, each process may leave a record of its folder and its settings, for the process that
 * finishes the recording.
 */
#pragma once

#include "msmemscope/session/settings.h"

#define MS_TRACES_FOLDER ".trace"

typedef struct {
    char path[PATH_MAX];
    char stamp[MS_DUMP_STAMP_BYTES];
} ms_process_folder;

ms_process_id ms_own_id(void);

/** Create a new folder in `settings->output`, with its config.json. None is ever reused. */
MS_MUST_USE ms_status ms_process_folder_create(const ms_compat_settings *settings, uint64_t pid,
                                               uint64_t wall_ns, ms_process_folder *folder,
                                               ms_error *err);
/** Build the path `<folder>/<subfolder>/<prefix><ts><suffix>`, and create the subfolder. */
MS_MUST_USE ms_status ms_process_folder_file(const ms_process_folder *folder, const char *subfolder,
                                             const char *prefix, const char *suffix,
                                             char path[PATH_MAX], ms_error *err);

/** Create the caller's folder, and in it the folder for a recording's traces. */
MS_MUST_USE ms_status ms_traces_create(const ms_compat_settings *settings, char traces[PATH_MAX],
                                       ms_process_folder *folder, ms_error *err);

/** Look up the folder of process `id`. False if it has none yet. */
bool ms_process_record_find_folder(const char *traces, ms_process_id id, ms_process_folder *folder);
/** The same, but create and record the folder if there is none. */
MS_MUST_USE ms_status ms_process_record_claim_folder(const char *traces, ms_process_id id,
                                                     uint64_t wall_ns,
                                                     const ms_compat_settings *settings,
                                                     ms_process_folder *folder, ms_error *err);
/** The union of all settings that the process has used. False, changing nothing, if unrecorded. */
bool ms_process_record_find_settings(const char *traces, ms_process_id id,
                                     ms_compat_settings *settings);
/** Merge `settings` into that union. */
MS_MUST_USE ms_status ms_process_record_add_settings(const char *traces, ms_process_id id,
                                                     const ms_compat_settings *settings,
                                                     ms_error *err);
