#include "support/runs.h"
#include "support/testing.h"

enum { MIB = 1 << 20 };

static void alloc_owned(builder *trace, uint64_t mib, const char *component, const char *process)
{
    uint32_t labels =
        build_labels(trace, (const char *[MS_LABEL_LEVELS]){NULL, component, process});
    build_alloc(trace, mib << 32, mib * MIB, (block_details){.labels = labels});
}

TEST(the_peak_is_a_tree_of_labels_however_late_they_came)
{
    builder *trace = build_process(7);
    alloc_owned(trace, 10, "fsdp", NULL);
    alloc_owned(trace, 11, "fsdp-like", NULL);
    alloc_owned(trace, 40, "fsdp", "activation");
    alloc_owned(trace, 19, NULL, NULL);
    alloc_owned(trace, 20, "fsdp", "activation");
    build_free(trace, 19ULL << 32);
    build_label(trace, 20ULL << 32, 2, "backward");
    ms_run *run = run_of(trace);
    char *text = report_of(run, ms_report_peak, (ms_report_options){0});
    assert_contains(text, "By owner:\n"
                          "     70.0 MiB   70%  fsdp\n"
                          "     40.0 MiB   40%    activation\n"
                          "     20.0 MiB   20%    backward\n"
                          "     10.0 MiB   10%    (no further label)\n"
                          "     19.0 MiB   19%  (no label)\n"
                          "     11.0 MiB   11%  fsdp-like\n");
    free(text);
    text = report_of(run, ms_report_peak, (ms_report_options){.json = true});
    assert_contains(text, "\"by_owner\": {\"fsdp@activation\": 41943040, \"fsdp@backward\": "
                          "20971520, \"\": 19922944, ");
    free(text);
    ms_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_peak_is_a_tree_of_labels_however_late_they_came)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
