#include "analysis/timeline/bands.h"

#include <stdlib.h>

typedef struct {
    ms_band band;  /* until the scan ends, its bytes are the changes from column to column */
    double weight; /* its mean, plus its share of the peak */
    uint64_t largest_bytes;
    size_t order;
    bool is_unfilled;
    /* Freed since the highest instant of the column that was open, and not yet taken off. */
    uint64_t doubtful_bytes, doubtful_at;
    size_t doubtful_column;
} group;

typedef struct {
    const ms_scan *scan;
    ms_bands *out;
    const ms_timeline *timeline;
    MS_VECTOR(group) groups[MS_GROUPINGS];
    ms_map numbers[MS_GROUPINGS]; /* by key: of groups */
    size_t room;                  /* for how many more groups' columns */
    double positions;
    ms_slots alloc_columns;
} band_builder;

/* The columns whose instants a block has lived through. `to` is not one of them. */
typedef struct {
    size_t from, to;
    bool is_last_doubtful; /* the last is still open, and may yet find a higher instant */
    uint64_t last_at;      /* than this one */
} column_range;

static ms_module module_of(const ms_scan *scan, const ms_block *block)
{
    return ms_name_of(&scan->replay->names, block->setting.module)->module;
}

/* Texts and frames are stored once, so their addresses hold from one scan to the next. */
MS_INLINE uint64_t key_of(const ms_scan *scan, const ms_block *block, ms_band_grouping grouping)
{
    if (grouping == MS_BY_OWNER)
        return (uintptr_t)ms_owner_of(block);
    if (grouping == MS_BY_LINE)
        return ms_name_of(&scan->replay->names, block->stack)->place;
    ms_module module = module_of(scan, block);
    return module.path ? (uintptr_t)module.path * 0x9E3779B97F4A7C15U + (uintptr_t)module.root : 0;
}

static bool make_columns(const band_builder *self, ms_band *band)
{
    return (band->bytes = calloc(ms_most_columns(self->timeline) + 1, sizeof *band->bytes));
}

/* A second scan fills only the bands that the first has picked. */
static bool was_picked(const band_builder *self, ms_band_grouping by, uint64_t key)
{
    for (size_t i = 0; i < self->out->counts[by]; i++)
        if (self->out->bands[by][i].key == key)
            return true;
    return false;
}

MS_COLD static group *add_group(band_builder *self, const ms_block *block, ms_band_grouping by)
{
    group added = {.band = {.key = key_of(self->scan, block, by),
                            .owner = ms_owner_of(block),
                            .module = module_of(self->scan, block),
                            .place = ms_place_of(&self->scan->replay->names, block->stack)},
                   .order = self->groups[by].count};
    if (!MS_PUSH(self->groups[by], added) ||
        !ms_map_put(&self->numbers[by], added.band.key, (uint32_t)added.order + 1))
        return NULL;
    group *last = &self->groups[by].items[added.order];
    return !was_picked(self, by, added.band.key) || make_columns(self, &last->band) ? last : NULL;
}

/* They count in that column, unless it has found a higher instant after them. */
static void settle(const band_builder *self, group *one)
{
    size_t column = one->doubtful_column;
    if (one->doubtful_bytes)
        one->band.bytes[column + (self->timeline->columns[column].at == one->doubtful_at)] -=
            one->doubtful_bytes;
    one->doubtful_bytes = 0;
}

MS_COLD static bool find_room(band_builder *self, group *one)
{
    if ((one->is_unfilled = !self->room))
        return true;
    self->room--;
    return make_columns(self, &one->band);
}

MS_INLINE bool spread(band_builder *self, group *one, const column_range *range, uint64_t bytes)
{
    if (MS_UNLIKELY(!one->band.bytes && !one->is_unfilled) && !find_room(self, one))
        return false;
    if (one->is_unfilled)
        return true;
    one->band.bytes[range->from] += bytes;
    if (MS_UNLIKELY(!range->is_last_doubtful)) {
        one->band.bytes[range->to] -= bytes;
        return true;
    }
    if (MS_UNLIKELY(one->doubtful_column != range->to - 1 || one->doubtful_at != range->last_at)) {
        settle(self, one);
        one->doubtful_column = range->to - 1;
        one->doubtful_at = range->last_at;
    }
    one->doubtful_bytes += bytes;
    return true;
}

static column_range columns_of(const band_builder *self, const ms_block *block, uint64_t start)
{
    const ms_timeline *timeline = self->timeline;
    const ms_replay *replay = self->scan->replay;
    size_t from = start ? *ms_slot(&self->alloc_columns, replay, block) : 0;
    from += timeline->columns[from].at < start;
    if (replay->has_ended)
        return (column_range){from, .to = ms_most_columns(timeline)};
    uint64_t last_at = timeline->columns[timeline->column_count - 1].at;
    bool reaches_last = last_at < self->scan->position;
    return (column_range){from, timeline->column_count - !reaches_last, reaches_last, last_at};
}

static ms_status take_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    band_builder *self = state;
    *ms_slot(&self->alloc_columns, replay, block) = self->timeline->column_count - 1;
    return MS_OK;
}

