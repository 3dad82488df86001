#include "model/replay.h"

#include "model/player.h"
#include "model/samples.h"

#include <stdlib.h>

/* An expandable segment grows by many pieces at once. */
enum { MAX_FRESH_BLOCKS = 1 << 16, PAGE_SLACK_BYTES = 2 << 20 };

static void name_pools(ms_replay *replay)
{
    for (size_t i = replay->now.pool_count; i < replay->names.pools.count; i++) {
        ms_pool *pool = ms_pool_numbered(&replay->now, i);
        *pool = ms_pool_named(replay->names.pools.items[i]);
        if (pool->kind == MS_LAYER_TENSOR)
            replay->blocks.device_pools[replay->blocks.device_pool_count++] = (uint8_t)i;
    }
}

static ms_status end_block(ms_player *play, ms_block *block)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = &replay->now.pools[block->pool];
    pool->frees++;
    pool->live_bytes -= block->size_bytes;
    pool->live_blocks--;
    if (MS_UNLIKELY(block->private_pool))
        pool->private_live_bytes -= block->size_bytes;
    if (MS_UNLIKELY(pool->is_sampled || block->flags & MS_BLOCK_MAPPED))
        ms_sum_block(&play->sums, pool, block, -1);
    if (MS_IS_OBSERVED(play, on_span) && pool->kind == MS_LAYER_TENSOR)
        ms_spans_add_bytes(&play->spans, replay->tid, 0 - block->size_bytes);
    if (MS_UNLIKELY(block->is_segment)) { /* empty_cache() reports nothing itself */
        ms_pool *cache = &replay->now.pools[block->segment_of];
        if (cache->kind == MS_LAYER_TENSOR)
            cache->reserved_bytes -= MS_MIN(block->size_bytes, cache->reserved_bytes);
    }
    MS_TRY(MS_UNLIKELY(pool->is_sampled) ? MS_NOTIFY(play, on_sample_free, replay, block)
                                         : MS_NOTIFY(play, on_free, replay, block));
    return ms_blocks_remove(&replay->blocks, block) ? MS_OK : ms_out_of_memory(replay->err);
}

ms_category ms_first_category(const ms_names *names, const ms_alloc_signature *shape,
                              const ms_pool *pool, uint8_t flags)
{
    if (flags & MS_BLOCK_FILE)
        return MS_CATEGORY_MAPPED_FILE;
    if (pool->kind != MS_LAYER_TENSOR)
        return MS_CATEGORY_OTHER;
    const ms_name *labels = ms_name_of(names, shape->setting.labels);
    if (labels->holds_weights || labels->holds_gradients)
        return labels->holds_weights ? MS_CATEGORY_WEIGHT : MS_CATEGORY_GRADIENT;
    bool is_forward = names->has_phases && (flags >> MS_BLOCK_PHASE_SHIFT & 3) == MS_PHASE_FORWARD;
    return shape->setting.module || (is_forward && ms_name_of(names, shape->stack)->in_graph)
               ? MS_CATEGORY_ACTIVATION
               : MS_CATEGORY_OTHER;
}

/* A segment is made just before the block that needs it, by the same thread. */
MS_COLD static bool follow_driver(ms_player *play, const ms_pool *pool, const ms_block *block)
{
    if (pool->kind != MS_LAYER_DRIVER) {
        const ms_fresh_block *last = &play->replay.fresh.items[play->replay.fresh.count - 1];
        if (ms_same_device(pool, &play->replay.now.pools[last->pool]))
            play->replay.fresh.count = 0;
        return true;
    }
    play->replay.fresh.count %= MAX_FRESH_BLOCKS;
    return MS_PUSH(play->replay.fresh, ((ms_fresh_block){block->id, block->address, block->pool}));
}

ms_status ms_play_reserved(ms_player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = ms_pool_numbered(&replay->now, event->fields[0]);
    uint64_t added_bytes = event->fields[1] - MS_MIN(event->fields[1], pool->reserved_bytes);
    pool->has_reserved = true;
    pool->reserved_bytes = event->fields[1];
    pool->peak_reserved_bytes = MS_MAX(pool->peak_reserved_bytes, pool->reserved_bytes);
    for (size_t i = play->replay.fresh.count; added_bytes && i-- > 0;) {
        ms_fresh_block fresh = play->replay.fresh.items[i];
        ms_block *block = ms_blocks_find(&replay->blocks, fresh.pool, fresh.address);
        if (!block || block->id != fresh.id || block->tid != replay->tid || block->is_segment ||
            !ms_same_device(pool, &replay->now.pools[fresh.pool]))
            continue;
        if (block->size_bytes - MS_MIN(block->size_bytes, added_bytes) > PAGE_SLACK_BYTES)
            break;
        added_bytes -= MS_MIN(added_bytes, block->size_bytes);
        block->is_segment = true;
        block->segment_of = (uint8_t)(pool - replay->now.pools);
        ms_give_segment_request(replay, block);
        MS_TRY(MS_NOTIFY(play, on_segment, replay, block));
    }
    return MS_OK;
}

