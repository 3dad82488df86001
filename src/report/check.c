/* A gate's answer as text, JSON, Markdown and JUnit. The last two quote the text. */
#include "report/check.h"
#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/holder.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/step_wording.h"
#include "report/common/warnings.h"
#include "report/findings/memory_wording.h"
#include "text/text.h"
#include "text/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TOP_OUTCOMES = 4, TOP_LINES = 5, INDENT = 4, AMOUNT_COLUMNS = 12 };

#define EACH_OUTCOME(gate, outcome)                                                                \
    for (const ms_outcome *(outcome) = (gate)->check.outcomes.items;                               \
         (outcome) < (gate)->check.outcomes.items + (gate)->check.outcomes.count; (outcome)++)

static const char *const rules[] = {[MS_RULE_MAX_PEAK] = "max-peak",
                                    [MS_RULE_NO_LEAKS] = "no-leaks",
                                    [MS_RULE_SURVIVES] = "survives",
                                    [MS_RULE_MAX_GROWTH] = "max-growth",
                                    [MS_RULE_COMPLETE] = "complete"};
static const char *const rulings[] = {[MS_RULING_FAILED] = "failed",
                                      [MS_RULING_INCONCLUSIVE] = "inconclusive",
                                      [MS_RULING_PASSED] = "passed"};
static const char *const titles[] = {[MS_RULING_FAILED] = "FAILED",
                                     [MS_RULING_INCONCLUSIVE] = "INCONCLUSIVE",
                                     [MS_RULING_PASSED] = "passed"};
static const ms_tone tones[] = {[MS_RULING_FAILED] = MS_TONE_BAD,
                                [MS_RULING_INCONCLUSIVE] = MS_TONE_DOUBT,
                                [MS_RULING_PASSED] = MS_TONE_GOOD};

/** Writes a piece of text that is safe for a terminal. Some of them ignore the outcome. */
typedef void piece(FILE *out, const ms_gate *gate, const ms_outcome *outcome);

/* A check's name has no pid, so that CI can follow the check from run to run. */
static void put_name(FILE *out, const ms_gate *gate, const ms_outcome *outcome)
{
    (void)gate;
    fputs(rules[outcome->rule], out);
    if (outcome->memory != MS_MEMORY_TENSOR)
        fprintf(out, " on cpu %s", ms_wording_of(outcome->memory)->name);
    else if (outcome->pool)
        fprintf(out, " on %s", ms_name_pool(outcome->pool, false).text);
    bool is_worker = outcome->process && outcome->process->is_worker;
    if (outcome->rank >= 0)
        fprintf(out, " (%srank %" PRId64 ")", is_worker ? "a worker of " : "", outcome->rank);
    else if (is_worker)
        fputs(" (a worker)", out);
}

static void put_message(FILE *out, const ms_gate *gate, const ms_outcome *outcome)
{
    if (outcome->process && outcome->rank < 0 && (gate->run->selected.count > 1 || !outcome->pool))
        fprintf(out, "%s: ", ms_name_process(outcome->process).text);
    ms_put_text(out, outcome->message, 0);
}

static int64_t amount_of(const ms_outcome *outcome, const ms_responsible_line *line)
{
    return (int64_t)(outcome->rule == MS_RULE_MAX_GROWTH ? line->bytes - line->base_bytes
                     : line->leak                        ? line->leak->bytes_per_step
                                                         : line->bytes);
}

/* Growth that is no line's blocks means little without its remedy. */
static void put_resident_growth(FILE *out, const ms_growth *leak, int indent)
{
    const ms_memory_wording *wording = ms_wording_of(leak->memory);
    fprintf(out, "%s%s%s\n", wording->phrase, leak->detail ? "; " : "",
            leak->detail ? leak->detail : "");
    if (leak->place.site) {
        fprintf(out, "%*s", indent, "");
        ms_put_place(out, leak->process, leak->place, indent);
    }
    ms_put_holder(out, leak->holder, indent);
    fprintf(out, "%*sfix: %s\n", indent, "", leak->advice ? leak->advice : wording->advice);
}

