#include "report/top.h"

#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "text/sparkline.h"
#include "text/text.h"
#include "text/writer.h"

enum { MAX_LINES = 64, JSON_LINES = 10, WIDE_COLUMNS = 100, NARROW_COLUMNS = 76, MIN_CELLS = 7 };

void ms_put_top_title(FILE *out, const ms_live_run *live)
{
    size_t killed = 0, incomplete = 0;
    for (size_t i = 0; i < live->rows.count; i++) {
        const ms_process *process = &live->rows.items[i].follower->process;
        if (i && live->rows.items[i - 1].follower == live->rows.items[i].follower)
            continue;
        killed += process->ended == MS_ENDED_KILLED;
        incomplete += process->totals.damage.bytes || process->trace.words[MS_WORD_LOST] ||
                      process->trace.words[MS_WORD_STOPPED];
    }
    ms_set_tone(out, MS_TONE_NEUTRAL);
    if (live->running)
        fprintf(out, "Running (%zu process%s)", live->running, live->running == 1 ? "" : "es");
    else
        fputs(live->processes.count ? "Ended" : "Nothing recorded yet", out);
    ms_set_tone(out, MS_TONE_PLAIN);
    if (killed)
        fprintf(out, ", %zu killed", killed);
    if (incomplete)
        fprintf(out, ", %zu with events missing", incomplete);
    size_t missing = 0; /* absent ranks do not count: they may have started since we looked */
    for (size_t i = 0; i < live->run->missing.count; i++)
        missing += live->run->missing.items[i].kind != MS_ROSTER_RANKS &&
                   ms_run_shows_missing(live->run, &live->run->missing.items[i]);
    if (missing)
        fprintf(out, ", %zu with no trace", missing);
    fputs(live->caught_up ? ": " : ", still reading: ", out);
    ms_put_text(out, live->run->path, 0);
    fputc('\n', out);
}

static ms_short_text show_growth(int64_t bytes_per_step, uint64_t largest_bytes)
{
    if (bytes_per_step == INT64_MIN)
        return (ms_short_text){"-"};
    return bytes_per_step ? ms_show_table_change(bytes_per_step, largest_bytes)
                          : (ms_short_text){"0"};
}

/* The first `count` cells, and a last column with `history` unless that is empty. */
static void put_row(FILE *out, const int *widths, const char *const *cells, size_t count,
                    const char *history)
{
    size_t last = count - !*history;
    for (size_t i = 0; i < last; i++)
        ms_put_cell(out, widths[i], cells[i]);
    fprintf(out, "%*s\n", *history ? 0 : widths[last], *history ? history : cells[last]);
}

void ms_put_top_rows(FILE *out, const ms_live_run *live, size_t first, size_t count, size_t columns)
{
    static const char *const states[] = {
        [MS_ENDED_EXIT] = "exited", [MS_ENDED_KILLED] = "killed", [MS_ENDED_RUNNING] = "running"};
    static const char *const headings[] = {"process",  "device", "live", "peak",
                                           "per step", "steps",  "state"};
    int widths[] = {-7, -6, 11, 11, 11, 6, -7};
    size_t shown = MS_COUNT(widths) - (columns < NARROW_COLUMNS) - (columns < WIDE_COLUMNS);
    const ms_live_row *rows = live->rows.items;
    size_t end = MS_MIN(first + count, live->rows.count), used = 0;
    uint64_t largest = 0;
    for (size_t i = first; i < end; i++) {
        widths[0] =
            MS_MIN(widths[0], -(int)strlen(ms_name_process(&rows[i].follower->process).text));
        widths[1] = MS_MIN(widths[1], -(int)strlen(ms_name_pool(rows[i].pool, false).text));
        largest = MS_MAX(largest, rows[i].pool->peak_bytes);
    }
    for (size_t i = 0; i < shown; i++)
        used += ms_magnitude(widths[i]) + 2;
    size_t cells = columns >= used + MIN_CELLS ? columns - used : 0;
    put_row(out, widths, headings, shown, cells ? "history" : "");
    for (size_t i = first; i < end; i++) {
        const ms_process *process = &rows[i].follower->process;
        const ms_pool_usage *usage = rows[i].usage;
        put_row(out, widths,
                (const char *[]){ms_name_process(process).text,
                                 ms_name_pool(rows[i].pool, false).text,
                                 ms_show_table_size(rows[i].pool->live_bytes, largest).text,
                                 ms_show_table_size(rows[i].pool->peak_bytes, largest).text,
                                 show_growth(rows[i].bytes_per_step, largest).text,
                                 ms_show_count(process->totals.steps).text, states[process->ended]},
                shown,
                ms_draw_sparkline(usage->cells, usage->cell_count, cells, ms_shows_unicode()).text);
    }
}

