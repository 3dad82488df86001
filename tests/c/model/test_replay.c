#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

enum { A = 0x10000, B = 0x20000, C = 0x30000, MAX_BLOCKS = 8 };

static const block_details plain = {0}, shared = {.flags = MS_BLOCK_MAPPED},
                           file = {.flags = MS_BLOCK_MAPPED | MS_BLOCK_FILE};

typedef struct {
    ms_replay_totals totals;
    ms_pool pool;
    ms_block blocks[MAX_BLOCKS];   /* by id, as they were at their end */
    uint64_t lines[MAX_BLOCKS][2]; /* of the site and the origin; 0 for none */
    uint64_t free_ns[MAX_BLOCKS];
} outcome;

static void keep(outcome *seen, const ms_replay *replay, const ms_block *block)
{
    REQUIRE(block->id < MAX_BLOCKS);
    ms_place place = ms_place_of(&replay->names, block->stack);
    seen->blocks[block->id] = *block;
    seen->lines[block->id][0] = place.site ? place.site->line : 0;
    seen->lines[block->id][1] = place.origin ? place.origin->line : 0;
}

static ms_status on_free(void *self, const ms_replay *replay, const ms_block *block)
{
    outcome *seen = self;
    keep(seen, replay, block);
    seen->free_ns[block->id] = replay->now.time_ns;
    return MS_OK;
}

static ms_status on_end(void *self, const ms_replay *replay)
{
    outcome *seen = self;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        keep(seen, replay, block);
    seen->totals = replay->now;
    seen->pool = replay->now.pools[MS_POOL_CPU];
    return MS_OK;
}

static outcome play(builder *trace)
{
    static const ms_observer observer = {.on_free = on_free, .on_end = on_end};
    outcome seen = {0};
    ms_error err;
    ms_run *run = run_of(trace);
    assert_int_equal(ms_replay_trace(&run->all.items[0].trace, &run->store, &observer, &seen, &err),
                     MS_OK);
    ms_run_close(run);
    return seen;
}

TEST(unmatched_frees_are_counted_and_change_nothing)
{
    builder *trace = build_process(7);
    build_free(trace, A);
    build_alloc(trace, A, 100, plain);
    build_alloc(trace, B, 30, plain);
    build_free(trace, A);
    build_free(trace, A);
    ms_pool pool = play(trace).pool;
    assert_int_equal(pool.allocs, 2);
    assert_int_equal(pool.frees, 3);
    assert_int_equal(pool.unmatched_frees, 2);
    assert_int_equal(pool.peak_bytes, 130);
    assert_int_equal(pool.live_bytes, 30);
}

TEST(a_reused_address_ends_the_block_whose_free_was_lost)
{
    builder *trace = build_process(7);
    build_alloc(trace, A, 100, plain);
    build_alloc(trace, A, 30, plain);
    ms_pool pool = play(trace).pool;
    assert_int_equal(pool.peak_bytes, 100);
    assert_int_equal(pool.live_bytes, 30);
    assert_int_equal(pool.live_blocks, 1);
}

TEST(the_initial_scan_counts_as_live_but_not_as_allocations)
{
    builder *trace = build_process(7);
    build_alloc(trace, A, 100, plain);
    build_alloc(trace, A, 100, (block_details){.flags = MS_BLOCK_EARLIER});
    build_alloc(trace, B, 30, (block_details){.flags = MS_BLOCK_EARLIER});
    ms_pool pool = play(trace).pool;
    assert_int_equal(pool.allocs, 1);
    assert_int_equal(pool.frees, 0);
    assert_int_equal(pool.live_bytes, 130);
}

TEST(a_block_takes_its_best_role_and_passes_none_on)
{
    builder *trace = build_process(7);
    block_details in_module = {.module = build_module(trace, "", "Net")};
    build_alloc(trace, A, 8, in_module);
    build_tag(trace, A, MS_CATEGORY_GRADIENT);
    build_tag(trace, A, MS_CATEGORY_OPTIMIZER_STATE);
    build_free(trace, A);
    build_tag(trace, A, MS_CATEGORY_WEIGHT);
    build_alloc(trace, A, 8, in_module);
    outcome seen = play(trace);
    assert_int_equal(seen.blocks[1].category, MS_CATEGORY_GRADIENT);
    assert_int_equal(seen.blocks[2].category, MS_CATEGORY_ACTIVATION);
}

TEST(only_shared_memory_is_tagged_from_behind_its_header)
{
    builder *trace = build_process(7);
    build_alloc(trace, A, 4096, shared);
    build_alloc(trace, B, 4096, plain);
    build_tag(trace, A + MS_SHARED_HEADER_BYTES, MS_CATEGORY_WEIGHT);
    build_tag(trace, B + MS_SHARED_HEADER_BYTES, MS_CATEGORY_WEIGHT);
    outcome seen = play(trace);
    assert_int_equal(seen.blocks[1].category, MS_CATEGORY_WEIGHT);
    assert_int_equal(seen.blocks[2].category, MS_CATEGORY_OTHER);
}

