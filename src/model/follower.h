/* The replay of a trace that may still be growing, taken a piece at a time. */
#pragma once

#include "model/run.h"

typedef struct {
    /* Set by the caller, in a zeroed follower that must not move afterwards: */
    const char *path;
    const ms_trace *imported; /* in place of a path; borrowed */
    ms_store *store;
    const ms_listener *listeners; /* they get no on_end, and on_begin means "start afresh" */
    size_t listener_count;
    /* As of the latest call: */
    ms_process process; /* without a parent or notices */
    const ms_replay *replay;
    bool caught_up;
    /* Private: */
    ms_player *player;
    uint64_t until_ns;
} ms_follower;

/**
 * Play up to `max_events` that have not been played yet. No descriptor stays open between calls.
 * The replay starts again if the process turns to a better source of steps.
 */
MS_MUST_USE ms_status ms_follow(ms_follower *follower, uint64_t max_events, ms_error *err);
void ms_follower_clear(ms_follower *follower);

/** Each thread's last one or two chunks of events, in order of time and without a replay. */
MS_MUST_USE ms_status ms_read_last_events(const ms_trace *trace, ms_event_taker *take, void *self,
                                          ms_error *err);
