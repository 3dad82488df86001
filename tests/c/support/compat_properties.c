/* The `msmemscope` command's parsers. */
#include "msmemscope/session/arguments.h"
#include "properties.h"
#include "scratch.h"

#include <stdlib.h>

static char *config_text(const ms_compat_settings *settings)
{
    enum { ENOUGH_BYTES = 1 << 16 };
    ms_dump_options options = ms_settings_options(settings);
    char *text = malloc(ENOUGH_BYTES);
    REQUIRE(text && ms_dump_write_config(&options, scratch_folder(), &(ms_error){0}) == MS_OK);
    REQUIRE(ms_read_small_file(scratch_path("config.json"), text, ENOUGH_BYTES));
    return text;
}

/* A child process must get the very settings of its parent. */
static void check_round_trip(const ms_compat_settings *settings)
{
    ms_compat_settings again;
    char *first = config_text(settings);
    REQUIRE(ms_settings_read(scratch_path("config.json"), &again, &(ms_error){0}) == MS_OK);
    again.dump.compare = settings->dump.compare;
    char *second = config_text(&again);
    REQUIRE(strcmp(first, second) == 0);
    free(first);
    free(second);
}

void check_config(const uint8_t *bytes, size_t count)
{
    ms_compat_settings settings;
    if (ms_settings_parse((ms_slice){(const char *)bytes, count}, &settings))
        check_round_trip(&settings);
}

void check_arguments(const uint8_t *bytes, size_t count)
{
    char *text = calloc(count + 1, 1), **words = (char **)calloc(count + 2, sizeof(char *));
    REQUIRE(text && words);
    memcpy(text, bytes, count);
    size_t given = 0;
    for (char *rest = text; rest;)
        words[given++] = strsep(&rest, "\n");
    capture notes;
    ms_arguments arguments;
    ms_error err = {0};
    ms_status status = ms_parse_arguments(words, &arguments, capture_begin(&notes), &err);
    free(capture_end(&notes));
    REQUIRE(status == MS_OK || (status == MS_ERR_USAGE && *err.text));
    if (status == MS_OK) {
        char watch[MS_WATCH_SPEC_BYTES];
        ms_settings_watch(&arguments.settings, watch);
        REQUIRE(!*watch || ms_parse_watch(watch, &(ms_watch_spec){0}));
        REQUIRE(arguments.action != MS_DO_RUN || words[0]);
        for (size_t i = 1; words[0] && words[i]; i++)
            REQUIRE(i < given &&
                    words[i] > words[i - 1]); /* the program's words keep their order */
        check_round_trip(&arguments.settings);
    }
    free((void *)words);
    free(text);
}
