#include "properties.h"

#include "analysis/allocator/recording.h"
#include "analysis/peak/owners.h"
#include "base/size.h"
#include "codec/json.h"
#include "commands/table.h"
#include "recorder/stacks/lines.h"
#include "report/fit/fit.h"
#include "report/html/html.h"
#include "runs.h"
#include "scratch.h"
#include "symbols/elf.h"
#include "symbols/exports.h"
#include "text/text.h"

#include <ctype.h>

#ifndef IS_FUZZING
#define IS_FUZZING 0
#endif

/* With no byte to spare, so that ASan sees a read past the terminator. */
static char *text_of(const uint8_t *bytes, size_t count)
{
    char *text = strndup((const char *)bytes, count);
    REQUIRE(text);
    return text;
}

void check_lines(const uint8_t *bytes, size_t count)
{
    ms_cursor table = {.at = bytes, .end = bytes + count};
    uint32_t (*const readers[])(ms_cursor, int32_t, int64_t, ms_line_bookmark *) = {ms_line_in_310,
                                                                                    ms_line_in_311};
    for (size_t i = 0; i < MS_COUNT(readers); i++) {
        ms_line_bookmark mark = {0};
        REQUIRE(readers[i](table, 7, -1, &mark) == 7);
        for (int64_t index = 0; index < INT32_MAX; index = index * 4 + 1)
            REQUIRE(readers[i](table, INT32_MAX, index, &mark) -
                        readers[i](table, 0, index, &(ms_line_bookmark){0}) ==
                    INT32_MAX);
    }
}

void check_path(const uint8_t *bytes, size_t count)
{
    char *path = text_of(bytes, count), *tidy = text_of(bytes, count);
    ms_tidy_path(tidy);
    size_t length = strlen(tidy);
    if (*path == '/') {
        REQUIRE(*tidy == '/' && length <= strlen(path) && (length == 1 || tidy[length - 1] != '/'));
        REQUIRE(!strstr(tidy, "//") && !strstr(tidy, "/./") && !strstr(tidy, "/../"));
        const char *name = strrchr(tidy, '/');
        REQUIRE(name && strcmp(name, "/.") != 0 && strcmp(name, "/..") != 0);
    } else {
        REQUIRE(strcmp(path, tidy) == 0);
    }
    const char *package = ms_within_packages(path);
    REQUIRE(!package || (package[-1] == '/' && !ms_within_packages(package - 1)));
    ms_code_kind kind = ms_code_kind_of(path, (const char *const[]){"", "/src"}, 2);
    REQUIRE(kind != MS_CODE_USER || (!package && strncmp(path, "/src/", 5) != 0));
    free(path);
    free(tidy);
}

void check_size(const uint8_t *bytes, size_t count)
{
    char *text = text_of(bytes, count), *end = NULL;
    ms_error err;
    uint64_t size_bytes = 42, again = 0;
    ms_status status = ms_parse_size(text, &size_bytes, &err);
    if (status == MS_OK) {
        long double number = strtold(text, &end), unit = 1;
        end += strspn(end, " ");
        const char *prefixes = "kmgt", *prefix = *end ? strchr(prefixes, tolower(*end)) : NULL;
        for (const char *at = prefixes; prefix && at <= prefix; at++)
            unit *= tolower(end[1]) == 'b' ? 1000 : 1024;
        long double error = number * unit - (long double)size_bytes, slack = number * unit * 1e-15L;
        REQUIRE(error >= -slack && error <= 1 + slack);
    } else {
        REQUIRE(status == MS_ERR_USAGE && size_bytes == 42 && err.text[0] == '\'');
    }
    for (char *at = text; *at; at++)
        *at = (char)toupper((uint8_t)*at);
    REQUIRE(ms_parse_size(text, &again, &err) == status);
    REQUIRE(status != MS_OK || again == size_bytes);
    free(text);
}

