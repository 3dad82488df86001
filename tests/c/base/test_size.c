#include "base/size.h"
#include "support/properties.h"
#include "support/testing.h"

static uint64_t parsed(const char *text)
{
    ms_error err;
    uint64_t bytes = 0;
    if (ms_parse_size(text, &bytes, &err) != MS_OK)
        fail_msg("%s", err.text);
    return bytes;
}

TEST(reads_decimal_and_binary_units)
{
    assert_int_equal(parsed("0"), 0);
    assert_int_equal(parsed(" 4096 B "), 4096);
    assert_int_equal(parsed("512MiB"), 512 << 20);
    assert_int_equal(parsed("1.5 GB"), 1500000000);
    assert_int_equal(parsed("2g"), 2ULL << 30);
    assert_int_equal(parsed(".5K"), 512);
    assert_int_equal(parsed("3tb"), 3000000000000);
    assert_int_equal(parsed("18446744073709551615"), UINT64_MAX);
}

TEST(refuses_what_is_no_size)
{
    const char *texts[] = {"",          ".",
                           "MiB",       "-1",
                           "1e3",       "0x10",
                           "1.2.3",     "1 2",
                           "1mi",       "1 MiB x",
                           "1,000",     "18446744073709551616",
                           "16777216t", "9999999999999999999999999999999999999999"};
    for (size_t i = 0; i < MS_COUNT(texts); i++) {
        ms_error err;
        uint64_t bytes = 0;
        assert_int_equal(ms_parse_size(texts[i], &bytes, &err), MS_ERR_USAGE);
        assert_contains(err.text, "is not a size");
    }
}

TEST(any_text_is_read_rightly_or_refused)
{
    const char *pieces[] = {"0", "1",   "37", "999999999", ".", " ",    "k",
                            "M", "gib", "TB", "b",         "-", "\xFF", NULL};
    dice random = {1};
    for (unsigned turn = 0; turn < 20000; turn++) {
        uint8_t text[256];
        check_size(text, roll_text(&random, pieces, text));
    }
}

TEST(shows_sizes_and_counts)
{
    assert_string_equal(ms_show_size(1023).text, "1023 B");
    assert_string_equal(ms_show_size(1024).text, "1.0 KiB");
    assert_string_equal(ms_show_table_size(4096, 1 << 30).text, "0.004 MiB");
    assert_string_equal(ms_show_table_size(4, 1 << 30).text, "<0.001 MiB");
    assert_string_equal(ms_show_table_size(0, 1 << 30).text, "0 MiB");
    assert_string_equal(ms_show_table_change(-512, 2048).text, "-0.5 KiB");
    assert_string_equal(ms_show_number(0).text, "0");
    assert_string_equal(ms_show_number(UINT64_MAX).text, "18446744073709551615");
    assert_string_equal(ms_show_size(128 << 10).text, "0.125 MiB");
    assert_string_equal(ms_show_size(12 << 20).text, "12.0 MiB");
    assert_string_equal(ms_show_size(2ULL << 30).text, "2,048 MiB");
    assert_string_equal(ms_show_size(UINT64_MAX).text, "17,592,186,044,416 MiB");
    assert_string_equal(ms_show_count(999).text, "999");
    assert_string_equal(ms_show_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_decimal_and_binary_units),
        cmocka_unit_test(refuses_what_is_no_size),
        cmocka_unit_test(any_text_is_read_rightly_or_refused),
        cmocka_unit_test(shows_sizes_and_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
