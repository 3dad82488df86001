#include "report/top.h"

#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "text/sparkline.h"
#include "text/text.h"

enum { MAX_LINES = 64, JSON_LINES = 10, WIDE_COLUMNS = 100, NARROW_COLUMNS = 76, MIN_CELLS = 6 };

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
    if (live->running)
        fprintf(out, "Running (%zu process%s)", live->running, live->running == 1 ? "" : "es");
    else
        fputs(live->processes.count ? "Ended" : "Nothing recorded yet", out);
    if (killed)
        fprintf(out, ", %zu killed", killed);
    if (incomplete)
        fprintf(out, ", %zu with events missing", incomplete);
    size_t missing = 0; /* as of the start, when ranks may have been yet to come */
    for (size_t i = 0; i < live->run->missing.count; i++)
        missing += live->run->missing.items[i].kind != MS_ROSTER_RANKS &&
                   ms_run_shows_missing(live->run, &live->run->missing.items[i]);
    if (missing)
        fprintf(out, ", %zu with no trace", missing);
    fputs(live->caught_up ? ": " : ", still reading: ", out);
    ms_put_text(out, live->run->path, 0);
    fputc('\n', out);
}

static ms_short_text show_growth(int64_t bytes_per_step)
{
    if (bytes_per_step == INT64_MIN)
        return (ms_short_text){"-"};
    return bytes_per_step ? ms_show_change(bytes_per_step) : (ms_short_text){"0"};
}

typedef struct {
    int process, pool;
    bool has_steps, has_state;
} layout;

static int put_cells(FILE *out, layout room, const char *const cells[7])
{
    int used = fprintf(out, "%-*s  %-*s", room.process, cells[0], room.pool, cells[1]);
    used += fprintf(out, " %12s %12s %12s", cells[2], cells[3], cells[4]);
    used += room.has_steps ? fprintf(out, " %7s", cells[5]) : 0;
    return used + (room.has_state ? fprintf(out, "  %-7s", cells[6]) : 0);
}

void ms_put_top_rows(FILE *out, const ms_live_run *live, size_t first, size_t count, size_t columns)
{
    static const char *const states[] = {
        [MS_ENDED_EXIT] = "exited", [MS_ENDED_KILLED] = "killed", [MS_ENDED_RUNNING] = "running"};
    layout room = {7, 6, columns >= NARROW_COLUMNS, columns >= WIDE_COLUMNS};
    const ms_live_row *rows = live->rows.items;
    size_t end = MS_MIN(first + count, live->rows.count);
    for (size_t i = first; i < end; i++) {
        room.process =
            MS_MAX(room.process, (int)strlen(ms_name_process(&rows[i].follower->process).text));
        room.pool = MS_MAX(room.pool, (int)strlen(ms_name_pool(rows[i].pool, false).text));
    }
    size_t used = 2 + (size_t)put_cells(out, room,
                                        (const char *[]){"process", "device", "live", "peak",
                                                         "a step", "steps", "state"});
    size_t cells = columns >= used + MIN_CELLS ? columns - used : 0;
    fputs(cells > strlen("so far") ? "  so far\n" : "\n", out);
    for (size_t i = first; i < end; i++) {
        const ms_process *process = &rows[i].follower->process;
        const ms_pool_usage *usage = rows[i].usage;
        uint64_t steps = process->totals.steps;
        put_cells(out, room,
                  (const char *[]){ms_name_process(process).text,
                                   ms_name_pool(rows[i].pool, false).text,
                                   ms_show_size(rows[i].pool->live_bytes).text,
                                   ms_show_size(rows[i].pool->peak_bytes).text,
                                   show_growth(rows[i].bytes_per_step).text,
                                   ms_show_count(steps).text, states[process->ended]});
        fprintf(out, "%s%s\n", cells ? "  " : "",
                ms_draw_sparkline(usage->cells, usage->cell_count, cells, ms_shows_unicode()).text);
    }
}

void ms_put_top_lines(FILE *out, const ms_live_row *row, size_t count, size_t columns)
{
    const ms_process *process = &row->follower->process;
    ms_live_line lines[MAX_LINES];
    count = ms_live_lines(row, lines, MS_MIN(count, (size_t)MAX_LINES));
    bool is_wide = columns >= NARROW_COLUMNS;
    fprintf(out, "%12s%s %12s  lines of %s on %s\n", "live", is_wide ? "  at step end" : "",
            "a step", ms_name_process(process).text, ms_name_pool(row->pool, false).text);
    for (const ms_live_line *line = lines; line < lines + count; line++) {
        fprintf(out, "%12s", ms_show_size(line->live_bytes).text);
        if (is_wide)
            fprintf(out, " %12s",
                    process->totals.steps ? ms_show_size(line->settled_bytes).text : "-");
        fprintf(out, " %12s  ", show_growth(line->bytes_per_step).text);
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
