#include "model/replay.h"

#include "model/checkpoint.h"

#include <stdlib.h>

/* An expandable segment grows by many pieces at once. */
enum { MAX_FRESH_BLOCKS = 1 << 16, PAGE_SLACK_BYTES = 2 << 20 };

typedef struct ms_player {
    ms_replay replay;
    ms_reader *reader;
    ms_store *store;
    const ms_observer *observer;
    void *self;
    ms_step_source step_source;
    ms_spans spans;                                    /* kept only for an observer of them */
    bool counts_folded_steps;                          /* the checkpoint's are of that source too */
    ms_block *latest;                                  /* allocated last */
    uint64_t shown[MS_MAX_POOLS][MS_POOL_FIRST_TOTAL]; /* by a checkpoint's next snapshot */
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

/* One that is cited but not defined, after damage or in a running job, is nameless. */
static ms_pool *pool_numbered(ms_progress *now, uint64_t number)
{
    number = MS_MIN(number, (uint64_t)MS_MAX_POOLS - 1);
    for (; MS_UNLIKELY(now->pool_count <= number); now->pool_count++)
        now->pools[now->pool_count] = ms_pool_named((ms_pool_name){0});
    return &now->pools[number];
}

static uint8_t number_of(ms_progress *now, uint64_t cited)
{
    return (uint8_t)(pool_numbered(now, cited) - now->pools);
}

static void name_pools(ms_replay *replay)
{
    for (size_t i = replay->now.pool_count; i < replay->names.pools.count; i++) {
        ms_pool *pool = pool_numbered(&replay->now, i);
        *pool = ms_pool_named(replay->names.pools.items[i]);
        if (pool->kind == MS_LAYER_TENSOR)
            replay->blocks.device_pools[replay->blocks.device_pool_count++] = (uint8_t)i;
    }
}

static ms_status end_block(player *play, ms_block *block)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = &replay->now.pools[block->pool];
    pool->frees++;
    pool->live_bytes -= block->size_bytes;
    pool->live_blocks--;
    if (play->observer->on_span && pool->kind == MS_LAYER_TENSOR)
        ms_spans_add_bytes(&play->spans, replay->tid, 0 - block->size_bytes);
    if (MS_UNLIKELY(block->is_segment)) { /* empty_cache() reports nothing itself */
        ms_pool *cache = &replay->now.pools[block->segment_of];
        if (cache->kind == MS_LAYER_TENSOR)
            cache->reserved_bytes -= MS_MIN(block->size_bytes, cache->reserved_bytes);
    }
    MS_TRY(NOTIFY(play, on_free, replay, block));
    return ms_blocks_remove(&replay->blocks, block) ? MS_OK : ms_out_of_memory(replay->err);
}

ms_category ms_first_category(const ms_shape *shape, const ms_pool *pool, uint8_t flags)
{
    if (flags & MS_BLOCK_FILE)
        return MS_CATEGORY_MAPPED_FILE;
    return shape->setting.module && pool->kind == MS_LAYER_TENSOR ? MS_CATEGORY_ACTIVATION
                                                                  : MS_CATEGORY_OTHER;
}

/* A segment is made just before the block that needs it, by the same thread. */
MS_COLD static bool follow_driver(player *play, const ms_pool *pool, const ms_block *block)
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

static ms_status play_reserved(player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = pool_numbered(&replay->now, event->fields[0]);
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
        MS_TRY(NOTIFY(play, on_segment, replay, block));
    }
    return MS_OK;
}

static void play_capacity(ms_progress *now, const ms_event *event)
{
    const ms_pool *cited = pool_numbered(now, event->fields[0]);
    ms_capacity capacity = {.total_bytes = event->fields[2],
                            .free_bytes = MS_MIN(event->fields[1], event->fields[2]),
                            .taken_bytes = ms_taken_bytes(now->pools, now->pool_count, cited)};
    for (size_t i = 0; i < now->pool_count; i++)
        if (ms_same_device(&now->pools[i], cited))
            now->pools[i].capacity = capacity;
}

