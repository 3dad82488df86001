/* MSTX and SYSTEM rows, and the marks that say when rows are wanted. */
#include "msmemscope/write/writer.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

bool ms_dump_is_chosen(const ms_dump_options *options, uint64_t step)
{
    for (size_t i = 0; i < options->step_count && i < MS_DUMP_MAX_STEPS; i++)
        if (options->steps[i] == step)
            return true;
    return !options->step_count;
}

/* If recording begins here, `*time_ns` becomes the time of its shadow rows. */
static ms_status settle_recording(ms_dump_writer *self, uint64_t *time_ns)
{
    bool was_recording = self->is_recording;
    self->is_recording = self->is_started && self->in_chosen_step;
    if (was_recording && !self->is_recording)
        self->stopped_ns = self->next.time_ns;
    return self->is_recording && !was_recording ? ms_dump_catch_up(self, time_ns) : MS_OK;
}

static ms_status enter_step(ms_dump_writer *self, uint64_t step)
{
    self->in_chosen_step = ms_dump_is_chosen(&self->options, step);
    return settle_recording(self, &(uint64_t){0});
}

static ms_status put_system(ms_dump_writer *self, const char *type, uint64_t step)
{
    ms_dump_system_row *row = ms_dump_add_system_row(self, type);
    if (!row)
        return ms_out_of_memory(self->err);
    row->step = step;
    return MS_OK;
}

static ms_status start(ms_dump_writer *self)
{
    uint64_t time_ns = 0;
    self->is_started = true;
    MS_TRY(settle_recording(self, &time_ns));
    ms_dump_system_row *row = ms_dump_add_system_row(self, "START_TRACE");
    if (!row)
        return ms_out_of_memory(self->err);
    row->order.time_ns = time_ns ? time_ns : row->order.time_ns;
    const ms_replay_totals *now = &self->replay->now;
    for (size_t i = 1; i < now->pool_count && !row->total_bytes; i++)
        if (self->pools[i].device == self->main_device && self->main_device != self->devices) {
            row->total_bytes = now->pools[i].capacity.total_bytes;
            row->free_bytes = ms_device_free_bytes(now->pools, now->pool_count, &now->pools[i]);
        }
    return MS_OK;
}

static ms_status stop(ms_dump_writer *self)
{
    MS_TRY(put_system(self, "STOP_TRACE", 0));
    self->is_started = false;
    return settle_recording(self, &(uint64_t){0});
}

ms_status ms_dump_step(ms_dump_writer *self)
{
    uint64_t finished = self->replay->now.steps;
    if (self->options.is_export)
        return self->process->step_source == MS_STEPS_RANGE ? MS_OK
                                                            : put_system(self, "STEP", finished);
    return self->step_count == MS_COUNT_REPLAY ? enter_step(self, finished + 1) : MS_OK;
}

static ms_status obey(ms_dump_writer *self, const char *text)
{
    const char *rest = NULL;
    if (strcmp(text, MS_DUMP_MARK_START) == 0)
        return self->is_started ? MS_OK : start(self);
    if (strcmp(text, MS_DUMP_MARK_STOP) == 0)
        return self->is_started ? stop(self) : MS_OK;
    if (strcmp(text, MS_DUMP_MARK_STEP) == 0 && self->is_started) {
        MS_TRY(put_system(self, "STEP", ++self->step_calls));
        return self->step_count == MS_COUNT_CALLS ? enter_step(self, self->step_calls + 1) : MS_OK;
    }
    if (strcmp(text, MS_DUMP_MARK_TRACER_START) == 0 && !self->is_tracing) {
        self->is_tracing = true;
        self->tracing_since_ns = self->replay->now.time_ns;
    } else if (strcmp(text, MS_DUMP_MARK_TRACER_STOP) == 0) {
        self->is_tracing = false;
    } else if ((rest = after(text, MS_DUMP_MARK_EVENTS))) {
        char *comma = NULL;
        self->options.written = (uint32_t)strtoul(rest, &comma, 10);
        self->options.levels = (uint32_t)strtoul(comma + (*comma == ','), NULL, 10);
    } else if ((rest = after(text, MS_DUMP_MARK_DEVICE))) {
        ms_dump_thread *thread = ms_dump_this_thread(self);
        if (!thread)
            return ms_out_of_memory(self->err);
        thread->snapshot_device = rest;
    }
    return MS_OK;
}

