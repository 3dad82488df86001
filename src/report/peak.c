#include "analysis/peak/owners.h"
#include "base/size.h"
#include "report/common/categories.h"
#include "report/common/fields.h"
#include "report/common/imported.h"
#include "report/common/layers.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/findings/layout.h"
#include "text/text.h"

#include <inttypes.h>
#include <string.h>

enum { TOP_ROWS = 5, DETAILED_PEAKS = 2, SHARE_COLUMNS = 21 };

static int by_path(const void *left, const void *right)
{
    return strcmp(((const ms_module_share *)left)->module.path,
                  ((const ms_module_share *)right)->module.path);
}

/* JSON names a module by its path alone, so equal paths under different roots become one. */
static ms_status json_modules(ms_json *json, ms_run *run, const ms_peak *peak, ms_error *err)
{
    ms_module_share *shares =
        ms_arena_copy(&run->store.arena, peak->modules, peak->module_count, sizeof *shares);
    if (!shares)
        return ms_out_of_memory(err);
    for (size_t i = 0; i < peak->module_count; i++)
        shares[i].module.path = shares[i].module.path ? shares[i].module.path : "";
    ms_sort(shares, peak->module_count, sizeof *shares, by_path);
    size_t count = 0;
    for (size_t i = 0; i < peak->module_count; i++)
        if (count && by_path(&shares[count - 1], &shares[i]) == 0)
            shares[count - 1].bytes += shares[i].bytes;
        else
            shares[count++] = shares[i];
    ms_sort_modules(shares, count);
    ms_json_open(json, "by_module", '{');
    for (size_t i = 0; i < count; i++)
        ms_json_number(json, shares[i].module.path, shares[i].bytes);
    ms_json_close(json, '}');
    return MS_OK;
}

static void json_phases(ms_json *json, const ms_peak *peak)
{
    if (!ms_process_has(peak->process, MS_FLAG_PYTHON_LAYER)) {
        ms_json_null(json, "by_phase");
        return;
    }
    ms_json_open(json, "by_phase", '{');
    for (ms_phase phase = 0; phase < MS_PHASES; phase++)
        ms_json_number(json, ms_phase_name(phase), peak->by_phase[phase]);
    ms_json_close(json, '}');
}

static ms_status json_peak(ms_json *json, ms_run *run, const ms_peak *peak, ms_error *err)
{
    ms_json_open(json, NULL, '{');
    ms_json_process(json, peak->process);
    ms_json_pool(json, peak->pool);
    ms_json_number(json, "live_bytes", peak->pool->peak_bytes);
    ms_json_maybe(json, "time_ns", peak->pool->peak_block,
                  ms_wall_ns(peak->process, peak->pool->peak_ns));
    ms_json_maybe(json, "step", peak->pool->peak_block && ms_process_counts_steps(peak->process),
                  peak->pool->peak_step);
    ms_json_text(json, "stage", ms_stage_name(peak->stage));
    ms_json_layers(json, peak);
    ms_json_categories(json, peak->by_category);
    MS_TRY(json_modules(json, run, peak, err));
    ms_json_open(json, "by_owner", '{');
    for (size_t i = 0; i < peak->owner_count; i++)
        ms_json_number(json, peak->owners[i].owner, peak->owners[i].bytes);
    ms_json_close(json, '}');
    json_phases(json, peak);
    ms_json_sites(json, "by_site", peak->sites, peak->site_count);
    ms_json_close(json, '}');
    return MS_OK;
}

static void put_share(FILE *out, const ms_peak *peak, uint64_t bytes)
{
    fprintf(out, "  %11s  %3.0f%%  ", ms_show_table_size(bytes, peak->pool->peak_bytes).text,
            100 * (double)bytes / (double)peak->pool->peak_bytes);
    ms_next_column(out);
}

static void put_rest(FILE *out, const ms_peak *peak, uint64_t bytes, size_t count, const char *noun)
{
    if (!count)
        return;
    put_share(out, peak, bytes);
    fprintf(out, "%zu more %s%s (--all lists them)\n", count, noun, ms_plural(count));
}

static void put_modules(FILE *out, const ms_peak *peak, size_t limit)
{
    size_t count = 0;
    uint64_t rest_bytes = 0;
    for (const ms_module_share *share = peak->modules; share < peak->modules + peak->module_count;
         share++) {
        if (!share->module.path)
            continue;
        if (count++ >= limit) {
            rest_bytes += share->bytes;
            continue;
        }
        if (count == 1)
            ms_put_title(out, MS_TONE_NEUTRAL, "\nBy module", ", allocated during its call:\n");
        put_share(out, peak, share->bytes);
        ms_put_text(out, share->module.root, 0);
        fputs(*share->module.path ? "." : "", out);
        ms_put_text(out, share->module.path, 0);
        fputc('\n', out);
    }
    put_rest(out, peak, rest_bytes, count - MS_MIN(count, limit), "module");
}

