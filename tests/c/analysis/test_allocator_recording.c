/* Recordings and snapshots through the model of the allocator, and what `oom` makes of that. */
#include "analysis/allocator/recording.h"
#include "support/runs.h"
#include "support/testing.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define MIB ((uint64_t)1 << 20)

enum { TENSORS = 1, DRIVER, CARD_MIB = 1000, LAYERS = 8 };

/* Each test places its job's segments and blocks itself. Addresses and sizes are in MiB. */
typedef struct {
    builder *trace;
    uint32_t line;
    uint64_t reserved_mib;
} job;

static job start(const char *settings)
{
    job self = {.trace = build_process(7)};
    build_pool(self.trace, TENSORS, "cuda:0", "tensor");
    build_pool(self.trace, DRIVER, "cuda:0", "driver");
    build_settings(self.trace, settings, false);
    build_capacity(self.trace, DRIVER, CARD_MIB * MIB, CARD_MIB * MIB);
    self.line = build_stack(self.trace, 0, "/job/train.py", 1);
    return self;
}

static void reserve(job *self, uint64_t at_mib, uint64_t size_mib)
{
    build_pool_alloc(self->trace, DRIVER, at_mib * MIB, size_mib * MIB, self->line);
    build_reserved(self->trace, TENSORS, (self->reserved_mib += size_mib) * MIB);
}

static void release(job *self, uint64_t at_mib, uint64_t size_mib)
{
    build_pool_free(self->trace, DRIVER, at_mib * MIB);
    self->reserved_mib -= size_mib;
}

static void take(job *self, uint64_t at_mib, uint64_t size_mib)
{
    build_pool_alloc(self->trace, TENSORS, at_mib * MIB, size_mib * MIB, self->line);
}

static void take_new(job *self, uint64_t at_mib, uint64_t size_mib)
{
    reserve(self, at_mib, size_mib);
    take(self, at_mib, size_mib);
}

static void drop(job *self, uint64_t at_mib)
{
    build_pool_free(self->trace, TENSORS, at_mib * MIB);
}

static void refuse(job *self, uint64_t size_mib)
{
    build_refusal(self->trace, DRIVER, size_mib * MIB, self->line);
    build_refusal(self->trace, TENSORS, size_mib * MIB, self->line);
}

static ms_allocator_check check_of(ms_run *run, ms_allocator_trial *trials, size_t count)
{
    ms_allocator_replay replay = {run->selected.items[0], TENSORS, trials, .trial_count = count};
    ms_error err;
    REQUIRE(ms_replay_allocator(run, &replay, &err) == MS_OK);
    return replay.check;
}

static void expect_oom(job *self, const char *reason, const char *advice)
{
    ms_run *run = run_of(self->trace);
    char *text = report_of(run, ms_report_oom, (ms_report_options){.json = true});
    assert_contains(text, reason);
    assert_contains(text, advice);
    free(text);
    ms_run_close(run);
}

/* A small block holds on to a segment of 600 MiB. */
static job pinned_segment(const char *settings)
{
    job self = start(settings);
    take_new(&self, 1000, 600);
    drop(&self, 1000);
    take(&self, 1000, 100);
    return self;
}

TEST(another_capacity_moves_the_failing_request)
{
    job self = pinned_segment("");
    refuse(&self, 700);
    ms_run *run = run_of(self.trace);
    ms_allocator_trial trials[] = {
        {0}, {.capacity_bytes = 500 * MIB}, {.capacity_bytes = MS_ANY_CAPACITY}};
    ms_allocator_check check = check_of(run, trials, MS_COUNT(trials));
    assert_true(ms_is_reproduced(&check) && !check.began_late);
    assert_true(trials[0].failure.number == 3 && !trials[0].has_stopped);
    assert_true(trials[1].failure.number == 1 && trials[1].has_stopped);
    assert_int_equal(trials[2].failure.number, 0);
    assert_int_equal(trials[2].totals.peak_reserved_bytes, 1300 * MIB);
    ms_run_close(run);
}