static ms_status put_mark(ms_dump_writer *self, ms_dump_device *device, const char *type,
                          const char *text, uint32_t stack)
{
    ms_dump_cells row = ms_dump_begin_row(self, ms_dump_next_order(self), "MSTX", type);
    row.name = text;
    row.is_mark = true;
    if (stack)
        MS_TRY(ms_dump_add_stacks(self, &row, stack, MS_STACK_BOTH));
    return ms_dump_put_row(self, device, &row);
}

/* A mark is written even if its thread's card was not selected. */
static ms_status find_device(ms_dump_writer *self, ms_dump_device **device)
{
    const ms_dump_thread *thread = ms_dump_this_thread(self);
    if (!thread)
        return ms_out_of_memory(self->err);
    *device = thread->accelerator && thread->accelerator->is_shown ? thread->accelerator
                                                                   : self->main_device;
    return MS_OK;
}

static ms_status take_point(ms_dump_writer *self, const ms_mark *mark)
{
    char name[MS_DEVICE_NAME_BYTES];
    ms_dump_device *device = NULL;
    if (after(mark->text, MS_DUMP_MARK))
        return self->options.is_export ? MS_OK : obey(self, mark->text);
    if (strcmp(mark->text, "aclInit") == 0)
        return put_system(self, "ACL_INIT", 0);
    if (strcmp(mark->text, "aclFinalize") == 0)
        return self->is_started ? put_system(self, "ACL_FINI", 0) : MS_OK;
    if (!self->is_recording ||
        (!self->options.is_export && ms_read_card_mark(mark->text, name, &(uint64_t){0})))
        return MS_OK;
    MS_TRY(find_device(self, &device));
    return put_mark(self, device, "Mark", mark->text, mark->stack);
}

static ms_status begin_range(ms_dump_writer *self, const ms_mark *mark)
{
    ms_dump_range range = {.range = mark->range,
                           .start_ns = self->replay->now.time_ns,
                           .function = after(mark->text, MS_DUMP_MARK_FUNCTION)};
    if (self->is_started && self->step_count == MS_COUNT_RANGES &&
        strcmp(mark->text, "step start") == 0) {
        range.step = ++self->step_ranges;
        MS_TRY(enter_step(self, range.step));
    }
    if (self->is_recording && !after(mark->text, MS_DUMP_MARK)) {
        range.number = ++self->written_ranges;
        MS_TRY(find_device(self, &range.device));
        MS_TRY(put_mark(self, range.device, "Range_start", mark->text, mark->stack));
    }
    return MS_PUSH(self->ranges, range) ? MS_OK : ms_out_of_memory(self->err);
}

static ms_status end_range(ms_dump_writer *self, ms_dump_range range)
{
    const ms_replay *replay = self->replay;
    if (self->is_recording && range.function)
        return ms_dump_put_call(self, range.function, range.start_ns, replay->now.time_ns,
                                replay->tid);
    if (self->is_recording && range.number) {
        char text[48];
        snprintf(text, sizeof text, "Range end from id %" PRIu64, range.number);
        MS_TRY(put_mark(self, range.device, "Range_end", text, 0));
    }
    return range.step && range.step == self->step_ranges ? enter_step(self, 0) : MS_OK;
}

ms_status ms_dump_mark(ms_dump_writer *self, const ms_mark *mark)
{
    if (mark->kind != MS_MARK_END)
        return mark->kind == MS_MARK_POINT ? take_point(self, mark) : begin_range(self, mark);
    for (size_t i = self->ranges.count; i-- > 0;) {
        ms_dump_range range = self->ranges.items[i];
        if (range.range == mark->range) {
            self->ranges.items[i] = self->ranges.items[--self->ranges.count];
            return end_range(self, range);
        }
    }
    return MS_OK;
}
