/* What an analysis sees of a replay: its state, and a callback for each kind of event. */
#pragma once

#include "model/activity.h"
#include "model/blocks.h"
#include "model/names.h"
#include "model/pools.h"
#include "model/spans.h"
#include "model/waiting_blocks.h"
#include "model/watches.h"

/** What holds for CUDA's caching allocator on all devices. */
typedef struct {
    const char *settings; /* the last text that it parsed; NULL if its settings are not known */
    bool expandable;      /* whether expandable segments are on, by that text or an earlier one */
    uint64_t empty_cache_calls;
} ms_allocator_state;

/** Where a replay stands. After the last event, these are the process's totals. */
typedef struct {
    uint64_t time_ns;                   /* on the process's monotonic clock */
    uint64_t last_block, last_alloc_ns; /* of exact blocks */
    uint64_t samples, last_sample_ns;
    uint64_t steps;        /* finished */
    uint64_t intact_steps; /* of these, how many come before any missing event */
    uint64_t calls;        /* finished outermost module calls */
    uint64_t snapshots, accesses, failures, marks, kernels, watches, spans[MS_SPAN_KINDS];
    uint64_t held[MS_CATEGORIES];
    ms_activity_totals activity;
    uint64_t resident_bytes;      /* the latest sample, or 0 */
    uint64_t peak_resident_bytes; /* the highest sample */
    uint64_t resident_mark_bytes; /* the kernel's high-water mark, if it was set in this trace */
    uint64_t tensors_at_peak_resident_bytes, pinned_at_peak_resident_bytes;
    uint64_t usage[MS_USAGE_MEASURES]; /* the latest value of each, or 0 */
    ms_damage damage;
    ms_allocator_state allocator;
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

/** A request whose allocation has not been played yet. */
typedef struct {
    ms_block_request request;
    uint32_t tid;
    bool is_open;
} ms_open_request;

typedef struct {
    ms_replay_totals now;
    /* True while a checkpoint is played. It lacks most blocks and steps, and all spans and marks,
       so live bytes are exact only at a peak, a failure, a snapshot and the last step. */
    bool in_checkpoint;
    bool has_ended; /* the last event has been played */
    uint32_t tid;   /* of the current event */
    ms_names names;
    ms_blocks blocks;
    ms_watches watches;
    ms_waiting_blocks waiting;
    ms_open_request requests[MS_MAX_POOLS];
    ms_map overtaken; /* by address: mappings that were ended by reuse before their unmap event */
    MS_VECTOR(ms_fresh_block) fresh; /* driver blocks that may yet turn out to be segments */
    ms_error *err;
} ms_replay;

/** A refused request, as it was recorded: a retry may yet follow. */
typedef struct {
    uint64_t requested_bytes;
    uint64_t stream; /* 0 unless its pool's requests are recorded */
    uint64_t flags;  /* all its MS_FAILURE_ bits */
    uint32_t stack, tid;
    uint8_t pool;
    bool expandable; /* PyTorch's allocator was told to use expandable segments */
    bool is_final;   /* the checkpoint says that no retry succeeded */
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

/** Each kind has the members that format/allocator.h lists for it. */
typedef struct {
    ms_allocator_event_kind kind;
    uint8_t pool;
    uint64_t address, size_bytes, private_pool;
} ms_allocator_event;

/** Each kind has the members that format/details.h lists for it. Damage can make `text` NULL. */
typedef struct {
    ms_detail_kind kind;
    const char *text;
    uint64_t object;
    uint32_t stack;
} ms_detail;

/** Any callback may be NULL. Each runs after `replay->now` has been updated for the event. */
typedef struct {
    ms_status (*on_begin)(void *self, const ms_replay *replay);
    ms_status (*on_time)(void *self, const ms_replay *replay); /* before each event */
    ms_status (*on_alloc)(void *self, const ms_replay *replay, const ms_block *block);
    ms_status (*on_free)(void *self, const ms_replay *replay, const ms_block *block);
    /** The same for the heap's samples, which no other callback gets. */
    ms_status (*on_sample)(void *self, const ms_replay *replay, const ms_block *sample);
    ms_status (*on_sample_free)(void *self, const ms_replay *replay, const ms_block *sample);
    /** A reading of `replay->now.usage` is complete. */
    ms_status (*on_usage)(void *self, const ms_replay *replay);
    /** A free of memory whose allocation was not recorded. */
    ms_status (*on_unmatched_free)(void *self, const ms_replay *replay, unsigned pool,
                                   uint64_t address);
    /** A live driver block has turned out to be a segment of a caching pool. */
    ms_status (*on_segment)(void *self, const ms_replay *replay, const ms_block *block);
    ms_status (*on_refusal)(void *self, const ms_replay *replay, const ms_refusal *refusal);
    /** An error has reached Python, on this thread or on behalf of one of autograd's. */
    ms_status (*on_raised)(void *self, const ms_replay *replay);
    /** A checkpoint has only the settings of its moments, and the blocks that wait at its end. */
    ms_status (*on_allocator)(void *self, const ms_replay *replay, const ms_allocator_event *event);
    ms_status (*on_mark)(void *self, const ms_replay *replay, const ms_mark *mark);
    ms_status (*on_kernel)(void *self, const ms_replay *replay, const ms_kernel *kernel);
    /** A free's stack, or a built-in function's call or return. */
    ms_status (*on_detail)(void *self, const ms_replay *replay, const ms_detail *detail);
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
    /** The tensors in `replay->watches` have been read. Readings are skipped if no listener has
     * this callback, and a watch whose block was freed then stays open. */
    ms_status (*on_check)(void *self, const ms_replay *replay, const ms_reading *check);
    /** A checkpoint's record of line histories: its kind is MS_FOLDED_HISTORY or higher. */
    ms_status (*on_history_record)(void *self, const ms_replay *replay, const uint64_t *fields);
    ms_status (*on_finalizing)(void *self, const ms_replay *replay);
    /** After the last event, once for each block that is still live. */
    ms_status (*on_unfreed)(void *self, const ms_replay *replay, const ms_block *block);
    ms_status (*on_end)(void *self, const ms_replay *replay); /* unfreed blocks are still live */
    /** Last of all, even if the replay failed or never began: the place to free the state. */
    void (*on_close)(void *self);
} ms_observer;

/** An observer with its state: one entry in the list that a replay or a follower takes. */
typedef struct {
    const ms_observer *observer;
    void *self;       /* NULL means that it could not be allocated, which fails the replay */
    ms_slots *slots;  /* NULL if the observer keeps nothing per block */
    bool is_filtered; /* the callbacks that take a block get only the blocks of `pool` */
    uint8_t pool;
} ms_listener;

#define MS_CALLBACK_NUMBER(callback) (offsetof(ms_observer, callback) / sizeof(void (*)(void)))

typedef struct {
    const ms_listener *first, *end;
    /* One observer that forwards each event to them all, and its `self` for each callback. It has
       only the callbacks that some listener has, so the replay does no work for the others. */
    ms_observer combined;
    void *selves[MS_CALLBACK_NUMBER(on_close)];
    struct ms_handler *handlers; /* for the caller to free */
} ms_listeners;

/** Fill the zeroed rest from `first` and `end`. False if memory runs out. */
MS_MUST_USE bool ms_combine_listeners(ms_listeners *all);

/** An observer's own number for a live block. It starts at 0. */
static inline uint64_t *ms_slot(const ms_slots *slots, const ms_replay *replay,
                                const ms_block *block)
{
    const ms_blocks *blocks = &replay->blocks;
    return &blocks->slot_values.items[(size_t)(block - blocks->rows.items) * blocks->slots_per_row +
                                      slots->column];
}
