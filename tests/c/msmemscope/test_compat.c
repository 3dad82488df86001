#include "msmemscope/session/keywords.h"
#include "msmemscope/session/log.h"
#include "support/properties.h"
#include "support/testing.h"

static const char *const option_pieces[] = {"\n--level=",
                                            "\n--events=",
                                            "\n--analysis=",
                                            "\n--steps=",
                                            "\n--call-stack=",
                                            "\n--device=",
                                            "\n--watch=",
                                            "\n-o",
                                            "\n-vq",
                                            "\n--",
                                            "\n--c",
                                            "\n-i",
                                            "\nprog",
                                            "\nprog",
                                            "\n--format\ndb",
                                            "op",
                                            "1",
                                            "07",
                                            "alloc",
                                            "none",
                                            "oom",
                                            ":",
                                            ":9",
                                            ",",
                                            "\xEF\xBC\x8C",
                                            "\xEF\xBC",
                                            "npu",
                                            "cpu",
                                            "python",
                                            "aten::add",
                                            "\"\\",
                                            ",b",
                                            ",full-content",
                                            NULL};

TEST(any_command_line_is_refused_or_reaches_the_children)
{
    static const char blank_start[] = "--watch=\r:0,b\nprog";
    check_arguments((const uint8_t *)blank_start, strlen(blank_start));
    dice random = {1};
    for (unsigned turn = 0; turn < 1500; turn++) {
        uint8_t text[300] = "prog";
        size_t start = turn % 2 ? 4 : 0;
        check_arguments(text, start + roll_text(&random, option_pieces, text + start));
    }
}

TEST(any_config_is_refused_or_kept)
{
    static const char *const pieces[] = {"\"logLevel\":",
                                         "\"stepIdList\":",
                                         "\"start\":",
                                         "\"outputDir\":",
                                         "\"collectCpu\":",
                                         "\"dataFormat\":",
                                         "\"stepCount\":5",
                                         "\"a\\u0041\\\"\"",
                                         "[1,2]",
                                         "[",
                                         "]",
                                         "{",
                                         "}",
                                         ",",
                                         ":",
                                         "\"",
                                         "\\",
                                         "1",
                                         "99999999999",
                                         "true",
                                         NULL};
    dice random = {2};
    for (unsigned turn = 0; turn < 600; turn++) {
        uint8_t text[300] = "{";
        size_t length = 1 + roll_text(&random, pieces, text + 1);
        text[length] = '}';
        check_config(text, length + 1);
    }
}

TEST(a_config_reads_as_an_editor_saves_it)
{
    ms_compat_settings settings;
    assert_true(ms_settings_parse(
        ms_slice_of("\xEF\xBB\xBF{\r\n\t\"new\": \"logLevel\", \"outputDir\": \"/\\u7ed3: a\",\r\n"
                    "\"SelectedStepList\": {\"stepCount\": 1, \"stepIdList\": [9]}}\r\n"),
        &settings));
    assert_string_equal(settings.output, "/\xE7\xBB\x93: a");
    assert_int_equal(settings.dump.steps[0], 9);
    assert_int_equal(settings.dump.log_level, MS_LOG_INFO);
    assert_false(ms_settings_parse(ms_slice_of("{\"logLevel\": 1"), &settings));
    assert_false(ms_settings_parse(ms_slice_of("{\"stepCount\": 6}"), &settings));
}

TEST(a_refused_config_call_changes_nothing)
{
    ms_compat_settings settings = ms_settings_defaults();
    ms_keyword given[] = {{"device", "cpu"}, {"level", "2"}};
    ms_error err;
    assert_int_equal(ms_parse_keywords(given, 2, false, &settings, stderr, &err), MS_ERR_USAGE);
    assert_false(settings.dump.cpu || settings.dump.deferred);
    assert_int_equal(ms_parse_keywords(given, 1, false, &settings, stderr, &err), MS_OK);
    assert_true(settings.dump.cpu && settings.dump.deferred);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_command_line_is_refused_or_reaches_the_children),
        cmocka_unit_test(any_config_is_refused_or_kept),
        cmocka_unit_test(a_config_reads_as_an_editor_saves_it),
        cmocka_unit_test(a_refused_config_call_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
