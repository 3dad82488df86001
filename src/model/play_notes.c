/* Events that say something of blocks, threads or the process, and allocate nothing. */
#include "base/slice.h"
#include "model/player.h"

ms_status ms_play_label(ms_player *play, ms_block *block, const ms_event *event)
{
    if (!block || event->fields[1] >= MS_LABEL_LEVELS)
        return MS_OK;
    ms_labels labels = block->labels ? *block->labels : (ms_labels){0};
    labels.levels[event->fields[1]] = ms_name_of(&play->replay.names, event->fields[2])->text;
    block->labels = ms_store_labels(play->store, labels);
    return block->labels ? MS_OK : ms_out_of_memory(play->replay.err);
}

ms_status ms_play_span(ms_player *play, const ms_event *event, uint32_t tid)
{
    ms_replay_totals *now = &play->replay.now;
    if (event->fields[0] >= MS_SPAN_KINDS)
        return MS_OK;
    now->spans[event->fields[0]] += event->kind == MS_EVENT_BEGIN;
    if (event->kind == MS_EVENT_BEGIN && event->fields[0] == MS_SPAN_OPERATOR)
        MS_TRY(MS_NOTIFY(play, on_operator, &play->replay,
                         &(ms_span){.tid = tid,
                                    .definition = (uint32_t)event->fields[1],
                                    .stack = (uint32_t)event->fields[2],
                                    .step = now->steps + 1,
                                    .start_ns = event->time_ns}));
    return MS_IS_OBSERVED(play, on_span) ? ms_spans_take(&play->spans, event, tid, now->steps + 1)
                                         : MS_OK;
}

ms_status ms_play_access(ms_player *play, const ms_event *event, uint32_t tid)
{
    ms_replay *replay = &play->replay;
    ms_access access = {.mode = event->fields[1] & (MS_ACCESS_READ | MS_ACCESS_WRITE),
                        .view = (uint32_t)event->fields[2]};
    ms_block *block = NULL;
    if (!ms_blocks_find_around(&replay->blocks, event->fields[0], &block))
        return ms_out_of_memory(replay->err);
    replay->now.accesses++;
    if (block) {
        if (!block->first_access_ns) {
            block->first_access_ns = event->time_ns;
            block->view = access.view;
        }
        block->last_access_ns = event->time_ns;
        block->reads += (access.mode & MS_ACCESS_READ) != 0;
        block->writes += (access.mode & MS_ACCESS_WRITE) != 0;
        access.block = block->id;
        access.row = (uint32_t)(block - replay->blocks.rows.items);
        access.pool = block->pool;
    }
    MS_TRY(MS_NOTIFY(play, on_access, replay, &access));
    return MS_IS_OBSERVED(play, on_span) ? ms_spans_add_access(&play->spans, tid, access) : MS_OK;
}

ms_status ms_play_expose(ms_replay *replay, uint64_t address)
{
    ms_block *block = ms_blocks_find_storage(&replay->blocks, address);
    if (block)
        block->is_exposed = true;
    return MS_OK;
}

void ms_take_resident(ms_replay_totals *now, uint64_t bytes)
{
    now->resident_bytes = bytes;
    if (bytes > now->peak_resident_bytes) {
        now->peak_resident_bytes = bytes;
        now->tensors_at_peak_resident_bytes = now->pools[MS_POOL_CPU].live_bytes;
        const ms_pool *pinned =
            ms_pool_beside(now->pools, now->pool_count, now->pools, MS_LAYER_PINNED);
        now->pinned_at_peak_resident_bytes = pinned ? pinned->live_bytes : 0;
    }
}

