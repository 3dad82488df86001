#include "analysis/live/live_usage.h"
#include "base/read_progress.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#define TRACE_PATH scratch_path("only" MS_TRACE_SUFFIX)

enum { SLOTS = 64, ROUNDS = 100, THREADS = 4 };

static void save_so_far(const builder *trace)
{
    builder *copy = malloc(sizeof *copy);
    REQUIRE(copy);
    *copy = *trace;
    REQUIRE((copy->file.items = malloc(trace->file.count)));
    memcpy(copy->file.items, trace->file.items, trace->file.count);
    build_save(copy, TRACE_PATH);
}

static void catch_up(ms_follower *follower, uint64_t at_once)
{
    do
        REQUIRE(ms_follow(follower, at_once, &(ms_error){0}) == MS_OK);
    while (!follower->caught_up);
}

/* Any thread frees what any other has allocated. New lines and pools keep coming. */
static void go_on(builder *trace, dice *random, bool live[SLOTS], uint8_t round)
{
    uint32_t stack = build_stack(trace, 0, "/job.py", round + 1U);
    uint8_t pool = (uint8_t)(1 + round / 16);
    if (round % 16 == 0)
        build_pool(trace, pool, (char[]){'d', (char)('0' + pool), 0}, "tensor");
    build_pool_alloc(trace, pool, (round + 1U) << 12, 512, stack);
    for (uint64_t count = roll(random) % 900; count; count--) {
        uint64_t slot = roll(random) % SLOTS;
        trace->thread = (unsigned)(roll(random) % MS_MIN(round + 1, THREADS));
        if ((live[slot] = !live[slot]))
            build_alloc(trace, (slot + 1) << 20, 1 + roll(random) % 999,
                        (block_details){.stack = stack});
        else
            build_free(trace, (slot + 1) << 20);
    }
    build_step(trace, round < 5 ? MS_STEPS_MODULE : MS_STEPS_OPTIMIZER);
}

TEST(following_a_growing_trace_equals_replaying_it_at_every_moment)
{
    for (uint64_t seed = 0; seed < 2; seed++) {
        scratch_empty();
        dice random = {seed};
        builder *trace = build_process(7);
        bool live[SLOTS] = {0};
        ms_store store = {0};
        ms_process_usage gauges = {0};
        char *path = strdup(TRACE_PATH);
        ms_follower follower = {
            .path = path, .store = &store, .observer = &ms_usage_observer, .self = &gauges};
        for (unsigned round = 0; round < ROUNDS; round++) {
            go_on(trace, &random, live, (uint8_t)round);
            save_so_far(trace);
            ms_read_progress_begin(0);
            catch_up(&follower, 1 + roll(&random) % 500);
            if (round > 5) /* the ends of each stream, and what is new */
                assert_true(ms_read_progress_now().done_bytes <
                            (uint64_t)5 * THREADS * MS_ALIGN_BYTES);
            ms_run *run = run_at(path, EVERY_PROCESS);
            const ms_replay_totals *whole = &run->all.items->totals, *now = &follower.replay->now;
            assert_int_equal(now->steps, whole->steps);
            assert_int_equal(now->pool_count, whole->pool_count);
            assert_int_equal(now->damage.bytes, 0);
            for (size_t i = 0; i < whole->pool_count; i++) {
                assert_string_equal(now->pools[i].device, whole->pools[i].device);
                assert_int_equal(now->pools[i].allocs, whole->pools[i].allocs);
                assert_int_equal(now->pools[i].frees, whole->pools[i].frees);
                assert_int_equal(now->pools[i].peak_bytes, whole->pools[i].peak_bytes);
                assert_int_equal(gauges.pools.items[i].whole.bytes, whole->pools[i].live_bytes);
            }
            ms_run_close(run);
        }
        assert_true(trace->file.count > (size_t)8 * THREADS * MS_ALIGN_BYTES);
        free(build_finish(trace).items);
        ms_follower_clear(&follower);
        ms_process_usage_clear(&gauges);
        ms_store_clear(&store);
        free(path);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(following_a_growing_trace_equals_replaying_it_at_every_moment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
