#include "commands/formats.h"

#include "msmemscope/write/dump.h"
#include "report/common/inputs.h"

#include <string.h>

const ms_format ms_formats[] = {
    {"csv", "msMemScope's folders, with a CSV file for each device", ms_export_csv},
    {"db", "the same with SQLite files, for MindStudio Insight", ms_export_db},
    {"perfetto", "a timeline for Perfetto's viewer", ms_export_perfetto},
    {"snapshot", "a pickle for PyTorch's memory viewer", ms_export_snapshot},
    {"pprof", "a heap profile, by stack", ms_export_pprof},
    {0},
};

ms_status ms_find_format(const char *name, const ms_format **format, ms_error *err)
{
    char names[256] = "";
    ms_builder list = {.text = names, .capacity = sizeof names};
    for (*format = ms_formats; (*format)->name; ++*format) {
        if (strcmp((*format)->name, name) == 0)
            return MS_OK;
        ms_build_text(&list, list.length ? ", " : "");
        ms_build_text(&list, (*format)->name);
    }
    return ms_fail(err, MS_ERR_USAGE, "'%s' is no format to export to; choose from %s", name,
                   names);
}

ms_status ms_export(ms_run *run, const char *format, const char *path, ms_error *err)
{
    const ms_format *found = NULL;
    MS_TRY(ms_find_format(format, &found, err));
    if (found->write != ms_export_csv && found->write != ms_export_db) /* these check a folder */
        MS_TRY(ms_check_not_input(run, path, err));
    return found->write(run, path, err);
}
