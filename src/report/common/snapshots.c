#include "report/common/snapshots.h"

#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/process_groups.h"
#include "text/text.h"
#include "text/writer.h"

enum { ROWS_AT_EACH_END = 6 };

typedef struct {
    const ms_run *run;
    const ms_process *process;
    ms_json *json;
    FILE *out;
    size_t pool;
    bool all;
} lister;

static ms_status json_snapshot(void *state, const ms_replay *replay, const char *name)
{
    const lister *self = state;
    const ms_replay_totals *now = &replay->now;
    ms_json *json = self->json;
    ms_json_open(json, NULL, '{');
    ms_json_text(json, "name", name);
    ms_json_number(json, "time_ns", ms_wall_ns(self->process, now->time_ns));
    ms_json_number(json, "step", now->steps + 1);
    ms_json_maybe(json, "resident_bytes", now->resident_bytes, now->resident_bytes);
    ms_json_open(json, "pools", '[');
    for (size_t i = 0; i < now->pool_count; i++) {
        if (!ms_run_shows_pool(self->run, &self->process->totals.pools[i]))
            continue;
        ms_json_open(json, NULL, '{');
        ms_json_pool(json, &now->pools[i]);
        ms_json_number(json, "live_bytes", now->pools[i].live_bytes);
        ms_json_number(json, "live_blocks", now->pools[i].live_blocks);
        ms_json_number(json, "peak_live_bytes", now->pools[i].peak_bytes);
        const ms_pool *pool = &now->pools[i];
        ms_json_maybe(json, "reserved_bytes", pool->has_reserved, pool->reserved_bytes);
        uint64_t total_bytes = i == MS_POOL_CPU ? 0 : pool->capacity.total_bytes;
        ms_json_maybe(json, "device_total_bytes", total_bytes, total_bytes);
        ms_json_maybe(json, "device_free_bytes", total_bytes,
                      ms_device_free_bytes(now->pools, now->pool_count, pool));
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    ms_json_close(json, '}');
    return MS_OK;
}

ms_status ms_json_snapshots(ms_json *json, ms_run *run, const ms_process *process, ms_error *err)
{
    lister self = {.run = run, .process = process, .json = json};
    ms_json_open(json, "snapshots", '[');
    if (process->totals.snapshots)
        MS_TRY(ms_replay_trace(&process->trace, &run->store,
                               &(ms_observer){.on_snapshot = json_snapshot}, &self, err));
    ms_json_close(json, ']');
    return MS_OK;
}

static const int widths[] = {9, 11, 11, 11};

/* The table has room for one pool: that of tensors with the highest peak. */
static size_t main_pool(const ms_run *run, const ms_replay_totals *totals)
{
    size_t best = MS_POOL_CPU;
    for (size_t i = 1; i < totals->pool_count; i++)
        if (totals->pools[i].kind == MS_LAYER_TENSOR && ms_run_shows_pool(run, &totals->pools[i]) &&
            (totals->pools[i].peak_bytes > totals->pools[best].peak_bytes ||
             !ms_run_shows_pool(run, &totals->pools[best])))
            best = i;
    return best;
}

static ms_status put_snapshot(void *state, const ms_replay *replay, const char *name)
{
    const lister *self = state;
    const ms_replay_totals *now = &replay->now;
    uint64_t total = self->process->totals.snapshots;
    if (!self->all && now->snapshots > ROWS_AT_EACH_END &&
        now->snapshots + ROWS_AT_EACH_END <= total) {
        if (now->snapshots == ROWS_AT_EACH_END + 1)
            fprintf(self->out, "  %s more (--all lists them)\n",
                    ms_show_count(total - 2 * (uint64_t)ROWS_AT_EACH_END).text);
        return MS_OK;
    }
    const ms_pool *pool = &now->pools[self->pool];
    const ms_replay_totals *end = &self->process->totals;
    bool on_host = self->pool == MS_POOL_CPU;
    uint64_t largest =
        MS_MAX(end->pools[self->pool].peak_bytes,
               on_host ? end->peak_resident_bytes : end->pools[self->pool].peak_reserved_bytes);
    MS_PUT_CELLS(
        self->out, widths, ms_show_count(now->steps + 1).text,
        ms_show_table_size(pool->live_bytes, largest).text,
        ms_show_table_size(pool->peak_bytes, largest).text,
        ms_show_table_size(on_host ? now->resident_bytes : ms_pool_footprint(pool), largest).text);
    ms_put_text(self->out, name, 0);
    fputc('\n', self->out);
    return MS_OK;
}

ms_status ms_put_snapshots(FILE *out, ms_run *run, const ms_process *process, bool all,
                           ms_error *err)
{
    if (!process->totals.snapshots)
        return MS_OK;
    lister self = {.run = run,
                   .process = process,
                   .out = out,
                   .pool = main_pool(run, &process->totals),
                   .all = all};
    bool on_host = self.pool == MS_POOL_CPU;
    ms_put_title(out, MS_TONE_NEUTRAL, "\nSnapshots", " of %s%s%s:\n",
                 ms_name_process(process).text, on_host ? "" : " on ",
                 on_host ? "" : ms_name_pool(&process->totals.pools[self.pool], false).text);
    MS_PUT_CELLS(out, widths, "step", "tensors", "peak so far", on_host ? "resident" : "reserved");
    fputs("name\n", out);
    return ms_replay_trace(&process->trace, &run->store,
                           &(ms_observer){.on_snapshot = put_snapshot}, &self, err);
}
