#include "analysis/oom/refusals.h"

#include "analysis/resident/host_memory.h"

#include <string.h>

/* A driver asked again for another kind of page rounds the size differently. */
enum { PAGE_BYTES = 2 << 20, MAX_WAITING = MS_MAX_UNDECIDED };
/* An error handler of the job's makes fewer recorded allocations than this. */
enum { ALLOCATIONS_OF_SURVIVOR = 16 };

typedef struct {
    ms_refusal refusal;
    uint64_t number;
    bool may_be_probe;
    bool is_left_behind;  /* another thread has ended a step since */
    unsigned allocations; /* that the job's own code has made on this thread since */
} waiting;

typedef struct {
    ms_final_refusals *found;
    waiting threads[MAX_WAITING]; /* those whose driver has refused, and that may ask again */
    size_t count;
    bool heap_has_failed; /* in this step */
    bool has_survived;    /* the process is running, or exited with status 0 */
    bool follows_loop;    /* its steps are the iterations of a loop */
    bool is_folding;      /* the trace goes on after the end */
} judge;

static bool is_drivers(const ms_pool *pool)
{
    return ms_traits_of_layer(pool->kind)->is_direct;
}

static bool is_same_request(uint64_t a, uint64_t b)
{
    return MS_MAX(a, b) - MS_MIN(a, b) < PAGE_BYTES && MS_MIN(a, b) > MS_MAX(a, b) / 2;
}

/* The next stack outwards that is in another Python frame. */
static uint32_t python_caller(const ms_names *names, uint32_t stack)
{
    const ms_frame *frame = ms_name_of(names, stack)->frame;
    while (stack && ms_name_of(names, stack)->frame == frame) {
        uint32_t caller = ms_name_of(names, stack)->caller;
        stack = caller < stack ? caller : 0;
    }
    return stack;
}

/* Native frames are left out: an allocator makes each attempt from another place in its code. */
static bool is_same_call(const ms_names *names, uint32_t a, uint32_t b)
{
    for (; a != b; a = python_caller(names, a), b = python_caller(names, b))
        if (ms_name_of(names, a)->frame != ms_name_of(names, b)->frame)
            return false;
    return true;
}

static waiting *waiting_for(judge *self, uint32_t tid)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->threads[i].refusal.tid == tid)
            return &self->threads[i];
    return NULL;
}

