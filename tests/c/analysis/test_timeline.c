/* The analyses behind the HTML report, and the bound on its size. */
#include "analysis/compare/ranks.h"
#include "analysis/peak/flame.h"
#include "analysis/timeline/addresses.h"
#include "analysis/timeline/bands.h"
#include "analysis/timeline/lifetimes.h"
#include "analysis/timeline/line_totals.h"
#include "report/html/html.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <sys/stat.h>

enum { A = 0x10000, B = 0x20000, C = 0x30000, TENSORS = 1, DRIVER = 2 };

static ms_scan scan_of(ms_run *run, unsigned pool)
{
    const ms_process *process = run->selected.items[0];
    return (ms_scan){.run = run,
                     .process = process,
                     .totals = &process->totals.pools[pool],
                     .arena = &run->store.arena};
}

static void replay(const ms_scan *scan, const ms_listener *listeners, size_t count)
{
    REQUIRE(ms_replay_all(&scan->process->trace, &scan->run->store, listeners, count,
                          &(ms_error){0}) == MS_OK);
}

#define SCAN(run, pool, listen, ...)                                                               \
    do {                                                                                           \
        ms_scan scan = scan_of(run, pool);                                                         \
        replay(&scan, (ms_listener[]){ms_listen_for_positions(&scan), listen(&scan, __VA_ARGS__)}, \
               2);                                                                                 \
    } while (0)

static ms_timeline timeline_of(ms_run *run, size_t resolution, ms_bands *bands)
{
    ms_timeline timeline = {.resolution = resolution};
    ms_scan scan = scan_of(run, MS_POOL_CPU);
    replay(&scan,
           (ms_listener[]){ms_listen_for_positions(&scan), ms_listen_for_timeline(&scan, &timeline),
                           ms_listen_for_bands(&scan, bands, &timeline)},
           3);
    return timeline;
}

TEST(each_column_adds_up_and_the_highest_is_the_peak)
{
    for (uint64_t seed = 1; seed <= 24; seed++) {
        ms_run *run = run_of(build_random_job(seed, 30));
        ms_bands bands = {.limit = 1000, .most_groups = seed % 3 ? 100 : 2};
        ms_timeline timeline = timeline_of(run, seed * seed, &bands);
        assert_int_equal(bands.is_unfilled, bands.most_groups == 2);
        if (bands.is_unfilled)
            timeline = timeline_of(run, seed * seed, &bands);
        assert_false(bands.is_unfilled);
        ms_error err;
        ms_peaks peaks;
        REQUIRE(ms_find_peaks(run, &peaks, &err) == MS_OK);
        const ms_peak *peak = peaks.items;
        while (peak->pool != run->selected.items[0]->totals.pools)
            peak++;
        size_t highest = 0;
        for (size_t i = 0; i < timeline.column_count; i++) {
            highest =
                timeline.columns[i].high_bytes > timeline.columns[highest].high_bytes ? i : highest;
            for (ms_band_grouping by = 0; by < MS_GROUPINGS; by++) {
                uint64_t bytes = 0;
                for (size_t band = 0; band < bands.counts[by]; band++)
                    bytes += bands.bands[by][band].bytes[i];
                assert_int_equal(bytes, timeline.columns[i].high_bytes);
            }
        }
        assert_int_equal(timeline.columns[highest].high_bytes, peak->pool->peak_bytes);
        for (size_t i = 0; i < MS_CATEGORIES; i++)
            assert_int_equal(bands.bands[MS_BY_CATEGORY][i].bytes[highest], peak->by_category[i]);
        ms_run_close(run);
    }
}

TEST(a_spike_of_one_event_shows_and_a_pause_does_not_prolong_it)
{
    builder *trace = build_process(7);
    for (unsigned i = 0; i < 20000; i++) {
        build_alloc(trace, A, i == 12345 ? 9999 : 10, (block_details){0});
        build_free(trace, A);
        trace->time_ns += i == 12345 ? 1000000000 : 0;
    }
    ms_run *run = run_of(trace);
    ms_timeline timeline = timeline_of(run, 8, &(ms_bands){.limit = 2});
    assert_in_range(timeline.column_count, 8, 24);
    const ms_column *spike = timeline.columns;
    while (spike->high_bytes != 9999)
        REQUIRE(++spike < timeline.columns + timeline.column_count - 2);
    assert_int_equal(spike[1].high_bytes, 0);
    assert_true(spike[2].first_ns - spike[1].first_ns >= 1000000000);
    ms_run_close(run);
}