TEST(a_recording_that_the_model_does_not_give_is_found_out)
{
    job self = pinned_segment("");
    take_new(&self, 2000, 100); /* although there was room beside the other block */
    refuse(&self, 700);
    ms_run *run = run_of(self.trace);
    ms_allocator_check check = check_of(run, NULL, 0);
    assert_int_equal(check.difference.number, 3);
    assert_true(check.recorded_bytes == 700 * MIB && check.modelled_bytes == 600 * MIB);
    char *text = report_of(run, ms_report_oom, (ms_report_options){0});
    assert_null(strstr(text, "replay"));
    free(text);
    ms_run_close(run);
}

TEST(a_setting_that_is_not_modelled_is_named)
{
    job self = pinned_segment("graph_capture_record_stream_reuse:True");
    ms_run *run = run_of(self.trace);
    assert_contains(check_of(run, NULL, 0).unmodelled, "record_stream_reuse:True' is not modelled");
    ms_run_close(run);
}

TEST(an_emptying_that_nothing_announces_holds_for_a_trial_but_a_retry_does_not)
{
    for (int is_retry = 0; is_retry <= 1; is_retry++) {
        job self = start("");
        take_new(&self, 1000, 300);
        drop(&self, 1000);
        if (is_retry) /* by its own figures, the driver had room */
            build_refusal(self.trace, DRIVER, 690 * MIB, self.line);
        release(&self, 1000, 300);
        take_new(&self, 2000, 690);
        ms_run *run = run_of(self.trace);
        ms_allocator_trial trial = {.capacity_bytes = MS_ANY_CAPACITY};
        ms_allocator_check check = check_of(run, &trial, 1);
        assert_true(ms_is_reproduced(&check));
        assert_int_equal(trial.totals.peak_reserved_bytes, (is_retry ? 990 : 690) * MIB);
        ms_run_close(run);
    }
}

