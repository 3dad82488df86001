/* The inside of the replay, which replay.c shares with the files that play its rarer events. */
#pragma once

#include "model/checkpoint.h"
#include "model/resident_parts.h"

typedef struct ms_player {
    ms_replay replay;
    ms_reader *reader;
    ms_store *store;
    ms_listeners listeners;
    uint64_t step_key;        /* of the steps that count */
    ms_spans spans;           /* kept only for an observer of them */
    bool counts_folded_steps; /* the checkpoint's are of that source too */
    bool samples_from_start;  /* the heap was sampled, and not only inside a window */
    bool is_window;
    bool is_finalizing;
    bool has_mark_risen;      /* MS_USAGE_MOST_RESIDENT, in the reading that is being played */
    uint64_t exit_file_bytes; /* first read while the interpreter shuts down */
    ms_block_sums sums;
    ms_block *latest;                                  /* allocated last */
    uint64_t shown[MS_MAX_POOLS][MS_POOL_FIRST_TOTAL]; /* by a snapshot or a reading of usage */
} ms_player;

#define MS_IS_OBSERVED(play, callback) ((play)->listeners.combined.callback != NULL)
#define MS_NOTIFY(play, callback, ...)                                                             \
    (MS_IS_OBSERVED(play, callback)                                                                \
         ? (play)->listeners.combined.callback(                                                    \
               (play)->listeners.selves[MS_CALLBACK_NUMBER(callback)], __VA_ARGS__)                \
         : MS_OK)

/* A pool that is used before it is defined, after damage or in a running job, has no name. */
static inline ms_pool *ms_pool_numbered(ms_replay_totals *now, uint64_t number)
{
    number = MS_MIN(number, (uint64_t)MS_MAX_POOLS - 1);
    while (MS_UNLIKELY(now->pool_count <= number) && now->pool_count < MS_MAX_POOLS)
        now->pools[now->pool_count++] = ms_pool_named((ms_pool_name){0});
    return &now->pools[number];
}

static inline uint8_t ms_number_of_pool(ms_replay_totals *now, uint64_t cited)
{
    return (uint8_t)(ms_pool_numbered(now, cited) - now->pools);
}

/* replay.c */
ms_status ms_play_alloc(ms_player *play, const ms_event *event, uint32_t tid);
ms_status ms_play_reserved(ms_player *play, const ms_event *event);
ms_status ms_end_block(ms_player *play, ms_block *block);

/* play_sleep.c */
/** MS_EVENT_SLEEP and MS_EVENT_WAKE. */
ms_status ms_play_sleep(ms_player *play, const ms_event *event);
/** The block at `address` that has left `pool` to sleep, or NULL. */
ms_block *ms_find_asleep(const ms_replay *replay, const ms_pool *pool, uint64_t address);

/* play_notes.c */
ms_status ms_play_label(ms_player *play, ms_block *block, const ms_event *event);
ms_status ms_play_span(ms_player *play, const ms_event *event, uint32_t tid);
ms_status ms_play_access(ms_player *play, const ms_event *event, uint32_t tid);
ms_status ms_play_expose(ms_replay *replay, uint64_t address);
void ms_take_resident(ms_replay_totals *now, uint64_t bytes);
ms_status ms_play_usage(ms_player *play, const ms_event *event);
ms_status ms_play_snapshot(ms_player *play, const ms_event *event);
ms_status ms_play_refusal(ms_player *play, const ms_event *event);
ms_status ms_play_mark(ms_player *play, const ms_event *event);
ms_status ms_play_kernel(ms_player *play, const ms_event *event);

/* play_details.c */
ms_status ms_play_detail(ms_player *play, const ms_event *event);

/* play_allocator.c */
void ms_play_request(ms_player *play, const ms_event *event);
/** Give a new block the request that this thread has just made of its pool, if there is one. */
void ms_take_request(ms_replay *replay, ms_block *block);
/** The same for a driver block that has just become a segment. The request stays open. */
void ms_give_segment_request(ms_replay *replay, ms_block *segment);
/** The open request of a pool that has refused it, or zeros. */
ms_block_request ms_take_refused_request(ms_replay *replay, unsigned pool);
ms_status ms_play_allocator(ms_player *play, const ms_event *recorded);

/* play_watches.c */
ms_status ms_play_watch(ms_player *play, const ms_event *event);
ms_status ms_play_content(ms_player *play, const ms_event *event);
ms_status ms_play_check(ms_player *play, const ms_event *event);

/* play_checkpoint.c */
ms_status ms_play_folded(ms_player *play, const ms_event *event);
/** In a checkpoint, exchange the pools' live figures with `shown`. A second call undoes it. */
void ms_swap_shown(ms_player *play);
