#include "commands/gate.h"
#include "report/baseline_file.h"
#include "support/builder.h"
#include "support/properties.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <limits.h>

#define HEAD "{\"kind\": \"memscope-baseline\", \"peaks\": ["
#define PEAK(rank, device, bytes)                                                                  \
    "{\"rank\": " #rank ", \"device\": \"" device                                                  \
    "\", \"layer\": \"tensor\", \"peak_bytes\": " #bytes "}"

static const char sample[] = HEAD
    "{\"rank\": 1, \"device\": \"cpu\", \"layer\": \"tensor\", \"peak_bytes\": 12, \"x\": [{}, "
    "true],\n\"lines\": [{\"bytes\": 12, \"site\": {\"file\": \"a\\u00e9.py\", \"line\": 4, "
    "\"function\": \"f\", \"fingerprint\": 7}, \"origin\": null}]}], \"schema\": 1}";

/* Rank 1 has 1000 bytes on the CPU, and 4000 on cuda:1 inside a driver's 9000. */
static void expect(const char *baseline, const char *growth, bool passed, const char *part)
{
    char run[PATH_MAX];
    scratch_empty();
    builder *trace = build_process(7);
    build_rank(trace, 1);
    build_pool(trace, 1, "cuda:1", "tensor");
    build_pool(trace, 2, "cuda:1", "driver");
    uint32_t stack = build_stack(trace, 0, "/work/job.py", 3);
    build_alloc(trace, 0x1000, 1000, (block_details){.stack = stack});
    build_pool_alloc(trace, 2, 0x10000, 9000, stack);
    build_pool_alloc(trace, 1, 0x10000, 4000, stack);
    snprintf(run, sizeof run, "%s", scratch_path("h-7-0.mstrace"));
    build_save(trace, run);
    write_file(scratch_path("b.json"), baseline, strlen(baseline));
    ms_gate gate = {.request = {.run = run,
                                .baseline = scratch_path("b.json"),
                                .max_growth = growth,
                                .selection = {.rank = -1, .pid = -1}}};
    ms_error err;
    if (ms_gate_judge(&gate, &err) != MS_OK)
        fail_msg("%s", err.text);
    capture output;
    assert_true(ms_gate_text(&gate, capture_begin(&output)));
    char *text = capture_end(&output);
    assert_contains(text, part);
    assert_int_equal(gate.passed, passed);
    free(text);
    ms_gate_close(&gate);
}

TEST(judges_each_device_alone_and_to_the_byte)
{
    const char *shifted = HEAD PEAK(1, "cpu", 800) "," PEAK(1, "cuda:1", 9000) "]}";
    expect(shifted, NULL, false,
           "FAILED: max-growth on cpu (rank 1): the peak rose by 200 B (25.0%)");
    expect(shifted, "25%", true, "passed: max-growth on cuda:1 (rank 1): the peak fell");
    expect(shifted, "24.9 %", false, "job.py:3");
    expect(shifted, "200B", true, "passed");
    expect(shifted, "199B", false, "FAILED");
}

TEST(takes_a_device_of_another_number_but_not_another_rank)
{
    expect(HEAD PEAK(1, "cpu", 1000) "," PEAK(1, "cuda:5", 4000) "]}", "0", true, "cuda:1");
    expect(HEAD PEAK(1, "cpu", 1000) "," PEAK(0, "cuda:1", 4000) "]}", "0", false,
           "FAILED: max-growth on cuda:1 (rank 1): the peak is 3.9 KiB, and the baseline has none");
}

TEST(doubts_a_run_that_lacks_a_rank_of_the_baseline)
{
    expect(HEAD PEAK(1, "cpu", 1000) "," PEAK(1, "cuda:1", 4000) "," PEAK(2, "cpu", 5) "]}", NULL,
           false, "INCONCLUSIVE: max-growth on cpu (rank 2)");
}

static void refuses(const char *text, const char *reason)
{
    ms_baseline baseline = {0};
    ms_error err;
    assert_int_not_equal(ms_baseline_parse(ms_slice_of(text), "b", &baseline, &err), MS_OK);
    assert_contains(err.text, reason);
    ms_baseline_clear(&baseline);
}

TEST(says_what_is_wrong_with_a_baseline)
{
    refuses(HEAD "\n<<<<<<< HEAD\n", "line 2: expected an object, but found a merge conflict");
    refuses(HEAD PEAK(0, "cpu", 1), "but the file ends");
    refuses(HEAD PEAK(0, "cpu", -1) "]}", "a whole number");
    refuses(HEAD PEAK(0, "cpu", 1.5) "]}", "a whole number");
    refuses(HEAD PEAK(0, "cpu", 1) "," PEAK(null, "cpu", 2) "]}", "only one peak");
    refuses(HEAD "{\"device\": \"cpu\"}]}", "\"peak_bytes\"");
    refuses(HEAD "]} {}", "the end of the file");
    refuses("{\"schema\": 2, \"peaks\": 0}", "a later memscope");
    refuses("{\"x\": [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "32 deep");
    refuses("{}", "\"peaks\"");
}

TEST(survives_any_cut_or_change_to_a_baseline)
{
    static const char *const pieces[] = {"5", "%", " ", ".", "0", "MiB", "-", "99999999999", NULL};
    dice random = {8};
    ms_baseline whole = {0};
    ms_error err;
    assert_int_equal(ms_baseline_parse(ms_slice_of(sample), "b", &whole, &err), MS_OK);
    assert_string_equal(whole.figures.items[0].sites[0].place.site->file, "./a\xC3\xA9.py");
    ms_baseline_clear(&whole);
    for (size_t length = 0; length < sizeof sample; length++)
        check_baseline((const uint8_t *)sample, length);
    for (unsigned round = 0; round < 4000; round++) {
        uint8_t bytes[sizeof sample + 256];
        memcpy(bytes, sample, sizeof sample);
        for (uint64_t left = roll_between(&random, 1, 3); left > 0; left--) {
            uint64_t byte = roll(&random);
            bytes[roll(&random) % sizeof sample] =
                (uint8_t)(round % 2 ? byte : (uint64_t)sample[byte % sizeof sample]);
        }
        check_baseline(bytes, sizeof sample - 1);
        check_baseline(bytes, roll_text(&random, pieces, bytes));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(judges_each_device_alone_and_to_the_byte),
        cmocka_unit_test(takes_a_device_of_another_number_but_not_another_rank),
        cmocka_unit_test(doubts_a_run_that_lacks_a_rank_of_the_baseline),
        cmocka_unit_test(says_what_is_wrong_with_a_baseline),
        cmocka_unit_test(survives_any_cut_or_change_to_a_baseline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
