#include "analysis/oom/oom.h"
#include "analysis/oom/refusals.h"
#include "support/runs.h"
#include "support/testing.h"

#include <stdlib.h>

#define MIB ((uint64_t)1 << 20)

enum { TENSORS = 1, DRIVER, ANY_DRIVER };

typedef struct {
    builder *trace;
    uint32_t lines[4];
    uint64_t next_address, reserved_bytes;
} job;

static job start(const char *device)
{
    job self = {.trace = build_process(7), .next_address = 1 << 30};
    build_pool(self.trace, TENSORS, device, "tensor");
    build_pool(self.trace, DRIVER, device, "driver");
    build_pool(self.trace, ANY_DRIVER, "unknown", "driver");
    for (uint64_t i = 0; i < MS_COUNT(self.lines); i++)
        self.lines[i] = build_stack(self.trace, 0, "/job/train.py", i);
    return self;
}

static uint64_t take_from_driver(job *self, uint64_t bytes, unsigned line)
{
    build_pool_alloc(self->trace, DRIVER, self->next_address, bytes, self->lines[line]);
    return (self->next_address += bytes) - bytes;
}

/* A segment, filled with `count` blocks. */
static uint64_t take(job *self, uint64_t bytes, unsigned count, unsigned line)
{
    uint64_t address = take_from_driver(self, bytes * count, line);
    build_reserved(self->trace, TENSORS, self->reserved_bytes += bytes * count);
    for (unsigned i = 0; i < count; i++)
        build_pool_alloc(self->trace, TENSORS, address + i * bytes, bytes, self->lines[line]);
    return address;
}

static void release(job *self, uint64_t address, uint64_t bytes)
{
    build_pool_free(self->trace, TENSORS, address);
    build_pool_free(self->trace, ANY_DRIVER, address);
    self->reserved_bytes -= bytes;
}

static void refuse(job *self, uint64_t bytes, uint64_t free_bytes)
{
    build_refusal(self->trace, DRIVER, bytes, self->lines[3]);
    build_capacity(self->trace, DRIVER, free_bytes, 256 * MIB);
    build_refusal(self->trace, TENSORS, bytes, self->lines[3]);
}

static ms_oom oom_of(ms_run *run)
{
    ms_error err;
    ms_oom oom;
    REQUIRE(ms_find_oom(run, NULL, &oom, &err) == MS_OK);
    return oom;
}

static void expect_cause(job *self, ms_cause cause)
{
    ms_run *run = run_of(self->trace);
    ms_oom oom = oom_of(run);
    assert_int_equal(oom.failure_count, 1);
    assert_int_equal(oom.failures->cause, cause);
    assert_int_equal(oom.failures->place.site->line, 3);
    ms_run_close(run);
}

static void expect_failures(job *self, size_t count)
{
    ms_run *run = run_of(self->trace);
    assert_int_equal(oom_of(run).failure_count, count);
    ms_run_close(run);
}