static char *put_utf8(char *out, uint32_t point)
{
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)(leads[more] | point >> 6 * more);
    while (more--)
        *out++ = (char)(0x80 | (point >> 6 * more & 0x3F));
    return out;
}

static void require_printable(const char *text, bool has_lines)
{
    while (*text) {
        uint32_t point = 0;
        size_t length = ms_utf8_next(text, &point);
        REQUIRE(length);
        REQUIRE((point >= 0x20 && (point < 0x7F || point >= 0xA0)) || (has_lines && point == '\n'));
        text += length;
    }
}

/* Returns what follows the string. Its bytes go to `out`, as Python's os.fsencode gives them. */
static const char *take_string(const char *at, char *out)
{
    REQUIRE(*at == '"');
    for (at++; *at != '"'; at++) {
        char bytes[5] = {*at};
        REQUIRE((uint8_t)*at >= 0x20);
        if (at[0] == '\\' && at[1] == 'u') {
            REQUIRE(strspn(at + 2, "0123456789abcdef") >= 4);
            uint32_t point = (uint32_t)strtoul((char[]){at[2], at[3], at[4], at[5], 0}, NULL, 16);
            if (point >= 0xDC80 && point <= 0xDCFF)
                bytes[0] = (char)point;
            else
                put_utf8(bytes, point);
            at += 5;
        } else if (*at == '\\') {
            bytes[0] = *++at;
            REQUIRE(*at == '"' || *at == '\\');
        }
        out = out ? stpcpy(out, bytes) : NULL;
    }
    return at + 1;
}

/* As much of JSON as the reports use. */
static const char *skip_value(const char *at)
{
    if (*at == '"')
        return take_string(at, NULL);
    if (*at != '{' && *at != '[') {
        at += *at == '-';
        size_t length = strspn(at, "0123456789");
        if (length && at[length] == '.') {
            REQUIRE(strspn(at + length + 1, "0123456789"));
            length += 1 + strspn(at + length + 1, "0123456789");
        }
        if (strncmp(at, "null", 4) == 0 || strncmp(at, "true", 4) == 0)
            length = 4;
        else if (strncmp(at, "false", 5) == 0)
            length = 5;
        REQUIRE(length);
        return at + length;
    }
    char closing = *at++ == '{' ? '}' : ']';
    for (bool first = true; *at != closing; first = false) {
        REQUIRE(first || strncmp(at, ", ", 2) == 0);
        at += first ? 0 : 2;
        if (closing == '}') {
            at = take_string(at, NULL);
            REQUIRE(strncmp(at, ": ", 2) == 0);
            at += 2;
        }
        at = skip_value(at);
    }
    return at + 1;
}

void check_text(const uint8_t *bytes, size_t count)
{
    char *text = text_of(bytes, count), *decoded = calloc(count + 1, 1);
    REQUIRE(decoded);
    for (const char *at = text; *at; at++) {
        uint32_t point = 0;
        char again[4];
        size_t length = ms_utf8_next(at, &point);
        REQUIRE(!length ||
                (point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF) &&
                 put_utf8(again, point) == again + length && memcmp(again, at, length) == 0));
    }
    capture output;
    ms_json_text(&(ms_json){.out = capture_begin(&output)}, NULL, text);
    require_printable(capture_end(&output), false);
    REQUIRE(!*take_string(output.text, decoded) && strcmp(decoded, text) == 0);
    free(output.text);

    ms_put_text(capture_begin(&output), text, 0);
    ms_put_text(output.out, text, 3);
    ms_put_shell_word(output.out, text);
    require_printable(capture_end(&output), false);
    free(output.text);
    free(decoded);
    free(text);
}

