#include "analysis/live/live_usage.h"

#include <stdlib.h>

uint64_t ms_meter_settled(const ms_meter *meter, uint64_t steps)
{
    return meter->changed_after == steps ? meter->earlier_bytes : meter->bytes;
}

int64_t ms_meter_growth(const ms_meter *meter, const ms_gauges *gauges, uint64_t steps)
{
    uint64_t marked = gauges->marked_steps[0];
    if (!marked || steps - marked - 1 >= INT64_MAX)
        return INT64_MIN;
    return (int64_t)(ms_meter_settled(meter, steps) - meter->marks[0]) / (int64_t)(steps - marked);
}

static void move(ms_meter *meter, uint64_t steps, uint64_t bytes, uint64_t blocks)
{
    meter->earlier_bytes = ms_meter_settled(meter, steps);
    meter->changed_after = steps;
    meter->bytes += bytes;
    meter->blocks += blocks;
}

static void note_level(ms_gauge *gauge)
{
    size_t cell = gauge->allocs++ >> gauge->merges;
    if (cell == MS_GAUGE_CELLS) {
        gauge->merges++;
        gauge->cell_count = cell /= 2;
        for (size_t i = 0; i < cell; i++)
            gauge->cells[i] = MS_MAX(gauge->cells[2 * i], gauge->cells[2 * i + 1]);
    }
    if (cell == gauge->cell_count)
        gauge->cells[gauge->cell_count++] = 0;
    gauge->cells[cell] = MS_MAX(gauge->cells[cell], gauge->whole.bytes);
}

static ms_status on_alloc(void *state, const ms_replay *replay, ms_block *block)
{
    ms_gauges *self = state;
    size_t place = block->note = ms_name_of(&replay->names, block->stack)->place;
    if (block->pool >= self->pools.count && !MS_EXTEND(self->pools, block->pool + 1U))
        return ms_out_of_memory(replay->err);
    ms_gauge *gauge = &self->pools.items[block->pool];
    if (place >= gauge->lines.count && !MS_EXTEND(gauge->lines, place + 1))
        return ms_out_of_memory(replay->err);
    move(&gauge->whole, replay->now.steps, block->size_bytes, 1);
    move(&gauge->lines.items[place], replay->now.steps, block->size_bytes, 1);
    note_level(gauge);
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_gauge *gauge = &((ms_gauges *)state)->pools.items[block->pool];
    move(&gauge->whole, replay->now.steps, 0 - block->size_bytes, UINT64_MAX);
    move(&gauge->lines.items[block->note], replay->now.steps, 0 - block->size_bytes, UINT64_MAX);
    return MS_OK;
}

static void mark(ms_meter *meter)
{
    meter->marks[0] = meter->marks[1];
    meter->marks[1] = meter->bytes;
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    ms_gauges *self = state;
    if (replay->now.steps / 2 < self->marked_steps[1])
        return MS_OK;
    self->marked_steps[0] = self->marked_steps[1];
    self->marked_steps[1] = replay->now.steps;
    for (size_t pool = 0; pool < self->pools.count; pool++) {
        ms_gauge *gauge = &self->pools.items[pool];
        mark(&gauge->whole);
        for (size_t i = 0; i < gauge->lines.count; i++)
            mark(&gauge->lines.items[i]);
    }
    return MS_OK;
}

void ms_gauges_clear(ms_gauges *gauges)
{
    for (size_t i = 0; i < gauges->pools.count; i++)
        free(gauges->pools.items[i].lines.items);
    free(gauges->pools.items);
    *gauges = (ms_gauges){0};
}

static ms_status on_begin(void *state, const ms_replay *replay)
{
    (void)replay;
    ms_gauges_clear(state);
    return MS_OK;
}

const ms_observer ms_gauge_observer = {
    .on_begin = on_begin, .on_alloc = on_alloc, .on_free = on_free, .on_step = on_step};
