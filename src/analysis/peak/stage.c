/*
 * The evidence, strongest first: the functions on the allocation's stack, its phase, and what the
 * job last did with a model.
 */
#include "analysis/peak/stage.h"

#include "base/slice.h"

#include <fnmatch.h>

/* Both are patterns for fnmatch. */
typedef struct {
    const char *file, *function;
} frame_pattern;

static const frame_pattern saving[] = {
    {"*", "save"},
    {"*", "save_*"},
    {"*", "_save"},
    {"*", "_save_*"},
    {"*", "async_save"},
    {"*/torch/*", "state_dict"},
    {"*/torch/*", "get_*state_dict"},
    {0},
};
static const frame_pattern compiling[] = {
    {"*/torch/_dynamo/convert_frame.py", "_compile"},
    {"*/torch/_inductor/compile_fx.py", "fx_codegen_and_compile"},
    {"*/torch/_inductor/runtime/benchmarking.py", "*"},
    {0},
};
static const frame_pattern evaluating[] = {
    {"*/transformers/trainer.py", "evaluation_loop"},
    {"*/transformers/trainer.py", "prediction_loop"},
    {"*lightning*/loops/evaluation_loop.py", "*"},
    {0},
};
static const frame_pattern training[] = {
    {"*/transformers/trainer.py", "training_step"},
    {"*lightning*/loops/optimization/*.py", "*"},
    {0},
};

static bool runs_through(const ms_names *names, uint32_t stack, const frame_pattern *patterns)
{
    for (const ms_name *row = ms_name_of(names, stack); row->depth;
         row = ms_name_of(names, row->caller))
        for (const frame_pattern *each = patterns; row->frame && each->file; each++)
            if (fnmatch(each->function, row->frame->function, 0) == 0 &&
                fnmatch(each->file, row->frame->file, 0) == 0)
                return true;
    return false;
}

ms_trainer_loop ms_trainer_loop_of(const ms_names *names, uint32_t stack)
{
    static const frame_pattern loop[] = {{"*/transformers/trainer.py", "evaluation_loop"}, {0}},
                               predict[] = {{"*/transformers/trainer.py", "predict"}, {0}};
    if (!runs_through(names, stack, loop))
        return MS_TRAINER_NONE;
    return runs_through(names, stack, predict) ? MS_TRAINER_PREDICT : MS_TRAINER_EVALUATE;
}

bool ms_is_gathered_output(const ms_names *names, const ms_block *block, uint64_t call)
{
    static const frame_pattern store[] = {{"*/transformers/trainer_pt_utils.py", "nested_*"}, {0}};
    /* The loop's own variables still hold the previous batch's outputs. */
    return ms_trainer_loop_of(names, block->stack) != MS_TRAINER_NONE &&
           (block->call + 1 < call || runs_through(names, block->stack, store));
}

/* What comes with most backward passes is part of training: a teacher's call, a moving average. */
static bool is_routine(const ms_activity_totals *all, uint64_t stretches)
{
    return stretches > 1 && stretches > all->backward_passes / 2;
}

/* Backward passes alone may be for a saliency map, if the model is in eval mode. */
static bool trains(const ms_process *process)
{
    const ms_activity_totals *all = &process->totals.activity;
    return ms_process_has(process, 1U << MS_STEPS_OPTIMIZER) ||
           (all->backward_passes && (all->train_calls || !process->totals.calls));
}

static bool is_in_call(const ms_block *block)
{
    return block->setting.module || block->category == MS_CATEGORY_ACTIVATION;
}

/* Nothing shows where set-up ends in a job that runs no module. */
static ms_stage stage_before_calls(const ms_process *process, const ms_names *names,
                                   const ms_job_progress *now, const ms_block *block)
{
    static const frame_pattern building[] = {
        {"*/torch/nn/modules/*", "__init__"}, {"*", "from_pretrained"}, {"*", "load"}, {0}};
    bool is_setup =
        process->totals.calls > now->calls || runs_through(names, block->stack, building);
    return is_setup && !is_in_call(block) ? MS_STAGE_SETUP : MS_STAGE_UNKNOWN;
}

