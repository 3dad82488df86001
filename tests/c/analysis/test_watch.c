#include "analysis/watch/watch_history.h"
#include "support/builder.h"
#include "support/properties.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

TEST(reads_every_spelling_of_an_operator)
{
    const char *same[] = {"aten::add.Tensor:2,sum", "torch._ops.aten.add.Tensor:2,aten::sum",
                          "torch.ops.aten.add.Tensor:2 , aten.sum", "add.Tensor:2,sum"};
    ms_watch_spec spec;
    for (size_t i = 0; i < MS_COUNT(same); i++) {
        assert_true(ms_parse_watch(same[i], &spec));
        assert_true(ms_op_matches(&spec.start, "aten::add", "Tensor"));
        assert_false(ms_op_matches(&spec.start, "aten::add", "Scalar"));
        assert_false(ms_op_matches(&spec.start, "aten::add_", "Tensor"));
        assert_true(ms_op_matches(&spec.end, "aten::sum", "dim_IntList"));
        assert_true(spec.output == 2 && !spec.full_contents);
    }
    assert_true(ms_parse_watch(",torch._ops.npu.fusion.default,full-content", &spec));
    assert_true(spec.full_contents && spec.output == UINT32_MAX && !*spec.start.name);
    assert_true(ms_op_matches(&spec.end, "npu::fusion", ""));
    assert_false(ms_op_matches(&spec.end, "npu::fusion", "out"));
}

TEST(refuses_wrong_specs)
{
    const char *wrong[] = {"",      "add",   "add,",  ":1,add", "add:x,sum", "add:,sum",
                           "a,b,c", "a,b:1", "a b,c", "a,b,",   "a::,b",     "a,b,full-content,"};
    ms_watch_spec spec;
    for (size_t i = 0; i < MS_COUNT(wrong); i++)
        assert_false(ms_parse_watch(wrong[i], &spec));
    char longest[MS_OP_NAME_BYTES + 2] = ",";
    memset(longest + 1, 'x', MS_OP_NAME_BYTES - 1);
    assert_true(ms_parse_watch(longest, &spec));
    assert_int_equal(strlen(spec.end.name), strlen("aten::") + 254);
    longest[MS_OP_NAME_BYTES] = 'x';
    assert_false(ms_parse_watch(longest, &spec));
}

TEST(any_spec_is_read_rightly_or_refused)
{
    const char *pieces[] = {
        "aten",    "add",           "::", ":", ".", ",", ",", " ", "7", "x", "torch._ops.",
        "default", ",full-content", NULL};
    dice random = {1};
    for (unsigned turn = 0; turn < 50000; turn++) {
        uint8_t text[256];
        check_watch(text, roll_text(&random, pieces, text));
    }
}

TEST(a_bare_address_is_followed_until_its_block_is_freed)
{
    builder *trace = build_process(7);
    uint32_t op = build_operator(trace, "aten::fill_");
    build_alloc(trace, 0x1000, 4096, (block_details){0});
    uint32_t watched = build_watched(trace, "inside");
    build_watch(trace, watched, 0x1100);
    build_content(trace, watched, 1, 0, 0);
    build_content(trace, watched, 2, 0, op);
    build_free(trace, 0x1000);
    build_alloc(trace, 0x1000, 4096, (block_details){0});
    build_content(trace, watched, 3, 1, op);
    build_save(trace, scratch_path("a" MS_TRACE_SUFFIX));
    ms_error err;
    ms_run *run = NULL;
    ms_watch_history changes = {0};
    assert_int_equal(ms_run_open(scratch_folder(), EVERY_PROCESS, &run, &err), MS_OK);
    assert_int_equal(ms_find_watch_history(run, &changes, &err), MS_OK);
    assert_int_equal(changes.tensors.items[0].changes, 1);
    assert_int_equal(changes.tensors.items[0].ending, MS_WATCH_FREED);
    assert_null(changes.first_nonfinite);
    ms_watch_history_clear(&changes);
    ms_run_close(run);
}

TEST(a_change_is_listed_though_the_start_of_its_watch_is_gone)
{
    builder *trace = build_process(7);
    uint32_t watched = build_watched(trace, "w");
    build_content(trace, watched, 2, 1, build_operator(trace, "aten::div_"));
    build_save(trace, scratch_path("a" MS_TRACE_SUFFIX));
    ms_error err;
    ms_run *run = NULL;
    ms_watch_history changes = {0};
    assert_int_equal(ms_run_open(scratch_folder(), EVERY_PROCESS, &run, &err), MS_OK);
    assert_int_equal(ms_find_watch_history(run, &changes, &err), MS_OK);
    assert_string_equal(changes.tensors.items[0].what->name, "w");
    assert_string_equal(changes.first_nan->call.op, "aten::div_");
    assert_false(changes.first_nan->is_first);
    ms_watch_history_clear(&changes);
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_spelling_of_an_operator),
        cmocka_unit_test(refuses_wrong_specs),
        cmocka_unit_test(a_change_is_listed_though_the_start_of_its_watch_is_gone),
        cmocka_unit_test(any_spec_is_read_rightly_or_refused),
        cmocka_unit_test(a_bare_address_is_followed_until_its_block_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
