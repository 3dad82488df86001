/* Reading config.json. No key of it occurs twice, so how they are nested does not matter. */
#include "msmemscope/session/settings.h"

#include "codec/json_cursor.h"
#include "codec/json_string.h"

#include <stdlib.h>

enum { MAX_FILE_BYTES = 64 << 10, MAX_NESTING = 32 };

static void take_text(ms_json_cursor *json, char *text, size_t capacity)
{
    ms_slice escaped = ms_json_take_string(json);
    char *plain = malloc(escaped.length + 1);
    ms_slice value = plain ? ms_json_unescape(escaped, plain) : escaped;
    if (!plain || snprintf(text, capacity, "%.*s", (int)value.length, value.at) >= (int)capacity)
        ms_json_expect(json, "a shorter text");
    free(plain);
}

static uint32_t take_number(ms_json_cursor *json, uint32_t most)
{
    uint64_t number = ms_json_take_whole(json);
    if (number > most)
        ms_json_expect(json, "a smaller number");
    return (uint32_t)number;
}

static void take_steps(ms_json_cursor *json, uint32_t steps[MS_DUMP_MAX_STEPS])
{
    ms_json_enter(json, '[');
    for (size_t count = 0; ms_json_next_item(json); count++)
        if (count < MS_DUMP_MAX_STEPS)
            steps[count] = take_number(json, UINT32_MAX);
        else
            ms_json_expect(json, "fewer steps");
}

/* False if the key is not a setting. */
static bool take_setting(ms_json_cursor *json, ms_slice key, ms_compat_settings *settings)
{
    ms_dump_options *dump = &settings->dump;
    const struct {
        const char *key;
        bool *flag;
    } flags[] = {
        {"enableCStack", &dump->has_c_stack},   {"enablePyStack", &dump->has_python_stack},
        {"collectAllNpu", &dump->all_npus},     {"collectCpu", &dump->cpu},
        {"isWatched", &dump->watch.is_watched}, {"fullContent", &dump->watch.full_content}};
    const struct {
        const char *key;
        uint32_t *number, most;
    } numbers[] = {{"cStackDepth", &dump->c_depth, 1000},
                   {"pyStackDepth", &dump->python_depth, 1000},
                   {"oomTopK", &dump->oom_top_k, 1000},
                   {"logLevel", &dump->log_level, 3},
                   {"levelType", &dump->levels, 3},
                   {"dumpEventType", &dump->written, 15},
                   {"analysisType", &dump->analyses, 15},
                   {"npuSlots", &dump->npu_slots, UINT32_MAX},
                   {"stepCount", &dump->step_count, MS_DUMP_MAX_STEPS},
                   {"outputId", &dump->watch.output_id, UINT32_MAX}};
    for (size_t i = 0; i < MS_COUNT(flags); i++)
        if (ms_slice_is(key, flags[i].key)) {
            *flags[i].flag = ms_json_take_bool(json);
            return true;
        }
    for (size_t i = 0; i < MS_COUNT(numbers); i++)
        if (ms_slice_is(key, numbers[i].key)) {
            *numbers[i].number = take_number(json, numbers[i].most);
            return true;
        }
    if (ms_slice_is(key, "collectMode"))
        dump->deferred = take_number(json, 1);
    else if (ms_slice_is(key, "dataFormat"))
        dump->format = take_number(json, 1) ? MS_DUMP_DB : MS_DUMP_CSV;
    else if (ms_slice_is(key, "outputDir"))
        take_text(json, settings->output, sizeof settings->output);
    else if (ms_slice_is(key, "start"))
        take_text(json, settings->watch_start, sizeof settings->watch_start);
    else if (ms_slice_is(key, "end"))
        take_text(json, settings->watch_end, sizeof settings->watch_end);
    else if (ms_slice_is(key, "stepIdList"))
        take_steps(json, dump->steps);
    else
        return false;
    return true;
}

static void take_object(ms_json_cursor *json, unsigned depth, ms_compat_settings *settings)
{
    ms_json_enter(json, '{');
    for (ms_slice key; ms_json_next_member(json, &key);) {
        if (take_setting(json, key, settings))
            continue;
        if (ms_json_peek(json) == '{' && depth < MAX_NESTING)
            take_object(json, depth + 1, settings);
        else
            ms_json_skip_value(json);
    }
}

bool ms_settings_parse(ms_slice text, ms_compat_settings *settings)
{
    *settings = ms_settings_defaults();
    text = ms_slice_starts(text, "\xEF\xBB\xBF") ? ms_slice_after(text, 3) : text;
    ms_json_cursor json = {.at = text.at, .end = text.at + text.length};
    take_object(&json, 1, settings);
    ms_json_finish(&json);
    return !json.expected && *settings->output;
}

ms_status ms_settings_read(const char *path, ms_compat_settings *settings, ms_error *err)
{
    char *text = malloc(MAX_FILE_BYTES);
    if (!text)
        return ms_out_of_memory(err);
    size_t length = ms_read_small_file(path, text, MAX_FILE_BYTES);
    bool ok = ms_settings_parse((ms_slice){text, length}, settings);
    free(text);
    return ok ? MS_OK
              : ms_fail(err, MS_ERR_FORMAT,
                        "%s: %s; mend it, or unset " MS_CONFIG_VARIABLE " if that names it", path,
                        length ? "no config.json of msmemscope, or a value in it is out of range"
                               : "missing, empty or unreadable");
}
