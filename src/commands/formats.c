#include "commands/formats.h"

#include "commands/open.h"
#include "export/export.h"
#include "msmemscope/write/dump.h"
#include "report/common/inputs.h"
#include "text/writer.h"

#include <string.h>

/* A new format is a file in export/ and a row here. */
static const struct format {
    const char *name, *summary;
    ms_exporter *write;
    bool is_folder; /* its writer checks that the folder is not the input */
} formats[] = {
    {"csv", "msMemScope's folders, with a CSV file for each device", ms_export_csv, true},
    {"db", "the same with SQLite files, for MindStudio Insight", ms_export_db, true},
    {"perfetto", "a timeline for Perfetto's viewer", ms_export_perfetto, false},
    {"snapshot", "a pickle for PyTorch's memory viewer", ms_export_snapshot, false},
    {"pprof", "a heap profile, by stack", ms_export_pprof, false},
};

void ms_put_formats(FILE *out)
{
    for (size_t i = 0; i < MS_COUNT(formats); i++) {
        fprintf(out, "  %-17s ", formats[i].name);
        ms_next_column(out);
        fprintf(out, "%s\n", formats[i].summary);
    }
    fputc('\n', out);
}

static ms_status find_format(const char *name, const struct format **format, ms_error *err)
{
    char names[256] = "";
    ms_builder list = {.text = names, .capacity = sizeof names};
    for (*format = formats; *format < formats + MS_COUNT(formats); ++*format) {
        if (strcmp((*format)->name, name) == 0)
            return MS_OK;
        ms_build_text(&list, list.length ? ", " : "");
        ms_build_text(&list, (*format)->name);
    }
    return ms_fail(err, MS_ERR_USAGE, "'%s' is no format to export to; choose from %s", name,
                   names);
}

ms_status ms_answer_export(ms_request *request, ms_error *err)
{
    const struct format *format = NULL;
    ms_run *run = NULL;
    MS_TRY(find_format(request->format, &format, err));
    ms_status status = ms_run_open(request->runs[0], request->selection, &run, err);
    if (status == MS_OK) {
        ms_warn_of_gaps(request, run);
        status = format->is_folder ? MS_OK : ms_check_not_input(run, request->output, err);
    }
    if (status == MS_OK)
        status = format->write(run, request->output, err);
    ms_run_close(run);
    return status;
}

ms_status ms_answer_page(ms_request *request, ms_error *err)
{
    ms_run *run = NULL;
    ms_html_options options = request->page;
    ms_selection selection = request->selection;
    request->written_page = request->output ? request->output : MS_DEFAULT_PAGE;
    ms_status status = ms_run_open_for(
        request->runs[0], selection, MS_ANALYSES(&ms_peak_analysis, &ms_leak_analysis), &run, err);
    selection.pid = -1; /* it means nothing in another run */
    if (status == MS_OK && request->baseline)
        status = ms_run_open_for(request->baseline, selection, MS_ANALYSES(&ms_peak_analysis),
                                 &options.baseline, err);
    if (status == MS_OK) {
        ms_warn_of_gaps(request, run);
        status = ms_write_html(run, &options, request->written_page, err);
    }
    ms_run_close(run);
    ms_run_close(options.baseline);
    return status;
}
