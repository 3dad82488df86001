/* Operators, autograd nodes, calls, ranges, marks and kernels, each written when it ends. */
#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/report.h"
#include "text/text.h"
#include "text/writer.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_SHOWN_ACCESSES = 6 };

static const char *const kinds[MS_SPAN_KINDS] = {"op", "node", "module", "call"};
static const char *const modes[] = {"read", "read", "write", "read_write"};
static const int widths[] = {8, 6, 12, 9, -6};

/* One event. Marks, ranges and kernels are given the form of a span. */
typedef struct {
    const char *kind, *name, *overload, *device;
    ms_span span;
    uint64_t range;
    bool has_accesses;
} row;

typedef struct {
    const ms_run *run;
    const ms_process *process;
    FILE *out;
    bool json;
    MS_VECTOR(row) ranges; /* started, and not yet ended */
} lister;

static void json_row(const lister *self, const ms_names *names, const row *event)
{
    const ms_span *span = &event->span;
    ms_json json = {.out = self->out};
    ms_json_open(&json, NULL, '{');
    ms_json_text(&json, "kind", event->kind);
    ms_json_text(&json, "name", event->name);
    ms_json_text(&json, "overload", event->overload);
    ms_json_text(&json, "device", event->device);
    ms_json_process(&json, self->process);
    ms_json_number(&json, "tid", span->tid);
    ms_json_number(&json, "start_ns", ms_wall_ns(self->process, span->start_ns));
    ms_json_maybe(&json, "end_ns", span->end_ns, ms_wall_ns(self->process, span->end_ns));
    ms_json_number(&json, "step", span->step);
    ms_json_frame(&json, "frame", ms_name_of(names, span->stack)->frame);
    ms_json_place(&json, ms_place_of(names, span->stack));
    if (event->has_accesses) {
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
}

static void put_access(FILE *out, const ms_names *names, const ms_access *access)
{
    static const char *const verbs[] = {"reads", "reads", "writes", "updates"};
    const ms_tensor_shape *view = ms_name_of(names, access->view)->view;
    fprintf(out, "  %s ", verbs[access->mode]);
    if (access->block)
        fprintf(out, "#%" PRIu64 " ", access->block);
    fprintf(out, "%s[", view && view->dtype ? view->dtype : "?");
    for (size_t i = 0; view && i < view->dimensions; i++)
        fprintf(out, "%s%" PRIu64, i ? "," : "", view->sizes[i]);
    fputc(']', out);
}

static void put_row(const lister *self, const ms_names *names, const row *event)
{
    const ms_span *span = &event->span;
    FILE *out = self->out;
    char start[32], took[32] = "?";
    snprintf(start, sizeof start, "%.3f",
             (double)(int64_t)(span->start_ns - self->process->trace.header.monotonic_ns) / 1e6);
    if (span->end_ns)
        snprintf(took, sizeof took, "%.3f", (double)(span->end_ns - span->start_ns) / 1e6);
    MS_PUT_CELLS(out, widths, ms_show_number(span->tid).text, ms_show_number(span->step).text,
                 start, took, event->kind);
    ms_put_text(out,
                span->definition ? ms_span_title(names, span)
                : event->name    ? event->name
                                 : "?",
                0);
    fputs("  ", out);
    ms_put_location(out, span->kind == MS_SPAN_CALL ? ms_name_of(names, span->stack)->frame
                                                    : ms_place_of(names, span->stack).site);
    for (size_t i = 0; event->has_accesses && i < span->access_count && i < MAX_SHOWN_ACCESSES; i++)
        put_access(out, names, &span->accesses[i]);
    if (event->has_accesses && span->access_count > MAX_SHOWN_ACCESSES)
        fprintf(out, "  and %zu more", span->access_count - MAX_SHOWN_ACCESSES);
    fputc('\n', out);
}

static ms_status list(const lister *self, const ms_replay *replay, const row *event)
{
    (self->json ? json_row : put_row)(self, &replay->names, event);
    return ms_check_output(self->out, replay->err);
}

static ms_status on_span(void *state, const ms_replay *replay, const ms_span *span)
{
    const lister *self = state;
    bool is_operator = span->kind == MS_SPAN_OPERATOR;
    return list(self, replay,
                &(row){.kind = kinds[span->kind],
                       .name = ms_span_name(&replay->names, span),
                       .overload = is_operator
                                       ? ms_name_of(&replay->names, span->definition)->op.overload
                                       : NULL,
                       .span = *span,
                       .has_accesses =
                           is_operator && ms_process_asked_for(self->process, MS_EXTRA_ACCESS)});
}

static row instant(const ms_replay *replay, const char *kind, const char *name, uint32_t stack)
{
    return (row){.kind = kind,
                 .name = name,
                 .span = {.tid = replay->tid,
                          .stack = stack,
                          .step = replay->now.steps + 1,
                          .start_ns = replay->now.time_ns,
                          .end_ns = replay->now.time_ns}};
}

static ms_status on_kernel(void *state, const ms_replay *replay, const ms_kernel *kernel)
{
    const lister *self = state;
    row event = instant(replay, "kernel", kernel->name, kernel->stack);
    event.device = kernel->device;
    return ms_run_shows_device(self->run, kernel->device) ? list(self, replay, &event) : MS_OK;
}

static ms_status end_range(lister *self, const ms_replay *replay, size_t at, uint64_t end_ns)
{
    row event = self->ranges.items[at];
    self->ranges.items[at] = self->ranges.items[--self->ranges.count];
    event.span.end_ns = end_ns;
    return list(self, replay, &event);
}

static ms_status on_mark(void *state, const ms_replay *replay, const ms_mark *mark)
{
    lister *self = state;
    row event =
        instant(replay, mark->kind == MS_MARK_POINT ? "mark" : "range", mark->text, mark->stack);
    if (mark->kind == MS_MARK_POINT)
        return list(self, replay, &event);
    if (mark->kind == MS_MARK_START) {
        event.range = mark->range;
        return MS_PUSH(self->ranges, event) ? MS_OK : ms_out_of_memory(replay->err);
    }
    for (size_t i = self->ranges.count; i-- > 0;)
        if (self->ranges.items[i].range == mark->range)
            return end_range(self, replay, i, replay->now.time_ns);
    return MS_OK;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    lister *self = state;
    while (self->ranges.count)
        MS_TRY(end_range(self, replay, self->ranges.count - 1, 0));
    return MS_OK;
}

ms_status ms_report_events(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    bool any = false;
    for (size_t i = 0; i < run->selected.count; i++)
        any |= ms_process_asked_for(run->selected.items[i], MS_EXTRA_LAUNCH) ||
               ms_process_asked_for(run->selected.items[i], MS_EXTRA_CALLS) ||
               ms_process_asked_for(run->selected.items[i], MS_EXTRA_DRIVER) ||
               run->selected.items[i]->totals.marks;
    if (!any)
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: has no operators or calls; record with `memscope run --events "
                       "launch,access,calls`",
                       run->path);
    if (!options->json) {
        ms_put_warnings(out, run, "Warning: ");
        MS_PUT_CELLS(out, widths, "thread", "step", "start (ms)", "took (ms)", "kind");
        fputs("name\n", out);
    }
    static const ms_observer observer = {
        .on_span = on_span, .on_mark = on_mark, .on_kernel = on_kernel, .on_end = on_end};
    for (size_t i = 0; i < run->selected.count; i++) {
        lister self = {
            .run = run, .process = run->selected.items[i], .out = out, .json = options->json};
        ms_status status =
            ms_replay_trace(&self.process->trace, &run->store, &observer, &self, err);
        free(self.ranges.items);
        MS_TRY(status);
    }
    return MS_OK;
}