static ms_run *three_steps(void)
{
    builder *trace = build_process(7);
    uint32_t outer = build_stack(trace, 0, "/job/train.py", 1),
             first = build_stack(trace, outer, "/job/train.py", 2),
             second = build_stack(trace, outer, "/job/train.py", 3);
    build_alloc(trace, A, 1000, (block_details){.stack = first});
    build_alloc(trace, B, 50, (block_details){.stack = second});
    build_step(trace, MS_STEPS_OPTIMIZER);
    build_alloc(trace, C, 300, (block_details){.stack = second});
    build_free(trace, B);
    build_step(trace, MS_STEPS_OPTIMIZER);
    build_tag(trace, C, MS_CATEGORY_GRADIENT);
    build_free(trace, C);
    build_step(trace, MS_STEPS_OPTIMIZER);
    return run_of(trace);
}

TEST(a_step_has_the_blocks_that_begin_or_end_in_it)
{
    ms_run *run = three_steps();
    ms_lifetimes lifetimes = {.max_blocks = 100};
    SCAN(run, MS_POOL_CPU, ms_listen_for_lifetimes, &lifetimes);
    REQUIRE(lifetimes.count == 3 && lifetimes.steps[1].count == 2);
    const ms_lifetime *blocks = lifetimes.steps[1].items;
    assert_int_equal(lifetimes.steps[1].through_bytes, 1000);
    assert_true(blocks[0].size_bytes == 300 && blocks[0].first_step == 2 &&
                blocks[0].last_step == 3);
    assert_int_equal(blocks[0].category, MS_CATEGORY_GRADIENT);
    assert_true(blocks[1].size_bytes == 50 && blocks[1].first_step == 1);
    ms_run_close(run);
}

TEST(a_crowded_step_keeps_its_largest_blocks)
{
    builder *trace = build_process(7);
    for (uint64_t i = 0; i < 1000; i++) {
        build_alloc(trace, A, 1 + i * 7 % 1000, (block_details){0});
        build_free(trace, A);
    }
    ms_run *run = run_of(trace);
    ms_lifetimes lifetimes = {.max_blocks = 9};
    SCAN(run, MS_POOL_CPU, ms_listen_for_lifetimes, &lifetimes);
    REQUIRE(lifetimes.count == 1 && lifetimes.steps->blocks == 1000 &&
            lifetimes.steps->count == 10);
    for (size_t i = 0; i < 10; i++)
        assert_int_equal(lifetimes.steps->items[i].size_bytes, 1000 - i);
    ms_run_close(run);
}

TEST(lines_and_frames_have_their_shares_of_the_peak)
{
    ms_run *run = three_steps();
    ms_line_totals_table totals = {0};
    ms_flame flame = {.limit = 2};
    SCAN(run, MS_POOL_CPU, ms_listen_for_line_totals, &totals);
    SCAN(run, MS_POOL_CPU, ms_listen_for_flame, &flame);
    REQUIRE(totals.count == 2 && flame.count == 2 && flame.left_out == 1);
    const ms_line_totals *second = &totals.lines[1];
    assert_true(second->peak_bytes == 350 && second->blocks == 2 && second->live_bytes == 0);
    assert_int_equal(totals.lines[0].live_bytes, 1000);
    assert_true(flame.nodes[0].bytes == 1350 && flame.nodes[0].caller == 0);
    assert_true(flame.nodes[1].bytes == 1000 && flame.nodes[1].caller == 1);
    ms_run_close(run);
}

TEST(the_map_squeezes_segments_together_and_guesses_only_missing_ones)
{
    builder *trace = build_process(7);
    build_pool(trace, TENSORS, "cuda:0", "tensor");
    build_pool(trace, DRIVER, "cuda:0", "driver");
    for (uint64_t i = 1; i <= 2; i++) {
        build_pool_alloc(trace, DRIVER, i << 32, 1000, 0);
        build_reserved(trace, TENSORS, i * 1000);
        build_pool_alloc(trace, TENSORS, (i << 32) + 100, 200, 0);
    }
    build_step(trace, MS_STEPS_OPTIMIZER);
    build_pool_alloc(trace, TENSORS, 3ULL << 32, 50, 0);
    build_tag(trace, (2ULL << 32) + 100, MS_CATEGORY_WEIGHT);
    ms_run *run = run_of(trace);
    ms_address_map map = {.occasion = MS_AT_LAST_STEP, .limit = 10}, peak = {.limit = 10};
    SCAN(run, TENSORS, ms_listen_for_addresses, &map);
    SCAN(run, TENSORS, ms_listen_for_addresses, &peak);
    REQUIRE(map.segment_count == 2 && map.block_count == 2 && !map.guessed);
    assert_int_equal(map.blocks[1].offset, 1100);
    assert_int_equal(map.blocks[1].category, MS_CATEGORY_WEIGHT);
    assert_int_equal(map.largest_free_bytes, 700);
    assert_true(peak.guessed && peak.segment_count == 3 && peak.blocks[2].offset == 2000);
    ms_run_close(run);
}

