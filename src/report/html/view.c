/* One pool of one process in detail: all that the page shows beneath its findings. */
#include "analysis/peak/flame.h"
#include "analysis/peak/owners.h"
#include "analysis/timeline/addresses.h"
#include "analysis/timeline/bands.h"
#include "analysis/timeline/lifetimes.h"
#include "analysis/timeline/line_totals.h"
#include "report/common/fields.h"
#include "report/html/page.h"

#include <inttypes.h>
#include <stdlib.h>

/* The most of each that a view has, at full detail. */
enum {
    COLUMNS = 2400,
    BANDS = 48,
    LINES = 1000,
    FLAME_NODES = 4000,
    STEP_BLOCKS = 20000,
    EXTENTS = 2000,
    OWNERS = 1000,
};
enum { MAX_GROUPS = 1024 }; /* their columns take 20 to 77 KB each, at full detail */
enum { MIN_BANDS = 16, MAX_MARKS = 300, MAX_LABELS = 200, MAX_FAILURES = 100, MAX_MAPS = 3 };

typedef struct ms_view {
    ms_page *page;
    ms_json *json;
    const ms_peak *peak;
    size_t coarseness;
    ms_arena arena;
    const ms_failure *failure; /* the pool's last failure, or NULL */
    uint64_t wanted_steps[MS_HTML_MAX_STEPS + 2];
    ms_scan scan;
    bool has_listened;
    ms_timeline timeline;
    ms_bands bands;
    ms_line_totals_table line_totals;
    ms_flame flame;
    ms_lifetimes lifetimes;
    ms_address_map maps[MAX_MAPS];
    size_t map_count;
} view;

static bool failed_here(const view *self, const ms_failure *failure)
{
    return ms_is_pool_of(self->peak, failure->moment.process, &failure->moment.pool);
}

/* An address map needs segments. Blocks that come straight from malloc or a driver have none. */
static void plan_maps(view *self)
{
    const ms_pool *pool = self->peak->pool;
    const ms_replay_totals *totals = &self->peak->process->totals;
    const ms_layer_traits *layer = ms_traits_of_layer(pool->kind);
    if (pool == &totals->pools[MS_POOL_CPU] || !layer->is_exact ||
        ms_layer_contains_others(pool->kind) || (layer->is_direct && !pool->has_reserved))
        return;
    if (self->failure)
        self->maps[self->map_count++] = (ms_address_map){
            .occasion = MS_AT_FAILURE, .failure_ns = self->failure->moment.time_ns};
    self->maps[self->map_count++].occasion = MS_AT_PEAK;
    self->maps[self->map_count++].occasion = MS_AT_LAST_STEP;
}

ms_view *ms_view_create(ms_page *page, const ms_peak *peak, size_t coarseness)
{
    view *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (view){.page = page,
                   .json = &page->json,
                   .peak = peak,
                   .coarseness = coarseness,
                   .wanted_steps = {peak->pool->peak_step},
                   .scan = {.run = page->run,
                            .process = peak->process,
                            .totals = peak->pool,
                            .arena = &self->arena},
                   .timeline.resolution = COLUMNS / coarseness,
                   .bands = {.limit = MS_MAX(BANDS / coarseness, (size_t)MIN_BANDS),
                             .most_groups = MAX_GROUPS},
                   .flame.limit = FLAME_NODES / coarseness,
                   .lifetimes = {self->wanted_steps, 1, .max_blocks = STEP_BLOCKS / coarseness}};
    for (size_t i = 0; i < page->found.oom.failure_count; i++)
        if (failed_here(self, &page->found.oom.failures[i]))
            self->failure = &page->found.oom.failures[i];
    if (self->failure)
        self->wanted_steps[self->lifetimes.wanted_count++] = self->failure->moment.step;
    for (size_t i = 0; i < page->options->step_count; i++)
        self->wanted_steps[self->lifetimes.wanted_count++] = page->options->steps[i];
    plan_maps(self);
    for (size_t i = 0; i < self->map_count; i++)
        self->maps[i].limit = EXTENTS / coarseness;
    return self;
}

void ms_view_destroy(ms_view *self)
{
    if (self)
        ms_arena_clear(&self->arena);
    free(self);
}

bool ms_listen_for_view(ms_view *self, ms_listener_list *list)
{
    ms_scan *scan = &self->scan;
    bool ok = MS_PUSH(*list, ms_listen_for_positions(scan)) &&
              MS_PUSH(*list, ms_listen_for_timeline(scan, &self->timeline)) &&
              MS_PUSH(*list, ms_listen_for_bands(scan, &self->bands, &self->timeline));
    if (self->has_listened) /* only bands are missing */
        return ok;
    self->has_listened = true;
    ok = ok && MS_PUSH(*list, ms_listen_for_line_totals(scan, &self->line_totals)) &&
         MS_PUSH(*list, ms_listen_for_flame(scan, &self->flame)) &&
         MS_PUSH(*list, ms_listen_for_lifetimes(scan, &self->lifetimes));
    for (size_t i = 0; ok && i < self->map_count; i++)
        ok = MS_PUSH(*list, ms_listen_for_addresses(scan, &self->maps[i]));
    return ok;
}

