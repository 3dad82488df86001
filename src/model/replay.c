#include "model/replay.h"

typedef struct {
    ms_replay replay;
    ms_store *store;
    const ms_observer *observer;
    void *self;
    ms_step_source step_source;
    ms_map overtaken; /* by address: how many mappings we had to end before their unmap came */
} player;

#define NOTIFY(play, callback, ...)                                                                \
    ((play)->observer->callback ? (play)->observer->callback((play)->self, __VA_ARGS__) : MS_OK)

ms_step_source ms_step_source_of(const ms_trace *trace)
{
    ms_step_source source = MS_STEPS_EXPLICIT;
    while (source != MS_STEPS_NONE && !(trace->words[MS_WORD_FACTS] & 1U << source))
        source--;
    return source;
}

static ms_status end_block(player *play, ms_block *block)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = &replay->now.pools[block->pool];
    pool->frees++;
    pool->live_bytes -= block->size_bytes;
    pool->live_blocks--;
    MS_TRY(NOTIFY(play, on_free, replay, block));
    return ms_blocks_remove(&replay->blocks, block) ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_category first_category(const ms_shape *shape)
{
    if (shape->flags & MS_BLOCK_FILE)
        return MS_CATEGORY_MAPPED_FILE;
    return shape->setting.module ? MS_CATEGORY_ACTIVATION : MS_CATEGORY_OTHER;
}

static ms_status play_alloc(player *play, const ms_event *event, uint32_t tid)
{
    ms_replay *replay = &play->replay;
    ms_progress *now = &replay->now;
    const ms_shape *shape = event->shape;
    ms_block *block = ms_blocks_find(&replay->blocks, event->fields[0]);
    if (MS_UNLIKELY(block)) {
        if (shape->flags & MS_BLOCK_EARLIER)
            return MS_OK; /* another thread made it as the census began */
        /* Its free is lost or late: PyTorch reports an unmapping only after it has happened. */
        if (block->flags & shape->flags & MS_BLOCK_MAPPED &&
            !ms_map_put(&play->overtaken, block->address,
                        ms_map_get(&play->overtaken, block->address) + 1))
            return ms_out_of_memory(replay->err);
        MS_TRY(end_block(play, block));
    }
    block = ms_blocks_add(
        &replay->blocks,
        &(ms_block){.id = ++now->last_block,
                    .address = event->fields[0],
                    .size_bytes = shape->size_bytes,
                    .alloc_ns = now->last_alloc_ns = event->time_ns,
                    .step = now->steps + 1,
                    .call = now->calls,
                    .tid = tid,
                    .stack = shape->stack,
                    .setting = shape->setting,
                    .labels = ms_name_of(&replay->names, shape->setting.labels)->labels,
                    .pool = MS_POOL_CPU,
                    .flags = (uint8_t)shape->flags,
                    .category = (uint8_t)first_category(shape)});
    if (!block)
        return ms_out_of_memory(replay->err);
    ms_pool *pool = &now->pools[block->pool];
    if (!(shape->flags & MS_BLOCK_EARLIER)) {
        pool->allocs++;
        pool->allocated_bytes += block->size_bytes;
    }
    pool->live_blocks++;
    pool->live_bytes += block->size_bytes;
    if (pool->live_bytes > pool->peak_bytes) {
        pool->peak_bytes = pool->live_bytes;
        pool->peak_ns = block->alloc_ns;
        pool->peak_step = block->step;
        pool->peak_block = block->id;
    }
    return NOTIFY(play, on_alloc, replay, block);
}

static ms_status play_free(player *play, uint64_t address)
{
    ms_block *block = ms_blocks_find(&play->replay.blocks, address);
    if (MS_LIKELY(block))
        return end_block(play, block);
    ms_pool *pool = &play->replay.now.pools[MS_POOL_CPU];
    pool->frees++;
    pool->unmatched_frees++;
    return MS_OK;
}

static ms_status play_unmap(player *play, uint64_t address)
{
    if (ms_map_get(&play->overtaken, address)) {
        if (ms_map_get(&play->overtaken, address) == 1)
            ms_map_remove(&play->overtaken, address);
        else
            ms_map_probe(&play->overtaken, address)->value--;
        return MS_OK;
    }
    ms_block *block = ms_blocks_find(&play->replay.blocks, address);
    return block && block->flags & MS_BLOCK_MAPPED ? end_block(play, block) : MS_OK;
}

