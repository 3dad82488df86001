/* What a failed step lacked, and what is to blame for that. docs/commands/oom.md has the rules. */
#pragma once

#include "analysis/oom/pool_state.h"
#include "analysis/oom/step_forecast.h"
#include "model/segment_layout.h"

/** The first that applies is the cause. */
typedef enum {
    MS_CAUSE_REQUEST_TOO_LARGE,
    MS_CAUSE_LEAK,
    MS_CAUSE_FRAGMENTATION,
    MS_CAUSE_OUTSIDE_POOL,
    MS_CAUSE_WORKING_SET,
} ms_cause;

/** What the job ran into. */
typedef enum {
    MS_LIMIT_UNKNOWN,
    MS_LIMIT_DEVICE,
    MS_LIMIT_POOL, /* a memory fraction, or the limit of the job's own allocator */
    MS_LIMIT_DATA,
    MS_LIMIT_ADDRESS_SPACE,
    MS_LIMIT_CGROUP,
    MS_LIMIT_MACHINE,
} ms_limit;

/** With neither `added` nor `removed`, it is the job's own settings, but from its start. */
typedef struct {
    const char *text;            /* all the settings after the change; NULL if there is none */
    const char *added, *removed; /* a setting with its value; a setting's name */
    bool is_first;               /* the job had no setting */
} ms_settings_change;

/** What the model of the allocator says of a failure: see other_settings.h. */
typedef struct {
    bool was_tried;
    bool is_open;     /* some changes have yet to be tried */
    bool is_decisive; /* the recorded settings gave the recorded segments, and this failure */
    ms_settings_change way_through;
} ms_replay_verdict;

typedef struct {
    uint64_t number; /* of its last refusal, in its process */
    uint8_t pool;    /* the number of the moment's */
    ms_replay_verdict replay;
    /* of the pool that ran out; for a driver's refusal, the one on top of it */
    ms_pool_state moment;
    ms_cause cause;
    ms_cause near_miss; /* the cause of the one refusal, if the rest of the step is ignored */
    ms_limit limit;
    ms_forecast forecast;
    bool kept_cache;    /* the allocator gave up without emptying its cache */
    bool by_kernel;     /* it killed the process, so there is no request */
    size_t killed_with; /* how many other processes died with its cgroup */
    bool expandable, has_largest_free;
    const char *layer; /* that refused */
    ms_place place;
    ms_stack stack;
    uint64_t requested_bytes, largest_free_bytes;
    uint64_t shortfall_bytes; /* how much more room the one request needed */
    ms_unused_memory unused;
    uint64_t leaked_bytes; /* the moment's, and for a kill that of the processes beside it */
    uint64_t capacity_bytes, free_bytes; /* the device's; the capacity is 0 if they are not known */
    uint64_t outside_bytes;              /* in use on the device, outside the pool */
    uint64_t own_outside_bytes;          /* how much of that is this process's driver blocks */
    uint64_t overhead_bytes; /* on the host: how much is the interpreter's and libraries' */
    uint64_t avoidable_outside_bytes; /* how much is neither that nor the job's working set */
} ms_failure;

/** Set a refusal's moment, request, leaked bytes and forecast first. This fills in the rest. */
void ms_judge_refusal(ms_failure *failure, const ms_replay_totals *now, const ms_refusal *refusal);
/** Set the cause anew, after `replay` has been filled in. */
void ms_judge_again(ms_failure *failure);
/** How much the step is taken to have needed after the refused block, for lack of its requests. */
uint64_t ms_rest_of_step(const ms_failure *failure);
/** The failure of a process that the kernel killed at `moment`. */
ms_failure ms_judge_kill(const ms_pool_state *moment, uint64_t leaked_bytes);
