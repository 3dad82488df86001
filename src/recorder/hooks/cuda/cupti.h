/*
 * `--events driver`: the CUDA driver's memory calls and kernel launches, however they were linked.
 *
 * CUPTI takes one subscriber in a process, and may start the driver, after which a fork cannot use
 * CUDA. So we subscribe only when asked to, and only once the job has started CUDA itself.
 */
#pragma once

/** The job uses CUDA: subscribe if a recording asks for it, or say why not. Keeps errno. */
void ms_cupti_start(void);
/** A window has closed: leave CUPTI to other tools if no recording asks for it any more. */
void ms_cupti_stop(void);
