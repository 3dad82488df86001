#include "analysis/timeline/line_totals.h"

typedef struct {
    const ms_scan *scan;
    ms_line_totals_table *out;
} counter;

static ms_line_totals *line_of(const counter *self, const ms_replay *replay, const ms_block *block)
{
    return &self->out->lines[ms_name_of(&replay->names, block->stack)->place];
}

static ms_status begin(void *state, const ms_replay *replay)
{
    counter *self = state;
    ms_line_totals_table *table = self->out;
    table->lines =
        ms_arena_alloc(self->scan->arena, replay->names.places.count, sizeof *table->lines);
    return table->lines != NULL ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status take_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    counter *self = state;
    ms_line_totals *line = line_of(self, replay, block);
    line->blocks++;
    line->allocated_bytes += block->size_bytes;
    line->live_bytes += block->size_bytes;
    line->highest_bytes = MS_MAX(line->highest_bytes, line->live_bytes);
    return MS_OK;
}

static ms_status take_end(void *state, const ms_replay *replay, const ms_block *block)
{
    counter *self = state;
    ms_line_totals *line = line_of(self, replay, block);
    line->live_bytes -= replay->has_ended ? 0 : block->size_bytes;
    line->peak_bytes += ms_was_at_peak(self->scan, block) ? block->size_bytes : 0;
    return MS_OK;
}

static int by_weight(const void *left, const void *right)
{
    const ms_line_totals *a = left, *b = right;
    return MS_ORDER(b->peak_bytes + b->highest_bytes, a->peak_bytes + a->highest_bytes);
}

static ms_status finish(void *state, const ms_replay *replay)
{
    counter *self = state;
    ms_line_totals_table *table = self->out;
    for (size_t i = 0; i < replay->names.places.count; i++)
        if (table->lines[i].blocks) {
            table->lines[i].place = replay->names.places.items[i];
            table->lines[table->count++] = table->lines[i];
        }
    ms_sort(table->lines, table->count, sizeof *table->lines, by_weight);
    return MS_OK;
}

ms_listener ms_listen_for_line_totals(const ms_scan *scan, ms_line_totals_table *table)
{
    static const ms_observer observer = {.on_begin = begin,
                                         .on_alloc = take_alloc,
                                         .on_free = take_end,
                                         .on_unfreed = take_end,
                                         .on_end = finish};
    counter self = {scan, table};
    return ms_scan_listener(scan, &observer, &self, sizeof self);
}
