#include "analysis/leaks/series.h"
#include "support/testing.h"

TEST(the_stride_doubles_when_the_samples_are_used_up)
{
    assert_int_equal(ms_series_stride(0), 1);
    assert_int_equal(ms_series_stride(MS_SERIES_MAX_SAMPLES), 1);
    assert_int_equal(ms_series_stride(MS_SERIES_MAX_SAMPLES + 1), 2);
    assert_int_equal(ms_series_stride(2 * MS_SERIES_MAX_SAMPLES + 1), 4);
    assert_int_equal(ms_series_stride(UINT64_MAX), UINT64_MAX / MS_SERIES_MAX_SAMPLES + 1);
}

TEST(zeros_take_no_room_and_the_past_stays)
{
    ms_series series = {0};
    assert_true(ms_series_extend(&series, 1000, (ms_level){0}));
    assert_true(ms_series_extend(&series, 900, (ms_level){8, 1}));
    assert_null(series.samples);
    assert_int_equal(series.ticks, 1000);
}

TEST(each_sample_is_the_lowest_of_its_ticks)
{
    enum { MAX_TICKS = 5000 };
    for (uint64_t seed = 0; seed < 200; seed++) {
        dice random = {seed};
        ms_series series = {0};
        uint64_t levels[MAX_TICKS], ticks = roll_between(&random, 2, MAX_TICKS);
        for (uint64_t tick = 0; tick < ticks;) {
            uint64_t jump = roll_between(&random, 1, 1ULL << seed % 11);
            uint64_t end = MS_MIN(tick + jump, ticks - !tick);
            uint64_t bytes = !tick && seed % 2 ? 0 : roll_between(&random, 1, 1000);
            while (tick < end)
                levels[tick++] = bytes;
            assert_true(ms_series_extend(&series, tick, (ms_level){bytes, bytes * 3}));
        }
        uint64_t stride = ms_series_stride(ticks);
        assert_int_equal(ms_series_length(&series), ticks / stride);
        REQUIRE(series.samples);
        for (uint64_t at = 0; at < ticks / stride; at++) {
            uint64_t lowest = UINT64_MAX;
            for (uint64_t tick = at * stride; tick < (at + 1) * stride; tick++)
                lowest = MS_MIN(lowest, levels[tick]);
            assert_int_equal(series.samples[at].bytes, lowest);
            assert_int_equal(series.samples[at].blocks, lowest * 3);
        }
        free(series.samples);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stride_doubles_when_the_samples_are_used_up),
        cmocka_unit_test(zeros_take_no_room_and_the_past_stays),
        cmocka_unit_test(each_sample_is_the_lowest_of_its_ticks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
