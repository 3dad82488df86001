#include "analysis/peak/peak.h"
#include "support/runs.h"
#include "support/testing.h"

enum { A = 0x10000, B = 0x20000, C = 0x30000 };

static const ms_peak *only_peak(ms_run *run)
{
    ms_error err;
    ms_peaks peaks;
    REQUIRE(ms_find_peaks(run, &peaks, &err) == MS_OK && peaks.count == 1);
    return peaks.items;
}

TEST(splits_the_first_highest_moment_by_roles_learnt_later)
{
    builder *trace = build_process(7);
    uint32_t first = build_stack(trace, 0, "/job/train.py", 1);
    uint32_t second = build_stack(trace, 0, "/job/train.py", 2);
    uint32_t module = build_module(trace, "head", "Net");
    build_alloc(trace, A, 100, (block_details){.stack = first});
    build_alloc(trace, C, 5, (block_details){.stack = first});
    build_free(trace, C);
    build_step(trace, MS_STEPS_OPTIMIZER);
    build_alloc(trace, B, 300, (block_details){.stack = second, .module = module});
    build_free(trace, B);
    build_step(trace, MS_STEPS_OPTIMIZER);
    build_alloc(trace, C, 300, (block_details){.stack = first});
    build_tag(trace, A, MS_CATEGORY_WEIGHT);
    ms_run *run = run_of(trace);
    const ms_peak *peak = only_peak(run);
    assert_int_equal(peak->pool->peak_bytes, 400);
    assert_int_equal(peak->pool->peak_step, 2);
    assert_int_equal(peak->by_category[MS_CATEGORY_WEIGHT], 100);
    assert_int_equal(peak->by_category[MS_CATEGORY_ACTIVATION], 300);
    assert_int_equal(peak->site_count, 2);
    assert_int_equal(peak->sites[0].place.site->line, 2);
    assert_int_equal(peak->sites[1].bytes, 100);
    assert_string_equal(peak->modules[0].module.path, "head");
    assert_null(peak->modules[1].module.path);
    ms_run_close(run);
}

TEST(a_mapped_file_is_weight_only_where_weights_cover_it)
{
    builder *trace = build_process(7);
    build_alloc(trace, A, 1000, (block_details){.flags = MS_BLOCK_MAPPED | MS_BLOCK_FILE});
    build_weight(trace, A + 200, 0, 300);
    ms_run *run = run_of(trace);
    const ms_peak *peak = only_peak(run);
    assert_int_equal(peak->by_category[MS_CATEGORY_WEIGHT], 300);
    assert_int_equal(peak->by_category[MS_CATEGORY_MAPPED_FILE], 700);
    ms_run_close(run);
}

TEST(agrees_with_a_snapshot_taken_at_the_peak)
{
    enum { SLOTS = 30, LINES = 5 };
    for (uint64_t seed = 0; seed < 50; seed++) {
        dice random = {seed};
        builder *trace = build_process(7);
        uint32_t stacks[LINES];
        uint64_t sizes[SLOTS] = {0}, by_line[LINES] = {0}, at_peak[LINES] = {0}, live = 0, most = 0;
        for (size_t line = 0; line < LINES; line++)
            stacks[line] = build_stack(trace, 0, "/job/train.py", line);
        for (unsigned turn = 0; turn < 400; turn++) {
            size_t slot = roll(&random) % SLOTS, line = slot % LINES;
            uint64_t size = sizes[slot] ? 0 : roll_between(&random, 1, 4) * 64;
            trace->thread = (unsigned)(roll(&random) % 3);
            if (size)
                build_alloc(trace, A * (slot + 1), size, (block_details){.stack = stacks[line]});
            else
                build_free(trace, A * (slot + 1));
            by_line[line] += size - sizes[slot];
            live += size - sizes[slot];
            sizes[slot] = size;
            if (live > most)
                memcpy(at_peak, by_line, sizeof at_peak);
            most = MS_MAX(most, live);
        }
        ms_run *run = run_of(trace);
        const ms_peak *peak = only_peak(run);
        uint64_t found[LINES] = {0};
        for (size_t i = 0; i < peak->site_count; i++) {
            found[peak->sites[i].place.site->line] = peak->sites[i].bytes;
            assert_true(!i || peak->sites[i].bytes <= peak->sites[i - 1].bytes);
        }
        assert_int_equal(peak->pool->peak_bytes, most);
        assert_memory_equal(found, at_peak, sizeof found);
        ms_run_close(run);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_the_first_highest_moment_by_roles_learnt_later),
        cmocka_unit_test(a_mapped_file_is_weight_only_where_weights_cover_it),
        cmocka_unit_test(agrees_with_a_snapshot_taken_at_the_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
