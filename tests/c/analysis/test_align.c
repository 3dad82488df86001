#include "analysis/compare/align.h"
#include "support/testing.h"

#include <stdlib.h>

enum { MAX_COUNT = 60 };

static size_t longest_common(ms_sequence a, ms_sequence b)
{
    size_t best[MAX_COUNT + 1][MAX_COUNT + 1] = {0};
    for (size_t i = 1; i <= a.count; i++)
        for (size_t j = 1; j <= b.count; j++)
            best[i][j] = a.symbols[i - 1] == b.symbols[j - 1]
                             ? best[i - 1][j - 1] + 1
                             : MS_MAX(best[i - 1][j], best[i][j - 1]);
    return best[a.count][b.count];
}

static size_t count_matches(ms_sequence a, ms_sequence b, bool *is_shortest)
{
    uint32_t *partners = calloc(a.count + 1, sizeof *partners), last = 0;
    ms_error err;
    REQUIRE(partners && ms_align(a, b, partners, is_shortest, &err) == MS_OK);
    size_t matches = 0;
    for (size_t i = 0; i < a.count; i++)
        if (partners[i]) {
            REQUIRE(partners[i] > last && partners[i] <= b.count &&
                    a.symbols[i] == b.symbols[partners[i] - 1]);
            last = partners[i];
            matches++;
        }
    free(partners);
    return matches;
}

TEST(keeps_as_many_as_the_textbook_table)
{
    dice random = {1};
    for (unsigned round = 0; round < 5000; round++) {
        uint32_t symbols[2][MAX_COUNT];
        uint64_t kinds = roll_between(&random, 1, 8);
        for (size_t i = 0; i < 2 * MAX_COUNT; i++)
            symbols[i % 2][i / 2] = (uint32_t)roll_between(&random, 0, kinds);
        ms_sequence a = {symbols[0], roll_between(&random, 0, MAX_COUNT)},
                    b = {symbols[1], roll_between(&random, 0, round % 2 ? MAX_COUNT : 6)};
        bool is_shortest = true;
        assert_int_equal(count_matches(a, b, &is_shortest), longest_common(a, b));
        assert_int_equal(count_matches(b, a, &is_shortest), longest_common(a, b));
        assert_true(is_shortest);
    }
}

TEST(any_number_of_added_items_is_exact)
{
    enum { COUNT = 300000 };
    static uint32_t a[COUNT], b[2 * COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        a[i] = b[2 * i] = (uint32_t)(i % 7);
        b[2 * i + 1] = 3;
    }
    bool is_shortest = true;
    assert_int_equal(
        count_matches((ms_sequence){a, COUNT}, (ms_sequence){b, 2 * COUNT}, &is_shortest), COUNT);
    assert_true(is_shortest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_as_many_as_the_textbook_table),
        cmocka_unit_test(any_number_of_added_items_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