static void put_owners(FILE *out, const ms_peak *peak, const ms_owner_node *nodes, int depth,
                       size_t limit)
{
    size_t count = 0;
    uint64_t rest_bytes = 0;
    for (const ms_owner_node *node = nodes; node; node = node->next) {
        if (count++ >= limit) {
            rest_bytes += node->bytes;
            continue;
        }
        put_share(out, peak, node->bytes);
        fprintf(out, "%*s", 2 * depth, "");
        ms_put_text(out,
                    *node->label ? node->label
                    : depth      ? "(no further label)"
                                 : "(no label)",
                    0);
        fputc('\n', out);
        put_owners(out, peak, node->children, depth + 1, limit);
    }
    put_rest(out, peak, rest_bytes, count - MS_MIN(count, limit), "label");
}

static void put_sites(FILE *out, const ms_peak *peak, size_t limit)
{
    uint64_t rest_bytes = peak->pool->peak_bytes;
    size_t shown = MS_MIN(peak->site_count, limit);
    bool by_operator = ms_are_operators(peak->sites, peak->site_count);
    if (by_operator)
        ms_put_title(out, MS_TONE_NEUTRAL, "\nBy operator",
                     ", since the file has no Python stacks (with_stack=True adds them):\n");
    else
        ms_put_title(out, MS_TONE_NEUTRAL, "\nBy line", ":\n");
    for (const ms_site_share *site = peak->sites; site < peak->sites + shown; site++) {
        put_share(out, peak, site->bytes);
        if (!site->place.site && ms_process_has(peak->process, MS_FLAG_WINDOW))
            fprintf(out, "(older than the recording, or %s)\n",
                    by_operator ? "outside operators" : "no Python stack");
        else
            ms_put_place(out, peak->process, site->place, SHARE_COLUMNS);
        if (site->calls >= MS_MIN_TICKS && site->blocks >= MS_MIN_TICKS)
            fprintf(out, "%*s%s blocks, accumulated over %s module calls of this step\n",
                    SHARE_COLUMNS, "", ms_show_count(site->blocks).text,
                    ms_show_count(site->calls).text);
        rest_bytes -= site->bytes;
    }
    put_rest(out, peak, rest_bytes, peak->site_count - shown, by_operator ? "operator" : "line");
}

static ms_status put_details(FILE *out, ms_run *run, const ms_peak *peak, size_t limit,
                             ms_error *err)
{
    ms_category order[MS_CATEGORIES];
    size_t count = peak->pool->kind == MS_LAYER_TENSOR && !ms_lacks_categories(peak)
                       ? ms_rank_categories(peak->by_category, order)
                       : 0;
    fputs(count ? "\n" : "", out);
    for (size_t i = 0; i < count; i++) {
        put_share(out, peak, peak->by_category[order[i]]);
        fprintf(out, "%s\n", ms_category_title(order[i]));
    }
    ms_owner_node *owners = NULL;
    if (!ms_owner_tree(peak, &run->store.arena, &owners))
        return ms_out_of_memory(err);
    if (owners && (owners->next || *owners->label)) {
        ms_put_title(out, MS_TONE_NEUTRAL, "\nBy owner", ":\n");
        put_owners(out, peak, owners, 0, limit);
    }
    put_modules(out, peak, limit);
    put_sites(out, peak, limit);
    ms_put_layers(out, peak);
    return MS_OK;
}

static bool deserves_details(const ms_peak *peak, const ms_peak *highest)
{
    uint64_t own_bytes = ms_layer_contains_others(peak->pool->kind) ? peak->hand_mapped_bytes
                                                                    : peak->pool->peak_bytes;
    return !peak->process->is_worker && (!highest || own_bytes > highest->pool->peak_bytes / 10);
}

static ms_status write_text(ms_findings *list, const ms_report_options *options, FILE *out)
{
    MS_TRY(ms_collect_findings(list, "peak"));
    bool all = options->all, gap = ms_put_warnings(out, list->run, "Warning: ");
    if (!list->first)
        ms_put_title(out, MS_TONE_DOUBT, "No peak", ": no tensor was recorded.\n");
    size_t count = 0;
    for (const ms_finding *finding = list->first; finding; finding = finding->next, count++) {
        const ms_peak *peak = finding->result;
        if (finding->not_in_text)
            continue;
        fputs(gap ? "\n" : "", out);
        ms_put_heading(out, finding);
        gap = finding->site_count &&
              (all || !count ||
               (count < DETAILED_PEAKS && deserves_details(peak, list->first->result)));
        if (!gap && peak && list->run->selected.count > 1)
            fprintf(out, "; see --pid %" PRId64, peak->process->pid);
        else if (!gap && finding->site_count)
            fputs("; see --all", out);
        fputc('\n', out);
        if (!gap)
            continue;
        ms_put_timeline(out, options, 2, peak->outline, peak->outline_count, "over the run");
        MS_TRY(put_details(out, list->run, peak, all ? SIZE_MAX : TOP_ROWS, list->err));
        if (finding->advice) {
            fputc('\n', out);
            ms_put_title(out, MS_TONE_NEUTRAL, "What to do", ": %s.\n", finding->advice);
        }
    }
    return MS_OK;
}

ms_status ms_report_peak(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    ms_findings list = {.run = run, .err = err, .all = options->all};
    if (!options->json)
        return write_text(&list, options, out);
    MS_TRY(ms_analyse(&list, MS_PEAKS));
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_open(&json, "peaks", '[');
    for (size_t i = 0; i < list.peaks.count; i++)
        MS_TRY(json_peak(&json, run, &list.peaks.items[i], err));
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
    return MS_OK;
}