TEST(weights_cover_each_byte_of_a_mapped_file_once)
{
    enum { FILE_BYTES = 200 };
    for (uint64_t seed = 0; seed < 200; seed++) {
        dice random = {seed};
        builder *trace = build_process(7);
        bool covered[FILE_BYTES] = {0};
        uint64_t expected = 0;
        build_alloc(trace, A, FILE_BYTES, file);
        build_alloc(trace, B, FILE_BYTES, file);
        if (seed % 10 == 0) {
            build_weight(trace, A, 0, FILE_BYTES);
            memset(covered, true, sizeof covered);
        }
        for (uint64_t i = 0; i < seed % 16; i++) {
            uint64_t start = roll(&random) % FILE_BYTES, offset = roll(&random) % 20;
            uint64_t size = roll(&random) % 60;
            build_weight(trace, A + start, offset, size);
            for (uint64_t at = start + offset; at < MS_MIN(start + offset + size, FILE_BYTES); at++)
                covered[at] = true;
        }
        for (size_t i = 0; i < FILE_BYTES; i++)
            expected += covered[i];
        outcome seen = play(trace);
        assert_int_equal(seen.blocks[1].weight_bytes, expected);
        assert_int_equal(seen.blocks[1].category,
                         expected == FILE_BYTES ? MS_CATEGORY_WEIGHT : MS_CATEGORY_MAPPED_FILE);
        assert_int_equal(seen.blocks[2].weight_bytes, 0);
    }
}

TEST(an_unmap_frees_nothing_but_a_mapping)
{
    builder *trace = build_process(7);
    build_alloc(trace, A, 100, shared);
    build_alloc(trace, A, 30, plain);
    build_unmap(trace, A);
    build_unmap(trace, C);
    ms_pool pool = play(trace).pool;
    assert_int_equal(pool.live_bytes, 30);
    assert_int_equal(pool.unmatched_frees, 0);
}

TEST(late_unmaps_spare_the_mapping_that_overtook_them)
{
    for (unsigned late = 1; late <= 3; late++) {
        builder *trace = build_process(7);
        for (unsigned i = 0; i <= late; i++)
            build_alloc(trace, A, 100, shared);
        for (unsigned i = 0; i < late; i++)
            build_unmap(trace, A);
        uint64_t own_unmap_ns = trace->time_ns;
        build_unmap(trace, A);
        outcome seen = play(trace);
        assert_int_equal(seen.free_ns[late + 1], own_unmap_ns);
        assert_int_equal(seen.pool.peak_bytes, 100);
    }
}

TEST(steps_come_from_the_best_source_and_count_from_one)
{
    builder *trace = build_process(7);
    build_step(trace, MS_STEPS_MODULE);
    build_step(trace, MS_STEPS_OPTIMIZER);
    build_alloc(trace, A, 8, plain);
    build_step(trace, MS_STEPS_EXPLICIT);
    build_alloc(trace, B, 8, plain);
    outcome seen = play(trace);
    assert_int_equal(seen.totals.steps, 1);
    assert_int_equal(seen.totals.calls, 1);
    assert_int_equal(seen.blocks[1].step, 1);
    assert_int_equal(seen.blocks[2].step, 2);
}

TEST(site_and_origin_pass_over_the_framework)
{
    builder *trace = build_process(7);
    uint32_t user = build_stack(trace, 0, "/job/train.py", 10);
    uint32_t library = build_stack(trace, user, "/env/site-packages/lib/model.py", 20);
    uint32_t stacks[] = {build_stack(trace, library, "/src/torch/nn.py", 30), 0, 9999};
    stacks[1] = build_stack(trace, 0, "/env/site-packages/lib/main.py", 40);
    build_framework_folder(trace, "/src/./torch/");
    for (size_t i = 0; i < MS_COUNT(stacks); i++)
        build_alloc(trace, A, 8, (block_details){.stack = stacks[i]});
    outcome seen = play(trace);
    const uint64_t expected[][2] = {{10, 20}, {40, 40}, {0, 0}};
    assert_memory_equal(seen.lines[1], expected, sizeof expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unmatched_frees_are_counted_and_change_nothing),
        cmocka_unit_test(a_reused_address_ends_the_block_whose_free_was_lost),
        cmocka_unit_test(the_initial_scan_counts_as_live_but_not_as_allocations),
        cmocka_unit_test(a_block_takes_its_best_role_and_passes_none_on),
        cmocka_unit_test(only_shared_memory_is_tagged_from_behind_its_header),
        cmocka_unit_test(weights_cover_each_byte_of_a_mapped_file_once),
        cmocka_unit_test(an_unmap_frees_nothing_but_a_mapping),
        cmocka_unit_test(late_unmaps_spare_the_mapping_that_overtook_them),
        cmocka_unit_test(steps_come_from_the_best_source_and_count_from_one),
        cmocka_unit_test(site_and_origin_pass_over_the_framework),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