static void play_capacity(ms_replay_totals *now, const ms_event *event)
{
    const ms_pool *cited = ms_pool_numbered(now, event->fields[0]);
    ms_capacity capacity = {.total_bytes = event->fields[2],
                            .free_bytes = MS_MIN(event->fields[1], event->fields[2]),
                            .taken_bytes = ms_taken_bytes(now->pools, now->pool_count, cited)};
    uint64_t used_bytes = capacity.total_bytes - capacity.free_bytes;
    for (ms_pool *pool = now->pools; pool < now->pools + now->pool_count; pool++)
        if (ms_same_device(pool, cited)) {
            pool->capacity = capacity;
            pool->most_unexplained_bytes =
                MS_MAX(pool->most_unexplained_bytes,
                       used_bytes - MS_MIN(used_bytes, capacity.taken_bytes));
        }
}

MS_INLINE ms_status play_alloc(ms_player *play, const ms_event *event, uint32_t tid)
{
    ms_replay *replay = &play->replay;
    ms_replay_totals *now = &replay->now;
    const ms_alloc_signature *shape = event->shape;
    ms_pool *pool = ms_pool_numbered(now, (uint8_t)(shape->flags >> MS_BLOCK_POOL_SHIFT));
    uint8_t number = (uint8_t)(pool - now->pools);
    uint8_t flags =
        (uint8_t)(number ? shape->flags & ~(MS_BLOCK_MAPPED | MS_BLOCK_FILE) : shape->flags);
    ms_block *block = ms_blocks_find(&replay->blocks, number, event->fields[0]);
    if (MS_UNLIKELY(block)) {
        if (shape->flags &
            MS_BLOCK_EARLIER) { /* another thread made it as the initial scan began */
            replay->requests[number].is_open = false;
            return MS_OK;
        }
        /* Its free is lost or late: PyTorch reports an unmapping only after it has happened. */
        if (block->flags & shape->flags & MS_BLOCK_MAPPED &&
            !ms_map_put(&play->replay.overtaken, block->address,
                        ms_map_get(&play->replay.overtaken, block->address) + 1))
            return ms_out_of_memory(replay->err);
        block->is_replaced = !(block->flags & shape->flags & MS_BLOCK_MAPPED);
        MS_TRY(end_block(play, block));
    }
    play->latest = block = ms_blocks_add(
        &replay->blocks,
        &(ms_block){.id = pool->is_sampled ? MS_FIRST_SAMPLE + now->samples++ : ++now->last_block,
                    .address = event->fields[0],
                    .size_bytes = shape->size_bytes,
                    .requested_bytes = shape->size_bytes,
                    .alloc_ns = event->time_ns,
                    .step = now->steps + 1,
                    .call = now->calls,
                    .tid = tid,
                    .stack = shape->stack,
                    .setting = shape->setting,
                    .labels = ms_name_of(&replay->names, shape->setting.labels)->labels,
                    .pool = number,
                    .flags = flags,
                    .category = (uint8_t)ms_first_category(&replay->names, shape, pool, flags)});
    if (!block)
        return ms_out_of_memory(replay->err);
    if (MS_UNLIKELY(pool->is_sampled)) {
        block->interval_log2 = shape->flags >> MS_BLOCK_INTERVAL_SHIFT & 31;
        block->size_bytes = ms_sample_weight(shape->size_bytes, block->interval_log2);
        now->last_sample_ns = event->time_ns;
    } else {
        now->last_alloc_ns = event->time_ns;
        if (number) {
            pool->has_requests |= block->has_request = shape->flags & MS_BLOCK_HAS_REQUEST;
            pool->has_private_pools |= block->has_private_pool =
                shape->flags & MS_BLOCK_HAS_PRIVATE_POOL;
            ms_take_request(replay, block);
        }
        if (MS_UNLIKELY(pool->kind == MS_LAYER_DRIVER || play->replay.fresh.count) &&
            !follow_driver(play, pool, block))
            return ms_out_of_memory(replay->err);
    }
    if (!(shape->flags & MS_BLOCK_EARLIER)) {
        pool->allocs++;
        pool->allocated_bytes += block->size_bytes;
    } else {
        pool->earlier_bytes += block->size_bytes;
        if (!number && !(flags & MS_BLOCK_MAPPED) && now->usage[MS_USAGE_EARLIER])
            now->usage[MS_USAGE_EARLIER] -=
                MS_MIN(block->size_bytes, now->usage[MS_USAGE_EARLIER] - 1);
    }
    pool->live_blocks++;
    if (MS_UNLIKELY(pool->is_sampled || flags & MS_BLOCK_MAPPED))
        ms_sum_block(&play->sums, pool, block, 1);
    if (MS_IS_OBSERVED(play, on_span) && pool->kind == MS_LAYER_TENSOR)
        ms_spans_add_bytes(&play->spans, tid, block->size_bytes);
    pool->live_bytes += block->size_bytes;
    if (pool->live_bytes > pool->peak_bytes) {
        pool->peak_bytes = pool->live_bytes;
        pool->peak_ns = block->alloc_ns;
        pool->peak_step = block->step;
        pool->peak_block = block->id;
    }
    return MS_UNLIKELY(pool->is_sampled) ? MS_NOTIFY(play, on_sample, replay, block)
                                         : MS_NOTIFY(play, on_alloc, replay, block);
}

