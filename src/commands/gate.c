#include "commands/gate.h"

#include "base/output.h"
#include "base/size.h"
#include "commands/open.h"
#include "report/baseline_file.h"
#include "report/common/inputs.h"

#include <errno.h>
#include <string.h>

enum { TEXT, JSON, MARKDOWN, JUNIT, FORMS };

static const struct {
    const char *name;
    ms_gate_writer *write;
    ms_output_kind kind;
} forms[FORMS] = {{"text", ms_gate_text, MS_OUTPUT_OWN},
                  {"json", ms_gate_json, MS_OUTPUT_OWN},
                  {"markdown", ms_gate_markdown, MS_OUTPUT_MARKDOWN},
                  {"junit", ms_gate_junit, MS_OUTPUT_JUNIT}};

static const char default_growth[] = "5%";

static ms_status read_rules(const ms_gate_request *request, ms_rules *rules, ms_error *err)
{
    if (request->max_growth && !request->baseline)
        return ms_fail(err, MS_ERR_USAGE,
                       "--max-growth needs --baseline: a run, or a file from --save-baseline");
    if (request->limit_bytes && !request->survives)
        return ms_fail(err, MS_ERR_USAGE,
                       "--limit needs --survives; to limit the peak, pass --max-peak");
    if (!request->max_peak && !request->no_leaks && !request->survives && !request->baseline &&
        !request->save_baseline)
        return ms_fail(
            err, MS_ERR_USAGE,
            "there is nothing to check; pass --max-peak, --no-leaks, --survives, --baseline or "
            "--save-baseline");
    if ((request->baseline && !*request->baseline) ||
        (request->save_baseline && !*request->save_baseline))
        return ms_fail(err, MS_ERR_USAGE, "the baseline's path is empty; name a file");
    *rules = (ms_rules){.has_budget = request->max_peak != NULL,
                        .no_leaks = request->no_leaks,
                        .survives = request->survives,
                        .limit_bytes = request->limit_bytes,
                        .is_test = request->is_test};
    if (request->max_peak)
        MS_TRY(ms_parse_size(request->max_peak, &rules->budget_bytes, err));
    return ms_parse_allowance(request->max_growth ? request->max_growth : default_growth,
                              &rules->allowance, err);
}

/* The whole baseline is opened. The selection narrows only the run, and other ranks are ignored. */
static ms_status open_baseline(ms_gate *gate, ms_error *err)
{
    const char *path = gate->request.baseline;
    bool is_file = false;
    MS_TRY(ms_baseline_load(path, &gate->baseline, &is_file, err));
    if (is_file)
        return MS_OK;
    ms_peaks peaks;
    MS_TRY(ms_run_open_for(path, MS_SELECT_ALL, MS_ANALYSES(&ms_peak_analysis), &gate->baseline_run,
                           err));
    MS_TRY(ms_find_peaks(gate->baseline_run, &peaks, err));
    MS_TRY(ms_baseline_of(gate->baseline_run, &peaks, &gate->baseline, err));
    if (!gate->baseline.figures.count)
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: nothing was recorded, so it cannot be a baseline; record it again",
                       path);
    return MS_OK;
}

static ms_status save_baseline(ms_gate *gate, ms_error *err)
{
    ms_output output;
    MS_TRY(ms_output_open_as(&output, gate->request.save_baseline, MS_OUTPUT_BASELINE, err));
    ms_baseline_write(&gate->check.figures, output.file);
    MS_TRY(ms_output_close(&output, MS_OK, err));
    gate->saved = true;
    return MS_OK;
}

