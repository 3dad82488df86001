#include "codec/csv.h"
#include "codec/csv_reader.h"
#include "codec/json_reader.h"
#include "import/segments.h"
#include "import/sorter.h"
#include "support/properties.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <inttypes.h>

TEST(damaged_files_are_read_or_refused_by_name)
{
    static const char *const samples[] = {"csv/dump.csv", "database/dump.db",
                                          "snapshot/snapshot.pickle", "profile/trace.json"};
    static uint8_t whole[1 << 16], bytes[sizeof whole];
    dice random = {6};
    for (size_t i = 0; i < MS_COUNT(samples); i++) {
        char path[4096];
        snprintf(path, sizeof path, FIXTURES "/imports/%s", samples[i]);
        FILE *file = fopen(path, "rb");
        REQUIRE(file);
        size_t count = fread(whole, 1, sizeof whole, file);
        fclose(file);
        REQUIRE(count > 64);
        for (unsigned round = 0; round < 250; round++) {
            memcpy(bytes, whole, count);
            for (unsigned left = round % 5; left > 0; left--) {
                size_t to = roll(&random) % (count - 32), from = roll(&random) % (count - 32);
                if (roll(&random) % 2)
                    bytes[to] = (uint8_t)roll(&random);
                else
                    memcpy(bytes + to, whole + from, roll(&random) % 32);
            }
            check_import(bytes, round % 5 ? count : roll(&random) % count);
        }
    }
}

typedef struct {
    ms_import_event last;
    uint64_t count, sum;
} tally;

static ms_status expect_in_order(void *state, const ms_import_event *note)
{
    tally *seen = state;
    const ms_import_event *last = &seen->last;
    REQUIRE(note->time_ns != last->time_ns ? note->time_ns > last->time_ns
            : note->order != last->order   ? note->order > last->order
                                           : note->extra > last->extra);
    seen->last = *note;
    seen->count++;
    seen->sum += note->address;
    return MS_OK;
}

TEST(the_sorter_is_stable_in_memory_and_on_disk)
{
    static const uint64_t counts[] = {0, 1, 1000, MS_SORTER_BATCH, 2 * MS_SORTER_BATCH + 300};
    dice random = {7};
    ms_error err;
    for (size_t i = 0; i < MS_COUNT(counts); i++) {
        ms_sorter *sorter = ms_sorter_create();
        uint64_t sum = 0;
        for (uint64_t added = 1; added <= counts[i]; added++) {
            ms_import_event note = {.time_ns = roll(&random) % 500,
                                    .order = roll(&random) % 3,
                                    .address = roll(&random),
                                    .extra = added};
            sum += note.address;
            REQUIRE(ms_sorter_add(sorter, &note, &err) == MS_OK);
        }
        for (unsigned pass = 0; pass < 2; pass++) {
            tally seen = {0};
            REQUIRE(ms_sorter_each(sorter, expect_in_order, &seen, &err) == MS_OK);
            assert_int_equal(seen.count, counts[i]);
            assert_int_equal(seen.sum, sum);
        }
        ms_sorter_destroy(sorter);
    }
}

static uint64_t bits_of(ms_interval range)
{
    return ((uint64_t)1 << range.to) - ((uint64_t)1 << range.from);
}

static ms_status mirror(void *state, ms_interval range, bool added)
{
    uint64_t *bits = state;
    REQUIRE((*bits & bits_of(range)) == (added ? 0 : bits_of(range)));
    *bits ^= bits_of(range);
    return MS_OK;
}

TEST(segments_cover_what_a_bitmap_does)
{
    dice random = {8};
    ms_error err;
    ms_segments segments = {.err = &err};
    uint64_t expected = 0, told = 0;
    for (unsigned round = 0; round < 5000; round++) {
        ms_interval range = {.from = roll(&random) % 50};
        range.to = range.from + roll(&random) % 12;
        bool adds = roll(&random) % 2;
        expected = adds ? expected | bits_of(range) : expected & ~bits_of(range);
        REQUIRE((adds ? ms_segments_add(&segments, range, roll(&random) % 2)
                      : ms_segments_remove(&segments, range)) == MS_OK);
        if (round == 100)
            REQUIRE(ms_segments_watch(&segments, mirror, &told) == MS_OK);
        assert_int_equal(segments.total_bytes, __builtin_popcountll(expected));
        assert_int_equal(told, round < 100 ? 0 : expected);
    }
    ms_segments_clear(&segments);
}