/* A driver's free names no device, and Ascend's does not even say whether it is the host's. */
MS_COLD static ms_block *find_on_any_device(ms_replay *replay, ms_layer layer, uint64_t address)
{
    ms_block *block = NULL;
    for (unsigned i = 0; !block && i < replay->now.pool_count; i++)
        if (replay->now.pools[i].kind == layer)
            block = ms_blocks_find(&replay->blocks, i, address);
    return !block && layer == MS_LAYER_DRIVER ? find_on_any_device(replay, MS_LAYER_PINNED, address)
                                              : block;
}

static ms_status play_free(ms_player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = ms_pool_numbered(&replay->now, event->fields[1]);
    ms_block *block =
        ms_blocks_find(&replay->blocks, (unsigned)(pool - replay->now.pools), event->fields[0]);
    if (MS_UNLIKELY(!block) && pool->kind != MS_LAYER_CUSTOM &&
        strcmp(pool->device, "unknown") == 0)
        block = find_on_any_device(replay, pool->kind, event->fields[0]);
    if (MS_LIKELY(block) || (block = ms_find_asleep(replay, pool, event->fields[0])))
        return end_block(play, block);
    if (pool->is_sampled) /* a forked child, or a window, frees a sample that is older than it */
        return MS_OK;
    pool->frees++;
    pool->unmatched_frees++;
    return MS_NOTIFY(play, on_unmatched_free, replay, (unsigned)(pool - replay->now.pools),
                     event->fields[0]);
}

ms_status ms_play_alloc(ms_player *play, const ms_event *event, uint32_t tid)
{
    return play_alloc(play, event, tid);
}

ms_status ms_end_block(ms_player *play, ms_block *block)
{
    return end_block(play, block);
}

/* A storage that no allocator of PyTorch's made, such as one from DLPack, is a driver's block. */
static ms_block *find_labelled(ms_replay *replay, uint64_t address)
{
    ms_block *block = ms_blocks_find_storage(&replay->blocks, address);
    if (!block)
        block = find_on_any_device(replay, MS_LAYER_ASLEEP, address);
    if (!block)
        block = find_on_any_device(replay, MS_LAYER_DRIVER, address);
    return block && !block->is_segment ? block : NULL;
}

static ms_status play_unmap(ms_player *play, uint64_t address)
{
    if (ms_map_get(&play->replay.overtaken, address)) {
        if (ms_map_get(&play->replay.overtaken, address) == 1)
            ms_map_remove(&play->replay.overtaken, address);
        else
            ms_map_probe(&play->replay.overtaken, address)->value--;
        return MS_OK;
    }
    ms_block *block = ms_blocks_find(&play->replay.blocks, MS_POOL_CPU, address);
    return block && block->flags & MS_BLOCK_MAPPED ? end_block(play, block) : MS_OK;
}

static ms_status play_step(ms_player *play, uint64_t source)
{
    ms_replay_totals *now = &play->replay.now;
    if (source == MS_STEPS_MODULE) {
        now->calls++;
        MS_TRY(MS_NOTIFY(play, on_call, &play->replay));
    }
    if (source != play->step_key || source == MS_STEPS_NONE)
        return MS_OK;
    now->steps++;
    now->intact_steps += now->time_ns < now->damage.from_ns;
    return MS_NOTIFY(play, on_step, &play->replay);
}