TEST(a_crowded_map_keeps_all_its_bytes_and_its_large_gap)
{
    builder *trace = build_process(7);
    build_pool(trace, TENSORS, "cuda:0", "tensor");
    for (uint64_t i = 0; i < 5000; i++)
        build_pool_alloc(trace, TENSORS, A + i * 16 + (i < 2500 ? 0 : 40000), 10, 0);
    ms_run *run = run_of(trace);
    ms_address_map map = {.limit = 20};
    SCAN(run, TENSORS, ms_listen_for_addresses, &map);
    uint64_t used_bytes = 0, gap_bytes = 0, end = 0;
    for (const ms_address_range *block = map.blocks; block < map.blocks + map.block_count;
         block++) {
        used_bytes += block->used_bytes;
        gap_bytes = MS_MAX(gap_bytes, block->offset - end);
        end = block->offset + block->size_bytes;
    }
    assert_true(map.block_count <= 41 && used_bytes == 50000 && gap_bytes == 40006);
    ms_run_close(run);
}

static void save_rank(builder *trace, unsigned rank)
{
    char name[32];
    snprintf(name, sizeof name, "%u" MS_TRACE_SUFFIX, rank);
    build_rank(trace, rank);
    build_save(trace, scratch_path(name));
}

static int64_t odd_rank(const uint64_t *peaks_bytes)
{
    scratch_empty();
    for (unsigned rank = 0; peaks_bytes[rank]; rank++) {
        builder *trace = build_process(7 + rank);
        build_alloc(trace, A, peaks_bytes[rank], (block_details){0});
        save_rank(trace, rank);
    }
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    ms_error err;
    ms_peaks peaks;
    ms_ranks ranks;
    REQUIRE(ms_find_peaks(run, &peaks, &err) == MS_OK);
    REQUIRE(ms_compare_ranks(run, &peaks, &(ms_leaks){0}, peaks.items->pool, &ranks, &err) ==
            MS_OK);
    int64_t odd = ranks.odd ? ranks.odd->process->rank : -1;
    ms_run_close(run);
    return odd;
}

TEST(a_rank_is_odd_only_if_it_stands_apart)
{
    assert_int_equal(odd_rank((uint64_t[]){1000, 1200, 0}), 1);
    assert_int_equal(odd_rank((uint64_t[]){1000, 1010, 400, 1005, 0}), 2);
    assert_int_equal(odd_rank((uint64_t[]){1000, 1000, 1030, 1000, 0}), -1);
    assert_int_equal(odd_rank((uint64_t[]){1000, 2000, 3000, 4000, 0}), -1); /* a pipeline */
    assert_int_equal(odd_rank((uint64_t[]){1000, 0}), -1);
}

/* Each '<' takes six bytes on the page. */
TEST(long_names_on_many_lines_and_ranks_stay_within_the_size)
{
    enum { RANKS = 6, LINES = 1500 };
    char file[900] = "/";
    memset(file + 1, '<', sizeof file - 2);
    scratch_empty();
    for (unsigned rank = 0; rank < RANKS; rank++) {
        builder *trace = build_process(7 + rank);
        for (uint64_t i = 0; i < LINES; i++)
            build_alloc(trace, A + i * 64, 64,
                        (block_details){.stack = build_stack(trace, 0, file, rank * LINES + i)});
        save_rank(trace, rank);
    }
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    ms_error err;
    struct stat page;
    REQUIRE(ms_write_html(run, &(ms_html_options){0}, scratch_path("page.html"), &err) == MS_OK);
    REQUIRE(stat(scratch_path("page.html"), &page) == 0);
    assert_in_range(page.st_size, 1000000, 10000000 - 1); /* more than the findings alone */
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_column_adds_up_and_the_highest_is_the_peak),
        cmocka_unit_test(a_spike_of_one_event_shows_and_a_pause_does_not_prolong_it),
        cmocka_unit_test(a_step_has_the_blocks_that_begin_or_end_in_it),
        cmocka_unit_test(a_crowded_step_keeps_its_largest_blocks),
        cmocka_unit_test(lines_and_frames_have_their_shares_of_the_peak),
        cmocka_unit_test(the_map_squeezes_segments_together_and_guesses_only_missing_ones),
        cmocka_unit_test(a_crowded_map_keeps_all_its_bytes_and_its_large_gap),
        cmocka_unit_test(a_rank_is_odd_only_if_it_stands_apart),
        cmocka_unit_test(long_names_on_many_lines_and_ranks_stay_within_the_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
