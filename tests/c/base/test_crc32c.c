#include "base/crc32c.h"
#include "support/testing.h"

TEST(gives_the_published_values)
{
    uint8_t zeros[32] = {0}, ones[32], rising[32], falling[32];
    for (uint8_t i = 0; i < 32; i++) {
        ones[i] = 0xFF;
        rising[i] = falling[31 - i] = i;
    }
    uint32_t (*const ways[])(uint32_t, const void *, size_t) = {ms_crc32c, ms_crc32c_portable};
    for (size_t i = 0; i < MS_COUNT(ways); i++) {
        assert_int_equal(ways[i](0, "", 0), 0);
        assert_int_equal(ways[i](0, "123456789", 9), 0xE3069283);
        assert_int_equal(ways[i](0, zeros, 32), 0x8A9136AA);
        assert_int_equal(ways[i](0, ones, 32), 0x62A8AB43);
        assert_int_equal(ways[i](0, rising, 32), 0x46DD794E);
        assert_int_equal(ways[i](0, falling, 32), 0x113FDB5C);
    }
}

TEST(every_way_agrees_at_any_length_alignment_and_split)
{
    dice random = {1};
    for (unsigned turn = 0; turn < 10000; turn++) {
        uint8_t bytes[48];
        roll_bytes(&random, bytes, sizeof bytes);
        const uint8_t *at = bytes + roll(&random) % 8;
        size_t count = 1 + turn % 40, split = roll(&random) % count;
        uint32_t seed = (uint32_t)roll(&random), expected = ms_crc32c_portable(seed, at, count);
        assert_int_equal(ms_crc32c(seed, at, count), expected);
        uint64_t word = 0;
        memcpy(&word, at, sizeof word);
        if (count <= sizeof word)
            assert_int_equal(ms_crc32c_word(seed, word, count), expected);
        assert_int_equal(ms_crc32c(ms_crc32c(seed, at, split), at + split, count - split),
                         expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_the_published_values),
        cmocka_unit_test(every_way_agrees_at_any_length_alignment_and_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
