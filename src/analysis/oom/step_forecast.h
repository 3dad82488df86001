/* How much more memory a step would have gone on to need, had a refused request been granted. */
#pragma once

#include "model/observer.h"

typedef MS_VECTOR(struct ms_step_entry) ms_step_log;

/** The tensors' allocations and frees in the latest two steps. Zeroed, it is empty. */
typedef struct {
    ms_step_log current, previous;
    bool current_has_gap, previous_has_gap; /* the step was folded away, or is too long to keep */
} ms_step_history;

/** Call these from an observer's callbacks of the same names. False if memory runs out. */
MS_MUST_USE bool ms_history_on_alloc(ms_step_history *history, const ms_replay *replay,
                                     const ms_block *block);
MS_MUST_USE bool ms_history_on_free(ms_step_history *history, const ms_replay *replay,
                                    const ms_block *block);
void ms_history_on_step(ms_step_history *history, const ms_replay *replay);
void ms_step_history_clear(ms_step_history *history);

typedef struct {
    bool is_known;        /* an earlier step got past this request, and shows what follows it */
    uint64_t ahead_bytes; /* from the request to the step's peak; if not known, the least of that */
} ms_forecast;

/** A checkpoint lacks the steps before a failure, so the failure's flags carry the forecast. */
static inline uint64_t ms_forecast_as_flags(ms_forecast forecast)
{
    return (forecast.ahead_bytes >> 10 << 2 | (uint64_t)forecast.is_known << 1 | 1)
           << MS_FAILURE_FORECAST_SHIFT;
}

/** For a refusal that has just happened, of a block that `pool` needed. False if memory
 * runs out. */
MS_MUST_USE bool ms_forecast_step(const ms_step_history *history, const ms_replay *replay,
                                  unsigned pool, const ms_refusal *refusal, ms_forecast *forecast);

/** A request, or with a size of 0 a free. A block that is live now has its address as its key. */
typedef struct {
    uint64_t key;
    ms_block_request request;
} ms_future_event;

typedef MS_VECTOR(ms_future_event) ms_future;

/** Keys that are no address. */
static inline uint64_t ms_future_key(uint64_t number)
{
    return ~number;
}

/**
 * The same forecast block by block, starting with `request`, which its own pool has just refused.
 * Zeroed `future` stays empty if the step before does not show it; free its items whatever the
 * result. False if memory runs out.
 */
MS_MUST_USE bool ms_forecast_requests(const ms_step_history *history, const ms_replay *replay,
                                      const ms_refusal *refusal, ms_block_request request,
                                      ms_future *future);