static ms_status replay_alone(view *self)
{
    ms_page *page = self->page;
    ms_listener_list list = {0};
    ms_status status = ms_listen_for_view(self, &list)
                           ? ms_replay_all(&self->peak->process->trace, &page->run->store,
                                           list.items, list.count, page->err)
                           : ms_out_of_memory(page->err);
    free(list.items);
    return status;
}

static void put_module(view *self, ms_module module)
{
    char name[2 * MS_TEXT_MAX_BYTES + 2];
    if (module.path)
        snprintf(name, sizeof name, "%s%s%s", module.root, *module.path ? "." : "", module.path);
    ms_page_label(self->page, "name", module.path ? name : NULL);
}

static void put_bands(view *self)
{
    static const char *const keys[MS_GROUPINGS] = {"category", "owner", "module", "line"};
    ms_json_open(self->json, "bands", '{');
    for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++) {
        ms_json_open(self->json, keys[by], '[');
        for (size_t i = 0; i < self->bands.counts[by]; i++) {
            const ms_band *band = &self->bands.bands[by][i];
            ms_json_open(self->json, NULL, '{');
            if (by == MS_BY_LINE)
                ms_page_place(self->page, "place", band->place);
            else if (by == MS_BY_MODULE)
                put_module(self, band->module);
            else if (by == MS_BY_OWNER)
                ms_page_label(self->page, "name", band->owner);
            else
                ms_page_text(self->page, "name", ms_category_name(band->category));
            ms_page_series(self->page, "bytes", band->bytes, sizeof *band->bytes,
                           self->timeline.column_count, 0);
            ms_json_close(self->json, '}');
        }
        ms_json_close(self->json, ']');
    }
    ms_json_close(self->json, '}');
}

/* A column's label is written as 1 + its index in `labels`, or as 0 for none. */
static void put_labels(view *self)
{
    const ms_timeline *timeline = &self->timeline;
    uint64_t *numbers = ms_arena_alloc(&self->arena, timeline->column_count, sizeof *numbers);
    const char *labels[MAX_LABELS];
    size_t count = 0;
    self->page->out_of_memory |= !numbers;
    ms_json_open(self->json, "labels", '[');
    for (size_t i = 0; numbers && i < timeline->column_count; i++) {
        const char *label = timeline->columns[i].label;
        size_t at = 0;
        while (at < count && labels[at] != label)
            at++;
        if (label && at == count && count < MAX_LABELS)
            ms_page_label(self->page, NULL, labels[count++] = label);
        numbers[i] = at < count ? at + 1 : 0;
    }
    ms_json_close(self->json, ']');
    ms_page_series(self->page, "label", numbers, sizeof *numbers,
                   numbers ? timeline->column_count : 0, 0);
}

static void put_marks(view *self)
{
    const ms_column *columns = self->timeline.columns;
    size_t count = 0, seen = 0;
    for (size_t i = 0; i < self->timeline.column_count; i++)
        count += columns[i].marks > 0;
    ms_json_open(self->json, "marks", '[');
    for (size_t i = 0; i < self->timeline.column_count; i++) {
        if (!columns[i].marks || seen++ % (count / MAX_MARKS + 1))
            continue;
        ms_json_open(self->json, NULL, '{');
        ms_json_number(self->json, "column", i);
        ms_page_text(self->page, "text", self->page->options->no_source ? "mark" : columns[i].mark);
        ms_json_number(self->json, "count", columns[i].marks);
        ms_json_close(self->json, '}');
    }
    ms_json_close(self->json, ']');
}

static void put_failures(view *self, uint64_t start_ns)
{
    const ms_oom *oom = &self->page->found.oom;
    ms_json_open(self->json, "failures", '[');
    for (size_t i = oom->failure_count, count = 0; count < MAX_FAILURES && i-- > 0;) {
        const ms_failure *failure = &oom->failures[i];
        uint64_t limit_bytes = failure->moment.pool.limit_bytes;
        if (!failed_here(self, failure))
            continue;
        count++;
        ms_json_open(self->json, NULL, '{');
        ms_json_number(self->json, "time_ns",
                       failure->moment.time_ns - MS_MIN(failure->moment.time_ns, start_ns));
        ms_json_number(self->json, "step", failure->moment.step);
        ms_json_maybe(self->json, "requested_bytes", !failure->by_kernel, failure->requested_bytes);
        ms_json_number(self->json, "room_bytes",
                       limit_bytes ? limit_bytes : failure->capacity_bytes);
        ms_json_close(self->json, '}');
    }
    ms_json_close(self->json, ']');
}

