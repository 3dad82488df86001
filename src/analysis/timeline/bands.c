#include "analysis/timeline/bands.h"

#include <stdlib.h>

typedef struct {
    ms_band band;
    double bytes; /* its mean, plus its share of the peak */
    uint64_t largest_bytes;
    size_t order;
} candidate;

typedef struct {
    const ms_scan *scan;
    ms_bands *out;
    const ms_timeline *timeline;
    size_t next_column; /* the first whose instant is yet to come */
    MS_VECTOR(candidate) candidates[MS_GROUPINGS];
    ms_map numbers[MS_GROUPINGS]; /* by key: of candidates, and then of bands */
} band_builder;

static ms_module module_of(const ms_scan *scan, const ms_block *block)
{
    return ms_name_of(&scan->replay->names, block->setting.module)->module;
}

/* Texts and frames are stored once, so their addresses hold from one scan to the next. */
static uint64_t key_of(const ms_scan *scan, const ms_block *block, ms_band_grouping grouping)
{
    if (grouping == MS_BY_CATEGORY)
        return block->category;
    if (grouping == MS_BY_OWNER)
        return (uintptr_t)ms_owner_of(block);
    if (grouping == MS_BY_LINE)
        return ms_name_of(&scan->replay->names, block->stack)->place;
    ms_module module = module_of(scan, block);
    return module.path ? (uintptr_t)module.path * 0x9E3779B97F4A7C15U + (uintptr_t)module.root : 0;
}

static ms_status weigh(void *state, const ms_replay *replay, const ms_block *block)
{
    band_builder *self = state;
    double share = (double)(ms_end_position(self->scan) - ms_alloc_position(self->scan, block)) /
                       (double)(ms_pool_changes(self->scan->totals) + 1) +
                   ms_was_at_peak(self->scan, block);
    for (ms_band_grouping by = MS_BY_OWNER; by < MS_GROUPINGS; by++) {
        uint64_t key = key_of(self->scan, block, by);
        uint32_t number = ms_map_get(&self->numbers[by], key);
        if (!number) {
            candidate added = {.band = {.key = key,
                                        .owner = ms_owner_of(block),
                                        .module = module_of(self->scan, block),
                                        .place = ms_place_of(&replay->names, block->stack)},
                               .order = self->candidates[by].count};
            number = (uint32_t)added.order + 1;
            if (!MS_PUSH(self->candidates[by], added) ||
                !ms_map_put(&self->numbers[by], key, number))
                return ms_out_of_memory(replay->err);
        }
        candidate *group = &self->candidates[by].items[number - 1];
        group->bytes += share * (double)block->size_bytes;
        group->largest_bytes = MS_MAX(group->largest_bytes, block->size_bytes);
    }
    return MS_OK;
}

static int by_weight(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    int order = MS_ORDER(b->bytes + (double)b->largest_bytes, a->bytes + (double)a->largest_bytes);
    return order ? order : MS_ORDER(a->order, b->order);
}

static ms_status pick(void *state, const ms_replay *replay)
{
    band_builder *self = state;
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++) {
        size_t limit = by == MS_BY_LINE ? self->out->limit : self->out->limit / 2;
        size_t count =
            by == MS_BY_CATEGORY ? MS_CATEGORIES : MS_MIN(self->candidates[by].count, limit);
        ms_band *bands = self->out->bands[by] =
            ms_arena_alloc(self->scan->arena, count, sizeof *bands);
        if (!bands)
            return ms_out_of_memory(replay->err);
        MS_SORT(self->candidates[by], by_weight);
        for (size_t i = 0; i < count; i++)
            bands[i] = by == MS_BY_CATEGORY ? (ms_band){.key = i, .category = (ms_category)i}
                                            : self->candidates[by].items[i].band;
        self->out->counts[by] = count;
    }
    return MS_OK;
}

static ms_status make_room(void *state, const ms_replay *replay)
{
    band_builder *self = state;
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++)
        for (size_t i = 0; i < self->out->counts[by]; i++) {
            ms_band *band = &self->out->bands[by][i];
            band->bytes = ms_arena_alloc(self->scan->arena, self->timeline->column_count + 1,
                                         sizeof *band->bytes);
            if (!band->bytes || !ms_map_put(&self->numbers[by], band->key, (uint32_t)i + 1))
                return ms_out_of_memory(replay->err);
        }
    return MS_OK;
}

/* Until the scan ends, a band holds the changes from column to column. */
static void add(ms_band *band, size_t from, size_t to, uint64_t bytes)
{
    band->bytes[from] += bytes;
    band->bytes[to] -= bytes;
}

static ms_status spread(void *state, const ms_replay *replay, const ms_block *block)
{
    band_builder *self = state;
    (void)replay;
    const ms_column *columns = self->timeline->columns;
    while (self->next_column < self->timeline->column_count &&
           columns[self->next_column].at < ms_end_position(self->scan))
        self->next_column++;
    size_t from = 0, to = self->next_column;
    uint64_t start = ms_alloc_position(self->scan, block);
    if (!to || columns[to - 1].at < start)
        return MS_OK;
    for (size_t high = to - 1; from < high;) {
        size_t middle = (from + high) / 2;
        if (columns[middle].at < start)
            from = middle + 1;
        else
            high = middle;
    }
    uint64_t bytes[MS_CATEGORIES] = {0};
    ms_add_to_categories(bytes, block);
    for (size_t i = 0; i < MS_CATEGORIES; i++)
        add(&self->out->bands[MS_BY_CATEGORY][i], from, to, bytes[i]);
    for (ms_band_grouping by = MS_BY_OWNER; by < MS_GROUPINGS; by++) {
        uint32_t number = ms_map_get(&self->numbers[by], key_of(self->scan, block, by));
        if (number)
            add(&self->out->bands[by][number - 1], from, to, block->size_bytes);
    }
    return MS_OK;
}

static ms_status add_up(void *state, const ms_replay *replay)
{
    band_builder *self = state;
    (void)replay;
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++)
        for (size_t i = 0; i < self->out->counts[by]; i++)
            for (size_t column = 1; column < self->timeline->column_count; column++)
                self->out->bands[by][i].bytes[column] += self->out->bands[by][i].bytes[column - 1];
    return MS_OK;
}

static void clear(void *state)
{
    band_builder *self = state;
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++) {
        free(self->candidates[by].items);
        ms_map_clear(&self->numbers[by]);
    }
}

ms_listener ms_listen_to_pick_bands(const ms_scan *scan, ms_bands *bands)
{
    static const ms_observer observer = {
        .on_free = weigh, .on_unfreed = weigh, .on_end = pick, .on_close = clear};
    band_builder self = {.scan = scan, .out = bands};
    return ms_scan_listener(scan, &observer, &self, sizeof self);
}

ms_listener ms_listen_to_fill_bands(const ms_scan *scan, ms_bands *bands,
                                    const ms_timeline *timeline)
{
    static const ms_observer observer = {.on_begin = make_room,
                                         .on_free = spread,
                                         .on_unfreed = spread,
                                         .on_end = add_up,
                                         .on_close = clear};
    band_builder self = {.scan = scan, .out = bands, .timeline = timeline};
    return ms_scan_listener(scan, &observer, &self, sizeof self);
}
