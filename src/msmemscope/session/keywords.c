#include "msmemscope/session/keywords.h"

static const struct {
    const char *key;
    ms_setting_name name;
    const char *present; /* the current spelling, if this one is old */
} keywords[] = {
    {"device", MS_SET_DEVICE, NULL},          {"level", MS_SET_LEVEL, NULL},
    {"events", MS_SET_EVENTS, NULL},          {"call_stack", MS_SET_CALL_STACK, NULL},
    {"analysis", MS_SET_ANALYSIS, NULL},      {"watch", MS_SET_WATCH, NULL},
    {"format", MS_SET_FORMAT, NULL},          {"output_path", MS_SET_OUTPUT, NULL},
    {"data_format", MS_SET_FORMAT, "format"}, {"output", MS_SET_OUTPUT, "output_path"},
};

static ms_status take(ms_keyword given, ms_compat_settings *settings, uint32_t *named,
                      FILE *warnings, ms_error *err)
{
    for (size_t i = 0; i < MS_COUNT(keywords); i++) {
        if (strcmp(given.key, keywords[i].key) != 0)
            continue;
        if (keywords[i].present)
            ms_warn_old_spelling(warnings, given.key, keywords[i].present);
        *named |= 1U << keywords[i].name;
        return ms_settings_set(settings, keywords[i].name, given.key, given.value, warnings, err);
    }
    return ms_fail(err, MS_ERR_USAGE,
                   "config() has no key '%.100s'; it takes device, level, events, call_stack, "
                   "analysis, watch, format and output_path",
                   given.key);
}

static void warn_if(bool differs, const char *key, FILE *warnings)
{
    if (differs)
        fprintf(warnings,
                "[msmemscope] Warning: '%s' is fixed by the first config(), or by the command "
                "line; the new value is ignored.\n",
                key);
}

static void keep_fixed(ms_compat_settings *next, const ms_compat_settings *old, uint32_t named,
                       FILE *warnings)
{
    char watches[2][MS_WATCH_SPEC_BYTES];
    ms_settings_watch(next, watches[0]);
    ms_settings_watch(old, watches[1]);
    warn_if(named & 1U << MS_SET_FORMAT && next->dump.format != old->dump.format, "format",
            warnings);
    warn_if(named & 1U << MS_SET_OUTPUT && strcmp(next->output, old->output) != 0, "output_path",
            warnings);
    warn_if(named & 1U << MS_SET_WATCH && strcmp(watches[0], watches[1]) != 0, "watch", warnings);
    next->dump.format = old->dump.format;
    next->dump.watch = old->dump.watch;
    memcpy(next->output, old->output, sizeof next->output);
    memcpy(next->watch_start, old->watch_start, sizeof next->watch_start);
    memcpy(next->watch_end, old->watch_end, sizeof next->watch_end);
}

ms_status ms_parse_keywords(const ms_keyword *given, size_t count, bool is_fixed,
                            ms_compat_settings *settings, FILE *warnings, ms_error *err)
{
    if (!count)
        return ms_fail(err, MS_ERR_USAGE, "config() needs a setting, as in config(device=\"npu\")");
    ms_compat_settings next = ms_settings_defaults();
    uint32_t named = 0;
    for (size_t i = 0; i < count; i++)
        MS_TRY(take(given[i], &next, &named, warnings, err));
    MS_TRY(ms_settings_anchor(&next, err));
    if (is_fixed)
        keep_fixed(&next, settings, named, warnings);
    next.dump.deferred = true;
    next.dump.log_level = settings->dump.log_level; /* it has no keyword */
    *settings = next;
    return MS_OK;
}