static ms_status play_event(ms_player *play, const ms_event *event, uint32_t tid)
{
    ms_replay_totals *now = &play->replay.now;
    now->time_ns = event->time_ns;
    play->replay.tid = tid;
    MS_TRY(MS_NOTIFY(play, on_time, &play->replay));
    switch (event->kind) {
    case MS_EVENT_ALLOC:
        return play_alloc(play, event, tid);
    case MS_EVENT_FREE:
        return play_free(play, event);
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
    case MS_EVENT_ACTIVITY:
        ms_count_activity(&now->activity, event->fields[0]);
        return MS_OK;
    case MS_EVENT_RESIDENT:
        if (!play->is_finalizing || !now->usage[MS_USAGE_ANONYMOUS]) /* see ms_play_usage */
            ms_take_resident(now, event->fields[0]);
        return MS_OK;
    case MS_EVENT_USAGE:
        return ms_play_usage(play, event);
    case MS_EVENT_BEGIN:
    case MS_EVENT_END:
        return ms_play_span(play, event, tid);
    case MS_EVENT_ACCESS:
        return ms_play_access(play, event, tid);
    case MS_EVENT_LABEL:
        return ms_play_label(play, find_labelled(&play->replay, event->fields[0]), event);
    case MS_EVENT_SNAPSHOT:
        return ms_play_snapshot(play, event);
    case MS_EVENT_RESERVED:
        return ms_play_reserved(play, event);
    case MS_EVENT_SLEEP:
    case MS_EVENT_WAKE:
        return ms_play_sleep(play, event);
    case MS_EVENT_CAPACITY:
        play_capacity(now, event);
        return MS_OK;
    case MS_EVENT_LIMIT:
        ms_pool_numbered(now, event->fields[0])->limit_bytes = event->fields[1];
        return MS_OK;
    case MS_EVENT_FAILURE:
        return ms_play_refusal(play, event);
    case MS_EVENT_RAISED:
        return MS_NOTIFY(play, on_raised, &play->replay);
    case MS_EVENT_REQUEST:
        ms_play_request(play, event);
        return MS_OK;
    case MS_EVENT_ALLOCATOR:
        return ms_play_allocator(play, event);
    case MS_EVENT_MARK:
        return ms_play_mark(play, event);
    case MS_EVENT_KERNEL:
        return ms_play_kernel(play, event);
    case MS_EVENT_DETAIL:
        return ms_play_detail(play, event);
    case MS_EVENT_EXPOSE:
        return ms_play_expose(&play->replay, event->fields[0]);
    case MS_EVENT_WATCH:
        return ms_play_watch(play, event);
    case MS_EVENT_CONTENT:
        return ms_play_content(play, event);
    case MS_EVENT_CHECK:
        return ms_play_check(play, event);
    case MS_EVENT_FOLDED:
        return play->replay.in_checkpoint ? ms_play_folded(play, event) : MS_OK;
    case MS_EVENT_FINALIZING:
        play->is_finalizing = true;
        return MS_NOTIFY(play, on_finalizing, &play->replay);
    default:
        return MS_OK;
    }
}

static ms_status deliver_span(void *state, const ms_span *span)
{
    ms_player *play = state;
    return MS_NOTIFY(play, on_span, &play->replay, span);
}

static ms_status read_names(ms_player *play)
{
    MS_TRY(ms_names_read(&play->replay.names, play->reader, play->store, play->replay.err));
    name_pools(&play->replay);
    return MS_OK;
}

static void close_listeners(const ms_listeners *all)
{
    for (const ms_listener *each = all->first; each < all->end; each++)
        if (each->self && each->observer->on_close)
            each->observer->on_close(each->self);
}

