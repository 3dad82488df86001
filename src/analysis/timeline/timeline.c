#include "analysis/timeline/timeline.h"

typedef struct {
    const ms_scan *scan;
    ms_timeline *out;
    uint64_t stride, span_ns, step_stride;
    uint64_t changed_ns, labelled_bytes;
    bool was_folded;
    const char *label; /* of the latest allocation */
} builder;

static ms_column *last_of(const builder *self)
{
    return &self->out->columns[self->out->column_count - 1];
}

static ms_status begin(void *state, const ms_replay *replay)
{
    builder *self = state;
    ms_timeline *out = self->out;
    self->stride = ms_pool_changes(self->scan->totals) / out->resolution + 1;
    self->step_stride = self->scan->process->totals.steps / out->resolution + 1;
    out->column_count = out->step_count = 0;
    out->columns = ms_arena_alloc(self->scan->arena, ms_most_columns(out), sizeof *out->columns);
    out->steps = ms_arena_alloc(self->scan->arena, out->resolution, sizeof *out->steps);
    return out->columns && out->steps ? MS_OK : ms_out_of_memory(replay->err);
}

/* The array can fill only if the trace is still growing, or its clock runs backwards. */
static void open_column(builder *self, const ms_scan *scan, uint64_t time_ns)
{
    if (self->out->column_count == ms_most_columns(self->out))
        return;
    if (self->out->column_count)
        time_ns = MS_MAX(time_ns, last_of(self)->at_ns);
    self->labelled_bytes = 0;
    self->out->columns[self->out->column_count++] =
        (ms_column){.first = scan->position,
                    .first_ns = time_ns,
                    .at = scan->position,
                    .at_ns = time_ns,
                    .step = scan->replay->now.steps + 1,
                    .high_bytes = scan->now->live_bytes,
                    .low_bytes = scan->now->live_bytes,
                    .reserved_bytes = scan->now->reserved_bytes,
                    .label = self->label};
}

static ms_status pass_time(void *state, const ms_replay *replay)
{
    builder *self = state;
    if (!self->out->column_count)
        return MS_OK;
    const ms_replay_totals *now = &replay->now;
    ms_column *column = last_of(self);
    bool paused = now->time_ns > self->changed_ns + self->span_ns;
    if (paused && column->first < self->scan->position) {
        open_column(self, self->scan, self->changed_ns);
    } else if (paused && now->time_ns > column->first_ns + self->span_ns &&
               self->changed_ns < self->out->end_ns &&
               column->reserved_bytes != self->scan->now->reserved_bytes) {
        open_column(self, self->scan, self->out->end_ns);
    } else {
        column->reserved_bytes = MS_MAX(column->reserved_bytes, self->scan->now->reserved_bytes);
    }
    self->out->end_ns = MS_MAX(self->out->end_ns, now->time_ns);
    return MS_OK;
}

static void change(builder *self, const ms_scan *scan)
{
    const ms_replay_totals *now = &scan->replay->now;
    uint64_t live_bytes = scan->now->live_bytes, last_ns = scan->process->totals.time_ns;
    self->changed_ns = now->time_ns;
    if (self->was_folded && !scan->replay->in_checkpoint) { /* the totals count what is gone too */
        uint64_t all = ms_pool_changes(scan->totals);
        self->stride = (all - MS_MIN(all, ms_pool_changes(scan->now))) / self->out->resolution + 1;
    }
    self->was_folded = scan->replay->in_checkpoint;
    if (!self->out->column_count) {
        self->span_ns = (last_ns - MS_MIN(last_ns, now->time_ns)) / self->out->resolution + 1;
        self->out->end_ns = now->time_ns;
        open_column(self, scan, now->time_ns);
    } else if (scan->position && (scan->position - last_of(self)->first >= self->stride ||
                                  now->time_ns > last_of(self)->first_ns + self->span_ns)) {
        open_column(self, scan, now->time_ns);
    }
    ms_column *column = last_of(self);
    column->low_bytes = scan->position ? MS_MIN(column->low_bytes, live_bytes) : live_bytes;
    if (live_bytes > column->high_bytes) {
        column->high_bytes = live_bytes;
        column->at = scan->position;
        column->at_ns = MS_MAX(column->at_ns, now->time_ns);
        column->step = now->steps + 1;
    }
}

static ms_status take_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    builder *self = state;
    (void)replay;
    change(self, self->scan);
    self->label = ms_owner_of(block);
    if (block->size_bytes > self->labelled_bytes) {
        self->labelled_bytes = block->size_bytes;
        last_of(self)->label = self->label;
    }
    return MS_OK;
}

static ms_status take_free(void *state, const ms_replay *replay, const ms_block *block)
{
    builder *self = state;
    (void)replay;
    (void)block;
    change(self, self->scan);
    return MS_OK;
}

static ms_status take_step(void *state, const ms_replay *replay)
{
    builder *self = state;
    ms_timeline *out = self->out;
    const ms_replay_totals *now = &replay->now;
    self->label = NULL;
    if (out->column_count && now->steps % self->step_stride == 0 &&
        out->step_count < out->resolution)
        out->steps[out->step_count++] =
            (ms_step_end){now->steps, self->scan->position + 1, out->end_ns};
    return MS_OK;
}

static ms_status take_snapshot(void *state, const ms_replay *replay, const char *text)
{
    builder *self = state;
    (void)replay;
    if (self->out->column_count && !last_of(self)->marks++)
        last_of(self)->mark = text;
    return MS_OK;
}

static ms_status take_mark(void *state, const ms_replay *replay, const ms_mark *mark)
{
    return mark->kind == MS_MARK_END ? MS_OK : take_snapshot(state, replay, mark->text);
}

static ms_status finish(void *state, const ms_replay *replay)
{
    builder *self = state;
    self->out->end = ms_end_position(self->scan);
    return pass_time(self, replay);
}

ms_listener ms_listen_for_timeline(const ms_scan *scan, ms_timeline *timeline)
{
    static const ms_observer observer = {.on_begin = begin,
                                         .on_time = pass_time,
                                         .on_alloc = take_alloc,
                                         .on_free = take_free,
                                         .on_step = take_step,
                                         .on_mark = take_mark,
                                         .on_snapshot = take_snapshot,
                                         .on_end = finish};
    builder self = {.scan = scan, .out = timeline};
    return ms_scan_listener(scan, &observer, &self, sizeof self);
}
