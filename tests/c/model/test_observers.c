#include "analysis/leaks/leaks.h"
#include "analysis/live/live_usage.h"
#include "analysis/peak/peak.h"
#include "base/read_progress.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#define TRACE_PATH scratch_path("only" MS_TRACE_SUFFIX)

enum { SLOTS = 64, ROUNDS = 100, THREADS = 4 };

/* An observer that keeps its own multiple of each block's id in its slot. */
typedef struct {
    uint64_t factor, ended, closings;
    ms_slots slots;
} id_keeper;

static ms_status start_afresh(void *state, const ms_replay *replay)
{
    (void)replay;
    ((id_keeper *)state)->ended = 0;
    return MS_OK;
}

static ms_status keep_id(void *state, const ms_replay *replay, const ms_block *block)
{
    id_keeper *self = state;
    assert_int_equal(*ms_slot(&self->slots, replay, block), 0);
    *ms_slot(&self->slots, replay, block) = block->id * self->factor;
    return MS_OK;
}

static ms_status find_id(void *state, const ms_replay *replay, const ms_block *block)
{
    id_keeper *self = state;
    assert_int_equal(*ms_slot(&self->slots, replay, block), block->id * self->factor);
    self->ended++;
    return MS_OK;
}

static void count_closing(void *state)
{
    ((id_keeper *)state)->closings++;
}

static ms_listener listen_for_ids(id_keeper *keeper)
{
    static const ms_observer observer = {.on_begin = start_afresh,
                                         .on_alloc = keep_id,
                                         .on_free = find_id,
                                         .on_unfreed = find_id,
                                         .on_close = count_closing};
    return (ms_listener){&observer, keeper, .slots = &keeper->slots};
}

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
        ms_process_usage usages = {0};
        id_keeper keeper = {.factor = 3};
        ms_listener listeners[] = {ms_listen_for_usage(&usages), listen_for_ids(&keeper)};
        char *path = strdup(TRACE_PATH);
        ms_follower follower = {
            .path = path, .store = &store, .listeners = listeners, .listener_count = 2};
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
            assert_int_equal(keeper.ended, whole->pools[MS_POOL_CPU].frees);
            for (size_t i = 0; i < whole->pool_count; i++) {
                assert_string_equal(now->pools[i].device, whole->pools[i].device);
                assert_int_equal(now->pools[i].allocs, whole->pools[i].allocs);
                assert_int_equal(now->pools[i].frees, whole->pools[i].frees);
                assert_int_equal(now->pools[i].peak_bytes, whole->pools[i].peak_bytes);
                assert_int_equal(usages.pools.items[i].whole.bytes, whole->pools[i].live_bytes);
                uint64_t by_line = 0;
                for (size_t line = 0; line < usages.pools.items[i].lines.count; line++)
                    by_line += usages.pools.items[i].lines.items[line].bytes;
                assert_int_equal(by_line, whole->pools[i].live_bytes);
            }
            ms_run_close(run);
        }
        assert_true(trace->file.count > (size_t)8 * THREADS * MS_ALIGN_BYTES);
        free(build_finish(trace).items);
        ms_follower_clear(&follower);
        ms_process_usage_clear(&usages);
        ms_store_clear(&store);
        free(path);
    }
}

static ms_run *busy_run(void)
{
    dice random = {1};
    builder *trace = build_process(7);
    bool live[SLOTS] = {0};
    for (uint8_t round = 0; round < 30; round++)
        go_on(trace, &random, live, round);
    return run_of(trace);
}

TEST(observers_in_one_replay_have_their_own_slots_and_filters)
{
    ms_run *run = busy_run();
    const ms_process *process = run->all.items;
    id_keeper all = {.factor = 3}, filtered = {.factor = 5};
    ms_listener listeners[] = {listen_for_ids(&all), listen_for_ids(&filtered)};
    listeners[1].is_filtered = true;
    listeners[1].pool = 1;
    ms_error err;
    assert_int_equal(ms_replay_all(&process->trace, &run->store, listeners, 2, &err), MS_OK);
    assert_int_equal(all.ended, process->totals.last_block);
    assert_int_equal(filtered.ended, 16);

    listeners[0].self = NULL; /* as when its state could not be allocated */
    assert_int_equal(ms_replay_all(&process->trace, &run->store, listeners, 2, &err), MS_ERR_NOMEM);
    assert_int_equal(all.closings, 1);
    assert_int_equal(filtered.closings, 2);
    ms_run_close(run);
}

TEST(peaks_and_leaks_are_found_in_one_pass_and_only_once)
{
    ms_run *run = busy_run();
    ms_error err;
    ms_peaks peaks;
    ms_leaks leaks;
    ms_read_progress_begin(0);
    REQUIRE(ms_replay_all(&run->all.items->trace, &run->store, &(ms_listener){0}, 0, &err) ==
            MS_OK);
    uint64_t pass_bytes = ms_read_progress_now().done_bytes;
    REQUIRE(MS_SHARE_PASS(run, &err, &ms_peak_analysis, &ms_leak_analysis) == MS_OK);
    REQUIRE(ms_find_peaks(run, &peaks, &err) == MS_OK && ms_find_leaks(run, &leaks, &err) == MS_OK);
    assert_true(pass_bytes > 0);
    assert_int_equal(ms_read_progress_now().done_bytes, 2 * pass_bytes);
    assert_int_equal(peaks.count, 3);
    assert_int_equal(leaks.process_verdicts->steps, 25);
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(following_a_growing_trace_equals_replaying_it_at_every_moment),
        cmocka_unit_test(observers_in_one_replay_have_their_own_slots_and_filters),
        cmocka_unit_test(peaks_and_leaks_are_found_in_one_pass_and_only_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
