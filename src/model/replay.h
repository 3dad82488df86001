/* The one replay: a process's events in order, with the table of live blocks kept up to date. */
#ifndef MS_MODEL_REPLAY_H
#define MS_MODEL_REPLAY_H

#include "model/blocks.h"
#include "model/names.h"
#include "model/pools.h"
#include "model/spans.h"
#include "model/watches.h"

/** Where a replay stands. After the last event, these are the process's totals. */
typedef struct {
    uint64_t time_ns; /* on the process's monotonic clock */
    uint64_t last_block, last_alloc_ns;
    uint64_t steps;        /* finished */
    uint64_t intact_steps; /* of these, how many come before any missing event */
    uint64_t calls;        /* finished outermost module calls */
    uint64_t snapshots, accesses, failures, marks, kernels, watches, spans[MS_SPAN_KINDS];
    uint64_t held[MS_CATEGORIES];
    uint64_t resident_bytes;      /* the latest sample, or 0 */
    uint64_t peak_resident_bytes; /* the highest sample */
    uint64_t tensors_at_peak_resident_bytes, pinned_at_peak_resident_bytes;
    ms_damage damage;
    struct {
        uint64_t until_ns, steps, last_block; /* where all detail begins; 0 with no checkpoint */
        uint64_t step_stride;                 /* it keeps every so many steps */
        uint64_t failures_left_out;
    } folded;
    ms_pool pools[MS_MAX_POOLS];
    size_t pool_count;
} ms_replay_totals;

typedef struct {
    uint64_t id, address;
    uint8_t pool;
} ms_fresh_block;

typedef struct {
    ms_replay_totals now;
    /* Among a checkpoint's events, which lack most blocks and steps and all spans and marks. Live
       bytes are then right only at a peak, a failure, a snapshot and the last step. */
    bool in_checkpoint;
    uint32_t tid; /* of the current event */
    ms_names names;
    ms_blocks blocks;
    ms_watches watches;
    ms_map overtaken; /* by address: how many mappings we had to end before their unmap came */
    MS_VECTOR(ms_fresh_block) fresh; /* driver blocks that may yet turn out to be segments */
    ms_error *err;
} ms_replay;

/** A refused request, as it was recorded: a retry may yet follow. */
typedef struct {
    uint64_t requested_bytes;
    uint32_t stack, tid;
    uint8_t pool;
    bool expandable; /* PyTorch's allocator was told to use expandable segments */
    bool is_final;   /* a fold has found that no retry made it good */
} ms_refusal;

typedef struct {
    ms_mark_kind kind;
    uint64_t range;   /* what a start and its end have in common */
    const char *text; /* "" for an end */
    uint32_t stack, tid;
} ms_mark;

typedef struct {
    const char *name, *device; /* the name is NULL if the driver gave none */
    uint64_t stream;
    uint32_t stack, tid;
} ms_kernel;

/** Any callback may be NULL. Each runs after `now` has taken the event in. */
typedef struct {
    ms_status (*on_begin)(void *self, const ms_replay *replay);
    ms_status (*on_time)(void *self, const ms_replay *replay); /* before each event */
    ms_status (*on_alloc)(void *self, const ms_replay *replay, ms_block *block);
    ms_status (*on_free)(void *self, const ms_replay *replay, const ms_block *block);
    /** A free of memory whose allocation was not recorded. */
    ms_status (*on_unmatched_free)(void *self, const ms_replay *replay, unsigned pool,
                                   uint64_t address);
    /** A live driver block has turned out to be a segment of a caching pool. */
    ms_status (*on_segment)(void *self, const ms_replay *replay, const ms_block *block);
    ms_status (*on_refusal)(void *self, const ms_replay *replay, const ms_refusal *refusal);
    ms_status (*on_mark)(void *self, const ms_replay *replay, const ms_mark *mark);
    ms_status (*on_kernel)(void *self, const ms_replay *replay, const ms_kernel *kernel);
    ms_status (*on_call)(void *self, const ms_replay *replay);
    ms_status (*on_step)(void *self, const ms_replay *replay);
    /** When an operator begins. The span has only its thread, definition, stack, step and start. */
    ms_status (*on_operator)(void *self, const ms_replay *replay, const ms_span *span);
    ms_status (*on_access)(void *self, const ms_replay *replay, const ms_access *access);
    /** When a span ends. One whose end is missing comes later, or last of all. */
    ms_status (*on_span)(void *self, const ms_replay *replay, const ms_span *span);
    ms_status (*on_snapshot)(void *self, const ms_replay *replay, const char *name);
    /** A watch begins (MS_WATCH_OPEN), or is about to end. */
    ms_status (*on_watch)(void *self, const ms_replay *replay, const ms_watch *watch,
                          ms_watch_ending ending);
    /** The tensors in `replay->watches` have been read. */
    ms_status (*on_check)(void *self, const ms_replay *replay, const ms_reading *check);
    /** A checkpoint's record from MS_FOLDED_MEMO up. */
    ms_status (*on_history_record)(void *self, const ms_replay *replay, const uint64_t *fields);
    ms_status (*on_finalizing)(void *self, const ms_replay *replay);
    ms_status (*on_end)(void *self,
                        const ms_replay *replay); /* what was never freed is still live */
} ms_observer;

/** What a block is until a tag says otherwise. */
ms_category ms_first_category(const ms_alloc_signature *shape, const ms_pool *pool, uint8_t flags);
/** The best source of steps that the process has used. */
ms_step_source ms_step_source_of(const ms_trace *trace);

/**
 * Send a trace's events to `observer` in the order they happened.
 *
 * Blocks and names are borrowed until the callback returns; texts and frames last as long as
 * `store`. Damage is no error: it is skipped, and counted in `now.damage`. Memory grows with live
 * blocks and distinct stacks, not with events. Fails if the file cannot be read or memory runs
 * out, or with the first status other than MS_OK from a callback.
 */
MS_MUST_USE ms_status ms_replay_trace(const ms_trace *trace, ms_store *store,
                                      const ms_observer *observer, void *self, ms_error *err);

/** The same replay, a piece at a time: see model/follower.h. It never comes to on_end. */
typedef struct ms_player ms_player;

/** Close `*out` whatever the result. */
MS_MUST_USE ms_status ms_player_open(const ms_trace *trace, ms_store *store,
                                     const ms_observer *observer, void *self, ms_player **out,
                                     ms_error *err);
/** `*caught_up` tells whether it stopped for lack of events up to `until_ns`. */
MS_MUST_USE ms_status ms_player_play(ms_player *play, uint64_t until_ns, uint64_t max_events,
                                     bool *caught_up, ms_error *err);
/** As ms_reader_extend. Unless `*goes_on`, what has been played would now come out differently. */
MS_MUST_USE ms_status ms_player_extend(ms_player *play, bool *goes_on, ms_error *err);
const ms_replay *ms_player_replay(const ms_player *play);
void ms_player_close(ms_player *play);

#endif
