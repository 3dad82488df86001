#include "analysis/waste/savings.h"
#include "support/testing.h"

#include <stdlib.h>

enum { PROPOSALS = 4 };

static void check_against_subtraction(uint64_t seed, size_t count)
{
    dice random = {seed};
    ms_error err;
    ms_savings savings = ms_savings_begin();
    uint64_t (*levels)[PROPOSALS + 1] = calloc(count, sizeof *levels), saved[PROPOSALS];
    REQUIRE(levels);
    for (size_t time = 0; time < count; time++) {
        uint64_t level = roll_between(&random, 5000, 5100);
        for (size_t i = 0; i <= PROPOSALS; i++)
            levels[time][i] = level;
        REQUIRE(ms_savings_level(&savings, time, level, &err) == MS_OK);
        for (unsigned i = 0; i < 2; i++) {
            uint32_t proposal = (uint32_t)(roll(&random) % PROPOSALS);
            uint64_t until = time + 1 - MS_MIN(time, roll(&random) % 2),
                     bytes = roll_between(&random, 1, 30), length = roll(&random) % 40,
                     from = until - MS_MIN(until, length);
            REQUIRE(ms_savings_absence(&savings, proposal, from, until, bytes, &err) == MS_OK);
            for (; from < until; from++)
                levels[from][proposal] -= bytes;
        }
    }
    REQUIRE(ms_savings_finish(&savings, saved, PROPOSALS, &err) == MS_OK);
    uint64_t peaks[PROPOSALS + 1] = {0};
    for (size_t time = 0; time < count; time++)
        for (size_t i = 0; i <= PROPOSALS; i++)
            peaks[i] = MS_MAX(peaks[i], levels[time][i]);
    for (size_t i = 0; i < PROPOSALS; i++)
        assert_int_equal(saved[i], peaks[PROPOSALS] - peaks[i]);
    ms_savings_clear(&savings);
    free((void *)levels);
}

TEST(equals_replaying_each_proposal_alone)
{
    for (uint64_t seed = 1; seed <= 200; seed++)
        check_against_subtraction(seed, seed);
}

TEST(equals_it_when_the_notes_spill_to_a_file)
{
    check_against_subtraction(7, 50000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equals_replaying_each_proposal_alone),
        cmocka_unit_test(equals_it_when_the_notes_spill_to_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