static ms_status play_alloc(player *play, const ms_event *event, uint32_t tid)
{
    ms_replay *replay = &play->replay;
    ms_progress *now = &replay->now;
    const ms_shape *shape = event->shape;
    ms_pool *pool = pool_numbered(now, shape->flags >> MS_BLOCK_POOL_SHIFT);
    uint8_t number = (uint8_t)(pool - now->pools);
    uint8_t flags =
        (uint8_t)(number ? shape->flags & ~(MS_BLOCK_MAPPED | MS_BLOCK_FILE) : shape->flags);
    ms_block *block = ms_blocks_find(&replay->blocks, number, event->fields[0]);
    if (MS_UNLIKELY(block)) {
        if (shape->flags & MS_BLOCK_EARLIER)
            return MS_OK; /* another thread made it as the census began */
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
                    .pool = number,
                    .flags = flags,
                    .category = (uint8_t)ms_first_category(shape, pool, flags)});
    if (!block || (MS_UNLIKELY(pool->kind == MS_LAYER_DRIVER || play->replay.fresh.count) &&
                   !follow_driver(play, pool, block)))
        return ms_out_of_memory(replay->err);
    if (!(shape->flags & MS_BLOCK_EARLIER)) {
        pool->allocs++;
        pool->allocated_bytes += block->size_bytes;
    } else {
        pool->earlier_bytes += block->size_bytes;
    }
    pool->live_blocks++;
    if (play->observer->on_span && pool->kind == MS_LAYER_TENSOR)
        ms_spans_add_bytes(&play->spans, tid, block->size_bytes);
    pool->live_bytes += block->size_bytes;
    if (pool->live_bytes > pool->peak_bytes) {
        pool->peak_bytes = pool->live_bytes;
        pool->peak_ns = block->alloc_ns;
        pool->peak_step = block->step;
        pool->peak_block = block->id;
    }
    return NOTIFY(play, on_alloc, replay, block);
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

static ms_status play_free(player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    ms_pool *pool = pool_numbered(&replay->now, event->fields[1]);
    ms_block *block =
        ms_blocks_find(&replay->blocks, (unsigned)(pool - replay->now.pools), event->fields[0]);
    if (MS_UNLIKELY(!block) && pool->kind != MS_LAYER_CUSTOM &&
        strcmp(pool->device, "unknown") == 0)
        block = find_on_any_device(replay, pool->kind, event->fields[0]);
    if (MS_LIKELY(block))
        return end_block(play, block);
    pool->frees++;
    pool->unmatched_frees++;
    return NOTIFY(play, on_unmatched_free, replay, (unsigned)(pool - replay->now.pools),
                  event->fields[0]);
}

static ms_status play_unmap(player *play, uint64_t address)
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

static ms_status play_label(player *play, ms_block *block, const ms_event *event)
{
    if (!block || event->fields[1] >= MS_LABEL_LEVELS)
        return MS_OK;
    ms_labels labels = block->labels ? *block->labels : (ms_labels){0};
    labels.levels[event->fields[1]] = ms_name_of(&play->replay.names, event->fields[2])->text;
    block->labels = ms_store_labels(play->store, labels);
    return block->labels ? MS_OK : ms_out_of_memory(play->replay.err);
}

static ms_status deliver_span(void *state, const ms_span *span)
{
    player *play = state;
    return NOTIFY(play, on_span, &play->replay, span);
}

static ms_status play_span(player *play, const ms_event *event, uint32_t tid)
{
    ms_progress *now = &play->replay.now;
    if (event->fields[0] >= MS_SPAN_KINDS)
        return MS_OK;
    now->spans[event->fields[0]] += event->kind == MS_EVENT_BEGIN;
    if (event->kind == MS_EVENT_BEGIN && event->fields[0] == MS_SPAN_OPERATOR)
        MS_TRY(NOTIFY(play, on_operator, &play->replay,
                      &(ms_span){.tid = tid,
                                 .definition = (uint32_t)event->fields[1],
                                 .stack = (uint32_t)event->fields[2],
                                 .step = now->steps + 1,
                                 .start_ns = event->time_ns}));
    return play->observer->on_span ? ms_spans_take(&play->spans, event, tid, now->steps + 1)
                                   : MS_OK;
}

static ms_status play_access(player *play, const ms_event *event, uint32_t tid)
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
    MS_TRY(NOTIFY(play, on_access, replay, &access));
    return play->observer->on_span ? ms_spans_add_access(&play->spans, tid, access) : MS_OK;
}