static void put_line(FILE *out, const ms_gate *gate, const ms_outcome *outcome,
                     const ms_responsible_line *line, uint64_t largest_bytes)
{
    int64_t bytes = amount_of(outcome, line);
    ms_short_text amount = outcome->rule == MS_RULE_MAX_GROWTH
                               ? ms_show_table_change(bytes, largest_bytes)
                               : ms_show_table_size((uint64_t)bytes, largest_bytes);
    const char *rate = !line->leak               ? ""
                       : line->leak->inside_step ? " a call"
                       : gate->request.is_test   ? " a repeat"
                                                 : " a step";
    int columns = fprintf(out, "%*s%s  ", INDENT + AMOUNT_COLUMNS, amount.text, rate);
    ms_next_column(out);
    columns = MS_MAX(columns, 0);
    const ms_growth *leak = line->leak;
    if (leak && leak->memory > MS_MEMORY_NATIVE) {
        put_resident_growth(out, leak, columns);
        return;
    }
    ms_put_place(out, leak ? leak->process : outcome->process, line->place, columns);
    ms_put_holder(out, leak ? leak->holder : NULL, columns);
}

static void put_lines(FILE *out, const ms_gate *gate, const ms_outcome *outcome)
{
    size_t count = outcome->line_count;
    size_t shown = gate->request.all ? count : MS_MIN(count, (size_t)TOP_LINES);
    uint64_t largest_bytes = 0;
    for (size_t i = 0; i < shown; i++)
        largest_bytes = MS_MAX(largest_bytes, ms_magnitude(amount_of(outcome, &outcome->lines[i])));
    for (size_t i = 0; i < shown; i++)
        put_line(out, gate, outcome, &outcome->lines[i], largest_bytes);
    if (shown < count)
        fprintf(out, "%*s%zu more line%s%s\n", INDENT, "", count - shown, ms_plural(count - shown),
                gate->request.is_test ? "" : " (--all lists them)");
    if (count && outcome->lines->leak && !gate->request.is_test)
        ms_put_step_meaning(out, outcome->lines->leak->process, INDENT);
}

static void put_headline(FILE *out, const ms_gate *gate)
{
    const size_t *counts = gate->check.counts;
    ms_set_tone(out, gate->passed ? MS_TONE_GOOD : MS_TONE_BAD);
    fputs(gate->passed ? "Memory check passed" : "Memory check failed", out);
    ms_set_tone(out, MS_TONE_PLAIN);
    if (counts[MS_RULING_INCONCLUSIVE] && !counts[MS_RULING_FAILED])
        fputs(gate->passed ? ", but only with --allow-incomplete"
                           : ": it is inconclusive (--allow-incomplete accepts that)",
              out);
}

static void put_notes(FILE *out, const ms_gate *gate, const ms_outcome *unused)
{
    (void)unused;
    ms_put_warnings(out, gate->run, "Warning: ");
    const char *path = gate->request.save_baseline;
    if (path) {
        fputs(gate->saved ? "Saved the baseline: " : "Not saved, since the check failed: ", out);
        ms_put_text(out, path, 0);
        fputc('\n', out);
    }
    const ms_outcome *first = gate->check.outcomes.items;
    if (first->ruling == MS_RULING_FAILED && first->rule == MS_RULE_MAX_GROWTH &&
        !gate->baseline_run) {
        fputs("If the growth is intended: memscope check ", out);
        ms_put_shell_word(out, gate->run->path);
        fputs(" --save-baseline ", out);
        ms_put_shell_word(out, gate->request.baseline);
        fputc('\n', out);
    }
}

/* How many outcomes with the same rule and ruling come before this one: each rank has its own. */
static size_t count_similar_before(const ms_gate *gate, const ms_outcome *outcome)
{
    const ms_outcome *first = outcome;
    while (first > gate->check.outcomes.items && first[-1].rule == outcome->rule &&
           first[-1].ruling == outcome->ruling && outcome - first < TOP_OUTCOMES)
        first--;
    return (size_t)(outcome - first);
}

static bool is_shown(const ms_gate *gate, const ms_outcome *outcome)
{
    if (gate->request.is_test)
        return outcome->ruling != MS_RULING_PASSED;
    return gate->request.all || count_similar_before(gate, outcome) < TOP_OUTCOMES;
}

static void put_hidden(FILE *out, const ms_gate *gate)
{
    size_t hidden[MS_RULINGS] = {0};
    EACH_OUTCOME(gate, outcome)
    {
        hidden[outcome->ruling] += !is_shown(gate, outcome);
    }
    for (ms_ruling ruling = 0; ruling < MS_RULINGS; ruling++)
        if (hidden[ruling])
            fprintf(out, "%zu more check%s: %s (--all lists them).\n", hidden[ruling],
                    ms_plural(hidden[ruling]), rulings[ruling]);
}

