#include "support/parts.h"
#include "support/properties.h"
#include "support/runs.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <unistd.h>

#define TRACE_PATH scratch_path("only" MS_TRACE_SUFFIX)

enum { MAX_EVENTS = 4000 };

typedef struct {
    size_t count;
    ms_damage damage;
    struct {
        uint64_t digest, time_ns, address;
        uint32_t tid;
    } events[MAX_EVENTS];
} reading;

static reading whole, part;

static void read_events(reading *out)
{
    ms_error err;
    ms_trace trace = {0};
    ms_reader *reader = NULL;
    REQUIRE(ms_trace_open(&trace, TRACE_PATH, true, &err) == MS_OK);
    out->count = 0;
    out->damage = trace.damage;
    REQUIRE(ms_reader_open(&trace, &out->damage, &reader, &err) == MS_OK);
    uint32_t tid = 0;
    for (const ms_event *event; (event = ms_next_event(reader, &tid)); out->count++) {
        REQUIRE(out->count < MAX_EVENTS);
        out->events[out->count].digest = event_digest(event);
        out->events[out->count].time_ns = event->time_ns;
        out->events[out->count].address = event_address(event);
        out->events[out->count].tid = tid;
    }
    ms_reader_close(reader);
    ms_trace_close(&trace);
}

/* No event is invented, and none is missing before the time that the damage names. */
static void assert_part_of_whole(void)
{
    size_t found = 0;
    for (size_t i = 0; i < whole.count; i++)
        if (found < part.count && part.events[found].digest == whole.events[i].digest &&
            part.events[found].tid == whole.events[i].tid)
            found++;
        else
            assert_true(part.damage.bytes && whole.events[i].time_ns >= part.damage.from_ns);
    assert_int_equal(found, part.count);
}

static byte_vector save_and_read(builder *trace)
{
    byte_vector file = build_finish(trace);
    scratch_empty();
    write_file(TRACE_PATH, file.items, file.count);
    read_events(&whole);
    assert_int_equal(whole.damage.bytes, 0);
    return file;
}

TEST(threads_merge_in_order_of_time)
{
    dice random = {1};
    builder *trace = build_process(7);
    unsigned threads[MAX_EVENTS];
    for (size_t i = 0; i < MAX_EVENTS; i++) {
        trace->thread = threads[i] = (unsigned)(roll(&random) % BUILD_THREADS);
        build_free(trace, i);
        if (roll(&random) % 100 == 0)
            build_end_chunk(trace);
    }
    free(save_and_read(trace).items);
    assert_int_equal(whole.count, MAX_EVENTS);
    for (size_t i = 0; i < MAX_EVENTS; i++) {
        assert_int_equal(whole.events[i].address, i);
        assert_int_equal(whole.events[i].tid, BUILD_FIRST_TID + threads[i]);
    }
}

TEST(in_a_tie_the_free_comes_first)
{
    for (unsigned freeing = 0; freeing < 2; freeing++) {
        builder *trace = build_process(7);
        trace->thread = !freeing;
        build_alloc(trace, 64, 8, (block_details){0});
        trace->time_ns -= BUILD_TICK_NS;
        trace->thread = freeing;
        build_free(trace, 64);
        free(save_and_read(trace).items);
        assert_int_equal(whole.events[0].tid, BUILD_FIRST_TID + freeing);
    }
}

TEST(every_truncation_is_reported_and_keeps_what_is_intact)
{
    byte_vector file = save_and_read(build_random_job(1, 2));
    for (size_t length = file.count, kept = whole.count; length-- > 0; kept = part.count) {
        REQUIRE(truncate(TRACE_PATH, (off_t)length) == 0);
        read_events(&part);
        assert_true(part.damage.cut && part.damage.bytes);
        assert_in_range(kept - part.count, 0, 1); /* one byte costs one event at most */
        if (length >= sizeof(ms_file_header))
            assert_part_of_whole();
        if (part.count < kept || length % 499 == 0) {
            ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
            assert_false(ms_process_is_complete(run->selected.items[0]));
            check_reports(run);
            ms_run_close(run);
        }
    }
    free(file.items);
}

TEST(a_cut_shows_though_the_header_has_lost_the_length)
{
    byte_vector file = save_and_read(build_random_job(1, 2));
    file.items[offsetof(ms_file_header, words[MS_WORD_LENGTH])] ^= 1;
    write_file(TRACE_PATH, file.items, file.count - MS_ALIGN_BYTES + sizeof(ms_chunk_header));
    read_events(&part);
    assert_true(part.damage.cut && part.count < whole.count);
    assert_part_of_whole();
    free(file.items);
}

/* Most of a small trace is padding, so most picks are near the start of the header or a chunk. */
static size_t roll_offset(dice *random, size_t count)
{
    size_t start = roll(random) % count / MS_ALIGN_BYTES * MS_ALIGN_BYTES;
    return start + roll(random) % (roll(random) % 8 ? 160 : MS_ALIGN_BYTES);
}