void ms_put_top_lines(FILE *out, const ms_live_row *row, size_t count, size_t columns)
{
    const ms_process *process = &row->follower->process;
    ms_live_line lines[MAX_LINES];
    count = ms_live_lines(row, lines, MS_MIN(count, (size_t)MAX_LINES));
    bool is_wide = columns >= NARROW_COLUMNS;
    uint64_t largest = row->pool->peak_bytes;
    ms_put_cell(out, 12, "live");
    if (is_wide)
        ms_put_cell(out, 11, "at step end");
    ms_put_cell(out, 11, "per step");
    fprintf(out, "lines of %s on %s\n", ms_name_process(process).text,
            ms_name_pool(row->pool, false).text);
    for (const ms_live_line *line = lines; line < lines + count; line++) {
        ms_put_cell(out, 12, ms_show_table_size(line->live_bytes, largest).text);
        if (is_wide)
            ms_put_cell(out, 11,
                        process->totals.steps
                            ? ms_show_table_size(line->settled_bytes, largest).text
                            : "-");
        ms_put_cell(out, 11, show_growth(line->bytes_per_step, largest).text);
        ms_put_location(out, line->place.site);
        if (line->place.origin != line->place.site) {
            fputs(" -> ", out);
            ms_put_location(out, line->place.origin);
        }
        fputc('\n', out);
    }
}

static void json_growth(ms_json *json, int64_t bytes_per_step)
{
    if (bytes_per_step == INT64_MIN)
        ms_json_null(json, "bytes_per_step");
    else
        ms_json_signed(json, "bytes_per_step", bytes_per_step);
}

void ms_put_top_json(FILE *out, const ms_live_run *live)
{
    ms_json json = {.out = out};
    ms_json_open(&json, NULL, '{');
    ms_json_number(&json, "schema", 1);
    ms_json_bool(&json, "running", live->running);
    ms_json_open(&json, "warnings", '[');
    for (const ms_warning *one = ms_missing_warnings_of(live->run); one; one = one->next)
        ms_json_text(&json, NULL, one->text);
    ms_json_close(&json, ']');
    ms_json_open(&json, "rows", '[');
    for (size_t i = 0; i < live->rows.count; i++) {
        const ms_live_row *row = &live->rows.items[i];
        uint64_t steps = row->follower->process.totals.steps;
        ms_json_open(&json, NULL, '{');
        ms_json_process(&json, &row->follower->process);
        ms_json_pool(&json, row->pool);
        ms_json_number(&json, "steps", steps);
        ms_json_number(&json, "live_bytes", row->pool->live_bytes);
        ms_json_number(&json, "peak_live_bytes", row->pool->peak_bytes);
        json_growth(&json, row->bytes_per_step);
        ms_json_open(&json, "by_site", '[');
        ms_live_line lines[JSON_LINES];
        for (size_t j = 0, count = ms_live_lines(row, lines, JSON_LINES); j < count; j++) {
            ms_json_open(&json, NULL, '{');
            ms_json_place(&json, lines[j].place);
            ms_json_number(&json, "bytes", lines[j].live_bytes);
            ms_json_number(&json, "blocks", lines[j].blocks);
            json_growth(&json, lines[j].bytes_per_step);
            ms_json_close(&json, '}');
        }
        ms_json_close(&json, ']');
        ms_json_close(&json, '}');
    }
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
}