bool ms_gate_text(const ms_gate *gate, FILE *out)
{
    if (!gate->request.is_test) {
        put_headline(out, gate);
        fputs(".\n\n", out);
    }
    EACH_OUTCOME(gate, outcome)
    {
        if (!is_shown(gate, outcome))
            continue;
        if (!gate->request.is_test || outcome->ruling != MS_RULING_FAILED)
            ms_put_title(out, tones[outcome->ruling], titles[outcome->ruling], ": ");
        put_name(out, gate, outcome);
        fputs(": ", out);
        put_message(out, gate, outcome);
        fputc('\n', out);
        put_lines(out, gate, outcome);
    }
    if (!gate->request.is_test)
        put_hidden(out, gate);
    put_notes(out, gate, NULL);
    return true;
}

static void json_outcome(ms_json *json, const ms_outcome *outcome)
{
    const ms_process *process = outcome->process;
    bool is_growth = outcome->rule == MS_RULE_MAX_GROWTH && outcome->has_limit;
    ms_json_open(json, NULL, '{');
    ms_json_text(json, "check", rules[outcome->rule]);
    ms_json_text(json, "status", rulings[outcome->ruling]);
    ms_json_text(json, "message", outcome->message);
    ms_json_maybe(json, "pid", process && process->pid >= 0, process ? (uint64_t)process->pid : 0);
    ms_json_maybe(json, "rank", outcome->rank >= 0, (uint64_t)outcome->rank);
    ms_json_pool(json, outcome->pool ? outcome->pool : &(ms_pool){0});
    bool is_leak = outcome->line_count && outcome->lines->leak;
    ms_json_text(json, "memory", is_leak ? ms_wording_of(outcome->memory)->name : NULL);
    ms_json_maybe(json, "peak_bytes", outcome->has_limit, outcome->bytes);
    ms_json_maybe(json, "limit_bytes", outcome->has_limit, outcome->limit_bytes);
    ms_json_maybe(json, "base_bytes", is_growth, outcome->base_bytes);
    ms_json_open(json, "lines", '[');
    for (size_t i = 0; i < outcome->line_count; i++) {
        const ms_responsible_line *line = &outcome->lines[i];
        ms_json_open(json, NULL, '{');
        ms_json_place(json, line->place);
        ms_json_number(json, "bytes", line->bytes);
        ms_json_maybe(json, "base_bytes", is_growth, line->base_bytes);
        ms_json_maybe(json, "bytes_per_step", line->leak,
                      line->leak ? line->leak->bytes_per_step : 0);
        ms_json_step_meaning(json, line->leak ? line->leak->process : NULL);
        ms_json_holder(json, line->leak ? line->leak->holder : NULL);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    ms_json_close(json, '}');
}

/* For the caller to free; NULL if memory runs out. */
static char *text_of(piece *put, const ms_gate *gate, const ms_outcome *outcome)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    put(out, gate, outcome);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}

static void put_whole_text(FILE *out, const ms_gate *gate, const ms_outcome *unused)
{
    (void)unused;
    ms_gate_text(gate, out);
}

bool ms_gate_json(const ms_gate *gate, FILE *out)
{
    char *text = text_of(put_whole_text, gate, NULL);
    if (!text)
        return false;
    ms_json json = {.out = out};
    ms_json_begin_report(&json, gate->run);
    ms_json_bool(&json, "passed", gate->passed);
    ms_json_open(&json, "checks", '[');
    EACH_OUTCOME(gate, outcome)
    {
        json_outcome(&json, outcome);
    }
    ms_json_close(&json, ']');
    ms_json_text(&json, "saved_baseline", gate->saved ? gate->request.save_baseline : NULL);
    ms_json_text(&json, "text", text);
    ms_json_close(&json, '}');
    free(text);
    return true;
}

typedef void escape(FILE *out, const char *text);

static bool quote(FILE *out, escape *escaped, piece *put, const ms_gate *gate,
                  const ms_outcome *outcome)
{
    char *text = text_of(put, gate, outcome);
    if (!text)
        return false;
    escaped(out, text);
    free(text);
    return true;
}