static ms_status play_expose(ms_replay *replay, uint64_t address)
{
    ms_block *block = ms_blocks_find_storage(&replay->blocks, address);
    if (block)
        block->is_exposed = true;
    return MS_OK;
}

static void take_resident(ms_progress *now, uint64_t bytes)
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

static void swap_shown(player *play)
{
    for (size_t pool = 0; play->replay.in_checkpoint && pool < play->replay.now.pool_count; pool++)
        for (size_t i = 0; i < MS_POOL_FIRST_TOTAL; i++) {
            uint64_t own = ms_member_get(ms_pool_members, i, &play->replay.now.pools[pool]);
            ms_member_set(ms_pool_members, i, &play->replay.now.pools[pool], play->shown[pool][i]);
            play->shown[pool][i] = own;
        }
}

static ms_status play_snapshot(player *play, const ms_event *event)
{
    const char *name = ms_name_of(&play->replay.names, event->fields[0])->text;
    play->replay.now.snapshots++;
    take_resident(&play->replay.now, event->fields[1]);
    swap_shown(play);
    ms_status status = NOTIFY(play, on_snapshot, &play->replay, name ? name : "");
    swap_shown(play);
    return status;
}

static ms_status play_refusal(player *play, const ms_event *event)
{
    ms_refusal refusal = {.pool = number_of(&play->replay.now, event->fields[0]),
                          .requested_bytes = event->fields[1],
                          .stack = (uint32_t)event->fields[2],
                          .tid = play->replay.tid,
                          .expandable = event->fields[3] & MS_FAILURE_EXPANDABLE,
                          .is_final = event->fields[3] & MS_FAILURE_FINAL};
    play->replay.now.failures++;
    return NOTIFY(play, on_refusal, &play->replay, &refusal);
}

static ms_status play_mark(player *play, const ms_event *event)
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
    return NOTIFY(play, on_mark, &play->replay, &mark);
}

static ms_status play_kernel(player *play, const ms_event *event)
{
    ms_kernel kernel = {.device = pool_numbered(&play->replay.now, event->fields[0])->device,
                        .name = ms_name_of(&play->replay.names, event->fields[1])->text,
                        .stream = event->fields[2],
                        .stack = (uint32_t)event->fields[3],
                        .tid = play->replay.tid};
    play->replay.now.kernels++;
    return NOTIFY(play, on_kernel, &play->replay, &kernel);
}

static ms_status end_watch(player *play, ms_watch *watch, ms_watch_ending ending)
{
    MS_TRY(NOTIFY(play, on_watch, &play->replay, watch, ending));
    *watch = (ms_watch){.has_ended = true};
    return MS_OK;
}

static ms_status play_watch(player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    uint64_t slot = event->fields[0];
    ms_watch *watch = ms_watch_in(&replay->watches, slot);
    if (watch)
        MS_TRY(end_watch(play, watch,
                         event->fields[2] == MS_WATCH_FREED ? MS_WATCH_FREED : MS_WATCH_STOPPED));
    const ms_watched *what = ms_name_of(&replay->names, event->fields[1])->watched;
    ms_block *block = NULL;
    if (!what || slot >= MS_MAX_WATCHES)
        return MS_OK;
    if (!MS_EXTEND(replay->watches, slot + 1) ||
        (event->fields[2] && !ms_blocks_find_around(&replay->blocks, event->fields[2], &block)))
        return ms_out_of_memory(replay->err);
    replay->watches.items[slot] =
        (ms_watch){.what = what,
                   .block = block ? block->id : 0,
                   .block_row = block ? (uint32_t)(block - replay->blocks.rows.items) : 0};
    replay->now.watches++;
    return NOTIFY(play, on_watch, replay, &replay->watches.items[slot], MS_WATCH_OPEN);
}

/* If the start of its watch went with old detail or with damage, it is still a change. */
static ms_status play_content(player *play, const ms_event *event)
{
    ms_watches *watches = &play->replay.watches;
    uint64_t slot = (event->fields[0] >> MS_CONTENT_SLOT_SHIFT) % MS_MAX_WATCHES;
    bool is_lost =
        slot >= watches->count || (!watches->items[slot].what && !watches->items[slot].has_ended);
    if (is_lost)
        MS_TRY(play_watch(
            play, &(ms_event){.kind = MS_EVENT_WATCH,
                              .fields = {slot, event->fields[0] >> MS_CONTENT_DEFINITION_SHIFT}}));
    ms_watch *watch = ms_watch_in(watches, slot);
    if (watch) {
        ms_watch_take_content(watch, event);
        watch->readings += is_lost;
    }
    return MS_OK;
}

