/* Operators, autograd nodes and calls, each written when it ends. */
#include "codec/text.h"
#include "report/fields.h"
#include "report/gaps.h"
#include "report/report.h"
#include "report/source.h"

#include <inttypes.h>

enum { MAX_SHOWN_ACCESSES = 6 };

static const char *const kinds[MS_SPAN_KINDS] = {"op", "node", "module", "call"};
static const char *const modes[] = {"read", "read", "write", "read_write"};

typedef struct {
    const ms_process *process;
    FILE *out;
} lister;

static const char *name_of(const ms_names *names, const ms_span *span)
{
    const ms_name *row =
        ms_name_of(names, span->kind == MS_SPAN_CALL ? span->stack : span->definition);
    if (span->kind == MS_SPAN_CALL)
        return row->frame ? row->frame->function : NULL;
    if (span->kind == MS_SPAN_MODULE)
        return row->module.path;
    return row->op.name;
}

static ms_status json_span(void *state, const ms_replay *replay, const ms_span *span)
{
    const lister *self = state;
    const ms_names *names = &replay->names;
    ms_json json = {.out = self->out};
    ms_json_open(&json, NULL, '{');
    ms_json_text(&json, "kind", kinds[span->kind]);
    ms_json_text(&json, "name", name_of(names, span));
    ms_json_text(&json, "overload",
                 span->kind == MS_SPAN_OPERATOR ? ms_name_of(names, span->definition)->op.overload
                                                : NULL);
    ms_json_process(&json, self->process);
    ms_json_number(&json, "tid", span->tid);
    ms_json_number(&json, "start_ns", ms_wall_ns(self->process, span->start_ns));
    ms_json_maybe(&json, "end_ns", span->end_ns, ms_wall_ns(self->process, span->end_ns));
    ms_json_number(&json, "step", span->step);
    ms_json_frame(&json, "frame", ms_name_of(names, span->stack)->frame);
    ms_json_place(&json, ms_place_of(names, span->stack));
    if (span->kind == MS_SPAN_OPERATOR && ms_process_asked_for(self->process, MS_EXTRA_ACCESS)) {
        ms_json_open(&json, "accesses", '[');
        for (size_t i = 0; i < span->access_count; i++) {
            const ms_access *access = &span->accesses[i];
            ms_json_open(&json, NULL, '{');
            ms_json_maybe(&json, "block", access->block, access->block);
            ms_json_text(&json, "mode", modes[access->mode]);
            ms_json_view(&json, ms_name_of(names, access->view)->view);
            ms_json_close(&json, '}');
        }
        ms_json_close(&json, ']');
    } else {
        ms_json_null(&json, "accesses");
    }
    ms_json_close(&json, '}');
    return ms_check_output(self->out, replay->err);
}

static void put_access(FILE *out, const ms_names *names, const ms_access *access)
{
    static const char *const verbs[] = {"reads", "reads", "writes", "updates"};
    const ms_view *view = ms_name_of(names, access->view)->view;
    fprintf(out, "  %s ", verbs[access->mode]);
    if (access->block)
        fprintf(out, "#%" PRIu64 " ", access->block);
    fprintf(out, "%s[", view && view->dtype ? view->dtype : "?");
    for (size_t i = 0; view && i < view->dimensions; i++)
        fprintf(out, "%s%" PRIu64, i ? "," : "", view->sizes[i]);
    fputc(']', out);
}

static ms_status put_span(void *state, const ms_replay *replay, const ms_span *span)
{
    const lister *self = state;
    const ms_names *names = &replay->names;
    FILE *out = self->out;
    char took[32] = "?";
    if (span->end_ns)
        snprintf(took, sizeof took, "%.3f", (double)(span->end_ns - span->start_ns) / 1e6);
    fprintf(out, "%8" PRIu32 "  %6" PRIu64 "  %12.3f  %9s  %-6s  ", span->tid, span->step,
            (double)(int64_t)(span->start_ns - self->process->trace.header.monotonic_ns) / 1e6,
            took, kinds[span->kind]);
    const char *name = name_of(names, span),
               *root = ms_name_of(names, span->definition)->module.root;
    ms_put_text(out, !name ? "?" : !*name && root ? root : name, 0);
    fputs("  ", out);
    ms_put_location(out, span->kind == MS_SPAN_CALL ? ms_name_of(names, span->stack)->frame
                                                    : ms_place_of(names, span->stack).site);
    for (size_t i = 0; i < span->access_count && i < MAX_SHOWN_ACCESSES; i++)
        put_access(out, names, &span->accesses[i]);
    if (span->access_count > MAX_SHOWN_ACCESSES)
        fprintf(out, "  and %zu more", span->access_count - MAX_SHOWN_ACCESSES);
    fputc('\n', out);
    return ms_check_output(out, replay->err);
}

ms_status ms_report_events(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    bool any = false;
    for (size_t i = 0; i < run->selected.count; i++)
        any |= ms_process_asked_for(run->selected.items[i], MS_EXTRA_LAUNCH) ||
               ms_process_asked_for(run->selected.items[i], MS_EXTRA_CALLS);
    if (!any)
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: has no operators or calls; record with `memscope run --events "
                       "launch,access,calls`",
                       run->path);
    if (!options->json) {
        ms_put_warnings(out, run, "Warning: ");
        fprintf(out, "%8s  %6s  %12s  %9s  %-6s  name\n", "thread", "step", "start (ms)",
                "took (ms)", "kind");
    }
    const ms_observer observer = {.on_span = options->json ? json_span : put_span};
    for (size_t i = 0; i < run->selected.count; i++) {
        lister self = {.process = run->selected.items[i], .out = out};
        MS_TRY(ms_replay_trace(&self.process->trace, &run->store, &observer, &self, err));
    }
    return MS_OK;
}