ms_status ms_gate_judge(ms_gate *gate, ms_error *err)
{
    const ms_gate_request *request = &gate->request;
    ms_rules rules;
    MS_TRY(read_rules(request, &rules, err));
    if (request->baseline) {
        MS_TRY(open_baseline(gate, err));
        rules.baseline = &gate->baseline;
        rules.baseline_run = gate->baseline_run;
    }
    ms_selection selection = request->selection;
    ms_analyses analyses =
        MS_ANALYSES(&ms_peak_analysis, rules.no_leaks || rules.survives ? &ms_leak_analysis : NULL);
    if (request->is_test &&
        selection.device) { /* a test need not use the device that its rule names */
        selection.device = NULL;
        analyses = NULL; /* they must wait for the real selection */
    }
    MS_TRY(ms_run_open_for(request->run, selection, analyses, &gate->run, err));
    gate->run->selection = request->selection;
    MS_TRY(ms_check_not_input(gate->run, request->save_baseline, err));
    MS_TRY(ms_check_not_input(gate->baseline_run, request->save_baseline, err));
    MS_TRY(ms_check_run(gate->run, &rules, &gate->check, err));
    const size_t *counts = gate->check.counts;
    gate->passed =
        !counts[MS_RULING_FAILED] && (!counts[MS_RULING_INCONCLUSIVE] || request->allow_incomplete);
    return gate->passed && request->save_baseline ? save_baseline(gate, err) : MS_OK;
}

void ms_gate_close(ms_gate *gate)
{
    ms_check_clear(&gate->check);
    ms_baseline_clear(&gate->baseline);
    ms_run_close(gate->run);
    ms_run_close(gate->baseline_run);
}

static size_t form_named(const char *name)
{
    size_t form = 0;
    while (form < FORMS && strcmp(name, forms[form].name) != 0)
        form++;
    return form;
}

ms_status ms_parse_check_format(const ms_option *option, const char *text, void *member,
                                ms_error *err)
{
    const char *name = *(const char **)member = text ? text : option->name;
    if (form_named(name) == FORMS)
        return ms_fail(err, MS_ERR_USAGE, "--format takes text, json, markdown or junit, not '%s'",
                       name);
    return MS_OK;
}

/* Before anything is judged or written. */
static ms_status validate_paths(const ms_request *request, ms_error *err)
{
    ms_output_target target;
    const char *saved = request->gate.save_baseline;
    if (saved && *saved)
        MS_TRY(ms_output_find_target(saved, MS_OUTPUT_BASELINE, &target, err));
    MS_TRY(ms_output_check_distinct(request->markdown, request->junit, err));
    MS_TRY(ms_output_check_distinct(saved, request->markdown, err));
    return ms_output_check_distinct(saved, request->junit, err);
}

static ms_status write_file(const ms_gate *gate, size_t form, const char *path, ms_error *err)
{
    ms_output output;
    MS_TRY(ms_check_not_input(gate->run, path, err));
    MS_TRY(ms_check_not_input(gate->baseline_run, path, err));
    if (gate->request.baseline && ms_is_same_file(gate->request.baseline, path))
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: this is the baseline, which would be lost; choose another path", path);
    MS_TRY(ms_output_open_as(&output, path, forms[form].kind, err));
    if (form == MARKDOWN && output.is_appended) /* the file's last line may have no line break */
        fputc('\n', output.file);
    ms_status status = forms[form].write(gate, output.file) ? MS_OK : ms_out_of_memory(err);
    return ms_output_close(&output, status, err);
}

static ms_status answer(ms_gate *gate, const ms_request *request, ms_error *err)
{
    MS_TRY(validate_paths(request, err));
    MS_TRY(ms_gate_judge(gate, err));
    if (!forms[request->format ? form_named(request->format) : TEXT].write(gate, request->out))
        return ms_out_of_memory(err);
    if (fflush(request->out) != 0 || ferror(request->out))
        return ms_fail(err, MS_ERR_IO, "cannot write the answer: %s", strerror(errno));
    if (request->markdown)
        MS_TRY(write_file(gate, MARKDOWN, request->markdown, err));
    return request->junit ? write_file(gate, JUNIT, request->junit, err) : MS_OK;
}

ms_status ms_answer_check(ms_request *request, ms_error *err)
{
    ms_gate gate = {.request = request->gate};
    gate.request.run = request->runs[0];
    gate.request.selection = request->selection;
    ms_output_group files;
    ms_output_begin_group(&files);
    ms_status status = ms_output_end_group(&files, answer(&gate, request, err), err);
    request->failed = !gate.passed;
    ms_gate_close(&gate);
    return status;
}