TEST(a_changed_byte_is_reported_or_changes_nothing)
{
    dice random = {1};
    byte_vector file = save_and_read(build_random_job(2, 21));
    ms_run *run = run_at(scratch_folder(), EVERY_PROCESS);
    uint64_t answer = check_reports(run);
    ms_run_close(run);
    for (unsigned turn = 0; turn < 300; turn++) {
        size_t at = turn < 64 ? turn : roll_offset(&random, file.count);
        uint8_t flip = (uint8_t)roll_between(&random, 1, 255);
        file.items[at] ^= flip;
        write_file(TRACE_PATH, file.items, file.count);
        file.items[at] ^= flip;
        ms_error err;
        ms_status status = ms_run_open(scratch_folder(), EVERY_PROCESS, &run, &err);
        if (status == MS_OK) {
            bool same = check_reports(run) == answer;
            assert_true(same || run->selected.items[0]->totals.damage.bytes);
            read_events(&part);
            assert_part_of_whole();
        } else {
            assert_int_equal(status, MS_ERR_VERSION);
            assert_in_range(at, offsetof(ms_file_header, version),
                            offsetof(ms_file_header, crc) - 1);
        }
        ms_run_close(run);
    }
    free(file.items);
}

TEST(wrong_bytes_under_right_checksums_are_safe_to_report)
{
    scratch_empty();
    for (uint64_t seed = 0; seed < 20; seed++) {
        dice random = {seed};
        builder *trace = build_random_job(seed, seed % 4 ? 3 : 22);
        byte_vector packed = build_pack(trace), file = build_finish(trace);
        for (unsigned i = 0; i < 3; i++) {
            size_t in_packed = roll(&random) % packed.count;
            size_t in_file = roll_offset(&random, file.count);
            packed.items[in_packed] = file.items[in_file] = (uint8_t)roll(&random);
        }
        check_records(packed.items, packed.count);
        check_trace(file.items, file.count);
        free(packed.items);
        free(file.items);
    }
}

TEST(records_that_the_fuzzer_has_found_are_safe_to_report)
{
    static const char *const paths[] = {FIXTURES "/fuzzed/short_handover.records",
                                        FIXTURES "/fuzzed/uncited_pool.records"};
    for (size_t i = 0; i < MS_COUNT(paths); i++) {
        byte_vector bytes = read_whole(paths[i]);
        assert_in_range(bytes.count, 1000, 2000);
        check_records(bytes.items, bytes.count);
        free(bytes.items);
    }
}

TEST(an_id_that_the_file_is_too_small_for_is_damage)
{
    builder *trace = build_process(7);
    trace->last_id = 1000000;
    build_rank(trace, 3);
    ms_run *run = run_of(trace);
    assert_true(run->selected.items[0]->totals.damage.bytes);
    assert_int_equal(run->selected.items[0]->rank, -1);
    ms_run_close(run);
}

static void assert_refused(const char *path, ms_status expected, const char *words)
{
    ms_error err;
    ms_run *run = NULL;
    assert_int_equal(ms_run_open(path, EVERY_PROCESS, &run, &err), expected);
    assert_contains(err.text, path);
    assert_contains(err.text, words);
    ms_run_close(run);
}

TEST(a_newer_version_is_refused)
{
    builder *trace = build_process(7);
    trace->header.version++;
    build_save(trace, TRACE_PATH);
    assert_refused(TRACE_PATH, MS_ERR_VERSION, "upgrade memscope");
}

TEST(what_is_no_trace_is_refused)
{
    scratch_empty();
    assert_refused(TRACE_PATH, MS_ERR_IO, "check the path");
    assert_refused(scratch_folder(), MS_ERR_FORMAT, "no memscope trace in this folder");
    write_file(TRACE_PATH, "", 0);
    assert_refused(TRACE_PATH, MS_ERR_FORMAT, "an empty file");
    write_file(TRACE_PATH, "import torch\n", 13);
    assert_refused(TRACE_PATH, MS_ERR_FORMAT, "not a memscope trace");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_merge_in_order_of_time),
        cmocka_unit_test(in_a_tie_the_free_comes_first),
        cmocka_unit_test(every_truncation_is_reported_and_keeps_what_is_intact),
        cmocka_unit_test(a_cut_shows_though_the_header_has_lost_the_length),
        cmocka_unit_test(a_changed_byte_is_reported_or_changes_nothing),
        cmocka_unit_test(wrong_bytes_under_right_checksums_are_safe_to_report),
        cmocka_unit_test(records_that_the_fuzzer_has_found_are_safe_to_report),
        cmocka_unit_test(an_id_that_the_file_is_too_small_for_is_damage),
        cmocka_unit_test(a_newer_version_is_refused),
        cmocka_unit_test(what_is_no_trace_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
