/* Reading config.json. No key of it occurs twice, so how they are nested does not matter. */
#include "msmemscope/session/settings.h"

#include "codec/json_string.h"

#include <stdlib.h>

enum { MAX_FILE_BYTES = 64 << 10 };

/* A string with its quotes, a word, or one mark. Blanks and commas are skipped. */
static ms_slice next_token(ms_slice *text)
{
    while (text->length && (ms_is_blank(*text->at) || *text->at == ','))
        *text = ms_slice_after(*text, 1);
    if (!text->length)
        return *text;
    const char *at = text->at, *end = at + text->length, *stop = at + 1;
    if (*at == '"')
        stop = MS_MIN(ms_json_string_end(at + 1, end), end - 1) + 1;
    else if (!strchr("{}[]:", *at))
        while (stop < end && !ms_is_blank(*stop) && !strchr(",{}[]:\"", *stop))
            stop++;
    *text = ms_slice_between(stop, end);
    return ms_slice_between(at, stop);
}

static bool is_string(ms_slice token)
{
    return token.length > 1 && *token.at == '"' && ms_slice_ends(token, "\"");
}

static ms_slice inside(ms_slice string)
{
    return (ms_slice){string.at + 1, string.length - 2};
}

static bool take_text(ms_slice token, char *text, size_t capacity)
{
    char *plain = is_string(token) ? malloc(token.length) : NULL;
    if (!plain)
        return false;
    ms_slice value = ms_json_unescape(inside(token), plain);
    bool fits = snprintf(text, capacity, "%.*s", (int)value.length, value.at) < (int)capacity;
    free(plain);
    return fits;
}

static bool take_number(ms_slice token, uint32_t most, uint32_t *number)
{
    uint64_t value = 0;
    bool ok = ms_slice_number(token, &value) && value <= most;
    *number = (uint32_t)value;
    return ok;
}

static bool take_steps(ms_slice *text, uint32_t steps[MS_DUMP_MAX_STEPS])
{
    size_t count = 0;
    for (ms_slice token; !ms_slice_is(token = next_token(text), "]");)
        if (count == MS_DUMP_MAX_STEPS || !take_number(token, UINT32_MAX, &steps[count++]))
            return false;
    return true;
}

static bool take_member(ms_slice key, ms_slice value, ms_slice *text, ms_compat_settings *settings)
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
        if (ms_slice_is(key, flags[i].key))
            return (*flags[i].flag = ms_slice_is(value, "true")) || ms_slice_is(value, "false");
    for (size_t i = 0; i < MS_COUNT(numbers); i++)
        if (ms_slice_is(key, numbers[i].key))
            return take_number(value, numbers[i].most, numbers[i].number);
    if (ms_slice_is(key, "collectMode"))
        return (dump->deferred = ms_slice_is(value, "1")) || ms_slice_is(value, "0");
    if (ms_slice_is(key, "dataFormat")) {
        dump->format = ms_slice_is(value, "1") ? MS_DUMP_DB : MS_DUMP_CSV;
        return dump->format == MS_DUMP_DB || ms_slice_is(value, "0");
    }
    if (ms_slice_is(key, "outputDir"))
        return take_text(value, settings->output, sizeof settings->output) && *settings->output;
    if (ms_slice_is(key, "start"))
        return take_text(value, settings->watch_start, sizeof settings->watch_start);
    if (ms_slice_is(key, "end"))
        return take_text(value, settings->watch_end, sizeof settings->watch_end);
    if (ms_slice_is(key, "stepIdList"))
        return ms_slice_is(value, "[") && take_steps(text, dump->steps);
    return true;
}

bool ms_settings_parse(ms_slice text, ms_compat_settings *settings)
{
    *settings = ms_settings_defaults();
    text = ms_slice_trim(ms_slice_starts(text, "\xEF\xBB\xBF") ? ms_slice_after(text, 3) : text);
    if (!ms_slice_starts(text, "{") || !ms_slice_ends(text, "}"))
        return false;
    for (ms_slice previous = {0}, token; (token = next_token(&text)).length; previous = token)
        if (ms_slice_is(token, ":")) {
            ms_slice value = next_token(&text);
            if (!is_string(previous) || !take_member(inside(previous), value, &text, settings))
                return false;
        }
    return true;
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
