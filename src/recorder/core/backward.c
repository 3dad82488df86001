#include "recorder/core/backward.h"

uint32_t ms_begin_backward(void)
{
    ms_thread *self = ms_enter();
    if (!self)
        return 0;
    /* A nested pass, as in activation checkpointing, keeps the outer one's stack. */
    uint64_t stack = self->context.is_autograd
                         ? 0
                         : (uint64_t)self->context.setting.labels << 32 | ms_stack_of_thread(self);
    ms_leave(self);
    for (uint32_t i = 0; stack && i < MS_MAX_INHERITED_STACKS; i++)
        if (atomic_compare_exchange_strong(&ms_self->inherited_stacks[i], &(uint64_t){0}, stack))
            return i + 1;
    return 0;
}

void ms_end_backward(uint32_t inherited)
{
    ms_self->inherited_stacks[(inherited - 1) % MS_MAX_INHERITED_STACKS] = 0;
}

uint64_t ms_inherited_stack(void)
{
    uint64_t agreed = 0;
    for (uint32_t i = 0; i < MS_MAX_INHERITED_STACKS; i++) {
        uint64_t stack = atomic_load_explicit(&ms_self->inherited_stacks[i], memory_order_acquire);
        if (stack && agreed && stack != agreed)
            return 0;
        agreed = stack ? stack : agreed;
    }
    return agreed;
}