ms_status ms_player_open(const ms_trace *trace, ms_store *store, const ms_listener *listeners,
                         size_t count, ms_player **out, ms_error *err)
{
    ms_listeners all = {.first = listeners, .end = listeners + count};
    ms_player *play = *out = malloc(sizeof *play);
    if (!play) {
        close_listeners(&all);
        return ms_out_of_memory(err);
    }
    *play = (ms_player){
        .replay = {.now = {.damage = trace->damage,
                           .pools = {{.device = "cpu", .layer = "tensor"}},
                           .pool_count = 1},
                   .names = {.has_phases = trace->words[MS_WORD_FLAGS] & MS_FLAG_PYTHON_LAYER},
                   .in_checkpoint = trace->folded_part != 0,
                   .err = err},
        .store = store,
        .listeners = all,
        .step_key = ms_step_key_of(trace),
        .is_window = trace->words[MS_WORD_FLAGS] & MS_FLAG_WINDOW,
        .samples_from_start =
            (trace->words[MS_WORD_FLAGS] & (MS_FLAG_HEAP | MS_FLAG_WINDOW)) == MS_FLAG_HEAP,
        .counts_folded_steps = trace->folded_step_key == ms_step_key_of(trace),
        .spans = {.names = &play->replay.names, .deliver = deliver_span, .self = play, .err = err}};
    /* An observer may look at its pool before a damaged trace has cited it. */
    ms_pool unknown = ms_pool_named((ms_pool_name){0});
    for (size_t i = 1; i < MS_MAX_POOLS; i++)
        play->replay.now.pools[i] = unknown;
    for (const ms_listener *each = all.first; each < all.end; each++) {
        if (!each->self)
            return ms_out_of_memory(err);
        if (each->slots)
            each->slots->column = play->replay.blocks.slots_per_row++;
    }
    if (!ms_combine_listeners(&play->listeners))
        return ms_out_of_memory(err);
    MS_TRY(ms_reader_open(trace, &play->replay.now.damage, &play->reader, err));
    MS_TRY(read_names(play));
    return MS_NOTIFY(play, on_begin, &play->replay);
}

ms_status ms_player_play(ms_player *play, uint64_t until_ns, uint64_t max_events, bool *caught_up,
                         ms_error *err)
{
    play->replay.err = play->spans.err = err;
    MS_TRY(ms_reader_wake(play->reader, err));
    ms_batch batch;
    for (*caught_up = false; max_events && !*caught_up; max_events -= batch.count) {
        size_t wanted = MS_MIN(max_events, (uint64_t)MS_BATCH_EVENTS);
        ms_next_events(play->reader, until_ns, wanted, &batch);
        *caught_up = batch.count < wanted;
        bool prefetches = ms_blocks_need_prefetching(&play->replay.blocks);
        for (size_t i = 0; i < batch.count; i++) {
            if (prefetches)
                ms_blocks_expect(&play->replay.blocks, &batch, i);
            MS_TRY(play_event(play, &batch.events[i], batch.tids[i]));
        }
    }
    ms_reader_rest(play->reader);
    return MS_OK;
}

ms_status ms_player_extend(ms_player *play, bool *goes_on, ms_error *err)
{
    play->replay.err = err;
    size_t folders = play->replay.names.folders.count;
    MS_TRY(ms_reader_wake(play->reader, err));
    MS_TRY(ms_reader_extend(play->reader, err));
    MS_TRY(read_names(play));
    *goes_on = folders == play->replay.names.folders.count; /* they decide what a site is */
    return MS_OK;
}

const ms_replay *ms_player_replay(const ms_player *play)
{
    return &play->replay;
}

void ms_player_close(ms_player *play)
{
    if (!play)
        return;
    ms_reader_close(play->reader);
    ms_names_clear(&play->replay.names);
    ms_blocks_clear(&play->replay.blocks);
    ms_spans_clear(&play->spans);
    ms_map_clear(&play->replay.overtaken);
    ms_waiting_clear(&play->replay.waiting);
    free(play->replay.fresh.items);
    free(play->replay.watches.items);
    close_listeners(&play->listeners);
    free(play->listeners.handlers);
    free(play);
}

static ms_status play_to_end(ms_player *play, ms_error *err)
{
    MS_TRY(ms_player_play(play, UINT64_MAX, UINT64_MAX, &(bool){false}, err));
    MS_TRY(ms_spans_finish(&play->spans));
    play->replay.has_ended = true;
    if (MS_IS_OBSERVED(play, on_unfreed))
        MS_EACH_LIVE_BLOCK (&play->replay.blocks, block)
            MS_TRY(MS_NOTIFY(play, on_unfreed, &play->replay, block));
    return MS_NOTIFY(play, on_end, &play->replay);
}

ms_status ms_replay_all(const ms_trace *trace, ms_store *store, const ms_listener *listeners,
                        size_t count, ms_error *err)
{
    ms_player *play = NULL;
    ms_status status = ms_player_open(trace, store, listeners, count, &play, err);
    if (status == MS_OK)
        status = play_to_end(play, err);
    ms_player_close(play);
    return status;
}

ms_status ms_replay_trace(const ms_trace *trace, ms_store *store, const ms_observer *observer,
                          void *self, ms_error *err)
{
    return ms_replay_all(trace, store, &(ms_listener){.observer = observer, .self = self}, 1, err);
}
