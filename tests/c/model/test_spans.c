#include "support/runs.h"
#include "support/testing.h"

enum { MAX_SPANS = 8 };

typedef struct {
    ms_span spans[MAX_SPANS];
    uint64_t blocks[MAX_SPANS];
    size_t span_count, access_count;
} log_book;

static ms_status note(void *state, const ms_replay *replay, const ms_span *span)
{
    (void)replay;
    log_book *book = state;
    REQUIRE(book->span_count < MAX_SPANS && book->access_count + span->access_count <= MAX_SPANS);
    book->spans[book->span_count++] = *span;
    for (size_t i = 0; i < span->access_count; i++)
        book->blocks[book->access_count++] = span->accesses[i].block;
    return MS_OK;
}

static log_book spans_of(builder *trace)
{
    ms_error err;
    log_book book = {0};
    ms_run *run = run_of(trace);
    REQUIRE(ms_replay_trace(&run->all.items->trace, &run->store, &(ms_observer){.on_span = note},
                            &book, &err) == MS_OK);
    ms_run_close(run);
    return book;
}

TEST(an_access_goes_to_the_live_block_around_it)
{
    builder *trace = build_process(7);
    build_alloc(trace, 1000, 100, (block_details){0});
    build_begin(trace, MS_SPAN_OPERATOR, 0, 0);
    build_access(trace, 1099, MS_ACCESS_READ, 0);
    build_access(trace, 1100, MS_ACCESS_READ, 0);
    build_free(trace, 1000);
    build_access(trace, 1050, MS_ACCESS_READ, 0);
    build_alloc(trace, 1040, 100, (block_details){0});
    build_access(trace, 1050, MS_ACCESS_READ, 0);
    build_end(trace, MS_SPAN_OPERATOR, 0);
    log_book book = spans_of(trace);
    assert_int_equal(book.access_count, 4);
    assert_memory_equal(book.blocks, ((uint64_t[]){1, 0, 0, 2}), 4 * sizeof(uint64_t));
}

TEST(each_thread_has_its_own_operators)
{
    builder *trace = build_process(7);
    build_begin(trace, MS_SPAN_OPERATOR, 0, 0);
    trace->thread = 1;
    build_begin(trace, MS_SPAN_OPERATOR, 0, 0);
    trace->thread = 0;
    build_access(trace, 1, MS_ACCESS_READ, 0);
    build_end(trace, MS_SPAN_OPERATOR, 0);
    log_book book = spans_of(trace);
    assert_int_equal(book.span_count, 2);
    assert_int_equal(book.spans[0].tid, BUILD_FIRST_TID);
    assert_int_equal(book.spans[0].access_count, 1);
    assert_int_equal(book.spans[0].end_ns - book.spans[0].start_ns, 3 * BUILD_TICK_NS);
    assert_int_equal(book.spans[1].end_ns, 0);
}

TEST(a_return_is_not_given_to_a_call_from_another_line)
{
    builder *trace = build_process(7);
    uint32_t first = build_stack(trace, build_stack(trace, 0, "/a.py", 1), "/a.py", 10);
    uint32_t caller = build_stack(trace, 0, "/a.py", 2),
             second = build_stack(trace, caller, "/a.py", 10);
    build_begin(trace, MS_SPAN_CALL, 0, first);
    build_end(trace, MS_SPAN_CALL, second);
    build_begin(trace, MS_SPAN_CALL, 0, second);
    build_end(trace, MS_SPAN_CALL, build_stack(trace, caller, "/a.py", 12));
    log_book book = spans_of(trace);
    assert_int_equal(book.span_count, 2);
    assert_int_equal(book.spans[0].end_ns, 0);
    assert_int_equal(book.spans[1].end_ns - book.spans[1].start_ns, BUILD_TICK_NS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_access_goes_to_the_live_block_around_it),
        cmocka_unit_test(each_thread_has_its_own_operators),
        cmocka_unit_test(a_return_is_not_given_to_a_call_from_another_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
