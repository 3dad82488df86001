#include "base/map.h"
#include "support/testing.h"

TEST(an_empty_map_has_nothing)
{
    ms_map map = {0};
    ms_map_remove(&map, 0);
    assert_int_equal(ms_map_get(&map, 0), 0);
    assert_true(ms_map_put(&map, 0, 5));
    assert_int_equal(ms_map_get(&map, 0), 5);
    ms_map_clear(&map);
    assert_int_equal(ms_map_get(&map, 0), 0);
}

enum { KEYS = 300 };

static void compare_with_an_array(dice *random, const uint64_t keys[KEYS])
{
    ms_map map = {0};
    uint32_t model[KEYS] = {0};
    for (uint32_t turn = 1; turn <= 3000; turn++) {
        size_t at = roll(random) % KEYS, count = 0;
        model[at] = roll(random) % 4 < (turn / 500 % 2 ? 1U : 3U) ? turn : 0;
        if (model[at])
            assert_true(ms_map_put(&map, keys[at], turn));
        else
            ms_map_remove(&map, keys[at]);
        if (turn % 20)
            continue;
        for (size_t i = 0; i < KEYS; i++) {
            assert_int_equal(ms_map_get(&map, keys[i]), model[i]);
            count += model[i] != 0;
        }
        assert_int_equal(map.count, count);
    }
    ms_map_clear(&map);
}

TEST(agrees_with_an_array)
{
    for (uint64_t seed = 0; seed < 10; seed++) {
        dice random = {seed};
        uint64_t keys[KEYS];
        for (size_t i = 0; i < KEYS; i++)
            keys[i] = seed % 2 ? roll(&random) : i << (6 + seed * 5);
        compare_with_an_array(&random, keys);
    }
}

TEST(agrees_when_collisions_wrap_round_the_table)
{
    dice random = {1};
    uint64_t keys[KEYS];
    for (size_t i = 0; i < KEYS; i++)
        do
            keys[i] = roll(&random);
        while (ms_hash_word(keys[i], 7) != (i % 2 ? 127 : 0));
    compare_with_an_array(&random, keys);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_map_has_nothing),
        cmocka_unit_test(agrees_with_an_array),
        cmocka_unit_test(agrees_when_collisions_wrap_round_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