TEST(oom_names_the_setting_that_gets_through)
{
    job self = pinned_segment("");
    refuse(&self, 700);
    expect_oom(&self, "a change of its settings gets past this",
               "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
    self = pinned_segment("max_split_size_mb:1024,pinned_num_register_threads:8");
    refuse(&self, 700);
    expect_oom(&self, "\"pinned_num_register_threads:8,expandable_segments:True\"",
               "in place of max_split_size_mb");
}

/* A trial would start with the small block alone, and so get through under any setting. */
TEST(oom_does_not_credit_a_setting_with_what_a_fresh_start_does)
{
    job self = start("");
    build_alloc(self.trace, 1000 * MIB, 600 * MIB,
                (block_details){.flags = DRIVER << MS_BLOCK_POOL_SHIFT | MS_BLOCK_EARLIER});
    build_reserved(self.trace, TENSORS, 600 * MIB);
    build_alloc(self.trace, 1000 * MIB, 100 * MIB,
                (block_details){.flags = TENSORS << MS_BLOCK_POOL_SHIFT | MS_BLOCK_EARLIER});
    refuse(&self, 700);
    ms_run *run = run_of(self.trace);
    ms_allocator_check check = check_of(run, NULL, 0);
    assert_true(ms_is_reproduced(&check) && check.began_late);
    char *text = report_of(run, ms_report_oom, (ms_report_options){0});
    assert_contains(text, "fragmentation");
    assert_null(strstr(text, "replay"));
    free(text);
    ms_run_close(run);
}

TEST(oom_blames_rounding_although_nothing_is_cached)
{
    job self = start("roundup_power2_divisions:2");
    reserve(&self, 1000, 768);
    build_requested_alloc(self.trace, TENSORS, 1000 * MIB, 768 * MIB,
                          (ms_block_request){.size_bytes = 513 * MIB});
    refuse(&self, 256);
    expect_oom(&self, "more than the job asked for", "take roundup_power2_divisions out of");
}

TEST(oom_advises_no_setting_for_gaps_in_every_page)
{
    job self = start("");
    for (uint64_t at = 1000; at < 2000; at += 4) {
        if (at % 20 == 0)
            reserve(&self, at, 20);
        take(&self, at, 4);
    }
    for (uint64_t at = 1000; at < 2000; at += 8)
        drop(&self, at);
    refuse(&self, 64);
    expect_oom(&self, "in pieces of at most 4.00 MiB; in a replay of the allocator, no other",
               "allocate long-lived tensors first");
}

/* Small blocks hold on to the first step's segments, and the second step's blocks are larger. */
TEST(oom_asks_the_model_for_the_rest_of_the_step)
{
    for (uint64_t size_mib = 102; size_mib <= 124; size_mib += 22) {
        job self = start("");
        for (uint64_t i = 1; i <= LAYERS; i++)
            take_new(&self, 1000 * i, 100);
        for (uint64_t i = 1; i <= LAYERS; i++)
            drop(&self, 1000 * i);
        build_step(self.trace, MS_STEPS_EXPLICIT);
        uint32_t layer = self.line;
        self.line = build_stack(self.trace, 0, "/job/train.py", 2);
        for (uint64_t i = 1; i <= LAYERS; i++) {
            take(&self, 1000 * i, 2);
            take(&self, 1000 * i + 2, 98);
        }
        for (uint64_t i = 1; i <= LAYERS; i++)
            drop(&self, 1000 * i + 2);
        self.line = layer;
        take_new(&self, 20000, size_mib);
        refuse(&self, size_mib);
        expect_oom(&self, size_mib == 102 ? "\"fragmentation\"" : "\"working_set\"",
                   size_mib == 102 ? "its settings gets the step through"
                                   : "no other setting gets the step through");
    }
}

/* The figures are those of the files themselves. */
TEST(real_snapshots_are_reproduced_and_predict_each_other)
{
    static const struct {
        const char *name;
        uint64_t requests, segments, peak_bytes, plain_bytes, expandable_bytes;
    } files[] = {{"cuda_transformer_window", 1721, 216, 14180941824, 0, 0},
                 {"cuda_oom_snapshot", 0, 176, 11844714496, 11844714496, 0},
                 {"npu_full_history", 3216, 52, 551550976, 551550976, 0},
                 {"npu_empty_cache", 2899, 34, 662700032, 662700032, 643825664},
                 {"npu_expandable", 2899, 3, 643825664, 662700032, 643825664}};
    for (size_t i = 0; i < MS_COUNT(files); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, FIXTURES "/../../../shared/snapshots/%s.pickle", files[i].name);
        if (access(path, R_OK) != 0)
            skip();
        ms_run *run = run_at(path, EVERY_PROCESS);
        ms_allocator_trial trials[] = {{0},
                                       {.settings = &(ms_allocator_settings){0}},
                                       {.settings = &(ms_allocator_settings){.expandable = true}}};
        ms_allocator_check check = check_of(run, trials, MS_COUNT(trials));
        assert_true(ms_is_reproduced(&check));
        assert_int_equal(check.requests, files[i].requests);
        assert_int_equal(check.misplaced, 0);
        assert_int_equal(trials[0].segments.count, files[i].segments);
        assert_int_equal(trials[0].totals.peak_reserved_bytes, files[i].peak_bytes);
        uint64_t plain_bytes = files[i].plain_bytes, peak_bytes = files[i].peak_bytes;
        assert_in_range(trials[1].totals.peak_reserved_bytes,
                        plain_bytes ? plain_bytes : peak_bytes - peak_bytes / 50,
                        plain_bytes ? plain_bytes : peak_bytes + peak_bytes / 50);
        if (files[i].expandable_bytes)
            assert_int_equal(trials[2].totals.peak_reserved_bytes, files[i].expandable_bytes);
        ms_run_close(run);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_capacity_moves_the_failing_request),
        cmocka_unit_test(a_recording_that_the_model_does_not_give_is_found_out),
        cmocka_unit_test(a_setting_that_is_not_modelled_is_named),
        cmocka_unit_test(an_emptying_that_nothing_announces_holds_for_a_trial_but_a_retry_does_not),
        cmocka_unit_test(oom_names_the_setting_that_gets_through),
        cmocka_unit_test(oom_does_not_credit_a_setting_with_what_a_fresh_start_does),
        cmocka_unit_test(oom_blames_rounding_although_nothing_is_cached),
        cmocka_unit_test(oom_advises_no_setting_for_gaps_in_every_page),
        cmocka_unit_test(oom_asks_the_model_for_the_rest_of_the_step),
        cmocka_unit_test(real_snapshots_are_reproduced_and_predict_each_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