/* NULL if memory runs out. */
MS_INLINE group *group_of(band_builder *self, const ms_block *block, ms_band_grouping by)
{
    uint32_t number = ms_map_get(&self->numbers[by], key_of(self->scan, block, by));
    return number ? &self->groups[by].items[number - 1] : add_group(self, block, by);
}

MS_INLINE bool count_in_group(band_builder *self, group *one, const ms_block *block, double share,
                              const column_range *range)
{
    one->weight += share * (double)block->size_bytes;
    if (MS_UNLIKELY(block->size_bytes > one->largest_bytes))
        one->largest_bytes = block->size_bytes;
    return range->from >= range->to || spread(self, one, range, block->size_bytes);
}

MS_INLINE bool count_in_categories(band_builder *self, const ms_block *block,
                                   const column_range *range)
{
    group *categories = self->groups[MS_BY_CATEGORY].items;
    return range->from >= range->to ||
           (spread(self, &categories[block->category], range,
                   block->size_bytes - block->weight_bytes) &&
            (!block->weight_bytes ||
             spread(self, &categories[MS_CATEGORY_WEIGHT], range, block->weight_bytes)));
}

/* Only now are its category and its labels final. */
static ms_status take_end(void *state, const ms_replay *replay, const ms_block *block)
{
    band_builder *self = state;
    group *owner = group_of(self, block, MS_BY_OWNER),
          *module = group_of(self, block, MS_BY_MODULE), *line = group_of(self, block, MS_BY_LINE);
    uint64_t start = ms_alloc_position(self->scan, block);
    double share = (double)(ms_end_position(self->scan) - start) / self->positions +
                   ms_was_at_peak(self->scan, block);
    column_range range = columns_of(self, block, start);
    return owner && module && line && count_in_categories(self, block, &range) &&
                   count_in_group(self, owner, block, share, &range) &&
                   count_in_group(self, module, block, share, &range) &&
                   count_in_group(self, line, block, share, &range)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status begin(void *state, const ms_replay *replay)
{
    band_builder *self = state;
    self->positions = (double)(ms_pool_changes(self->scan->totals) + 1);
    self->room = self->out->counts[MS_BY_CATEGORY] ? 0 : self->out->most_groups;
    bool ok = MS_EXTEND(self->groups[MS_BY_CATEGORY], MS_CATEGORIES);
    for (ms_category i = 0; ok && i < MS_CATEGORIES; i++) {
        ms_band *band = &self->groups[MS_BY_CATEGORY].items[i].band;
        *band = (ms_band){.key = i, .category = i};
        ok = make_columns(self, band);
    }
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}

static int by_weight(const void *left, const void *right)
{
    const group *a = left, *b = right;
    int order =
        MS_ORDER(b->weight + (double)b->largest_bytes, a->weight + (double)a->largest_bytes);
    return order ? order : MS_ORDER(a->order, b->order);
}

static bool add_up(const band_builder *self, group *one, ms_band *band)
{
    size_t count = self->timeline->column_count;
    settle(self, one);
    *band = one->band;
    if (!(band->bytes = ms_arena_alloc(self->scan->arena, count, sizeof *band->bytes)))
        return false;
    for (size_t i = 0; one->band.bytes && i < count; i++)
        band->bytes[i] = one->band.bytes[i] + (i ? band->bytes[i - 1] : 0);
    return true;
}

static ms_status pick(void *state, const ms_replay *replay)
{
    band_builder *self = state;
    ms_bands *out = self->out;
    out->is_unfilled = false;
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++) {
        size_t count = self->groups[by].count;
        if (by != MS_BY_CATEGORY) {
            MS_SORT(self->groups[by], by_weight);
            count = MS_MIN(count, by == MS_BY_LINE ? out->limit : out->limit / 2);
        }
        bool ok = (out->bands[by] = ms_arena_alloc(self->scan->arena, count, sizeof(ms_band)));
        for (size_t i = 0; ok && i < count; i++) {
            out->is_unfilled |= self->groups[by].items[i].is_unfilled;
            ok = add_up(self, &self->groups[by].items[i], &out->bands[by][i]);
        }
        if (!ok)
            return ms_out_of_memory(replay->err);
        out->counts[by] = count;
    }
    return MS_OK;
}

static void clear(void *state)
{
    band_builder *self = state;
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++) {
        for (size_t i = 0; i < self->groups[by].count; i++)
            free(self->groups[by].items[i].band.bytes);
        free(self->groups[by].items);
        ms_map_clear(&self->numbers[by]);
    }
}

ms_listener ms_listen_for_bands(const ms_scan *scan, ms_bands *bands, const ms_timeline *timeline)
{
    static const ms_observer observer = {.on_begin = begin,
                                         .on_alloc = take_alloc,
                                         .on_free = take_end,
                                         .on_unfreed = take_end,
                                         .on_end = pick,
                                         .on_close = clear};
    band_builder self = {.scan = scan, .out = bands, .timeline = timeline};
    ms_listener listener = ms_scan_listener(scan, &observer, &self, sizeof self);
    listener.slots = listener.self ? &((band_builder *)listener.self)->alloc_columns : NULL;
    return listener;
}
