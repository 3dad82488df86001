/* This test is built with examples/analysis/largest.c and one more row in findings/kinds.c. */
#include "commands/table.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#define MIB (UINT64_C(1) << 20)

static char *page_of(ms_run *run)
{
    ms_error err;
    REQUIRE(ms_write_html(run, &(ms_html_options){0}, scratch_path("page.html"), &err) == MS_OK);
    FILE *file = fopen(scratch_path("page.html"), "r");
    char *text = NULL;
    size_t length = 0;
    REQUIRE(file && getdelim(&text, &length, '\0', file) > 0);
    fclose(file);
    return text;
}

static void assert_has(char *text, const char *words)
{
    assert_contains(text, words);
    free(text);
}

/* A comprehension at line 3, in a function that line 9 calls, keeps 1 MiB in each step. */
static builder *leaking_job(uint64_t first_bytes)
{
    builder *trace = build_process(7);
    uint32_t function = build_stack(trace, build_stack(trace, 0, "/job/a.py", 9), "/job/a.py", 3);
    block_details details = {.stack = build_stack(trace, function, "/job/a.py", 3)};
    build_alloc(trace, 64, first_bytes,
                (block_details){.stack = build_stack(trace, 0, "/job/a.py", 5)});
    build_free(trace, 64);
    for (uint64_t step = 1; step <= 30; step++) {
        build_alloc(trace, step << 24, MIB, details);
        build_step(trace, MS_STEPS_OPTIMIZER);
    }
    return trace;
}

static char *answer(const char *name, const char *path, bool json)
{
    char *text = NULL;
    size_t length = 0;
    ms_command command;
    ms_error err;
    ms_request request = {.runs = {path},
                          .selection = EVERY_PROCESS,
                          .report.json = json,
                          .out = open_memstream(&text, &length)};
    REQUIRE(ms_command_named(name, &command) && ms_answer(&command, &request, &err) == MS_OK);
    fclose(request.out);
    return text;
}

TEST(one_row_gives_an_analysis_its_command_its_json_and_its_card)
{
    ms_run *run = run_of(leaking_job(8 * MIB));
    assert_has(answer("largest", run->path, false),
               "Largest tensor: 8.00 MiB in one block\n    /job/a.py:5");
    assert_has(answer("largest", run->path, true),
               "\"figures\": {\"this block\": 8388608, \"the pool's peak\": 31457280}");
    assert_has(page_of(run), "\"label\":\"Largest tensor\",\"title\":\"8.00 MiB in one block\"");
    ms_run_close(run);
}

TEST(a_comprehension_is_not_called_from_its_own_line)
{
    ms_run *run = run_of(leaking_job(64));
    assert_has(answer("leaks", run->path, false), "\n    called from /job/a.py:9\n");
    ms_run_close(run);
}

TEST(the_text_and_the_page_both_say_to_fix_a_leak_that_makes_the_peak)
{
    ms_run *run = run_of(leaking_job(64));
    assert_has(answer("peak", run->path, false), "fix the leak first");
    assert_has(page_of(run), "fix the leak first");
    ms_run_close(run);
}

TEST(a_leak_is_not_blamed_for_a_peak_that_came_before_it)
{
    ms_run *run = run_of(leaking_job(40 * MIB));
    assert_has(answer("peak", run->path, false), "start with the lines that hold the most");
    assert_has(page_of(run), "start with the lines that hold the most");
    ms_run_close(run);
}

TEST(the_text_and_the_page_both_give_the_free_memory_of_a_failure)
{
    builder *trace = build_process(7);
    build_pool(trace, 1, "cuda:0", "tensor");
    build_pool_alloc(trace, 1, 1 << 30, 200 * MIB, 0);
    build_capacity(trace, 1, 20 * MIB, 256 * MIB);
    build_refusal(trace, 1, 64 * MIB, 0);
    ms_run *run = run_of(trace);
    assert_has(answer("oom", run->path, false), "20.0 MiB  free\n");
    assert_has(page_of(run), "\"free\":20971520");
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_row_gives_an_analysis_its_command_its_json_and_its_card),
        cmocka_unit_test(a_comprehension_is_not_called_from_its_own_line),
        cmocka_unit_test(the_text_and_the_page_both_say_to_fix_a_leak_that_makes_the_peak),
        cmocka_unit_test(a_leak_is_not_blamed_for_a_peak_that_came_before_it),
        cmocka_unit_test(the_text_and_the_page_both_give_the_free_memory_of_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
