#include "model/preview.h"

#include "model/checkpoint.h"

typedef struct {
    ms_preview *out;
    uint64_t step_key;
    bool counts_folded_steps;
    ms_alloc_counts counts;
} previewer;

static void take_note(void *state, const ms_event *event)
{
    previewer *self = state;
    const uint64_t *fields = event->fields;
    if (event->kind == MS_EVENT_STEP)
        self->out->steps += fields[0] == self->step_key && fields[0] != MS_STEPS_NONE;
    else if (fields[0] == MS_FOLDED_SKIP && self->counts_folded_steps)
        self->out->steps += fields[2];
    else if (fields[0] == MS_FOLDED_POOL && fields[1] == MS_POOL_ALLOCS)
        self->counts.new[MS_MIN(fields[3], (uint64_t)MS_MAX_POOLS - 1)] = fields[2];
    else if (fields[0] == MS_FOLDED_END)
        self->out->folded_until_ns = event->time_ns;
}

ms_status ms_take_preview(const ms_trace *trace, ms_preview *preview, ms_error *err)
{
    previewer self = {preview, ms_step_key_of(trace),
                      .counts_folded_steps = trace->folded_step_key == ms_step_key_of(trace)};
    ms_damage damage = trace->damage;
    ms_reader *reader = NULL;
    *preview = (ms_preview){.pool_count = 1};
    MS_TRY(ms_reader_open(trace, &damage, &reader, err));
    ms_skim_events(reader, &self.counts, take_note, &self);
    ms_reader_close(reader);
    for (size_t cited = 0; cited < MS_COUNT(self.counts.all); cited++) {
        size_t pool = MS_MIN(cited, (size_t)MS_MAX_POOLS - 1);
        preview->allocs[pool] += self.counts.new[cited];
        preview->pool_count = self.counts.all[cited] ? pool + 1 : preview->pool_count;
    }
    preview->is_damaged = damage.from_ns != UINT64_MAX;
    return MS_OK;
}

void ms_assume_preview(const ms_preview *preview, ms_replay_totals *totals)
{
    *totals = (ms_replay_totals){.intact_steps = preview->steps,
                                 .damage.from_ns = UINT64_MAX,
                                 .folded.until_ns = preview->folded_until_ns,
                                 .pool_count = preview->pool_count};
    for (size_t i = 0; i < MS_MAX_POOLS; i++)
        totals->pools[i].allocs = preview->allocs[i];
}

bool ms_preview_holds(const ms_preview *preview, const ms_replay_totals *totals)
{
    bool holds = totals->intact_steps == preview->steps && totals->damage.from_ns == UINT64_MAX &&
                 totals->folded.until_ns == preview->folded_until_ns &&
                 totals->pool_count == preview->pool_count;
    for (size_t i = 0; holds && i < totals->pool_count; i++)
        holds = totals->pools[i].allocs == preview->allocs[i];
    return holds;
}