static void put_timeline(view *self)
{
    const ms_timeline *timeline = &self->timeline;
    const ms_column *first = timeline->columns;
    const ms_step_end *ends = timeline->steps;
    ms_page *page = self->page;
    size_t count = timeline->column_count;
    ms_json_open(self->json, "timeline", '{');
    ms_json_number(self->json, "count", count);
    ms_json_number(self->json, "end", timeline->end);
    ms_json_number(self->json, "end_ns", timeline->end_ns - first->first_ns);
    uint64_t folded_ns = self->peak->process->totals.folded.until_ns;
    ms_json_maybe(self->json, "folded_ns", folded_ns,
                  folded_ns - MS_MIN(folded_ns, first->first_ns));
    ms_page_series(page, "first", &first->first, sizeof *first, count, 0);
    ms_page_series(page, "first_ns", &first->first_ns, sizeof *first, count, first->first_ns);
    ms_page_series(page, "step", &first->step, sizeof *first, count, 0);
    ms_page_series(page, "high", &first->high_bytes, sizeof *first, count, 0);
    ms_page_series(page, "low", &first->low_bytes, sizeof *first, count, 0);
    ms_page_series(page, "reserved", &first->reserved_bytes, sizeof *first, count, 0);
    count = timeline->step_count;
    ms_json_number(self->json, "step_count", count);
    ms_page_series(page, "step_number", &ends->step, sizeof *ends, count, 0);
    ms_page_series(page, "step_end", &ends->position, sizeof *ends, count, 0);
    ms_page_series(page, "step_end_ns", &ends->time_ns, sizeof *ends, count, first->first_ns);
    put_labels(self);
    put_marks(self);
    put_failures(self, first->first_ns);
    put_bands(self);
    ms_json_close(self->json, '}');
}

static void put_flame(view *self)
{
    ms_json_number(self->json, "flame_left_out", self->flame.left_out);
    ms_json_open(self->json, "flame", '[');
    for (size_t i = 0; i < self->flame.count; i++) {
        const ms_flame_node *node = &self->flame.nodes[i];
        ms_json_open(self->json, NULL, '[');
        ms_json_number(self->json, NULL, node->caller);
        ms_page_frame(self->page, NULL, node->frame);
        ms_json_number(self->json, NULL, node->kind);
        ms_json_number(self->json, NULL, node->bytes);
        ms_json_close(self->json, ']');
    }
    ms_json_close(self->json, ']');
}

/* Write at most `room` nodes, shared among siblings by their bytes. The page sums up the rest. */
static void put_owners(view *self, const char *key, const ms_owner_node *node, size_t room)
{
    uint64_t all_bytes = 0;
    size_t count = 0;
    for (const ms_owner_node *each = node; each; each = each->next) {
        all_bytes += each->bytes;
        count++;
    }
    count = MS_MIN(count, room);
    ms_json_open(self->json, key, '[');
    for (size_t i = 0; node && i < count; i++, node = node->next) {
        double share = all_bytes ? (double)node->bytes / (double)all_bytes : 0;
        size_t its_room = (size_t)(MS_MIN(share, 1.0) * (double)(room - count));
        ms_json_open(self->json, NULL, '{');
        ms_page_label(self->page, "label", node->label);
        ms_json_number(self->json, "bytes", node->bytes);
        put_owners(self, "children", node->children, its_room);
        ms_json_close(self->json, '}');
    }
    ms_json_close(self->json, ']');
}

static void put_peak(view *self)
{
    const ms_peak *peak = self->peak;
    ms_owner_node *owners = NULL, *modules = NULL;
    ms_json_number(self->json, "peak_bytes", peak->pool->peak_bytes);
    ms_json_number(self->json, "peak_step", peak->pool->peak_step);
    ms_json_text(self->json, "peak_stage", ms_stage_title(peak->stage));
    ms_json_categories(self->json, peak->by_category);
    if (ms_owner_tree(peak, &self->arena, &owners) &&
        ms_module_tree(peak, &self->arena, &modules)) {
        put_owners(self, "owners", owners, OWNERS / self->coarseness);
        put_owners(self, "modules", modules, OWNERS / self->coarseness);
    } else {
        self->page->out_of_memory = true;
    }
    put_flame(self);
}

