#include "model/observer.h"

#include <stdlib.h>

/* Each callback, the condition on a handler for receiving it, and its parameters after `replay`. */
#define CALLBACKS(X)                                                                               \
    X(on_begin, true, (), ())                                                                      \
    X(on_time, true, (), ())                                                                       \
    X(on_alloc, sees(each, block->pool), (, const ms_block *block), (, block))                     \
    X(on_free, sees(each, block->pool), (, const ms_block *block), (, block))                      \
    X(on_sample, sees(each, block->pool), (, const ms_block *block), (, block))                    \
    X(on_sample_free, sees(each, block->pool), (, const ms_block *block), (, block))               \
    X(on_usage, true, (), ())                                                                      \
    X(on_unmatched_free, sees(each, pool), (, unsigned pool, uint64_t at), (, pool, at))           \
    X(on_segment, sees(each, block->pool), (, const ms_block *block), (, block))                   \
    X(on_refusal, true, (, const ms_refusal *refusal), (, refusal))                                \
    X(on_raised, true, (), ())                                                                     \
    X(on_allocator, true, (, const ms_allocator_event *event), (, event))                          \
    X(on_mark, true, (, const ms_mark *mark), (, mark))                                            \
    X(on_kernel, true, (, const ms_kernel *kernel), (, kernel))                                    \
    X(on_detail, true, (, const ms_detail *detail), (, detail))                                    \
    X(on_call, true, (), ())                                                                       \
    X(on_step, true, (), ())                                                                       \
    X(on_operator, true, (, const ms_span *span), (, span))                                        \
    X(on_access, true, (, const ms_access *access), (, access))                                    \
    X(on_span, true, (, const ms_span *span), (, span))                                            \
    X(on_snapshot, true, (, const char *name), (, name))                                           \
    X(on_watch, true, (, const ms_watch *watch, ms_watch_ending ending), (, watch, ending))        \
    X(on_check, true, (, const ms_reading *reading), (, reading))                                  \
    X(on_history_record, true, (, const uint64_t *fields), (, fields))                             \
    X(on_finalizing, true, (), ())                                                                 \
    X(on_unfreed, sees(each, block->pool), (, const ms_block *block), (, block))                   \
    X(on_end, true, (), ())

/* One callback of one listener. Each callback has a row of these, ended by a zeroed one. */
typedef struct ms_handler {
    void (*call)(void);
    void *self;
    unsigned pool; /* or MS_NO_POOL for all */
} handler;

static bool sees(const handler *each, unsigned pool)
{
    return each->pool == MS_NO_POOL || each->pool == pool;
}

static void add_handler(handler *row, const ms_listener *listener, void (*call)(void))
{
    while (row->call)
        row++;
    *row = (handler){call, listener->self, listener->is_filtered ? listener->pool : MS_NO_POOL};
}

#define LIST(...) __VA_ARGS__
// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and lists
#define NAME(callback, ...) callback##_number,
#define FORWARD(callback, condition, parameters, arguments)                                        \
    static ms_status callback(void *row, const ms_replay *replay LIST parameters)                  \
    {                                                                                              \
        for (const handler *each = row; each->call; each++)                                        \
            if (condition)                                                                         \
                MS_TRY(((__typeof__(&callback))each->call)(each->self, replay LIST arguments));    \
        return MS_OK;                                                                              \
    }
/* A listener that is alone with a callback, and has no filter, is called directly. */
#define ADOPT(callback, ...)                                                                       \
    if (each->observer->callback) {                                                                \
        handler *row = all->handlers + callback##_number * row_length;                             \
        bool is_direct = !row->call && !each->is_filtered;                                         \
        all->combined.callback = is_direct ? each->observer->callback : callback;                  \
        all->selves[MS_CALLBACK_NUMBER(callback)] = is_direct ? each->self : row;                  \
        add_handler(row, each, (void (*)(void))each->observer->callback);                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

CALLBACKS(FORWARD)

enum { CALLBACKS(NAME) CALLBACK_COUNT };
_Static_assert(MS_CALLBACK_NUMBER(on_close) == CALLBACK_COUNT,
               "every callback of ms_observer needs a row in CALLBACKS");

bool ms_combine_listeners(ms_listeners *all)
{
    size_t row_length = (size_t)(all->end - all->first) + 1;
    if (!(all->handlers = calloc(CALLBACK_COUNT * row_length, sizeof(handler))))
        return false;
    for (const ms_listener *each = all->first; each < all->end; each++) {
        CALLBACKS(ADOPT)
    }
    return true;
}
