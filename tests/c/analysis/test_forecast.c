/* Leaks on a card of a real size, whose failing step can be worked out by hand. */
#include "analysis/forecast/forecast.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#define MIB ((uint64_t)1 << 20)
#define GIB (1024 * MIB)
#define CARD (80 * GIB)

enum { TENSORS = 1, STEPS = 1000 };

typedef struct {
    uint64_t leak_bytes, evaluation_bytes, first_peak_bytes, fraction_bytes;
    uint64_t neighbour_leak_bytes; /* of another process on the same card */
} shape;

static void make_peak(builder *trace, uint32_t line, uint64_t bytes)
{
    build_pool_alloc(trace, TENSORS, CARD, bytes, line);
    build_pool_free(trace, TENSORS, CARD);
}

/* 20 GiB of weights, 10 GiB in each step of a second, and an evaluation in every 300th. */
static builder *build_job(uint32_t pid, shape job)
{
    builder *trace = build_process(pid);
    uint32_t lines[3];
    for (uint64_t i = 0; i < MS_COUNT(lines); i++)
        lines[i] = build_stack(trace, 0, "/job/train.py", i + 1);
    build_pool(trace, TENSORS, "cuda:0", "tensor");
    build_limit(trace, TENSORS, job.fraction_bytes);
    build_pool_alloc(trace, TENSORS, 2 * CARD, 20 * GIB, lines[0]);
    for (uint64_t step = 1; step <= STEPS; step++) {
        if (job.leak_bytes)
            build_pool_alloc(trace, TENSORS, (2 + step) * CARD, job.leak_bytes, lines[1]);
        make_peak(trace, lines[2], 10 * GIB + (step == 10 ? job.first_peak_bytes : 0));
        if (job.evaluation_bytes && step % 300 == 0)
            make_peak(trace, lines[2], job.evaluation_bytes);
        uint64_t neighbour =
            job.neighbour_leak_bytes ? 20 * GIB + step * job.neighbour_leak_bytes : 0;
        build_capacity(trace, TENSORS, CARD - 20 * GIB - step * job.leak_bytes - neighbour, CARD);
        trace->time_ns += 1000000000;
        build_step(trace, MS_STEPS_OPTIMIZER);
    }
    return trace;
}

static ms_outlook soonest_of(ms_run *run)
{
    ms_error err;
    ms_outlooks all;
    assert_true(ms_forecast_run(run, 0, &all, &err) == MS_OK && all.count);
    ms_outlook first = *all.items;
    ms_run_close(run);
    return first;
}

static bool fails_near(ms_outlook outlook, uint64_t step)
{
    return outlook.kind == MS_OUTLOOK_FAILS && *outlook.fails_at + 10 >= step &&
           *outlook.fails_at <= step + 10 && outlook.fails_at[MS_EARLIEST] <= step &&
           step <= outlook.fails_at[MS_LATEST];
}

TEST(the_steps_own_peak_stands_on_the_floor)
{
    ms_outlook outlook = soonest_of(run_of(build_job(7, (shape){.leak_bytes = 10 * MIB})));
    assert_true(fails_near(outlook, 5121) && outlook.limit == MS_LIMIT_DEVICE);
    assert_true(outlook.seconds > 4100 && outlook.seconds < 4140 &&
                outlook.bytes_per_step == 10 * MIB);
    assert_true(ms_seconds_until_near(&outlook) > 15 && ms_seconds_until_near(&outlook) < 35);
}

TEST(the_first_evaluation_that_does_not_fit_fails)
{
    shape job = {.leak_bytes = 10 * MIB, .evaluation_bytes = 30 * GIB};
    assert_true(fails_near(soonest_of(run_of(build_job(7, job))), 3300));
}

TEST(a_peak_at_the_start_does_not_recur)
{
    shape job = {.leak_bytes = 10 * MIB, .first_peak_bytes = 40 * GIB};
    assert_true(fails_near(soonest_of(run_of(build_job(7, job))), 5121));
}

TEST(a_memory_fraction_comes_first)
{
    shape job = {.leak_bytes = 10 * MIB, .fraction_bytes = 50 * GIB};
    ms_outlook outlook = soonest_of(run_of(build_job(7, job)));
    assert_true(fails_near(outlook, 2049) && outlook.limit == MS_LIMIT_POOL);
}

TEST(a_level_job_gets_no_date)
{
    ms_outlook outlook = soonest_of(run_of(build_job(7, (shape){.evaluation_bytes = 59 * GIB})));
    assert_true(outlook.kind == MS_OUTLOOK_LEVEL && !*outlook.fails_at);
}

static void read_host(builder *trace, uint64_t bytes)
{
    build_usage(trace, MS_USAGE_CGROUP_LIMIT, 2 * GIB);
    build_usage(trace, MS_USAGE_CGROUP_USED, bytes);
    build_usage(trace, MS_USAGE_ANONYMOUS, bytes);
}

TEST(a_last_reading_in_a_peak_is_not_the_floor)
{
    builder *trace = build_process(7);
    block_details leak = {.stack = build_stack(trace, 0, "/job/train.py", 1)},
                  evaluation = {.stack = build_stack(trace, 0, "/job/train.py", 2)};
    for (uint64_t step = 1; step <= 100; step++) {
        build_alloc(trace, step * GIB, 4 * MIB, leak);
        if (step % 25 == 0) {
            build_alloc(trace, 500 * GIB, 898 * MIB, evaluation);
            read_host(trace, (step * 4 + 898) * MIB);
            build_free(trace, 500 * GIB);
        }
        if (step < 100)
            read_host(trace, step * 4 * MIB);
        trace->time_ns += 1000000000;
        build_step(trace, MS_STEPS_OPTIMIZER);
    }
    assert_true(fails_near(soonest_of(run_of(trace)), 300));
}

static ms_outlook soonest_of_two(shape job, ms_selection selection)
{
    scratch_empty();
    build_save(build_job(7, job), scratch_path("node-7-0.mstrace"));
    build_save(build_job(8, job), scratch_path("node-8-0.mstrace"));
    return soonest_of(run_at(scratch_folder(), selection));
}

TEST(two_processes_add_up_only_on_one_card)
{
    shape apart = {.leak_bytes = 5 * MIB},
          together = {.leak_bytes = 5 * MIB, .neighbour_leak_bytes = 5 * MIB};
    assert_true(fails_near(soonest_of_two(apart, EVERY_PROCESS), 10241));
    assert_true(fails_near(soonest_of_two(together, EVERY_PROCESS), 2049));
    assert_true(fails_near(soonest_of_two(together, (ms_selection){.rank = -1, .pid = 8}), 2049));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_steps_own_peak_stands_on_the_floor),
        cmocka_unit_test(the_first_evaluation_that_does_not_fit_fails),
        cmocka_unit_test(a_peak_at_the_start_does_not_recur),
        cmocka_unit_test(a_memory_fraction_comes_first),
        cmocka_unit_test(a_level_job_gets_no_date),
        cmocka_unit_test(a_last_reading_in_a_peak_is_not_the_floor),
        cmocka_unit_test(two_processes_add_up_only_on_one_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