static ms_status play_step(player *play, uint64_t source)
{
    ms_progress *now = &play->replay.now;
    if (source == MS_STEPS_MODULE) {
        now->calls++;
        MS_TRY(NOTIFY(play, on_call, &play->replay));
    }
    if (source != play->step_source || source == MS_STEPS_NONE)
        return MS_OK;
    now->steps++;
    now->intact_steps += now->time_ns < now->damage.from_ns;
    return NOTIFY(play, on_step, &play->replay);
}

static ms_status play_label(player *play, const ms_event *event)
{
    ms_block *block = ms_blocks_find_storage(&play->replay.blocks, event->fields[0]);
    if (!block || event->fields[1] >= MS_LABEL_LEVELS)
        return MS_OK;
    ms_labels labels = block->labels ? *block->labels : (ms_labels){0};
    labels.levels[event->fields[1]] = ms_name_of(&play->replay.names, event->fields[2])->text;
    block->labels = ms_store_labels(play->store, labels);
    return block->labels ? MS_OK : ms_out_of_memory(play->replay.err);
}

static void take_resident(ms_progress *now, uint64_t bytes)
{
    now->resident_bytes = bytes;
    if (bytes > now->peak_resident_bytes) {
        now->peak_resident_bytes = bytes;
        now->tensors_at_peak_resident_bytes = now->pools[MS_POOL_CPU].live_bytes;
    }
}

static ms_status play_snapshot(player *play, const ms_event *event)
{
    const char *name = ms_name_of(&play->replay.names, event->fields[0])->text;
    play->replay.now.snapshots++;
    take_resident(&play->replay.now, event->fields[1]);
    return NOTIFY(play, on_snapshot, &play->replay, name ? name : "");
}

static ms_status play_event(player *play, const ms_event *event, uint32_t tid)
{
    ms_progress *now = &play->replay.now;
    now->time_ns = event->time_ns;
    MS_TRY(NOTIFY(play, on_time, &play->replay));
    switch (event->kind) {
    case MS_EVENT_ALLOC:
        return play_alloc(play, event, tid);
    case MS_EVENT_FREE:
        return play_free(play, event->fields[0]);
    case MS_EVENT_UNMAP:
        return play_unmap(play, event->fields[0]);
    case MS_EVENT_STEP:
        return play_step(play, event->fields[0]);
    case MS_EVENT_TAG:
        return ms_blocks_tag(&play->replay.blocks, event) ? MS_OK
                                                          : ms_out_of_memory(play->replay.err);
    case MS_EVENT_HELD:
        if (event->fields[0] < MS_CATEGORIES)
            now->held[event->fields[0]] = event->fields[1];
        return MS_OK;
    case MS_EVENT_RESIDENT:
        take_resident(now, event->fields[0]);
        return MS_OK;
    case MS_EVENT_LABEL:
        return play_label(play, event);
    case MS_EVENT_SNAPSHOT:
        return play_snapshot(play, event);
    case MS_EVENT_FINALIZING:
        return NOTIFY(play, on_finalizing, &play->replay);
    default:
        return MS_OK;
    }
}

static ms_status play_all(player *play, ms_reader *reader)
{
    MS_TRY(ms_names_read(&play->replay.names, reader, play->store, play->replay.err));
    MS_TRY(NOTIFY(play, on_begin, &play->replay));
    uint32_t tid = 0;
    for (const ms_event *event; (event = ms_next_event(reader, &tid));)
        MS_TRY(play_event(play, event, tid));
    return NOTIFY(play, on_end, &play->replay);
}

ms_status ms_replay_trace(const ms_trace *trace, ms_store *store, const ms_observer *observer,
                          void *self, ms_error *err)
{
    player play = {.replay = {.now = {.damage = trace->damage,
                                      .pools = {{.device = "cpu", .layer = "tensor"}},
                                      .pool_count = 1},
                              .err = err},
                   .store = store,
                   .observer = observer,
                   .self = self,
                   .step_source = ms_step_source_of(trace)};
    ms_reader *reader = NULL;
    MS_TRY(ms_reader_open(trace, &play.replay.now.damage, &reader, err));
    ms_status status = play_all(&play, reader);
    ms_reader_close(reader);
    ms_names_clear(&play.replay.names);
    ms_blocks_clear(&play.replay.blocks);
    ms_map_clear(&play.overtaken);
    return status;
}