/* Enough rows for some to lie across the reader's blocks. */
TEST(csv_cells_come_back_as_they_were_written)
{
    enum { ROWS = 20000, CELLS = 3 };
    static const char *const pieces[] = {"a", ",", "\"", "\n", " ", ";", "漢字", "b=", "\",", NULL};
    uint8_t text[256];
    FILE *out = fopen(scratch_path("cells.csv"), "w");
    REQUIRE(out);
    dice random = {9};
    for (unsigned i = 1; i <= ROWS * CELLS; i++) {
        text[roll_text(&random, pieces, text)] = '\0';
        ms_csv_put_text(out, (const char *)text, false);
        fputc(i % CELLS ? ',' : '\n', out);
    }
    REQUIRE(fclose(out) == 0);
    ms_csv_reader csv;
    ms_error err;
    REQUIRE(ms_csv_reader_open(&csv, scratch_path("cells.csv"), &err) == MS_OK);
    random = (dice){9};
    for (unsigned row = 0; row <= ROWS; row++) {
        REQUIRE(ms_csv_next(&csv, &err) == MS_OK);
        assert_int_equal(csv.cell_count, row < ROWS ? CELLS : 0);
        for (size_t i = 0; i < csv.cell_count; i++) {
            text[roll_text(&random, pieces, text)] = '\0';
            assert_string_equal(csv.cells[i].at, (const char *)text);
        }
    }
    ms_csv_reader_close(&csv);
}

TEST(whole_numbers_agree_with_printf)
{
    dice random = {11};
    uint64_t read = 0;
    for (unsigned round = 0; round < 6000; round++) {
        uint64_t number = roll_any_width(&random);
        char text[32];
        size_t length =
            (size_t)snprintf(text, sizeof text, round % 2 ? "%" PRIu64 : "0x%" PRIx64, number);
        assert_true(ms_slice_number(ms_slice_of(text), &read) && read == number);
        text[roll(&random) % length] = "/:@G`g \x80\xff"[roll(&random) % 9];
        assert_false(ms_slice_number(ms_slice_of(text), &read));
    }
    assert_false(ms_slice_number(ms_slice_of("18446744073709551616"), &read));
    assert_false(ms_slice_number(ms_slice_of("0x10000000000000000"), &read));
}

TEST(json_numbers_keep_every_digit)
{
    dice random = {10};
    int64_t read = 0;
    for (unsigned round = 0; round < 2000; round++) {
        int64_t ns = (int64_t)(roll_any_width(&random) >> 1);
        char plain[64], scientific[64];
        snprintf(plain, sizeof plain, "%" PRId64 ".%03" PRId64 "9", ns / 1000, ns % 1000);
        snprintf(scientific, sizeof scientific, "-%" PRId64 "E-3", ns);
        assert_true(ms_json_scaled(ms_slice_of(plain), 3, &read) && read == ns);
        assert_true(ms_json_scaled(ms_slice_of(scientific), 3, &read) && read == -ns);
    }
    assert_true(ms_json_scaled(ms_slice_of("1.5e+6"), 0, &read) && read == 1500000);
    static const char *const wrong[] = {"", "-", "1e", "1x", ".5", "1e19", "9223372036854775808"};
    for (size_t i = 0; i < MS_COUNT(wrong); i++)
        assert_false(ms_json_scaled(ms_slice_of(wrong[i]), 0, &read));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_files_are_read_or_refused_by_name),
        cmocka_unit_test(the_sorter_is_stable_in_memory_and_on_disk),
        cmocka_unit_test(segments_cover_what_a_bitmap_does),
        cmocka_unit_test(csv_cells_come_back_as_they_were_written),
        cmocka_unit_test(whole_numbers_agree_with_printf),
        cmocka_unit_test(json_numbers_keep_every_digit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
