#include "base/size.h"
#include "report/common/categories.h"
#include "report/common/source.h"
#include "report/fit/doubts.h"
#include "report/fit/fit.h"

#include <inttypes.h>

enum { TOP_ROWS = 5, SHARE_COLUMNS = 21, SIZE_COLUMNS = 11 };

/* A sentence may have the job's own text in it. */
static void put_sentence(FILE *out, ms_tone tone, const char *title, const char *text)
{
    ms_put_title(out, tone, title, ": ");
    ms_put_text(out, text, 0);
    fputc('\n', out);
}

static void put_share(FILE *out, const ms_prediction *peak, uint64_t bytes)
{
    fprintf(out, "  %11s  %3.0f%%  ", ms_show_table_size(bytes, peak->live_bytes).text,
            100 * (double)bytes / (double)MS_MAX(peak->live_bytes, (uint64_t)1));
    ms_next_column(out);
}

static void put_contents(FILE *out, const ms_fit *fit, size_t limit)
{
    static const char *const phases[MS_PHASES] = {"forward pass", "backward pass", "optimizer"};
    const ms_prediction *peak = &fit->asked;
    ms_category order[MS_CATEGORIES];
    size_t count = ms_rank_categories(peak->by_category, order);
    fputc('\n', out);
    if (ms_process_has(fit->process, MS_FLAG_PYTHON_LAYER) && fit->process->totals.steps)
        ms_put_title(out, MS_TONE_NEUTRAL, "At the peak", ", in the %s of step %s:\n",
                     phases[peak->phase], ms_show_count(peak->step).text);
    else
        ms_put_title(out, MS_TONE_NEUTRAL, "At the peak", ":\n");
    for (size_t i = 0; (count > 1 || order[0] != MS_CATEGORY_OTHER) && i < count; i++) {
        put_share(out, peak, peak->by_category[order[i]]);
        fprintf(out, "%s\n%s", ms_category_title(order[i]), i + 1 < count ? "" : "\n");
    }
    uint64_t rest_bytes = 0;
    for (size_t i = 0; i < peak->site_count; i++) {
        if (i >= limit) {
            rest_bytes += peak->sites[i].bytes;
            continue;
        }
        put_share(out, peak, peak->sites[i].bytes);
        ms_put_place(out, fit->process, peak->sites[i].place, SHARE_COLUMNS);
    }
    if (peak->site_count > limit) {
        put_share(out, peak, rest_bytes);
        fprintf(out, "%zu more line%s (--all lists them)\n", peak->site_count - limit,
                ms_plural(peak->site_count - limit));
    }
}

static void put_basis(FILE *out, const ms_fits *fits, const ms_fit *fit)
{
    fputs("  recorded: ", out);
    for (size_t run = fits->run_count; run-- > 0;) {
        fputs(ms_show_size(fit->recorded[run].peak_bytes).text, out);
        if (fits->run_count > 1)
            fprintf(out, " at %s %" PRIu64, fits->question->vary.name, fit->recorded[run].value);
        fputs(run ? ", " : "", out);
    }
    if (ms_peak_in_blocks(fit) != fit->pool->peak_bytes)
        fprintf(out, " of requests, in blocks of %s", ms_show_size(ms_peak_in_blocks(fit)).text);
    fputc('\n', out);
    if (!ms_has_allocator(fit))
        return;
    const ms_prediction *peak = &fit->asked;
    fprintf(out, "  the allocator reserves %s", ms_show_size(peak->reserved_bytes).text);
    if (fit->allocator.setup.outside_bytes)
        fprintf(out, ", beside %s outside it",
                ms_show_size(fit->allocator.setup.outside_bytes).text);
    fputc('\n', out);
    if (!peak->failure.number)
        return;
    fprintf(out, "  it refuses %s", ms_show_size(peak->failure.requested_bytes).text);
    if (fit->process->totals.steps)
        fprintf(out, " in step %s", ms_show_count(peak->failure.step).text);
    fputs(", at ", out);
    ms_put_place(out, fit->process, peak->failure.place, 4);
}

static void put_how(FILE *out, ms_fit_words *words, const ms_fit *fit, const ms_prediction *peak,
                    const ms_fit_changes *base)
{
    const char *lines[MS_MAX_HOW_LINES];
    for (size_t i = 0, count = ms_how_to_change(words, fit, &peak->changes, base, lines); i < count;
         i++) {
        fputs("    ", out);
        ms_put_text(out, lines[i], 0);
        fputc('\n', out);
    }
}

static const char *verdict_of(const ms_fit *fit, const ms_prediction *peak)
{
    return !peak->fits ? "no" : ms_is_lower_bound(fit) ? "maybe" : "yes";
}

static void put_plan_row(FILE *out, ms_fit_words *words, const ms_fit *fit, size_t index)
{
    const ms_prediction *peak = &fit->plan.items[index];
    uint64_t most_bytes = ms_needed_bytes(&fit->asked);
    fprintf(out, "  %2zu  ", index + 1);
    ms_next_column(out);
    ms_put_cell(out, SIZE_COLUMNS, ms_show_table_size(peak->live_bytes, most_bytes).text);
    if (ms_has_allocator(fit))
        ms_put_cell(out, SIZE_COLUMNS,
                    ms_show_table_size(peak->unbounded_reserved_bytes, most_bytes).text);
    uint64_t saved_bytes = most_bytes - MS_MIN(most_bytes, ms_needed_bytes(peak));
    ms_put_cell(out, SIZE_COLUMNS,
                saved_bytes ? ms_show_table_size(saved_bytes, most_bytes).text : "nothing");
    if (fit->budget_bytes)
        ms_put_cell(out, -5, verdict_of(fit, peak));
    ms_put_text(out, ms_describe_changes(words, &peak->changes, &fit->asked.changes), 0);
    fputc('\n', out);
}

