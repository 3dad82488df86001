#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <limits.h>
#include <unistd.h>

static void assert_says(ms_run *run, ms_reporter *write, bool json, const char *words)
{
    char *text = report_of(run, write, (ms_report_options){.json = json});
    assert_contains(text, words);
    free(text);
}

static builder *leaking_job(uint32_t pid, const char *source, unsigned steps)
{
    builder *trace = build_process(pid);
    trace->header.wall_ns = INT64_MAX; /* later than any change to the source */
    block_details details = {.stack = build_stack(trace, 0, source, 3)};
    for (uint64_t step = 1; step <= steps; step++) {
        build_alloc(trace, step << 20, 128 << 10, details);
        build_step(trace, MS_STEPS_OPTIMIZER);
    }
    return trace;
}

TEST(a_leak_comes_with_its_rate_and_its_line_quoted)
{
    const char source[] = "import torch\r\nfor x in data:\r    kept.append(x)\nprint()";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", scratch_path("train.py"));
    ms_run *run = run_of(leaking_job(7, path, 30));
    write_file(path, source, strlen(source));
    REQUIRE(chdir(scratch_folder()) == 0); /* only code in the current folder may be quoted */
    assert_says(run, ms_report_leaks, false, "Leak: 0.125 MiB a step on cpu");
    assert_says(run, ms_report_leaks, false, "train.py:3 in f\n      kept.append(x)\n");
    assert_says(run, ms_report_leaks, true, "\"bytes_per_step\": 131072");
    assert_says(run, ms_report_verdict, false, "next: memscope leaks ");
    ms_run_close(run);
}

TEST(a_short_run_says_how_many_more_steps_it_needs)
{
    ms_run *run = run_of(leaking_job(7, "/job/train.py", 12));
    assert_says(run, ms_report_leaks, false, "Inconclusive: only 12 steps finished: 8 more needed");
    ms_run_close(run);
}

TEST(ranks_that_agree_share_a_row)
{
    scratch_empty();
    for (uint32_t rank = 0; rank < 5; rank++) {
        char name[32];
        builder *trace = leaking_job(100 + rank, "/job/train.py", rank == 3 ? 10 : 30);
        build_rank(trace, rank);
        snprintf(name, sizeof name, "%u" MS_TRACE_SUFFIX, rank);
        build_save(trace, scratch_path(name));
    }
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    assert_says(run, ms_report_leaks, false, "(each of ranks 0-2,4)");
    assert_says(run, ms_report_peak, false, "(each of ranks 0-2,4)");
    assert_says(run, ms_report_summary, false, "\nrank 3 ");
    ms_run_close(run);
}

TEST(a_killed_process_is_a_gap_but_a_dismissed_worker_is_not)
{
    builder *parent = build_process(7), *dismissed = build_worker(8, parent);
    builder *killed = build_worker(9, parent);
    dismissed->words[MS_WORD_DISMISSED] = 1;
    dismissed->words[MS_WORD_ENDED] = killed->words[MS_WORD_ENDED] = 0;
    scratch_empty();
    build_save(parent, scratch_path("a" MS_TRACE_SUFFIX));
    build_save(dismissed, scratch_path("b" MS_TRACE_SUFFIX));
    build_save(killed, scratch_path("c" MS_TRACE_SUFFIX));
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    assert_says(run, ms_report_summary, false, "Warning: worker 9: killed in step 1");
    ms_run_close(run);
}

/* A long parent's steps are thinned, so these 30 are fewer than the 20 samples needed. */
TEST(a_brief_worker_of_a_long_job_is_inconclusive_for_that_reason)
{
    builder *parent = build_process(7), *worker = build_worker(8, parent);
    worker->time_ns += 30 * BUILD_TICK_NS;
    build_alloc(worker, 64, 8, (block_details){0});
    for (unsigned step = 0; step < 20000; step++)
        build_step(parent, MS_STEPS_OPTIMIZER);
    scratch_empty();
    build_save(parent, scratch_path("a" MS_TRACE_SUFFIX));
    build_save(worker, scratch_path("b" MS_TRACE_SUFFIX));
    ms_run *run = run_at(scratch_folder(), (ms_selection){.rank = -1, .pid = 8});
    assert_says(run, ms_report_leaks, false,
                "Inconclusive: this worker lived through only 30 steps");
    ms_run_close(run);
}

TEST(a_process_without_tensors_has_no_peak_and_says_so)
{
    builder *trace = build_process(7);
    build_step(trace, MS_STEPS_EXPLICIT);
    ms_run *run = run_of(trace);
    assert_says(run, ms_report_peak, false, "No peak");
    assert_says(run, ms_report_peak, true, "\"peaks\": []");
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leak_comes_with_its_rate_and_its_line_quoted),
        cmocka_unit_test(a_short_run_says_how_many_more_steps_it_needs),
        cmocka_unit_test(ranks_that_agree_share_a_row),
        cmocka_unit_test(a_killed_process_is_a_gap_but_a_dismissed_worker_is_not),
        cmocka_unit_test(a_brief_worker_of_a_long_job_is_inconclusive_for_that_reason),
        cmocka_unit_test(a_process_without_tensors_has_no_peak_and_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