TEST(holes_in_neighbouring_segments_do_not_add_up)
{
    job self = start("cuda:0");
    take_from_driver(&self, 16 * MIB, 0); /* a library's, and so no room for tensors */
    for (unsigned i = 0; i < 11; i++) {
        uint64_t segment = take(&self, 4 * MIB, 5, 1);
        for (unsigned block = 0; block < 5; block += 2)
            build_pool_free(self.trace, TENSORS, segment + block * (4 * MIB));
    }
    refuse(&self, 64 * MIB, 20 * MIB);
    ms_run *run = run_of(self.trace);
    const ms_failure *failure = oom_of(run).failures;
    assert_int_equal(failure->cause, MS_CAUSE_FRAGMENTATION);
    assert_int_equal(failure->largest_free_bytes, 4 * MIB);
    assert_int_equal(failure->moment.pool.reserved_bytes, 220 * MIB);
    assert_int_equal(failure->moment.sites->bytes, 88 * MIB);
    char *text = report_of(run, ms_report_verdict, (ms_report_options){0});
    assert_contains(text, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
    free(text);
    ms_run_close(run);
}

TEST(the_largest_free_block_is_unknown_without_segments)
{
    job self = start("xpu:0");
    build_reserved(self.trace, TENSORS, 200 * MIB);
    build_pool_alloc(self.trace, TENSORS, 1 << 30, MIB, self.lines[1]);
    build_refusal(self.trace, TENSORS, 64 * MIB, self.lines[3]);
    ms_run *run = run_of(self.trace);
    assert_false(oom_of(run).failures->has_largest_free);
    ms_run_close(run);
}

TEST(a_request_is_too_large_for_the_device_or_for_the_limit)
{
    job self = start("cuda:0");
    refuse(&self, 257 * MIB, 256 * MIB);
    expect_cause(&self, MS_CAUSE_REQUEST_TOO_LARGE);
    self = start("cuda:0");
    build_limit(self.trace, TENSORS, 100 * MIB);
    refuse(&self, 101 * MIB, 256 * MIB);
    expect_cause(&self, MS_CAUSE_REQUEST_TOO_LARGE);
}

TEST(a_leak_is_the_cause_even_in_few_steps_and_if_released_later)
{
    job self = start("cuda:0");
    uint64_t first = self.next_address;
    for (unsigned step = 0; step < 8; step++) {
        take(&self, 30 * MIB, 1, 1);
        build_step(self.trace, MS_STEPS_EXPLICIT);
    }
    refuse(&self, 30 * MIB, 16 * MIB);
    for (unsigned step = 0; step < 8; step++)
        release(&self, first + step * (30 * MIB), 30 * MIB);
    expect_cause(&self, MS_CAUSE_LEAK);
}

TEST(a_buffer_that_filled_long_ago_or_keeps_the_latest_is_no_leak)
{
    for (unsigned evicts = 0; evicts < 3; evicts++) {
        job self = start("cuda:0");
        uint64_t first = self.next_address;
        for (unsigned step = 0; step < (evicts == 2 ? 11U : 60U); step++) {
            if (step >= 8 && evicts)
                release(&self, first + (step - 8) * (30 * MIB), 30 * MIB);
            if (step < 8 || evicts)
                take(&self, 30 * MIB, 1, 1);
            build_step(self.trace, MS_STEPS_EXPLICIT);
        }
        refuse(&self, 30 * MIB, 16 * MIB);
        expect_cause(&self, MS_CAUSE_WORKING_SET);
    }
}

TEST(a_leak_that_starts_late_or_is_quick_is_the_cause)
{
    for (unsigned quiet_steps = 0; quiet_steps <= 10; quiet_steps += 10) {
        job self = start("cuda:0");
        for (unsigned step = 0; step < quiet_steps + 4; step++) {
            if (step >= quiet_steps)
                take(&self, 60 * MIB, 1, 1);
            build_step(self.trace, MS_STEPS_EXPLICIT);
        }
        refuse(&self, 60 * MIB, 16 * MIB);
        expect_cause(&self, MS_CAUSE_LEAK);
    }
}

TEST(a_librarys_leak_is_the_cause_too)
{
    job self = start("cuda:0");
    take(&self, 10 * MIB, 1, 1);
    for (unsigned step = 0; step < 30; step++) {
        take_from_driver(&self, 8 * MIB, 2);
        build_step(self.trace, MS_STEPS_EXPLICIT);
    }
    refuse(&self, 30 * MIB, 6 * MIB);
    ms_run *run = run_of(self.trace);
    const ms_failure *failure = oom_of(run).failures;
    assert_int_equal(failure->cause, MS_CAUSE_LEAK);
    assert_int_equal(failure->moment.leak.place.site->line, 2);
    ms_run_close(run);
}

TEST(attempts_that_differ_only_in_native_frames_are_one_request)
{
    for (unsigned fails = 0; fails < 2; fails++) {
        job self = start("cuda:0");
        uint32_t line = self.lines[3];
        for (uint64_t attempt = 1; attempt <= 2; attempt++)
            build_refusal(self.trace, DRIVER, 220 * MIB,
                          build_native_stack(self.trace, line, "/lib/libc10_cuda.so", attempt));
        self.lines[3] = build_native_stack(self.trace, line, "/lib/libc10_cuda.so", 3);
        if (fails)
            refuse(&self, 220 * MIB, 0);
        else
            take(&self, 220 * MIB, 1, 3);
        expect_failures(&self, fails);
    }
}

TEST(a_leak_that_does_not_cover_the_shortfall_is_not_blamed)
{
    job self = start("cuda:0");
    for (unsigned step = 0; step < 30; step++) {
        take(&self, 2 * MIB, 1, 1);
        build_step(self.trace, MS_STEPS_EXPLICIT);
    }
    take(&self, 190 * MIB, 1, 2);
    refuse(&self, 100 * MIB, 6 * MIB);
    expect_cause(&self, MS_CAUSE_WORKING_SET);
}

TEST(outside_memory_must_be_a_quarter_of_the_device)
{
    for (uint64_t outside = 62; outside <= 64; outside += 2) {
        job self = start("cuda:0");
        take(&self, (250 - outside) * MIB, 1, 1);
        refuse(&self, 30 * MIB, 6 * MIB);
        expect_cause(&self, outside == 64 ? MS_CAUSE_OUTSIDE_POOL : MS_CAUSE_WORKING_SET);
    }
}

TEST(a_retry_after_emptying_the_cache_is_no_failure)
{
    job self = start("npu:0");
    uint64_t cached = take(&self, 200 * MIB, 1, 1);
    build_pool_free(self.trace, TENSORS, cached);
    build_refusal(self.trace, DRIVER, 220 * MIB, self.lines[3]);
    build_pool_free(self.trace, ANY_DRIVER, cached);
    self.reserved_bytes = 0;
    take(&self, 220 * MIB, 1, 3);
    expect_failures(&self, 0);
}

TEST(a_retry_by_the_job_itself_follows_a_failure)
{
    for (unsigned smaller = 0; smaller < 2; smaller++) {
        job self = start("npu:0");
        uint64_t held = take(&self, 100 * MIB, 1, 1);
        for (unsigned attempt = 0; attempt < 3; attempt++)
            build_refusal(self.trace, DRIVER, 220 * MIB, self.lines[3]);
        if (!smaller)
            release(&self, held, 100 * MIB);
        take(&self, (smaller ? 110 : 220) * MIB, 1, 3);
        expect_cause(&self, MS_CAUSE_WORKING_SET);
    }
}

TEST(the_first_and_last_of_endless_failures_are_kept)
{
    job self = start("cuda:0");
    for (uint64_t i = 1; i <= 1000; i++)
        refuse(&self, i * MIB, 0);
    ms_run *run = run_of(self.trace);
    ms_oom oom = oom_of(run);
    assert_int_equal(oom.failure_count + oom.left_out, 1000);
    assert_int_equal(oom.failures[0].requested_bytes, MIB);
    assert_int_equal(oom.failures[MS_MAX_FAILURES - 1].requested_bytes, 1000 * MIB);
    ms_run_close(run);
}

TEST(a_leak_is_reported_once_and_not_again_for_its_segments)
{
    job self = start("cuda:0");
    for (unsigned step = 0; step < 30; step++) {
        take(&self, 2 * MIB, 1, 1);
        take_from_driver(&self, MIB, 2);
        build_step(self.trace, MS_STEPS_EXPLICIT);
    }
    ms_run *run = run_of(self.trace);
    ms_error err;
    ms_leaks leaks;
    REQUIRE(ms_find_leaks(run, &leaks, &err) == MS_OK);
    assert_int_equal(leaks.growth_count, 2);
    assert_string_equal(leaks.growths[0].pool->layer, "tensor");
    assert_int_equal(leaks.growths[1].place.site->line, 2);
    assert_int_equal(leaks.growths[1].bytes_per_step, MIB);
    ms_run_close(run);
}

TEST(the_peak_is_set_in_its_layers_and_emptying_the_cache_lowers_the_reserve)
{
    job self = start("cuda:0");
    take_from_driver(&self, 10 * MIB, 0);
    build_capacity(self.trace, DRIVER, 216 * MIB, 256 * MIB);
    uint64_t cached = take(&self, 20 * MIB, 1, 1);
    build_pool_free(self.trace, TENSORS, cached);
    take(&self, 50 * MIB, 1, 2);
    release(&self, cached, 20 * MIB);
    ms_run *run = run_of(self.trace);
    char *text = report_of(run, ms_report_peak, (ms_report_options){0});
    assert_contains(text, "70.0 MiB  reserved by the allocator: 20.0 MiB more");
    assert_contains(text, "80.0 MiB  taken from the driver: 10.0 MiB more");
    assert_contains(text, "110.0 MiB  in use on the device: 30.0 MiB more");
    free(text);
    assert_int_equal(run->all.items->totals.pools[TENSORS].reserved_bytes, 50 * MIB);
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holes_in_neighbouring_segments_do_not_add_up),
        cmocka_unit_test(the_largest_free_block_is_unknown_without_segments),
        cmocka_unit_test(a_request_is_too_large_for_the_device_or_for_the_limit),
        cmocka_unit_test(a_leak_is_the_cause_even_in_few_steps_and_if_released_later),
        cmocka_unit_test(a_buffer_that_filled_long_ago_or_keeps_the_latest_is_no_leak),
        cmocka_unit_test(a_leak_that_starts_late_or_is_quick_is_the_cause),
        cmocka_unit_test(a_librarys_leak_is_the_cause_too),
        cmocka_unit_test(attempts_that_differ_only_in_native_frames_are_one_request),
        cmocka_unit_test(a_leak_that_does_not_cover_the_shortfall_is_not_blamed),
        cmocka_unit_test(outside_memory_must_be_a_quarter_of_the_device),
        cmocka_unit_test(a_retry_after_emptying_the_cache_is_no_failure),
        cmocka_unit_test(a_retry_by_the_job_itself_follows_a_failure),
        cmocka_unit_test(the_first_and_last_of_endless_failures_are_kept),
        cmocka_unit_test(a_leak_is_reported_once_and_not_again_for_its_segments),
        cmocka_unit_test(the_peak_is_set_in_its_layers_and_emptying_the_cache_lowers_the_reserve),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