static const char *what_else(const ms_fit *fit)
{
    if (fit->process->trace.source)
        return "this file has no modules or backward passes; to have checkpointing judged, record "
               "the job with `memscope run`";
    const ms_prediction *best = fit->plan.count ? fit->plan.items : &fit->asked;
    uint64_t model_bytes = best->by_category[MS_CATEGORY_WEIGHT] +
                           best->by_category[MS_CATEGORY_GRADIENT] +
                           best->by_category[MS_CATEGORY_OPTIMIZER_STATE];
    return model_bytes > (fit->asked.fits ? best->live_bytes / 4 * 3 : fit->budget_bytes)
               ? "a smaller batch will not do either; shard the model (FSDP), or keep it in a "
                 "smaller dtype"
               : "use a smaller dtype, or a smaller batch and accumulate gradients; `memscope fit "
                 "--vary` without --at finds the largest batch";
}

/* Returns the prediction that is most worth confirming. */
static const ms_prediction *put_plan(FILE *out, ms_fit_words *words, const ms_fit *fit)
{
    const ms_plan *plan = &fit->plan;
    const ms_prediction *advised = NULL;
    if (plan->count) {
        ms_put_title(out, MS_TONE_NEUTRAL, "\nPredicted changes", ", by saving%s:\n",
                     ms_has_allocator(fit) ? " in what the allocator reserves if it has room" : "");
        fputs("      ", out);
        ms_next_column(out);
        ms_put_cell(out, SIZE_COLUMNS, "peak");
        if (ms_has_allocator(fit))
            ms_put_cell(out, SIZE_COLUMNS, "reserved");
        ms_put_cell(out, SIZE_COLUMNS, "saves");
        if (fit->budget_bytes)
            ms_put_cell(out, -5, "fits");
        fputs("change\n", out);
    }
    for (size_t i = 0; i < plan->count; i++)
        put_plan_row(out, words, fit, i);
    for (size_t i = 0, shown = 0; i < plan->count; i++) {
        const ms_prediction *peak = &plan->items[i];
        if (ms_needed_bytes(peak) >= ms_needed_bytes(&fit->asked) && peak->fits <= fit->asked.fits)
            continue;
        advised = advised || !peak->fits ? advised : peak;
        fprintf(out, "%s  For %zu:\n", shown++ ? "" : "\n", i + 1);
        put_how(out, words, fit, peak, &fit->asked.changes);
    }
    if (!advised && (words->fits->is_plan || !fit->asked.fits)) {
        fputc('\n', out);
        put_sentence(out, MS_TONE_DOUBT,
                     fit->asked.fits ? "No known change lowers it" : "No known change is enough",
                     what_else(fit));
    }
    return advised && words->fits->is_plan ? advised : &fit->asked;
}

static void put_details(FILE *out, ms_fit_words *words, const ms_fit *fit, bool all)
{
    const ms_fits *fits = words->fits;
    put_basis(out, fits, fit);
    if (!fits->is_plan || all)
        put_contents(out, fit, all ? SIZE_MAX : TOP_ROWS);
    if (ms_how_to_change(words, fit, &fit->asked.changes, NULL,
                         (const char *[MS_MAX_HOW_LINES]){0})) {
        ms_put_title(out, MS_TONE_NEUTRAL, "\nHow", ":\n");
        put_how(out, words, fit, &fit->asked, NULL);
    }
    const ms_prediction *advised = put_plan(out, words, fit);
    fputc('\n', out);
    put_sentence(out, MS_TONE_NEUTRAL, "How sure", ms_describe_support(words, fit, &fit->asked));
    put_sentence(out, MS_TONE_NEUTRAL, "To confirm",
                 ms_confirming_run(words, fit, &advised->changes));
}

ms_status ms_put_fits(const ms_fits *fits, const ms_report_options *options, FILE *out,
                      ms_error *err)
{
    ms_fit_words words = {{.run = fits->runs[0], .err = err}, fits};
    ms_fit_warnings warnings = ms_find_fit_warnings(&words);
    for (size_t i = 0; i < warnings.count; i++)
        put_sentence(out, MS_TONE_DOUBT, "Warning", warnings.texts[i]);
    for (size_t i = 0; i < fits->count; i++) {
        const ms_fit *fit = &fits->items[i];
        bool has_details = !i || options->all;
        fputs((i ? has_details || i == 1 : warnings.count > 0) ? "\n" : "", out);
        if (!has_details && i > TOP_ROWS) {
            fprintf(out, "%zu more have at least as much room (--all lists them)\n",
                    fits->count - i);
            break;
        }
        put_sentence(out,
                     !fit->asked.fits    ? MS_TONE_BAD
                     : warnings.is_rough ? MS_TONE_DOUBT
                                         : MS_TONE_NEUTRAL,
                     warnings.is_rough ? "Rough prediction" : "Prediction",
                     ms_headline_of(&words, fit));
        if (has_details)
            put_details(out, &words, fit, options->all);
    }
    return words.list.out_of_memory ? ms_out_of_memory(err) : MS_OK;
}