static ms_status keep(judge *self, const ms_replay *replay, uint64_t number)
{
    ms_final_refusals *found = self->found;
    if (found->numbers.count == MS_MAX_FAILURES) {
        uint64_t *middle = found->numbers.items + MS_MAX_FAILURES / 2;
        memmove(middle, middle + 1, (MS_MAX_FAILURES / 2 - 1) * sizeof *middle);
        found->numbers.count--;
        found->left_out++;
    }
    return MS_PUSH(found->numbers, number) ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status settle(judge *self, const ms_replay *replay, waiting *thread, bool failed)
{
    if (!thread)
        return MS_OK;
    uint64_t number = thread->number;
    *thread = self->threads[--self->count];
    return failed ? keep(self, replay, number) : MS_OK;
}

static bool is_in_numpy(const ms_frame *frame)
{
    const char *path = ms_within_packages(frame->file);
    return path && strncmp(path, "numpy/", strlen("numpy/")) == 0;
}

/* NumPy and Python raise MemoryError, which the job gets unless a library stands in between. A
 * caller of malloc or mmap may do without. But no probe explains a refusal in a full process. */
static bool may_be_probe(const ms_replay *replay, const ms_refusal *refusal)
{
    const ms_pool *pool = &replay->now.pools[refusal->pool];
    ms_capacity room = ms_host_capacity(&replay->now);
    if (room.free_bytes < room.total_bytes / 16 && refusal->requested_bytes <= room.total_bytes)
        return false;
    const ms_name *stack = ms_name_of(&replay->names, refusal->stack);
    return pool->kind == MS_LAYER_NATIVE || pool->kind == MS_LAYER_MAPPING ||
           (stack->origin && stack->origin != stack->user && !is_in_numpy(stack->origin));
}

/* One request may be refused several times over: Python asks mmap for an arena, and then malloc. */
static ms_status on_heap_refusal(judge *self, const ms_replay *replay, const ms_refusal *refusal)
{
    /* A full process is refused again while it prints the traceback and shuts down. */
    if (self->heap_has_failed && !ms_place_of(&replay->names, refusal->stack).site)
        return MS_OK;
    waiting *thread = waiting_for(self, refusal->tid);
    bool repeats = thread && replay->now.pools[thread->refusal.pool].is_sampled &&
                   !thread->allocations &&
                   is_same_call(&replay->names, thread->refusal.stack, refusal->stack);
    MS_TRY(settle(self, replay, thread, thread && !repeats && !thread->may_be_probe));
    waiting next = {*refusal, replay->now.failures, .may_be_probe = may_be_probe(replay, refusal)};
    self->heap_has_failed |= !next.may_be_probe;
    if (self->count == MAX_WAITING)
        return next.may_be_probe ? MS_OK : keep(self, replay, next.number);
    self->threads[self->count++] = next;
    return MS_OK;
}

static ms_status follow_heap_refusal(judge *self, const ms_replay *replay, waiting *thread,
                                     const ms_block *block)
{
    const ms_refusal *refusal = &thread->refusal;
    ms_layer layer = replay->now.pools[refusal->pool].kind;
    bool is_served = (layer == MS_LAYER_NATIVE || layer == MS_LAYER_MAPPING) &&
                     is_same_request(block->requested_bytes, refusal->requested_bytes) &&
                     is_same_call(&replay->names, block->stack, refusal->stack);
    thread->allocations += ms_name_of(&replay->names, block->stack)->user != NULL;
    return is_served || thread->allocations == ALLOCATIONS_OF_SURVIVOR
               ? settle(self, replay, thread, !is_served && !thread->may_be_probe)
               : MS_OK;
}

/* C++ code that catches the allocator's error, as cuDNN does, goes on without Python hearing. */
static bool is_unheard(const waiting *thread)
{
    return thread && thread->refusal.flags & MS_FAILURE_WATCHED;
}

static ms_status on_refusal(void *state, const ms_replay *replay, const ms_refusal *refusal)
{
    judge *self = state;
    const ms_pool *pool = &replay->now.pools[refusal->pool];
    if (refusal->is_final)
        return keep(self, replay, replay->now.failures);
    waiting *thread = waiting_for(self, refusal->tid);
    if (pool->is_sampled) {
        MS_TRY(settle(self, replay, is_unheard(thread) ? thread : NULL, true));
        return on_heap_refusal(self, replay, refusal);
    }
    bool is_watched = refusal->flags & MS_FAILURE_WATCHED;
    bool repeats = thread && is_same_call(&replay->names, thread->refusal.stack, refusal->stack) &&
                   ms_same_device(pool, &replay->now.pools[thread->refusal.pool]) &&
                   (!is_drivers(pool) ||
                    is_same_request(refusal->requested_bytes, thread->refusal.requested_bytes));
    MS_TRY(settle(self, replay, thread, thread && !repeats && !thread->may_be_probe));
    if (!(is_drivers(pool) || is_watched) || self->count == MAX_WAITING)
        return keep(self, replay, replay->now.failures);
    self->threads[self->count++] =
        (waiting){*refusal, .number = replay->now.failures, .may_be_probe = is_watched};
    return MS_OK;
}

/* If the error is not this thread's own, it has come from one of autograd's. */
static ms_status on_raised(void *state, const ms_replay *replay)
{
    judge *self = state;
    waiting *own = waiting_for(self, replay->tid);
    if (own && !replay->now.pools[own->refusal.pool].is_sampled)
        return settle(self, replay, own, true);
    waiting *latest = NULL;
    for (waiting *thread = self->threads; thread < self->threads + self->count; thread++)
        if (is_unheard(thread) && (!latest || thread->number > latest->number))
            latest = thread;
    return settle(self, replay, latest, true);
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    judge *self = state;
    waiting *thread = waiting_for(self, block->tid);
    if (!thread)
        return MS_OK;
    const ms_refusal *refusal = &thread->refusal;
    if (replay->now.pools[refusal->pool].is_sampled)
        return follow_heap_refusal(self, replay, thread, block);
    if (is_unheard(thread))
        return block->pool == refusal->pool ? settle(self, replay, thread, false) : MS_OK;
    const ms_pool *pool = &replay->now.pools[block->pool];
    if (pool->is_sampled)
        return MS_OK;
    bool same_call = is_same_call(&replay->names, block->stack, refusal->stack) &&
                     ms_same_device(pool, &replay->now.pools[refusal->pool]);
    if (is_drivers(pool)) /* a runtime may take something for itself in between */
        return same_call && is_same_request(block->size_bytes, refusal->requested_bytes)
                   ? settle(self, replay, thread, false)
                   : MS_OK;
    /* Found in the cache after all. PyTorch would have reported a failure, but torch_npu
     * does not. */
    bool served = same_call && pool->kind == MS_LAYER_TENSOR && block->pool != MS_POOL_CPU &&
                  strncmp(pool->device, "npu", 3) != 0;
    return settle(self, replay, thread, !served);
}

/* No allocator frees a tensor or ends a step, so the job has got the error. But a loop's step is
 * written at any allocation, even one that an allocator makes between a refusal and its outcome. */
static ms_status on_step(void *state, const ms_replay *replay)
{
    judge *self = state;
    self->heap_has_failed = false;
    for (size_t i = self->count; i-- > 0;) {
        waiting *thread = &self->threads[i];
        bool has_gone_on =
            thread->refusal.tid == replay->tid &&
            (!self->follows_loop || replay->now.pools[thread->refusal.pool].is_sampled);
        if (is_unheard(thread) && !has_gone_on)
            thread->is_left_behind = true; /* or it waits for the GIL, to raise the error */
        else if (thread->may_be_probe || has_gone_on)
            MS_TRY(settle(self, replay, thread, !thread->may_be_probe));
    }
    return MS_OK;
}

static ms_status on_free(void *self, const ms_replay *replay, const ms_block *block)
{
    waiting *thread = waiting_for(self, replay->tid);
    return thread && !thread->may_be_probe && replay->now.pools[block->pool].kind == MS_LAYER_TENSOR
               ? settle(self, replay, thread, true)
               : MS_OK;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    judge *self = state;
    self->found->left_out += replay->now.folded.failures_left_out;
    self->found->undecided_count = self->count;
    for (size_t i = 0; i < self->count; i++)
        self->found->undecided[i] = self->threads[i].number;
    while (self->count) {
        waiting *thread = self->threads;
        bool went_on =
            is_unheard(thread) ? thread->is_left_behind && !self->is_folding : self->has_survived;
        MS_TRY(settle(self, replay, thread, !thread->may_be_probe || !went_on));
    }
    return MS_OK;
}

static int by_number(const void *left, const void *right)
{
    return MS_ORDER(*(const uint64_t *)left, *(const uint64_t *)right);
}

static ms_status judge_all(const ms_trace *trace, ms_store *store, judge *self, ms_error *err)
{
    static const ms_observer observer = {.on_refusal = on_refusal,
                                         .on_raised = on_raised,
                                         .on_alloc = on_alloc,
                                         .on_sample = on_alloc,
                                         .on_free = on_free,
                                         .on_step = on_step,
                                         .on_end = on_end};
    self->follows_loop = ms_step_source_of(trace) == MS_STEPS_LOOP;
    MS_TRY(ms_replay_trace(trace, store, &observer, self, err));
    MS_SORT(self->found->numbers, by_number);
    return MS_OK;
}

ms_status ms_judge_refusals(const ms_trace *trace, ms_store *store, ms_final_refusals *found,
                            ms_error *err)
{
    return judge_all(trace, store, &(judge){.found = found, .is_folding = true}, err);
}

ms_status ms_find_final_refusals(ms_run *run, const ms_process *process, ms_final_refusals *found,
                                 ms_error *err)
{
    judge self = {.found = found,
                  .has_survived = process->ended != MS_ENDED_KILLED &&
                                  !ms_process_has(process, MS_FLAG_EXIT_FAILED)};
    return process->totals.failures ? judge_all(&process->trace, &run->store, &self, err) : MS_OK;
}

unsigned ms_pool_to_blame(const ms_replay_totals *now, const ms_refusal *refusal)
{
    static const ms_layer layers[] = {MS_LAYER_TENSOR, MS_LAYER_MINDSPORE, MS_LAYER_ATB};
    const ms_pool *refusing = &now->pools[refusal->pool];
    for (size_t i = 0; !refusing->is_sampled && i < MS_COUNT(layers); i++) {
        const ms_pool *above = ms_pool_beside(now->pools, now->pool_count, refusing, layers[i]);
        if (above && above->peak_block &&
            ms_container_of(now->pools, now->pool_count, above) == refusing)
            return (unsigned)(above - now->pools);
    }
    return refusal->pool;
}
