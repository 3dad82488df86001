#include "recorder/operators/traits.h"
#include "support/properties.h"
#include "support/testing.h"
#include "trace/options.h"

TEST(chooses_events_by_step)
{
    ms_error err;
    ms_extras extras;
    assert_int_equal(ms_read_extras("access", "3, 10-12", true, &extras, &err), MS_OK);
    uint32_t native = 1U << MS_EXTRA_NATIVE,
             all = native | 1U << MS_EXTRA_LAUNCH | 1U << MS_EXTRA_ACCESS;
    for (uint64_t step = 1; step < 15; step++)
        assert_int_equal(ms_extras_in_step(&extras, step),
                         step == 3 || (step >= 10 && step <= 12) ? all : native);
}

TEST(refuses_wrong_lists_and_names_the_choices)
{
    ms_error err;
    ms_extras extras;
    const char *events[] = {"", "lunch", "launch,", "launch access", "native", "launchx"};
    for (size_t i = 0; i < MS_COUNT(events); i++) {
        assert_int_equal(ms_read_extras(events[i], NULL, false, &extras, &err), MS_ERR_USAGE);
        assert_contains(err.text, "launch, access, calls and driver");
    }
    const char *steps[] = {
        "", "0", "5-3", "1-", "-1", "1,,2", "1.5", "1 2", "99999999999999999999"};
    for (size_t i = 0; i < MS_COUNT(steps); i++) {
        assert_int_equal(ms_read_extras("launch", steps[i], false, &extras, &err), MS_ERR_USAGE);
        assert_contains(err.text, "3,10-12");
    }
    assert_int_equal(ms_read_extras(NULL, "3", false, &extras, &err), MS_ERR_USAGE);
}

TEST(any_list_is_read_rightly_or_refused)
{
    const char *pieces[] = {"launch", "access", "calls", "native", ",",         ",", "-",
                            " ",      "0",      "7",     "12",     "999999999", NULL};
    dice random = {1};
    for (unsigned turn = 0; turn < 20000; turn++) {
        uint8_t text[256];
        check_extras(text, roll_text(&random, pieces, text));
    }
}

TEST(an_operators_name_says_what_it_writes)
{
    assert_int_equal(ms_traits_of("aten::add_", "Tensor").written, 1);
    assert_int_equal(ms_traits_of("aten::__iand__", "").written, 1);
    assert_int_equal(ms_traits_of("aten::__and__", "").written, 0);
    assert_int_equal(ms_traits_of("aten::transpose_", "").written, 0);
    assert_int_equal(ms_traits_of("c10d::allreduce_", "").written, 1);
    assert_true(ms_traits_of("aten::empty_like", "").flags & MS_OP_WRITES_NOTHING);
    assert_false(ms_traits_of("aten::zeros_like", "").flags & MS_OP_WRITES_NOTHING);
    assert_true(ms_traits_of("aten::zeros_like", "").flags & MS_OP_READS_NOTHING);
    assert_false(ms_traits_of("aten::is_nonzero", "").flags & MS_OP_READS_NOTHING);
    assert_false(ms_traits_of("MyFunction", "").flags & MS_OP_OPERATOR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chooses_events_by_step),
        cmocka_unit_test(refuses_wrong_lists_and_names_the_choices),
        cmocka_unit_test(any_list_is_read_rightly_or_refused),
        cmocka_unit_test(an_operators_name_says_what_it_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
