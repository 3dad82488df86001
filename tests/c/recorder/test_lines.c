#include "recorder/stacks/lines.h"
#include "support/properties.h"
#include "support/testing.h"

#define TABLE(bytes) ((ms_cursor){.at = (bytes), .end = (bytes) + sizeof(bytes)})

enum { FIRST_LINE = 100000, ENTRIES = 40, MAX_UNITS = 8 };

/* co_linetable and co_lines() from CPython 3.11, for a function with 200 blank lines in it. */
TEST(reads_a_real_table)
{
    static const uint8_t table[] = {
        128, 0, 216, 8,   9,   136, 65, 137, 5,   128, 65,  240, 82, 6,   0,  14,  15,  240, 0,
        2,   5, 17,  240, 0,   2,   5,  17,  136, 1,   221, 12,  13, 136, 97, 216, 14,  15,  241,
        3,   1, 13,  17,  244, 0,   1,  13,  17,  136, 1,   136, 1,  224, 11, 12,  128, 72};
    static const struct {
        int64_t end;
        uint32_t line;
    } spans[] = {{1, 1}, {6, 2}, {10, 203}, {17, 204}, {18, 205}, {27, 204}, {29, 206}};
    int64_t index = 0;
    for (size_t i = 0; i < MS_COUNT(spans); i++)
        for (; index < spans[i].end; index++)
            assert_int_equal(ms_line_in_311(TABLE(table), 1, index, &(ms_line_bookmark){0}),
                             spans[i].line);
}

/* Each writes an entry for `units` instructions, `delta` lines on, in any form that can hold it. */
typedef uint8_t *entry_writer(dice *random, uint8_t *out, unsigned units, int delta);

static uint8_t *put_310(dice *random, uint8_t *out, unsigned units, int delta)
{
    enum { NO_LINE = 0x80 };
    while (abs(delta) > 127) {
        int part = delta > 0 ? 127 : -127;
        *out++ = 0;
        *out++ = (uint8_t)part;
        delta -= part;
    }
    *out++ = (uint8_t)(units * 2);
    *out++ = !delta && roll(random) % 2 ? NO_LINE : (uint8_t)delta;
    return out;
}

static uint8_t *put_311(dice *random, uint8_t *out, unsigned units, int delta)
{
    enum { ONE_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_LINE = 15 };
    unsigned form = (unsigned)roll_between(random, NO_COLUMNS, LONG_FORM);
    if (delta >= 0 && delta <= 2 && roll(random) % 2)
        form = ONE_LINE + (unsigned)delta;
    else if (!delta)
        form = (unsigned)roll_between(random, 0, 1) * NO_LINE;
    *out++ = (uint8_t)(0x80 | form << 3 | (units - 1));
    if (form == NO_COLUMNS || form == LONG_FORM) {
        unsigned value = (unsigned)abs(delta) << 1 | (delta < 0);
        for (; value >= 64; value >>= 6)
            *out++ = (uint8_t)(64 | (value & 63));
        *out++ = (uint8_t)value;
    }
    unsigned columns = form < ONE_LINE ? 1 : form < NO_COLUMNS ? 2 : form == LONG_FORM ? 3 : 0;
    while (columns--)
        *out++ = (uint8_t)(roll(random) % 64);
    return out;
}

static void round_trip(entry_writer *put,
                       uint32_t (*line_at)(ms_cursor, int32_t, int64_t, ms_line_bookmark *))
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        dice random = {seed};
        uint8_t table[ENTRIES * 64], *end = table;
        uint32_t lines[ENTRIES * MAX_UNITS], line = FIRST_LINE;
        int64_t count = 0;
        for (unsigned entry = 0; entry < ENTRIES; entry++) {
            int reach = roll(&random) % 4 ? 2 : 3000;
            int delta = (int)roll_between(&random, 0, 2 * (uint64_t)reach) - reach;
            unsigned units = (unsigned)roll_between(&random, 1, MAX_UNITS);
            end = put(&random, end, units, delta);
            for (line += (uint32_t)delta; units > 0; units--)
                lines[count++] = line;
        }
        ms_cursor in = {.at = table, .end = end};
        ms_line_bookmark mark = {0};
        for (int64_t index = 0; index < count; index++) {
            assert_int_equal(line_at(in, FIRST_LINE, index, &mark), lines[index]);
            /* The next look-up starts at this very entry, so one pass names every line. */
            assert_in_range(index - (put == put_310 ? mark.position / 2 : mark.position), 0,
                            MAX_UNITS - 1);
        }
        for (unsigned turn = 0; turn < 100; turn++) {
            int64_t index = (int64_t)(roll(&random) % (uint64_t)count);
            assert_int_equal(line_at(in, FIRST_LINE, index, &mark), lines[index]);
        }
        assert_int_equal(line_at(in, FIRST_LINE, count + 1000, &mark), line);
    }
}

TEST(tables_of_310_come_back)
{
    round_trip(put_310, ms_line_in_310);
}

TEST(tables_of_311_come_back)
{
    round_trip(put_311, ms_line_in_311);
}

TEST(any_bytes_are_read_within_bounds)
{
    dice random = {1};
    for (unsigned turn = 0; turn < 3000; turn++) {
        uint8_t bytes[32];
        size_t count = turn % sizeof bytes;
        roll_bytes(&random, bytes, sizeof bytes);
        check_lines(bytes + sizeof bytes - count, count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_a_real_table),
        cmocka_unit_test(tables_of_310_come_back),
        cmocka_unit_test(tables_of_311_come_back),
        cmocka_unit_test(any_bytes_are_read_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