static void check_sums(ms_run *run)
{
    ms_error err;
    ms_peaks peaks;
    REQUIRE(ms_find_peaks(run, &peaks, &err) == MS_OK);
    for (const ms_peak *peak = peaks.items; peak < peaks.items + peaks.count; peak++) {
        uint64_t categories = 0, modules = 0, sites = 0, whole = peak->pool->peak_bytes;
        for (size_t i = 0; i < MS_CATEGORIES; i++)
            categories += peak->by_category[i];
        for (size_t i = 0; i < peak->module_count; i++)
            modules += peak->modules[i].bytes;
        for (size_t i = 0; i < peak->site_count; i++)
            sites += peak->sites[i].bytes;
        ms_owner_node *node = NULL;
        REQUIRE(ms_owner_tree(peak, &run->store.arena, &node));
        uint64_t owners = 0;
        for (; node; node = node->next)
            owners += node->bytes;
        REQUIRE(owners == whole && categories == whole && modules == whole && sites == whole);
    }
}

static uint64_t check_report(ms_run *run, ms_reporter *write, ms_report_options options)
{
    char *text = report_of(run, write, options);
    require_printable(text, true);
    for (const char *at = text; options.json && *at; at++) {
        REQUIRE(*at == '{');
        at = skip_value(at);
        REQUIRE(*at == '\n');
    }
    uint64_t digest = ms_hash_bytes(text, strlen(text));
    free(text);
    return digest;
}

/* A report may find that the run lacks the events it needs, and nothing else may fail. */
static bool is_answered(ms_run *run, const ms_command *report)
{
    capture output;
    ms_error err;
    scratch_confine(true);
    ms_status status = report->write(run, &(ms_report_options){.other = run, .kind = report->name},
                                     capture_begin(&output), &err);
    scratch_confine(false);
    capture_end(&output);
    free(output.text);
    REQUIRE(status == MS_OK || status == MS_ERR_USAGE);
    return status == MS_OK;
}

/* It may refuse a run. Compared with itself, a run has nothing that grows. */
static void check_fit(ms_run *run)
{
    const ms_fit_question questions[] = {{.budget_bytes = 1 << 12},
                                         {.checkpoints = {"*"}, .checkpoint_count = 1},
                                         {.vary = {"batch", {2, 4}, 2}, .at = 8}};
    for (const ms_fit_question *each = questions; each < questions + MS_COUNT(questions); each++) {
        ms_fits fits;
        ms_error err;
        ms_status status =
            ms_find_fits((ms_run *[]){run, run}, each->vary.count ? 2 : 1, each, &fits, &err);
        REQUIRE(status == MS_OK || status == MS_ERR_USAGE);
        if (status != MS_OK)
            continue;
        capture output;
        FILE *out = capture_begin(&output);
        scratch_confine(true);
        REQUIRE(ms_json_fits(&fits, out, &err) == MS_OK &&
                ms_put_fits(&fits, &(ms_report_options){.all = true}, out, &err) == MS_OK);
        scratch_confine(false);
        char *text = capture_end(&output);
        require_printable(text, true);
        REQUIRE(*skip_value(text) == '\n');
        free(text);
    }
}

static void check_page(ms_run *run)
{
    ms_error err;
    char *path = strdup(scratch_path("page.html"));
    REQUIRE(path);
    scratch_confine(true);
    ms_status status = ms_write_html(run, &(ms_html_options){.baseline = run}, path, &err);
    if (status == MS_ERR_USAGE) /* there is nothing to compare */
        status = ms_write_html(run, &(ms_html_options){0}, path, &err);
    scratch_confine(false);
    REQUIRE(status == MS_OK && remove(path) == 0);
    free(path);
}

/* Whatever a trace says, the model of the allocator gets to its end. */
static void check_allocator_replays(ms_run *run)
{
    const ms_allocator_settings expandable = {.expandable = true};
    for (size_t i = 0; i < run->selected.count; i++)
        for (unsigned pool = 1; pool < run->selected.items[i]->totals.pool_count; pool++) {
            ms_allocator_trial trials[] = {{.capacity_bytes = 1 << 26}, {.settings = &expandable}};
            ms_allocator_replay job = {run->selected.items[i], pool, trials,
                                       .trial_count = MS_COUNT(trials)};
            REQUIRE(ms_replay_allocator(run, &job, &(ms_error){0}) == MS_OK);
            REQUIRE(job.check.totals.live_bytes <= job.check.totals.reserved_bytes);
        }
}