static ms_status play_check(player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    if (!play->observer->on_check)
        return MS_OK;
    for (size_t i = 0; i < replay->watches.count; i++)
        if (ms_watch_has_lost_block(&replay->watches.items[i], &replay->blocks))
            MS_TRY(end_watch(play, &replay->watches.items[i], MS_WATCH_FREED));
    ms_reading check = {.moment = (ms_check_moment)(event->fields[0] % MS_CHECK_MOMENTS),
                        .call = event->fields[0] / MS_CHECK_MOMENTS,
                        .op = ms_name_of(&replay->names, event->fields[1])->op,
                        .stack = (uint32_t)event->fields[2],
                        .forward_stack = (uint32_t)event->fields[3]};
    MS_TRY(NOTIFY(play, on_check, replay, &check));
    for (size_t i = 0; i < replay->watches.count; i++)
        replay->watches.items[i].is_new = false;
    return MS_OK;
}

static void skip(player *play, const uint64_t *fields)
{
    ms_progress *now = &play->replay.now;
    uint64_t steps = play->counts_folded_steps ? fields[2] : 0;
    /* Counts that no job reaches would make ids wrap round to 0, which marks an unused row. */
    if ((now->last_block | now->steps | now->calls | fields[1] | fields[2] | fields[3]) >> 48)
        return;
    now->last_block += fields[1];
    now->steps += steps;
    now->intact_steps += now->time_ns < now->damage.from_ns ? steps : 0;
    now->calls += fields[3];
}

static void end_checkpoint(ms_replay *replay, uint64_t first_fresh, uint64_t failures_left_out)
{
    size_t kept = 0;
    for (size_t i = 0; first_fresh && i < replay->fresh.count; i++)
        if (replay->fresh.items[i].id >= first_fresh)
            replay->fresh.items[kept++] = replay->fresh.items[i];
    replay->fresh.count = kept;
    replay->in_checkpoint = false;
    replay->now.folded.until_ns = replay->now.time_ns;
    replay->now.folded.last_block = replay->now.last_block;
    replay->now.folded.steps = replay->now.steps;
    replay->now.folded.failures_left_out = failures_left_out;
}

MS_COLD static ms_status play_folded(player *play, const ms_event *event)
{
    ms_replay *replay = &play->replay;
    ms_progress *now = &replay->now;
    const uint64_t *fields = event->fields;
    switch (fields[0]) {
    case MS_FOLDED_SKIP:
        skip(play, fields);
        return MS_OK;
    case MS_FOLDED_BLOCK:
        if (!play->latest || !play->latest->id || play->latest->is_segment)
            return MS_OK;
        ms_member_set(ms_block_members, fields[1], play->latest, fields[2]);
        return play->latest->is_segment ? NOTIFY(play, on_segment, replay, play->latest) : MS_OK;
    case MS_FOLDED_LABEL:
        return play_label(play, play->latest, event);
    case MS_FOLDED_TOTAL:
        ms_member_set(ms_total_members, fields[1], now, fields[2]);
        return MS_OK;
    case MS_FOLDED_POOL:
        if (fields[1] < MS_POOL_FIRST_TOTAL)
            play->shown[number_of(now, fields[3])][fields[1]] = fields[2];
        else
            ms_member_set(ms_pool_members, fields[1], pool_numbered(now, fields[3]), fields[2]);
        return MS_OK;
    case MS_FOLDED_STRIDE:
        now->folded.step_stride = play->counts_folded_steps ? (uint32_t)fields[1] : 0;
        return MS_OK;
    case MS_FOLDED_DAMAGE:
        ms_damage_add(&now->damage, fields[1], fields[2]);
        now->damage.cut |= fields[3] != 0;
        return MS_OK;
    case MS_FOLDED_OVERTAKEN:
        return !(uint32_t)fields[2] ||
                       ms_map_put(&replay->overtaken, fields[1], (uint32_t)fields[2])
                   ? MS_OK
                   : ms_out_of_memory(replay->err);
    case MS_FOLDED_END:
        end_checkpoint(replay, fields[1], fields[2]);
        return MS_OK;
    default:
        return NOTIFY(play, on_memo, replay, fields);
    }
}

