#include "report/top.h"

#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/imported.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/step_wording.h"
#include "report/common/warnings.h"
#include "report/findings/memory_wording.h"
#include "report/forecast.h"
#include "text/sparkline.h"
#include "text/text.h"
#include "text/writer.h"

enum { MAX_LINES = 64, JSON_LINES = 10, WIDE_COLUMNS = 100, NARROW_COLUMNS = 76, MIN_CELLS = 7 };
enum { STEPS_COLUMNS = 90, RESIDENT_CELL = 5 };

void ms_put_top_title(FILE *out, const ms_live_run *live)
{
    size_t killed = 0, incomplete = 0;
    for (size_t i = 0; i < live->rows.count; i++) {
        const ms_process *process = &live->rows.items[i].follower->process;
        if (i && live->rows.items[i - 1].follower == live->rows.items[i].follower)
            continue;
        killed += process->ended == MS_ENDED_KILLED;
        incomplete += ms_lacks_events(process) || process->trace.words[MS_WORD_STOPPED];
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

static uint64_t resident_bytes_of(const ms_live_row *row)
{
    return row->process_usage->resident.resident_bytes;
}

/* The first `count` cells that have a width, and a last column with `history` unless that
 * is empty. */
static void put_row(FILE *out, const int *widths, const char *const *cells, size_t count,
                    const char *history)
{
    size_t last = count - !*history;
    for (size_t i = 0; i < last; i++)
        if (widths[i])
            ms_put_cell(out, widths[i], cells[i]);
    fprintf(out, "%*s\n", *history ? 0 : widths[last], *history ? history : cells[last]);
}

void ms_put_top_rows(FILE *out, const ms_live_run *live, size_t first, size_t count, size_t columns)
{
    static const char *const states[] = {
        [MS_ENDED_EXIT] = "exited", [MS_ENDED_KILLED] = "killed", [MS_ENDED_RUNNING] = "running"};
    static const char *const headings[] = {"process",  "device",   "live",  "peak",
                                           "per step", "resident", "steps", "state"};
    int widths[] = {-7, -6, 11, 11, 11, 0, 6, -7};
    const ms_live_row *rows = live->rows.items;
    for (size_t i = 0; i < live->rows.count; i++)
        widths[RESIDENT_CELL] = resident_bytes_of(&rows[i]) ? 10 : widths[RESIDENT_CELL];
    size_t shown = MS_COUNT(widths) - (columns < WIDE_COLUMNS) - 2 * (columns < NARROW_COLUMNS);
    shown -= widths[RESIDENT_CELL] && columns >= NARROW_COLUMNS && columns < STEPS_COLUMNS;
    size_t end = MS_MIN(first + count, live->rows.count), used = 0;
    uint64_t largest = 0;
    for (size_t i = first; i < end; i++) {
        widths[0] =
            MS_MIN(widths[0], -(int)strlen(ms_name_process(&rows[i].follower->process).text));
        widths[1] = MS_MIN(widths[1], -(int)strlen(ms_name_pool(rows[i].pool, false).text));
        largest = MS_MAX(largest, rows[i].pool->peak_bytes);
    }
    for (size_t i = 0; i < shown; i++)
        used += widths[i] ? ms_magnitude(widths[i]) + 2 : 0;
    size_t cells = columns >= used + MIN_CELLS ? columns - used : 0;
    put_row(out, widths, headings, shown, cells ? "history" : "");
    for (size_t i = first; i < end; i++) {
        const ms_process *process = &rows[i].follower->process;
        const ms_pool_usage *usage = rows[i].usage;
        uint64_t resident_bytes =
            i > first && rows[i - 1].follower == rows[i].follower ? 0 : resident_bytes_of(&rows[i]);
        bool is_imported = process->trace.source;
        put_row(out, widths,
                (const char *[]){ms_name_process(process).text,
                                 ms_name_pool(rows[i].pool, false).text,
                                 ms_show_table_size(rows[i].pool->live_bytes, largest).text,
                                 ms_show_table_size(rows[i].pool->peak_bytes, largest).text,
                                 show_growth(rows[i].bytes_per_step, largest).text,
                                 resident_bytes ? ms_show_size(resident_bytes).text : "-",
                                 is_imported && !process->step_source
                                     ? "-"
                                     : ms_show_count(process->totals.steps).text,
                                 is_imported ? "-" : states[process->ended]},
                shown,
                ms_lacks_history(process)
                    ? ""
                    : ms_draw_sparkline(usage->cells, usage->cell_count, cells, ms_shows_unicode())
                          .text);
    }
}

bool ms_top_has_parts(const ms_live_row *row)
{
    return resident_bytes_of(row) && row->follower->process.totals.samples;
}

/* Largest first, so that a narrow terminal loses only the smallest. */
void ms_put_top_parts(FILE *out, const ms_live_row *row, size_t columns)
{
    if (!ms_top_has_parts(row))
        return;
    ms_resident_parts parts = row->process_usage->resident;
    size_t used = (size_t)fprintf(out, "Resident:");
    for (const char *separator = " ";; separator = ", ") {
        ms_resident_part largest = 0;
        for (ms_resident_part part = 1; part < MS_RESIDENT_PARTS; part++)
            largest = parts.bytes[part] > parts.bytes[largest] ? part : largest;
        char text[96];
        used += (size_t)snprintf(text, sizeof text, "%s%s %s", separator,
                                 ms_resident_part_name(largest),
                                 ms_show_size(parts.bytes[largest]).text);
        if (used > columns || parts.bytes[largest] <= parts.resident_bytes / 100)
            break;
        fputs(text, out);
        parts.bytes[largest] = 0;
    }
    fputc('\n', out);
}

/* The heap's growing lines come first, with up to half of the room, and its others last. */
static size_t choose_lines(const ms_live_row *row, ms_live_line *lines, size_t most)
{
    ms_live_line heap[MAX_LINES];
    size_t heap_count = ms_live_heap_lines(row, heap, most), taken = 0;
    for (; taken < MS_MIN(heap_count, most / 2) && heap[taken].bytes_per_step > 0; taken++)
        lines[taken] = heap[taken];
    size_t count = taken + ms_live_lines(row, lines + taken, most - taken);
    while (count < most && taken < heap_count)
        lines[count++] = heap[taken++];
    return count;
}

void ms_put_top_lines(FILE *out, const ms_live_row *row, size_t count, size_t columns)
{
    const ms_process *process = &row->follower->process;
    ms_live_line lines[MAX_LINES];
    count = choose_lines(row, lines, MS_MIN(count, (size_t)MAX_LINES));
    bool is_wide = columns >= NARROW_COLUMNS;
    uint64_t largest = row->pool->peak_bytes;
    for (size_t i = 0; i < count; i++)
        largest = MS_MAX(largest, MS_MAX(lines[i].live_bytes, lines[i].settled_bytes));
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
        if (line->memory != MS_MEMORY_TENSOR)
            fprintf(out, "(%s) ", ms_wording_of(line->memory)->name);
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

static void json_lines(ms_json *json, const char *key, const ms_live_line *lines, size_t count)
{
    ms_json_open(json, key, '[');
    for (const ms_live_line *line = lines; line < lines + count; line++) {
        ms_json_open(json, NULL, '{');
        ms_json_place(json, line->place);
        ms_json_number(json, "bytes", line->live_bytes);
        if (line->memory == MS_MEMORY_TENSOR)
            ms_json_number(json, "blocks", line->blocks);
        else
            ms_json_text(json, "memory", ms_wording_of(line->memory)->name);
        json_growth(json, line->bytes_per_step);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static void json_resident(ms_json *json, const ms_live_row *row)
{
    const ms_resident_parts *parts = &row->process_usage->resident;
    ms_json_maybe(json, "resident_bytes", parts->resident_bytes, parts->resident_bytes);
    ms_json_open(json, "parts", '{');
    for (ms_resident_part part = 0; ms_top_has_parts(row) && part < MS_RESIDENT_PARTS; part++)
        ms_json_number(json, ms_resident_part_name(part), parts->bytes[part]);
    ms_json_close(json, '}');
}

void ms_put_top_json(FILE *out, const ms_live_run *live, const ms_outlooks *outlooks)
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
        ms_json_step_meaning(&json, &row->follower->process);
        ms_json_number(&json, "live_bytes", row->pool->live_bytes);
        ms_json_number(&json, "peak_live_bytes", row->pool->peak_bytes);
        json_growth(&json, row->bytes_per_step);
        ms_live_line lines[JSON_LINES];
        json_lines(&json, "by_site", lines, ms_live_lines(row, lines, JSON_LINES));
        json_resident(&json, row);
        json_lines(&json, "heap_by_site", lines, ms_live_heap_lines(row, lines, JSON_LINES));
        ms_json_close(&json, '}');
    }
    ms_json_close(&json, ']');
    ms_json_forecasts(&json, outlooks);
    ms_json_close(&json, '}');
}
