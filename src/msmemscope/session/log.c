#include "msmemscope/session/log.h"

#include "text/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

ms_status ms_log_open(ms_log *log, const ms_process_folder *folder, ms_log_level level,
                      ms_error *err)
{
    *log = (ms_log){.level = level};
    MS_TRY(
        ms_process_folder_file(folder, "msmemscope_logs", "msmemscope_", ".log", log->path, err));
    int fd = open(log->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    log->reserve = ms_reserve_in(log->path, MS_RUN_FRACTION);
    if (fd >= 0 && (log->file = fdopen(fd, "a")))
        return MS_OK;
    ms_describe(err, "%s: cannot write the log: %s; choose another output path", log->path,
                strerror(errno));
    if (fd >= 0)
        close(fd);
    return MS_ERR_IO;
}

ms_status ms_log_close(ms_log *log, ms_status status, ms_error *err)
{
    bool failed = ferror(log->file);
    if ((fclose(log->file) != 0 || failed) && status == MS_OK)
        return ms_fail(err, MS_ERR_IO, "%s: cannot write the log: %s; make room on that disk",
                       log->path, strerror(errno));
    return status;
}

void ms_log_at(ms_log *log, ms_log_level level, const char *file, int line, const char *format, ...)
{
    static const char *const names[] = {"DEBUG", "INFO", "WARN", "ERROR"};
    if (level < log->level || log->is_cut)
        return;
    if ((log->is_cut = !ms_reserve_is_intact(&log->reserve, log->path))) {
        fputs("The log ends here, to leave the job room on its disk.\n", log->file);
        return;
    }
    char text[2 * sizeof(ms_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    time_t seconds = log->wall_ns ? (time_t)(log->wall_ns / 1000000000) : time(NULL);
    struct tm local;
    if (seconds != log->shown_s && localtime_r(&seconds, &local))
        strftime(log->when, sizeof log->when, "%Y-%m-%d %H:%M:%S", &local);
    log->shown_s = seconds;
    fprintf(log->file, "%s [%s] [%s:%d] ", log->when, names[level], basename(file), line);
    const char *plain = text; /* most lines are, and there can be millions */
    while (*plain >= ' ' && *plain <= '~')
        plain++;
    fwrite(text, 1, (size_t)(plain - text), log->file);
    ms_put_text(log->file, plain, 0);
    fputc('\n', log->file);
}
