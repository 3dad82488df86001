/* Which loops a thread is in, and which have begun an iteration since it was last seen. */
#pragma once

#include "recorder/loops/types.h"
#include "recorder/stacks/interpreter.h"

typedef struct {
    ms_loop_kind kind;   /* any but the ticks of time */
    uint64_t size_bytes; /* of a block; of a sample, what it stands for */
    uint64_t callers;    /* the stack cache's `callers_version`, if it is of this stack; else 0 */
    bool is_sample;
    bool is_sure; /* no such event goes unseen, unlike a small block of the heap */
} ms_loop_sighting;

/**
 * Compare the calling thread's stack, whose innermost frame is `frame`, with the last one, and
 * update `self->loops`. False if it has no Python frame.
 */
bool ms_follow_iterations(ms_loop_thread *self, const ms_interpreter *python, const char *frame,
                          const ms_loop_sighting *sighting);