static uint64_t check_command(ms_run *run, const ms_command *report)
{
    if (!report->write || !is_answered(run, report))
        return 0;
    ms_report_options json = {.json = true, .other = run, .kind = report->name},
                      text = {.all = true, .stacks = true, .other = run, .kind = report->name};
    uint64_t digest = check_report(run, report->write, json);
    return digest * 31 + check_report(run, report->write, text);
}

uint64_t check_reports(ms_run *run)
{
    check_sums(run);
    check_allocator_replays(run);
    uint64_t digest = check_report(run, ms_report_verdict, (ms_report_options){0});
    ms_command report;
    for (size_t row = 0; ms_command_at(row, &report); row++)
        digest = digest * 31 + check_command(run, &report);
    if (digest % 8 == 0) /* a page costs as much as all the rest */
        check_page(run);
    if (digest % 4 == 1)
        check_fit(run);
    return digest;
}

void check_reports_of_input(ms_run *run, const uint8_t *bytes, size_t count)
{
    if (!IS_FUZZING) {
        check_reports(run);
        return;
    }
    void (*const others[])(ms_run *) = {check_sums, check_allocator_replays, check_page, check_fit};
    size_t rows = 0;
    ms_command report;
    while (ms_command_at(rows, &report))
        rows++;
    size_t pick = (count ? bytes[count - 1] : 0) % (rows + 1 + MS_COUNT(others));
    if (ms_command_at(pick, &report))
        check_command(run, &report);
    else if (pick == rows)
        check_report(run, ms_report_verdict, (ms_report_options){0});
    else
        others[pick - rows - 1](run);
}

/* As the commands do, so that previews meet hostile traces too. */
static ms_status open_scratch(ms_run **run)
{
    return ms_run_open_for(scratch_folder(), EVERY_PROCESS,
                           MS_ANALYSES(&ms_peak_analysis, &ms_leak_analysis), run, &(ms_error){0});
}

void check_trace(const uint8_t *bytes, size_t count)
{
    uint8_t *repaired = malloc(count + 1);
    REQUIRE(repaired);
    memcpy(repaired, bytes, count);
    repair_checksums(repaired, count);
    write_file(scratch_path("a" MS_TRACE_SUFFIX), bytes, count);
    write_file(scratch_path("b" MS_TRACE_SUFFIX), repaired, count);
    free(repaired);
    ms_run *run = NULL;
    ms_status status = open_scratch(&run);
    REQUIRE(status == MS_OK || status == MS_ERR_VERSION);
    if (status == MS_OK)
        check_reports_of_input(run, bytes, count);
    ms_run_close(run);
}

void check_records(const uint8_t *bytes, size_t count)
{
    builder *parent = build_process(7), *worker = build_worker(8, parent);
    build_unpack(parent, worker, bytes, count);
    build_save(parent, scratch_path("a" MS_TRACE_SUFFIX));
    build_save(worker, scratch_path("b" MS_TRACE_SUFFIX));
    ms_run *run = NULL;
    REQUIRE(open_scratch(&run) == MS_OK);
    check_reports_of_input(run, bytes, count);
    ms_run_close(run);
}

void check_extras(const uint8_t *bytes, size_t count)
{
    char *text = text_of(bytes, count);
    ms_extras extras = {0};
    if (ms_parse_events(text, &extras))
        for (ms_extra extra = 0; extra < MS_EXTRAS; extra++) {
            bool named = strstr(text, ms_extra_name(extra)) ||
                         (extra == MS_EXTRA_LAUNCH && strstr(text, "access"));
            REQUIRE((extras.kinds >> extra & 1) == named && !strstr(text, "native"));
        }
    extras = (ms_extras){.kinds = 1};
    if (ms_parse_steps(text, &extras)) {
        REQUIRE(!text[strspn(text, "0123456789,- ")] && !ms_extras_in_step(&extras, 0));
        for (const char *at = text; *(at += strspn(at, ",- "));)
            REQUIRE(ms_extras_in_step(&extras, strtoull(at, (char **)&at, 10)));
    }
    free(text);
}

