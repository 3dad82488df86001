#include "support/builder.h"
#include "support/testing.h"

TEST(varints_are_leb128)
{
    uint8_t bytes[MS_VARINT_MAX_BYTES];
    assert_int_equal(ms_put_varint(bytes, 624485) - bytes, 3);
    assert_memory_equal(bytes, "\xE5\x8E\x26", 3);
    assert_int_equal(ms_put_varint(bytes, UINT64_MAX) - bytes, MS_VARINT_MAX_BYTES);
}

TEST(varints_come_back_and_fail_when_cut)
{
    dice random = {1};
    for (unsigned turn = 0; turn < 10000; turn++) {
        uint8_t bytes[MS_VARINT_MAX_BYTES];
        uint64_t value = roll_any_width(&random);
        ms_cursor in = {.at = bytes, .end = ms_put_varint(bytes, value)};
        ms_cursor cut = {.at = bytes, .end = in.end - 1};
        assert_int_equal(ms_take_varint(&in), value);
        assert_true(!in.failed && in.at == in.end);
        ms_take_varint(&cut);
        assert_true(cut.failed);
    }
}

TEST(an_endless_varint_and_a_span_past_the_end_fail)
{
    uint8_t bytes[MS_VARINT_MAX_BYTES + 2];
    memset(bytes, 0x80, sizeof bytes);
    ms_cursor in = {.at = bytes, .end = bytes + sizeof bytes}, other = in;
    assert_int_equal(ms_take_varint(&in), 0);
    assert_true(in.failed);
    ms_cursor span = ms_take_span(&other, UINT64_MAX);
    assert_true(other.failed && span.at == span.end);
}

TEST(events_come_back_and_fail_when_cut)
{
    dice random = {1};
    ms_coder writer = {0}, reader = {0};
    for (unsigned turn = 0; turn < 20000; turn++) {
        uint8_t bytes[MS_EVENT_MAX_BYTES];
        ms_alloc_signature shape;
        ms_event written = random_event(&random, writer.time_ns, &shape), read;
        ms_cursor in = {.at = bytes, .end = ms_put_event(&writer, bytes, &written)};
        ms_cursor cut = {.at = bytes, .end = bytes + roll(&random) % (uint64_t)(in.end - bytes)};
        ms_coder copy = reader;
        assert_false(ms_take_event(&copy, &cut, &read));
        assert_true(ms_take_event(&reader, &in, &read));
        assert_ptr_equal(in.at, in.end);
        assert_int_equal(event_digest(&read), event_digest(&written));
    }
}

TEST(a_packed_event_has_the_bytes_of_a_written_one)
{
    dice random = {1};
    ms_coder writer = {0}, packer = {0};
    unsigned packed_count = 0;
    for (unsigned turn = 0; turn < 20000; turn++) {
        uint8_t bytes[MS_EVENT_MAX_BYTES], again[MS_EVENT_MAX_BYTES];
        ms_alloc_signature shape = {.size_bytes = roll(&random) % 300};
        ms_event event = {.kind = turn % 2 ? MS_EVENT_ALLOC : MS_EVENT_FREE,
                          .time_ns = writer.time_ns + (roll_any_width(&random) >> 41),
                          .fields = {roll(&random) % 40 << roll(&random) % 26,
                                     turn % 2 ? 0 : roll(&random) % 3 * 127},
                          .shape = &shape};
        size_t count = (size_t)(ms_put_event(&writer, bytes, &event) - bytes);
        ms_packed packed = ms_pack_block_event(&packer, &event);
        if (packed.count) {
            packed_count++;
            assert_int_equal(packed.count, count);
            assert_memory_equal(&packed.word, bytes, count);
        } else {
            ms_put_event(&packer, again, &event);
        }
        assert_memory_equal(&packer, &writer, sizeof writer);
    }
    assert_in_range(packed_count, 5000, 19000);
}

TEST(skipping_an_event_ends_where_reading_it_does)
{
    dice random = {1};
    ms_coder coder = {0};
    unsigned skipped_count = 0;
    for (unsigned turn = 0; turn < 100000; turn++) {
        uint8_t bytes[MS_EVENT_MAX_BYTES];
        roll_bytes(&random, bytes, 12);
        bytes[0] = (uint8_t)((turn % 2 ? MS_EVENT_ALLOC : MS_EVENT_FREE) | bytes[0] % 16);
        ms_cursor in = {.at = bytes, .end = bytes + roll(&random) % 13}, skipping = in;
        ms_event read = {0}, skipped = {0};
        if (!ms_skip_block_event(&coder, &skipping, &skipped)) {
            assert_ptr_equal(skipping.at, bytes);
            continue;
        }
        skipped_count++;
        assert_true(ms_take_event(&coder, &in, &read));
        assert_ptr_equal(skipping.at, in.at);
        assert_int_equal(skipped.kind, read.kind);
        assert_true(read.kind == MS_EVENT_FREE || skipped.shape == read.shape);
    }
    assert_in_range(skipped_count, 20000, 40000);
}

TEST(zeros_are_no_event)
{
    const uint8_t bytes[MS_EVENT_MAX_BYTES] = {0};
    ms_cursor in = {.at = bytes, .end = bytes + sizeof bytes};
    assert_false(ms_take_event(&(ms_coder){0}, &in, &(ms_event){0}));
}

TEST(a_header_word_shows_any_changed_byte)
{
    dice random = {1};
    for (unsigned turn = 0; turn < 10000; turn++) {
        uint64_t value = roll_any_width(&random) >> 16, word = ms_word_pack(value);
        assert_int_equal(ms_word_value(word), value);
        word ^= roll_between(&random, 1, 255) << turn % 8 * 8;
        assert_int_not_equal(ms_word_pack(ms_word_value(word)), word);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(varints_are_leb128),
        cmocka_unit_test(varints_come_back_and_fail_when_cut),
        cmocka_unit_test(an_endless_varint_and_a_span_past_the_end_fail),
        cmocka_unit_test(events_come_back_and_fail_when_cut),
        cmocka_unit_test(a_packed_event_has_the_bytes_of_a_written_one),
        cmocka_unit_test(skipping_an_event_ends_where_reading_it_does),
        cmocka_unit_test(zeros_are_no_event),
        cmocka_unit_test(a_header_word_shows_any_changed_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