static ms_stage stage_without_training(const ms_process *process, ms_activity latest)
{
    /* With gradients enabled, a job that ends this early may have been about to train. */
    bool has_grad = latest != MS_ACTIVITY_EVAL_CALL && latest != MS_ACTIVITY_SIDE_CALL;
    return has_grad && process->totals.calls < 3 ? MS_STAGE_UNKNOWN : MS_STAGE_INFERENCE;
}

static ms_stage stage_after_training(const ms_process *process, const ms_names *names,
                                     const ms_job_progress *now, const ms_block *block)
{
    static const frame_pattern autograd[] = {{"*/torch/autograd/function.py", "apply"}, {0}};
    const ms_replay_totals *end = &process->totals;
    bool is_over = now->activity.backward_passes == end->activity.backward_passes;
    /* A compiled function calls no module that could show that evaluation has begun. */
    bool is_bare_graph = !block->setting.module && block->category == MS_CATEGORY_ACTIVATION &&
                         !runs_through(names, block->stack, autograd);
    if (is_bare_graph ||
        (is_over && now->activity.latest == MS_ACTIVITY_BACKWARD && now->steps >= end->steps))
        return MS_STAGE_UNKNOWN;
    return MS_STAGE_TRAINING;
}

static ms_stage stage_by_activity(const ms_process *process, const ms_names *names,
                                  const ms_job_progress *now, const ms_block *block)
{
    const ms_activity_totals *all = &process->totals.activity;
    ms_activity latest = (ms_activity)now->activity.latest;
    switch (latest) {
    case MS_ACTIVITY_BUILDING:
        return stage_before_calls(process, names, now, block);
    case MS_ACTIVITY_STATE_DICT:
        if (is_in_call(block))
            return MS_STAGE_UNKNOWN;
        return trains(process) && is_routine(all, all->state_dict_stretches) ? MS_STAGE_TRAINING
                                                                             : MS_STAGE_SAVING;
    case MS_ACTIVITY_TRAIN_CALL:
    case MS_ACTIVITY_GRAD_CALL:
    case MS_ACTIVITY_EVAL_CALL:
    case MS_ACTIVITY_SIDE_CALL:
    case MS_ACTIVITY_BACKWARD:
        if (!trains(process))
            return stage_without_training(process, latest);
        if (latest == MS_ACTIVITY_EVAL_CALL ||
            (latest == MS_ACTIVITY_SIDE_CALL && !is_routine(all, all->side_stretches)))
            return MS_STAGE_EVALUATION;
        return stage_after_training(process, names, now, block);
    default:
        return MS_STAGE_UNKNOWN;
    }
}

ms_stage ms_stage_of(const ms_process *process, const ms_names *names, const ms_job_progress *now,
                     const ms_block *block)
{
    if (process->is_worker || block->flags & MS_BLOCK_EARLIER)
        return MS_STAGE_UNKNOWN;
    if (runs_through(names, block->stack, compiling))
        return MS_STAGE_SETUP;
    if (runs_through(names, block->stack, evaluating))
        return MS_STAGE_EVALUATION;
    if (ms_phase_of(block) == MS_PHASE_OPTIMIZER || runs_through(names, block->stack, training) ||
        (ms_phase_of(block) == MS_PHASE_BACKWARD && trains(process)))
        return MS_STAGE_TRAINING;
    if (!is_in_call(block) && runs_through(names, block->stack, saving))
        return MS_STAGE_SAVING;
    /* Imported files and traces before format 3 have no record of activity. */
    return process->totals.activity.events ? stage_by_activity(process, names, now, block)
                                           : MS_STAGE_UNKNOWN;
}

const char *ms_stage_name(ms_stage stage)
{
    static const char *const names[] = {NULL,         "setup",     "training",
                                        "evaluation", "inference", "saving"};
    return names[stage];
}

const char *ms_stage_title(ms_stage stage)
{
    return stage == MS_STAGE_SETUP ? "set-up" : ms_stage_name(stage);
}
