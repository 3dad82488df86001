/* A process's log, in msMemScope's form: `date time [LEVEL] [file:line] text`. */
#pragma once

#include "format/room.h"
#include "msmemscope/session/process_folder.h"

/** With config.json's numbers. */
typedef enum { MS_LOG_DEBUG, MS_LOG_INFO, MS_LOG_WARNING, MS_LOG_ERROR } ms_log_level;

typedef struct {
    FILE *file;
    ms_log_level level;
    uint64_t wall_ns; /* the time of the next lines; 0 means the present */
    time_t shown_s;   /* the second that `when` shows */
    ms_reserve reserve;
    bool is_cut; /* later lines are dropped, to keep that reserve */
    char when[32];
    char path[PATH_MAX];
} ms_log;

/** Add to the log of a process. End it with ms_log_close. */
MS_MUST_USE ms_status ms_log_open(ms_log *log, const ms_process_folder *folder, ms_log_level level,
                                  ms_error *err);
/** Returns `status`, or the failure of a write. */
MS_MUST_USE ms_status ms_log_close(ms_log *log, ms_status status, ms_error *err);

/** One line: control characters in the text are escaped. */
void ms_log_at(ms_log *log, ms_log_level level, const char *file, int line, const char *format, ...)
    MS_PRINTF(5, 6);
#define MS_LOG(log, level, ...) ms_log_at(log, MS_LOG_##level, __FILE__, __LINE__, __VA_ARGS__)
