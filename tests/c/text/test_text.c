#include "codec/json.h"
#include "support/properties.h"
#include "support/scratch.h"
#include "support/testing.h"
#include "text/text.h"

static void assert_wrote(capture *output, const char *expected)
{
    assert_string_equal(capture_end(output), expected);
    free(output->text);
}

TEST(decodes_the_ends_of_each_length)
{
    const char *texts[] = {"\x7F",         "\xC2\x80",         "\xDF\xBF",        "\xE0\xA0\x80",
                           "\xEF\xBF\xBF", "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF"};
    const uint32_t points[] = {0x7F, 0x80, 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF};
    for (size_t i = 0; i < MS_COUNT(texts); i++) {
        uint32_t point = 0;
        assert_int_equal(ms_utf8_next(texts[i], &point), strlen(texts[i]));
        assert_int_equal(point, points[i]);
    }
}

TEST(refuses_stray_overlong_surrogate_and_cut_bytes)
{
    const char *texts[] = {"\x80",
                           "\xC0\xAF",
                           "\xE0\x9F\xBF",
                           "\xED\xA0\x80",
                           "\xF0\x8F\xBF\xBF",
                           "\xF4\x90\x80\x80",
                           "\xE2\x82",
                           "\xFF"};
    for (size_t i = 0; i < MS_COUNT(texts); i++)
        assert_int_equal(ms_utf8_next(texts[i], &(uint32_t){0}), 0);
}

TEST(text_cannot_steer_a_terminal)
{
    capture output;
    ms_put_text(capture_begin(&output), "\x1B[2J\n\t\xC2\x9B\xFF\xC3\xA9", 0);
    assert_wrote(&output, "\\x1b[2J\\n \\u009b\\xff\xC3\xA9");
    const char right_to_left[] = {(char)0xE2, (char)0x80, (char)0xAE, 0};
    ms_put_text(capture_begin(&output), right_to_left, 0);
    assert_wrote(&output, "\\u202e");
}

TEST(long_text_is_cut_between_characters)
{
    capture output;
    ms_put_text(capture_begin(&output), "\xC3\xA9\xC3\xA9\xC3\xA9", 2);
    assert_wrote(&output, "\xC3\xA9\xC3\xA9...");
    ms_put_text(capture_begin(&output), "ab", 2);
    assert_wrote(&output, "ab");
}

TEST(shell_words_are_quoted_where_needed)
{
    const char *cases[][2] = {{"runs/a-1", "runs/a-1"},
                              {"", "''"},
                              {"-x", "./-x"},
                              {"a b$c", "'a b$c'"},
                              {"it's", "'it'\\''s'"}};
    for (size_t i = 0; i < MS_COUNT(cases); i++) {
        capture output;
        ms_put_shell_word(capture_begin(&output), cases[i][0]);
        assert_wrote(&output, cases[i][1]);
    }
}

TEST(json_nests_and_escapes)
{
    capture output;
    ms_json json = {.out = capture_begin(&output)};
    ms_json_open(&json, NULL, '{');
    ms_json_open(&json, "a\"", '[');
    ms_json_number(&json, NULL, UINT64_MAX);
    ms_json_bool(&json, NULL, false);
    ms_json_maybe(&json, NULL, false, 1);
    ms_json_close(&json, ']');
    ms_json_text(&json, "b", "\\\n\xFF");
    ms_json_close(&json, '}');
    assert_wrote(
        &output,
        "{\"a\\\"\": [18446744073709551615, false, null], \"b\": \"\\\\\\u000a\\udcff\"}\n");
}

TEST(any_bytes_print_safely_and_come_back_from_json)
{
    const char *pieces[] = {"a",    "\"",   "\\",       "'",    "\n",       "\x7F", "\x80",
                            "\xBF", "\xC2", "\xE2\x82", "\xED", "\xF0\x9F", "\xF4", NULL};
    dice random = {1};
    for (unsigned turn = 0; turn < 3000; turn++) {
        uint8_t text[256];
        check_text(text, roll_text(&random, pieces, text));
        roll_bytes(&random, text, 16);
        check_text(text, 16);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_the_ends_of_each_length),
        cmocka_unit_test(refuses_stray_overlong_surrogate_and_cut_bytes),
        cmocka_unit_test(text_cannot_steer_a_terminal),
        cmocka_unit_test(long_text_is_cut_between_characters),
        cmocka_unit_test(shell_words_are_quoted_where_needed),
        cmocka_unit_test(json_nests_and_escapes),
        cmocka_unit_test(any_bytes_print_safely_and_come_back_from_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
