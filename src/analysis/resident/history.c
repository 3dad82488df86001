#include "analysis/resident/history.h"

static void add_column(ms_history_builder *self, ms_resident_column column)
{
    ms_resident_column *last = &self->columns[self->count - (self->count > 0)];
    if (!self->count) {
        uint64_t end_ns = self->highest->process->totals.time_ns;
        self->span_ns = ms_less(end_ns, column.time_ns) / MS_RESIDENT_COLUMNS + 1;
    }
    if (!self->count ||
        (self->count < MS_RESIDENT_COLUMNS && column.time_ns >= self->column_ns + self->span_ns)) {
        self->column_ns = column.time_ns;
        self->columns[self->count++] = column;
    } else if (column.parts.resident_bytes > last->parts.resident_bytes) {
        column.time_ns = last->time_ns;
        *last = column;
    }
}

/* The highest moment may lie between readings. */
static void add_highest(ms_history_builder *self, uint64_t time_ns)
{
    const ms_host_memory *highest = self->highest;
    if (highest->parts.resident_bytes && !self->has_highest &&
        (self->has_highest = highest->time_ns <= time_ns))
        add_column(self, (ms_resident_column){highest->time_ns, highest->step, highest->parts});
}

static void add_latest(ms_history_builder *self)
{
    if (!self->has_latest)
        return;
    add_highest(self, self->latest.time_ns);
    add_column(self, self->latest);
    self->has_latest = false;
}

static void add_reading(ms_history_builder *self, const ms_replay_totals *now,
                        ms_resident_parts parts)
{
    if (now->time_ns != self->latest.time_ns)
        add_latest(self);
    if (!self->has_latest || parts.resident_bytes > self->latest.parts.resident_bytes)
        self->latest = (ms_resident_column){now->time_ns, now->steps + 1, parts};
    self->has_latest = true;
}

void ms_add_reading_to_history(ms_history_builder *self, const ms_replay_totals *now)
{
    add_reading(self, now, ms_resident_parts_of(now));
}

void ms_add_total_to_history(ms_history_builder *self, const ms_replay *replay)
{
    const ms_replay_totals *now = &replay->now;
    if (now->resident_bytes != self->resident_bytes && !replay->in_checkpoint)
        add_reading(self, now, ms_parts_of_total(now, self->resident_bytes = now->resident_bytes));
}

bool ms_finish_history(ms_history_builder *self, ms_arena *arena, ms_resident_history *history)
{
    add_latest(self);
    add_highest(self, UINT64_MAX);
    history->count = self->count;
    return (history->columns =
                ms_arena_copy(arena, self->columns, self->count, sizeof *self->columns));
}
