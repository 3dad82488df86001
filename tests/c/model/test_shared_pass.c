/* Analyses that join a process's first replay give the answers that a second replay would. */
#include "analysis/leaks/leaks.h"
#include "analysis/peak/peak.h"
#include "base/read_progress.h"
#include "support/parts.h"
#include "support/properties.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#define TRACE_PATH scratch_path("a" MS_TRACE_SUFFIX)

enum { STEPS = 40 };

/* Returns how many times the events were read before the peaks and leaks were known. */
static uint64_t expect_same_answers(void)
{
    ms_error err;
    ms_run *early = NULL, *late = run_at(scratch_folder(), EVERY_PROCESS);
    uint64_t pass_bytes = ms_read_progress_now().done_bytes;
    REQUIRE(ms_run_open_for(scratch_folder(), EVERY_PROCESS,
                            MS_ANALYSES(&ms_peak_analysis, &ms_leak_analysis), &early,
                            &err) == MS_OK);
    REQUIRE(MS_SHARE_PASS(early, &err, &ms_peak_analysis, &ms_leak_analysis) == MS_OK);
    /* Rounded up, as a preview skips the definitions. */
    uint64_t passes = (ms_read_progress_now().done_bytes + pass_bytes - 1) / pass_bytes;
    assert_int_equal(check_reports(early), check_reports(late));
    ms_run_close(early);
    ms_run_close(late);
    return passes;
}

static void save_alone(builder *trace)
{
    scratch_empty();
    build_save(trace, TRACE_PATH);
}

TEST(a_preview_and_one_replay_are_enough_even_after_a_fold)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        save_alone(build_random_job(seed, STEPS));
        if (seed % 2) {
            char *path = strdup(TRACE_PATH);
            split_into_parts(path, 4, &(dice){seed});
            fold_through(path, seed, UINT64_MAX);
            free(path);
        }
        assert_int_equal(expect_same_answers(), 2);
    }
}

TEST(a_wrong_preview_costs_a_replay_and_changes_no_answer)
{
    builder *trace = build_random_job(1, STEPS);
    build_pool_free(trace, 100, 0x1000); /* a pool that has neither a name nor a block */
    save_alone(trace);
    assert_int_equal(expect_same_answers(), 3);
}

TEST(a_damaged_trace_is_judged_up_to_the_damage)
{
    save_alone(build_random_job(2, STEPS));
    byte_vector file = read_whole(TRACE_PATH);
    file.items[file.count - MS_ALIGN_BYTES + sizeof(ms_chunk_header)] ^= 1;
    write_file(TRACE_PATH, file.items, file.count);
    free(file.items);
    assert_int_equal(expect_same_answers(), 3);
}

TEST(a_worker_waits_for_its_parents_steps)
{
    builder *parent = build_process(7), *worker = build_worker(8, parent);
    uint32_t line = build_stack(worker, 0, "/job/data.py", 3);
    for (uint64_t step = 0; step < STEPS; step++) {
        parent->time_ns = worker->time_ns;
        build_step(parent, MS_STEPS_OPTIMIZER);
        build_alloc(worker, (step + 1) << 20, 1 << 20, (block_details){.stack = line});
    }
    save_alone(parent);
    build_save(worker, scratch_path("b" MS_TRACE_SUFFIX));
    expect_same_answers();
    ms_error err;
    ms_run *run = NULL;
    ms_leaks leaks;
    REQUIRE(ms_run_open_traces_for(scratch_folder(), MS_ANALYSES(&ms_leak_analysis), &run, &err) ==
            MS_OK);
    REQUIRE(ms_find_leaks(run, &leaks, &err) == MS_OK && leaks.verdict == MS_VERDICT_LEAK);
    assert_ptr_equal(ms_first_growth_of(&leaks, &run->all.items[1]), leaks.growths);
    assert_null(ms_first_growth_of(&leaks, &run->all.items[0]));
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_preview_and_one_replay_are_enough_even_after_a_fold),
        cmocka_unit_test(a_wrong_preview_costs_a_replay_and_changes_no_answer),
        cmocka_unit_test(a_damaged_trace_is_judged_up_to_the_damage),
        cmocka_unit_test(a_worker_waits_for_its_parents_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
