/* Which part of a job an allocation belongs to: set-up, training, evaluation and so on. */
#pragma once

#include "model/run.h"

typedef enum {
    MS_STAGE_UNKNOWN,
    MS_STAGE_SETUP,
    MS_STAGE_TRAINING,
    MS_STAGE_EVALUATION,
    MS_STAGE_INFERENCE, /* running a model, in a process that never trains */
    MS_STAGE_SAVING,
} ms_stage;

/** The loop of Hugging Face's Trainer that gathers a model's outputs. */
typedef enum { MS_TRAINER_NONE, MS_TRAINER_EVALUATE, MS_TRAINER_PREDICT } ms_trainer_loop;

/** How far a process had come at some moment, as in ms_replay_totals. */
typedef struct {
    uint64_t steps, calls;
    ms_activity_totals activity;
} ms_job_progress;

/** `now` and `block` are as they were at its allocation. The totals of `process` must be final. */
ms_stage ms_stage_of(const ms_process *process, const ms_names *names, const ms_job_progress *now,
                     const ms_block *block);
ms_trainer_loop ms_trainer_loop_of(const ms_names *names, uint32_t stack);
/** Whether the Trainer made `block` for its store of outputs, or keeps it from an earlier batch
 * than that of module call number `call`. */
bool ms_is_gathered_output(const ms_names *names, const ms_block *block, uint64_t call);

/** As in JSON; NULL for MS_STAGE_UNKNOWN. */
const char *ms_stage_name(ms_stage stage);
/** The same for prose. */
const char *ms_stage_title(ms_stage stage);
