/*
 * A device's backward pass runs on autograd's own threads, which have no frames of the job's. The
 * thread that waits in backward() lends them its stack and its labels.
 */
#ifndef MS_RECORDER_CORE_BACKWARD_H
#define MS_RECORDER_CORE_BACKWARD_H

#include "recorder/core/thread.h"
#include "recorder/stacks/capture.h"

/** See ms_recorder_api. 0 if nothing was lent. */
uint32_t ms_begin_backward(void);
void ms_end_backward(uint32_t inherited);
/** Labels in the high half, the stack in the low. 0 if threads in backward() disagree. */
uint64_t ms_inherited_stack(void);

/** The thread's Python stack, on top of what it has been lent. Call after ms_enter. */
MS_INLINE uint32_t ms_stack_of_thread(ms_thread *self)
{
    if (MS_UNLIKELY(self->context.is_autograd))
        self->stacks.base = (uint32_t)ms_inherited_stack();
    return ms_capture_stack(&self->stacks, self->context.python_thread);
}

#endif
