/*
 * A process's own folder in the output tree, `msmemscope_<pid>_<ts>_ascend`: its home.
 *
 * A recording's traces lie in the home of the process that began it, until the dumps are written.
 * Beside them each process may have a ledger, by which it and whoever finishes the recording agree
 * on its home and its settings.
 */
#ifndef MS_MSMEMSCOPE_SESSION_PROCESS_FOLDER_H
#define MS_MSMEMSCOPE_SESSION_PROCESS_FOLDER_H

#include "msmemscope/session/settings.h"

#define MS_TRACES_FOLDER ".trace"

typedef struct {
    char path[PATH_MAX];
    char stamp[MS_DUMP_STAMP_BYTES];
} ms_process_folder;

ms_process_id ms_own_id(void);

/** Make a new home in `settings->output`, and its config.json. Nothing that exists is reused. */
MS_MUST_USE ms_status ms_process_folder_create(const ms_compat_settings *settings, uint64_t pid,
                                               uint64_t wall_ns, ms_process_folder *home,
                                               ms_error *err);
/** The path `<home>/<folder>/<prefix><ts><suffix>`. The folder is made. */
MS_MUST_USE ms_status ms_process_folder_file(const ms_process_folder *home, const char *folder,
                                             const char *prefix, const char *suffix,
                                             char path[PATH_MAX], ms_error *err);

/** Make the caller's home, and in it the folder for a recording's traces. */
MS_MUST_USE ms_status ms_traces_create(const ms_compat_settings *settings, char traces[PATH_MAX],
                                       ms_process_folder *home, ms_error *err);
/** Remove it, with the ledgers. */
void ms_traces_remove(const char *traces);

/** False if the process has none yet. */
bool ms_process_record_find_folder(const char *traces, ms_process_id id, ms_process_folder *home);
/** Its home, which is made if it has none. */
MS_MUST_USE ms_status ms_process_record_claim_folder(const char *traces, ms_process_id id,
                                                     uint64_t wall_ns,
                                                     const ms_compat_settings *settings,
                                                     ms_process_folder *home, ms_error *err);
/** All that the process has recorded with. False, and `settings` untouched, if it has not said. */
bool ms_process_record_find_settings(const char *traces, ms_process_id id,
                                     ms_compat_settings *settings);
/** Add to those. */
MS_MUST_USE ms_status ms_process_record_add_settings(const char *traces, ms_process_id id,
                                                     const ms_compat_settings *settings,
                                                     ms_error *err);

#endif
