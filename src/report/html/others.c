/* The run set beside others: rank against rank, and against the baseline. */
#include "base/size.h"
#include "report/common/fields.h"
#include "report/html/page.h"

enum { MAX_PAIRS = 8, MAX_CHANGES = 40 };

static void put_why_odd(ms_page *page)
{
    const ms_ranks *ranks = &page->found.ranks;
    size_t count = ranks->count + ranks->left_out;
    if (ranks->leaking == 1)
        ms_page_say(page, "odd", "it alone leaks");
    else if (ranks->leaking)
        ms_page_say(page, "odd", "it is one of only %zu of %zu that leak", ranks->leaking, count);
    else
        ms_page_say(
            page, "odd", "its peak is %s against the median",
            ms_show_change((int64_t)(ranks->odd->pool->peak_bytes - ranks->median_bytes)).text);
}

void ms_page_ranks(ms_page *page)
{
    const ms_ranks *ranks = &page->found.ranks;
    ms_json *json = &page->json;
    if (!ranks->count) {
        ms_json_null(json, "ranks");
        return;
    }
    ms_json_open(json, "ranks", '{');
    ms_json_bool(json, "by_step", ranks->by_step);
    ms_json_number(json, "length", ranks->length);
    ms_json_number(json, "points", ranks->points);
    ms_json_number(json, "median_bytes", ranks->median_bytes);
    ms_json_number(json, "left_out", ranks->left_out);
    ms_json_open(json, "curves", '[');
    for (const ms_curve *curve = ranks->curves; curve < ranks->curves + ranks->count; curve++) {
        const ms_peak *peak = curve->peak;
        ms_json_open(json, NULL, '{');
        ms_page_pool_name(page, peak->process, peak->pool);
        ms_json_process(json, peak->process);
        ms_page_cite_view(page, peak->process, peak->pool);
        ms_json_number(json, "peak_bytes", peak->pool->peak_bytes);
        if (peak == ranks->odd)
            put_why_odd(page);
        ms_json_number(json, "from", curve->from);
        ms_json_number(json, "to", curve->to);
        ms_page_series(page, "high", curve->high_bytes, sizeof(uint64_t), curve->to, 0);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    ms_json_close(json, '}');
}

static void put_changes(ms_page *page, const char *key, const ms_peak_deltas *changes)
{
    ms_json *json = &page->json;
    bool is_category = strcmp(key, "category") == 0;
    size_t count = 0;
    while (count < changes->count && ms_delta(changes->items[count].bytes))
        count++;
    ms_json_open(json, key, '{');
    ms_json_number(json, "count", count);
    ms_json_open(json, "rows", '[');
    for (size_t i = 0; i < MS_MIN(count, (size_t)MAX_CHANGES); i++) {
        const ms_peak_delta *change = &changes->items[i];
        ms_json_open(json, NULL, '{');
        if (change->name)
            (is_category ? ms_page_text : ms_page_label)(page, "name", change->name);
        else
            ms_page_place(page, "place", change->places[change->bytes[1] != 0]);
        ms_json_number(json, "base_bytes", change->bytes[0]);
        ms_json_number(json, "other_bytes", change->bytes[1]);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    ms_json_close(json, '}');
}

void ms_page_comparison(ms_page *page)
{
    const ms_comparison *comparison = &page->found.comparison;
    ms_json *json = &page->json;
    if (!comparison->pair_count) {
        ms_json_null(json, "comparison");
        return;
    }
    size_t count = MS_MIN(comparison->pair_count, (size_t)MAX_PAIRS);
    ms_json_open(json, "comparison", '{');
    ms_page_text(page, "path", page->options->baseline->path);
    ms_json_number(json, "left_out", comparison->pair_count - count);
    ms_json_open(json, "pairs", '[');
    for (const ms_peak_pair *pair = comparison->pairs; pair < comparison->pairs + count; pair++) {
        ms_json_open(json, NULL, '{');
        ms_page_pool_name(page, pair->processes[1], pair->peaks[pair->peaks[1] != NULL]->pool);
        ms_json_number(json, "base_bytes", pair->bytes[0]);
        ms_json_number(json, "other_bytes", pair->bytes[1]);
        put_changes(page, "line", &pair->sites);
        put_changes(page, "category", &pair->categories);
        put_changes(page, "module", &pair->modules);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    ms_json_close(json, '}');
}