static ms_status play_event(player *play, const ms_event *event, uint32_t tid)
{
    ms_progress *now = &play->replay.now;
    now->time_ns = event->time_ns;
    play->replay.tid = tid;
    MS_TRY(NOTIFY(play, on_time, &play->replay));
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
    case MS_EVENT_RESIDENT:
        take_resident(now, event->fields[0]);
        return MS_OK;
    case MS_EVENT_BEGIN:
    case MS_EVENT_END:
        return play_span(play, event, tid);
    case MS_EVENT_ACCESS:
        return play_access(play, event, tid);
    case MS_EVENT_LABEL:
        return play_label(play, ms_blocks_find_storage(&play->replay.blocks, event->fields[0]),
                          event);
    case MS_EVENT_SNAPSHOT:
        return play_snapshot(play, event);
    case MS_EVENT_RESERVED:
        return play_reserved(play, event);
    case MS_EVENT_CAPACITY:
        play_capacity(now, event);
        return MS_OK;
    case MS_EVENT_LIMIT:
        pool_numbered(now, event->fields[0])->limit_bytes = event->fields[1];
        return MS_OK;
    case MS_EVENT_FAILURE:
        return play_refusal(play, event);
    case MS_EVENT_MARK:
        return play_mark(play, event);
    case MS_EVENT_KERNEL:
        return play_kernel(play, event);
    case MS_EVENT_EXPOSE:
        return play_expose(&play->replay, event->fields[0]);
    case MS_EVENT_WATCH:
        return play_watch(play, event);
    case MS_EVENT_CONTENT:
        return play_content(play, event);
    case MS_EVENT_CHECK:
        return play_check(play, event);
    case MS_EVENT_FOLDED:
        return play->replay.in_checkpoint ? play_folded(play, event) : MS_OK;
    case MS_EVENT_FINALIZING:
        return NOTIFY(play, on_finalizing, &play->replay);
    default:
        return MS_OK;
    }
}

static ms_status read_names(player *play)
{
    MS_TRY(ms_names_read(&play->replay.names, play->reader, play->store, play->replay.err));
    name_pools(&play->replay);
    return MS_OK;
}

ms_status ms_player_open(const ms_trace *trace, ms_store *store, const ms_observer *observer,
                         void *self, ms_player **out, ms_error *err)
{
    player *play = *out = malloc(sizeof *play);
    if (!play)
        return ms_out_of_memory(err);
    *play = (player){
        .replay = {.now = {.damage = trace->damage,
                           .pools = {{.device = "cpu", .layer = "tensor"}},
                           .pool_count = 1},
                   .in_checkpoint = trace->folded_part != 0,
                   .err = err},
        .store = store,
        .observer = observer,
        .self = self,
        .step_source = ms_step_source_of(trace),
        .counts_folded_steps = trace->folded_source == ms_step_source_of(trace),
        .spans = {.names = &play->replay.names, .deliver = deliver_span, .self = play, .err = err}};
    MS_TRY(ms_reader_open(trace, &play->replay.now.damage, &play->reader, err));
    MS_TRY(read_names(play));
    return NOTIFY(play, on_begin, &play->replay);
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
        ms_blocks_expect(&play->replay.blocks, &batch);
        for (size_t i = 0; i < batch.count; i++)
            MS_TRY(play_event(play, &batch.events[i], batch.tids[i]));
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
    free(play->replay.fresh.items);
    free(play->replay.watches.items);
    free(play);
}

ms_status ms_replay_trace(const ms_trace *trace, ms_store *store, const ms_observer *observer,
                          void *self, ms_error *err)
{
    player *play = NULL;
    ms_status status = ms_player_open(trace, store, observer, self, &play, err);
    if (status == MS_OK)
        status = ms_player_play(play, UINT64_MAX, UINT64_MAX, &(bool){false}, err);
    if (status == MS_OK)
        status = ms_spans_finish(&play->spans);
    if (status == MS_OK)
        status = NOTIFY(play, on_end, &play->replay);
    ms_player_close(play);
    return status;
}