static void put_lines(view *self)
{
    const ms_leaks *leaks = &self->page->found.leaks;
    ms_json *json = self->json;
    ms_json_number(json, "line_count", self->line_totals.count);
    ms_json_open(json, "lines", '[');
    for (size_t i = 0; i < MS_MIN(self->line_totals.count, LINES / self->coarseness); i++) {
        const ms_line_totals *line = &self->line_totals.lines[i];
        ms_json_open(json, NULL, '{');
        ms_page_place(self->page, "place", line->place);
        ms_json_number(json, "peak", line->peak_bytes);
        ms_json_number(json, "highest", line->highest_bytes);
        ms_json_number(json, "blocks", line->blocks);
        ms_json_number(json, "allocated", line->allocated_bytes);
        ms_json_number(json, "kept", line->live_bytes);
        const ms_growth *growth = leaks->growths, *end = growth + leaks->growth_count;
        while (growth < end && growth->kind == MS_GROWTH_LEAK &&
               (growth->pool != self->peak->pool || !ms_growth_is_exact(growth) ||
                !ms_same_place(growth->place, line->place)))
            growth++;
        bool leaking = growth < end && growth->kind == MS_GROWTH_LEAK;
        ms_json_number(json, "leak", leaking ? growth->bytes_per_step : 0);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static void put_lifetimes(view *self)
{
    ms_json *json = self->json;
    ms_json_open(json, "lifetimes", '[');
    for (size_t i = 0; i < self->lifetimes.count; i++) {
        const ms_step_blocks *step = &self->lifetimes.steps[i];
        ms_json_open(json, NULL, '{');
        ms_json_number(json, "step", step->step);
        ms_json_number(json, "length", step->to - step->from);
        ms_json_number(json, "through_bytes", step->through_bytes);
        ms_json_number(json, "count", step->blocks);
        ms_json_open(json, "blocks", '[');
        for (const ms_lifetime *block = step->items; block < step->items + step->count; block++) {
            ms_json_open(json, NULL, '[');
            ms_json_number(json, NULL, block->size_bytes);
            ms_json_number(json, NULL, MS_MAX(block->from, step->from) - step->from);
            ms_json_number(json, NULL, MS_MIN(block->to, step->to) - step->from);
            ms_json_number(json, NULL, block->first_step);
            ms_json_number(json, NULL, block->last_step);
            ms_json_number(json, NULL, block->category);
            ms_page_place(self->page, NULL, block->place);
            ms_json_close(json, ']');
        }
        ms_json_close(json, ']');
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static void put_extents(view *self, bool blocks, const ms_address_range *extents, size_t count)
{
    ms_json *json = self->json;
    ms_json_open(json, blocks ? "blocks" : "segments", '[');
    for (const ms_address_range *extent = extents; extent < extents + count; extent++) {
        ms_json_open(json, NULL, '[');
        ms_json_number(json, NULL, extent->offset);
        ms_json_number(json, NULL, extent->size_bytes);
        ms_json_number(json, NULL, extent->count);
        ms_page_say(self->page, NULL, "%" PRIx64, extent->address);
        if (blocks) {
            ms_json_number(json, NULL, extent->used_bytes);
            ms_json_number(json, NULL, extent->category);
            ms_page_place(self->page, NULL, extent->place);
        }
        ms_json_close(json, ']');
    }
    ms_json_close(json, ']');
}

static void put_maps(view *self)
{
    static const char *const occasions[] = {"peak", "failure", "end"};
    ms_json *json = self->json;
    ms_json_open(json, "maps", '[');
    for (const ms_address_map *map = self->maps; map < self->maps + self->map_count; map++) {
        if (!map->segment_count)
            continue;
        ms_json_open(json, NULL, '{');
        ms_json_text(json, "occasion", occasions[map->occasion]);
        ms_json_number(json, "step", map->step);
        ms_json_number(json, "live_bytes", map->live_bytes);
        ms_json_number(json, "reserved_bytes", map->reserved_bytes);
        ms_json_number(json, "cached_bytes", map->unused.cached_bytes);
        ms_json_number(json, "private_unused_bytes", map->unused.private_bytes);
        ms_json_number(json, "waiting_bytes", map->unused.waiting_bytes);
        ms_json_maybe(json, "largest_free_bytes", map->has_largest_free, map->largest_free_bytes);
        ms_json_bool(json, "guessed", map->guessed);
        put_extents(self, false, map->segments, map->segment_count);
        put_extents(self, true, map->blocks, map->block_count);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

ms_status ms_put_view(ms_view *self)
{
    const ms_peak *peak = self->peak;
    if (!self->has_listened)
        MS_TRY(replay_alone(self));
    if (self->bands.is_unfilled)
        MS_TRY(replay_alone(self));
    ms_json_open(self->json, "view", '{');
    ms_page_pool_name(self->page, peak->process, peak->pool);
    ms_json_process(self->json, peak->process);
    ms_page_text(self->page, "device", peak->pool->device);
    ms_json_number(self->json, "steps", peak->process->totals.steps);
    put_timeline(self);
    put_peak(self);
    put_lines(self);
    put_lifetimes(self);
    put_maps(self);
    ms_json_close(self->json, '}');
    return MS_OK;
}