void check_vary(const uint8_t *bytes, size_t count)
{
    char *text = text_of(bytes, count), written[128];
    ms_variable_size vary = {0}, again = {0};
    ms_error err;
    if (ms_parse_variable_size(text, &vary, &err) == MS_OK) {
        REQUIRE(*vary.name && strstr(text, vary.name) && vary.count >= 2 && vary.count <= 3);
        int length = sprintf(written, "%s", vary.name);
        for (size_t i = 0; i < vary.count; i++) {
            REQUIRE(vary.values[i] && vary.values[i] != vary.values[(i + 1) % vary.count]);
            length += sprintf(written + length, "%c%d", i ? ',' : '=', (int)vary.values[i]);
        }
        REQUIRE(ms_parse_variable_size(written, &again, &err) == MS_OK);
    }
    REQUIRE(memcmp(&vary, &again, sizeof vary) == 0);
    free(text);
}

void check_watch(const uint8_t *bytes, size_t count)
{
    char *text = text_of(bytes, count);
    ms_watch_spec spec;
    bool is_read = ms_parse_watch(text, &spec);
    const ms_op_pattern *patterns[] = {&spec.start, &spec.end};
    REQUIRE(is_read == spec.is_given && is_read == (*spec.end.name != 0));
    REQUIRE(!spec.full_contents || strstr(text, "full-content"));
    REQUIRE(!is_read || (strchr(text, ',') && (spec.output == UINT32_MAX || *spec.start.name)));
    for (size_t i = 0; i < MS_COUNT(patterns); i++) {
        const char *name = patterns[i]->name, *colons = strstr(name, "::");
        REQUIRE(!*name || (colons && colons[2] && !strpbrk(name, ",. ") &&
                           strstr(text, colons + 2) && strstr(text, patterns[i]->overload)));
        REQUIRE(ms_op_matches(patterns[i], name, patterns[i]->overload) == (*name != 0));
    }
    free(text);
}

static bool read_bytes(void *source, uint64_t address, void *out, size_t count)
{
    const ms_cursor *all = source;
    size_t length = (size_t)(all->end - all->at);
    return address <= length && count <= length - address && memcpy(out, all->at + address, count);
}

/* As if the file were loaded at address 0. Only a name that is there can be found. */
static void check_exports(const uint8_t *bytes, size_t count)
{
    ms_exports exports;
    const char *const names[] = {"malloc", "ms_recorder_api_table", ""};
    ms_cursor all = {.at = bytes, .end = bytes + count};
    if (ms_exports_open(&exports, read_bytes, &all, 0))
        for (size_t i = 0; i < MS_COUNT(names); i++)
            REQUIRE(!ms_exports_find(&exports, names[i]) ||
                    memmem(bytes, count, names[i], strlen(names[i]) + 1));
}

void check_elf(const uint8_t *bytes, size_t count)
{
    check_exports(bytes, count);
    ms_elf elf = {0};
    REQUIRE(ms_elf_read(&elf, bytes, count));
    REQUIRE(!elf.build_id[strspn(elf.build_id, "0123456789abcdef")]);
    for (size_t i = 0; i < elf.functions.count; i++) {
        const ms_elf_function *function = &elf.functions.items[i];
        const char *name = ms_elf_function_at(&elf, function->address);
        REQUIRE(name || !function->size_bytes);
        REQUIRE(!name || ((const uint8_t *)name >= bytes &&
                          (const uint8_t *)name + strlen(name) < bytes + count));
    }
    free(elf.functions.items);
}