static void as_cell(FILE *out, const char *text)
{
    for (; *text; text++)
        fprintf(out, strchr("\\`*_[]<>|&~$@#!", *text) ? "\\%c" : "%c", *text);
}

/* The fence is longer than any run of backticks inside. */
static void as_code(FILE *out, const char *text)
{
    size_t fence = 3;
    for (const char *at = text; (at = strchr(at, '`')); at += strspn(at, "`"))
        fence = MS_MAX(fence, strspn(at, "`") + 1);
    for (unsigned side = 0; *text && side < 2; side++) {
        fputs(side ? text : "\n", out);
        for (size_t i = 0; i < fence; i++)
            fputc('`', out);
        fputs(side ? "\n" : "text\n", out);
    }
}

bool ms_gate_markdown(const ms_gate *gate, FILE *out)
{
    bool ok = true;
    ms_stop_typesetting(out);
    fputs("### ", out);
    put_headline(out, gate);
    fputs("\n\n| Check | Result | |\n|---|---|---|\n", out);
    EACH_OUTCOME(gate, outcome)
    {
        if (!is_shown(gate, outcome))
            continue;
        fputs("| ", out);
        ok &= quote(out, as_cell, put_name, gate, outcome);
        fprintf(out, outcome->ruling == MS_RULING_PASSED ? " | %s | " : " | **%s** | ",
                rulings[outcome->ruling]);
        ok &= quote(out, as_cell, put_message, gate, outcome);
        fputs(" |\n", out);
    }
    fputc('\n', out);
    put_hidden(out, gate);
    EACH_OUTCOME(gate, outcome)
    {
        if (!is_shown(gate, outcome) || !outcome->line_count)
            continue;
        fputs("\n#### ", out);
        ok &= quote(out, as_cell, put_name, gate, outcome);
        fputc('\n', out);
        ok &= quote(out, as_code, put_lines, gate, outcome);
    }
    return quote(out, as_code, put_notes, gate, NULL) && ok;
}

/* The text has no control characters but line ends. XML also forbids U+FFFE and U+FFFF. */
static void as_xml(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strncmp(text, "\xEF\xBF\xBE", 3) == 0 || strncmp(text, "\xEF\xBF\xBF", 3) == 0) {
            fputs("&#xFFFD;", out);
            text += 2;
        } else {
            fprintf(out, strchr("<>&\"", *text) ? "&#%d;" : "%c", *text);
        }
    }
}

static bool put_test_case(FILE *out, const ms_gate *gate, const ms_outcome *outcome)
{
    bool excused = outcome->ruling == MS_RULING_INCONCLUSIVE && gate->request.allow_incomplete;
    const char *element = excused ? "skipped" : "failure";
    fputs("    <testcase classname=\"memscope.check\" name=\"", out);
    bool ok = quote(out, as_xml, put_name, gate, outcome);
    if (outcome->ruling == MS_RULING_PASSED) {
        fputs("\"/>\n", out);
        return ok;
    }
    fprintf(out, "\">\n      <%s message=\"", element);
    ok &= quote(out, as_xml, put_message, gate, outcome);
    fputs("\">", out);
    ok &= quote(out, as_xml, put_lines, gate, outcome);
    fprintf(out, "</%s>\n    </testcase>\n", element);
    return ok;
}

bool ms_gate_junit(const ms_gate *gate, FILE *out)
{
    const size_t *counts = gate->check.counts;
    size_t skipped = gate->request.allow_incomplete ? counts[MS_RULING_INCONCLUSIVE] : 0;
    ms_stop_typesetting(out);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<testsuites>\n  <testsuite "
            "name=\"memscope check\" tests=\"%zu\" failures=\"%zu\" errors=\"0\" "
            "skipped=\"%zu\">\n",
            gate->check.outcomes.count,
            counts[MS_RULING_FAILED] + counts[MS_RULING_INCONCLUSIVE] - skipped, skipped);
    bool ok = true;
    EACH_OUTCOME(gate, outcome)
    {
        ok &= put_test_case(out, gate, outcome);
    }
    fputs("    <system-out>", out);
    ok &= quote(out, as_xml, put_whole_text, gate, NULL);
    fputs("</system-out>\n  </testsuite>\n</testsuites>\n", out);
    return ok;
}