ms_status ms_play_usage(ms_player *play, const ms_event *event)
{
    ms_replay_totals *now = &play->replay.now;
    uint64_t measure = event->fields[0], value = event->fields[1];
    if (measure >= MS_USAGE_MEASURES)
        return MS_OK;
    uint64_t before = now->usage[measure];
    /* CUDA's libraries page in some 50 MiB of destructors, which must not make the exit the peak.
     */
    if (measure == MS_USAGE_FILES && play->is_finalizing && value > before) {
        play->exit_file_bytes = MS_MAX(play->exit_file_bytes, value - before);
        return MS_OK;
    }
    /* A window's first mark may be from before it opened. */
    if (measure == MS_USAGE_MOST_RESIDENT)
        play->has_mark_risen = value > before && (before || !play->is_window);
    now->usage[measure] = value;
    if (measure != MS_USAGE_ANONYMOUS)
        return MS_OK;
    if (!play->replay.in_checkpoint) {
        ms_derive_usage(now, &play->sums, play->samples_from_start);
        ms_take_resident(now, ms_resident_parts_of(now).resident_bytes);
        if (play->has_mark_risen)
            now->resident_mark_bytes =
                MS_MAX(now->resident_mark_bytes,
                       ms_less(now->usage[MS_USAGE_MOST_RESIDENT], play->exit_file_bytes));
    }
    play->has_mark_risen = false;
    ms_swap_shown(play);
    ms_status status = MS_NOTIFY(play, on_usage, &play->replay);
    ms_swap_shown(play);
    return status;
}

ms_status ms_play_snapshot(ms_player *play, const ms_event *event)
{
    const char *name = ms_name_of(&play->replay.names, event->fields[0])->text;
    play->replay.now.snapshots++;
    ms_take_resident(&play->replay.now, event->fields[1]);
    ms_swap_shown(play);
    ms_status status = MS_NOTIFY(play, on_snapshot, &play->replay, name ? name : "");
    ms_swap_shown(play);
    return status;
}

ms_status ms_play_refusal(ms_player *play, const ms_event *event)
{
    ms_refusal refusal = {.pool = ms_number_of_pool(&play->replay.now, event->fields[0]),
                          .requested_bytes = event->fields[1],
                          .flags = event->fields[3],
                          .stack = (uint32_t)event->fields[2],
                          .tid = play->replay.tid,
                          .expandable = event->fields[3] & MS_FAILURE_EXPANDABLE,
                          .is_final = event->fields[3] & MS_FAILURE_FINAL};
    refusal.stream = ms_take_refused_request(&play->replay, refusal.pool).stream;
    /* The recorder's flag comes from the variables alone, and a job can change the setting. */
    const ms_replay_totals *now = &play->replay.now;
    if (now->allocator.settings &&
        ms_slice_starts(ms_slice_of(now->pools[refusal.pool].device), "cuda"))
        refusal.expandable = now->allocator.expandable;
    play->replay.now.failures++;
    return MS_NOTIFY(play, on_refusal, &play->replay, &refusal);
}

ms_status ms_play_mark(ms_player *play, const ms_event *event)
{
    if (event->fields[0] >= MS_MARK_KINDS)
        return MS_OK;
    const char *text = ms_name_of(&play->replay.names, event->fields[2])->text;
    ms_mark mark = {.kind = (ms_mark_kind)event->fields[0],
                    .range = event->fields[1],
                    .text = text ? text : "",
                    .stack = (uint32_t)event->fields[3],
                    .tid = play->replay.tid};
    play->replay.now.marks += mark.kind != MS_MARK_END;
    return MS_NOTIFY(play, on_mark, &play->replay, &mark);
}

ms_status ms_play_kernel(ms_player *play, const ms_event *event)
{
    ms_kernel kernel = {.device = ms_pool_numbered(&play->replay.now, event->fields[0])->device,
                        .name = ms_name_of(&play->replay.names, event->fields[1])->text,
                        .stream = event->fields[2],
                        .stack = (uint32_t)event->fields[3],
                        .tid = play->replay.tid};
    play->replay.now.kernels++;
    return MS_NOTIFY(play, on_kernel, &play->replay, &kernel);
}
