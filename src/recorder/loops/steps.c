#include "recorder/loops/steps.h"

#include "recorder/core/clock.h"
#include "recorder/core/dictionary.h"
#include "recorder/loops/choice.h"
#include "recorder/loops/known_code.h"
#include "recorder/stacks/capture.h"

#include <errno.h>

_Static_assert((int)MS_LOOP_TRACES == (int)MS_TRACE_SLOTS, "a loop is counted for each trace");

enum {
    STEPS_WORTH_A_TRACE = 5,
    MOST_TICKS_AT_ONCE = 100 * 1000,
    ROUNDS_THAT_REPEAT = 4,
    LOCK_ATTEMPTS = 1000,
    MOST_SKIPPED = 256,
    /* The listener takes most of a microsecond, which is too much for each of very short steps. */
    ALWAYS_HEARD_STEPS = 1024,
    NEWS_INTERVAL_NS = 100 * 1000,
    NO_NUMBER = UINT16_MAX,
};

typedef struct {
    ms_thread *thread;
    ms_loop_thread *state;
    const ms_interpreter *python;
    const ms_seen_frame *innermost;
    ms_step_writer *write;
    uint32_t traces;
} visit;

static void (*_Atomic iteration_listener)(bool is_chosen);

void ms_hear_iterations(void (*listener)(bool is_chosen))
{
    iteration_listener = listener;
}

static bool calls_users_code(const visit *self, const ms_open_loop *open)
{
    return self->innermost->users_depth > open->depth;
}

static bool is_users(const visit *self, const ms_open_loop *open)
{
    return self->innermost->users_depth >= open->depth;
}

/* A loop that belongs to one call ends with it, however long the job runs. */
static ms_loop_scope scope_of(const visit *self, const ms_open_loop *open)
{
    const ms_seen_frame *frame = &self->state->frames[open->depth];
    if (open->is_thread)
        return MS_SCOPE_THREAD;
    if (!is_users(self, open))
        return frame->users_depth < 0 ? MS_SCOPE_JOB : MS_SCOPE_LIBRARY_CALL;
    const char *name = ms_pointer_at(frame->code, self->python->layout.code_name);
    return frame->traits & MS_CODE_IS_USERS && !(frame->traits & MS_CODE_IS_START) &&
                   !ms_text_is(self->python, name, "main")
               ? MS_SCOPE_CALL
               : MS_SCOPE_JOB;
}

/* Returns NO_NUMBER if the table is full. */
MS_COLD static uint16_t number_loop(const visit *self, const ms_open_loop *open, ms_loop_kind kind)
{
    const ms_seen_frame *seen = &self->state->frames[open->depth];
    ms_loop_range range = open->is_thread ? (ms_loop_range){0} : open->loop.range;
    /* A `while` jumps from the line of its condition to that of its body, a `for` the other way. */
    uint32_t first = ms_line_of(self->python, seen->code, range.first),
             last = ms_line_of(self->python, seen->code, range.last);
    uint32_t head = MS_MIN(first, last), frame = ms_define_line_of(seen->code, head);
    ms_loop_table *table = &ms_self->loops;
    for (uint16_t number = 1; number <= table->count; number++)
        if (table->loops[number].frame == frame && table->loops[number].kind == kind &&
            table->loops[number].first == range.first)
            return number;
    if (!frame || table->count == MS_MAX_LOOP_NUMBER)
        return NO_NUMBER;
    uint32_t lines = ms_last_line_in(self->python, seen->code, range.first, range.last) - head + 1;
    const char *name = ms_pointer_at(seen->code, self->python->layout.code_name);
    bool is_comprehension = lines == 1 || ms_text_is(self->python, name, "<listcomp>") ||
                            ms_text_is(self->python, name, "<dictcomp>") ||
                            ms_text_is(self->python, name, "<genexpr>");
    ms_counted_loop *loop = &table->loops[++table->count];
    loop->frame = frame;
    loop->first = range.first;
    loop->kind = kind;
    loop->only_fills =
        !open->is_thread && (is_comprehension || (lines == 2 && !calls_users_code(self, open)));
    uint64_t fields[] = {table->count, kind, scope_of(self, open), frame};
    int saved_errno = ms_lock();
    ms_define(MS_DEFINE_LOOP, fields, MS_COUNT(fields));
    ms_unlock(saved_errno);
    return table->count;
}

/* 0 if it has none. The cache of code remembers it for the next time that the loop is entered. */
static uint16_t number_of(const visit *self, ms_open_loop *open, ms_loop_kind kind)
{
    if (MS_UNLIKELY(!open->loop.numbers[kind])) {
        open->loop.numbers[kind] = number_loop(self, open, kind);
        ms_code_cache *cache = &self->state->known;
        const ms_known_code *code =
            ms_know_code(cache, self->python, self->state->frames[open->depth].code);
        for (ms_known_loop *loop = &cache->loops[code->first_loop];
             loop < &cache->loops[code->first_loop + code->loop_count]; loop++)
            if (loop->range.first == open->loop.range.first)
                *loop = open->loop;
    }
    uint16_t number = open->loop.numbers[kind] == NO_NUMBER ? 0 : open->loop.numbers[kind];
    if (number && self->innermost->traits & MS_CODE_BUILDS)
        ms_self->loops.loops[number].only_fills = true;
    return number;
}

/* A brief loop in a helper process is no reason to give that process a trace. */
static void make_step(const visit *self, ms_trace_slot slot, uint16_t number)
{
    ms_loop_count *count = &ms_self->loops.loops[number].counts[slot];
    count->steps++;
    if (ms_self->files[slot].state == MS_FILE_UNOPENED && count->steps < STEPS_WORTH_A_TRACE)
        return;
    for (; count->written < count->steps; count->written++)
        self->write(self->thread, 1U << slot,
                    (ms_event){.kind = MS_EVENT_STEP, .fields = {ms_loop_step_key(number)}});
    ms_reconsider_loop(slot, number);
    /* Until one is chosen, any loop that repeats may be the main one. */
    uint16_t chosen = ms_self->loops.choices[slot].chosen;
    void (*listener)(bool) = iteration_listener;
    if (!listener ||
        !(chosen ? number == chosen : count->steps > 1 && count->steps < MS_ENOUGH_STEPS) ||
        (count->steps > ALWAYS_HEARD_STEPS && self->thread->time_ns < self->state->next_news_ns))
        return;
    self->state->next_news_ns = self->thread->time_ns + NEWS_INTERVAL_NS;
    listener(chosen);
}

static void measure_iteration(ms_loop_count *count, const ms_loop_thread *state,
                              const ms_open_loop *open)
{
    if (open->samples == UINT64_MAX)
        return; /* it is the first since the loop was entered */
    double samples = (double)(state->samples - open->samples);
    count->measured++;
    count->with_sure_block += state->sure_blocks != open->sure_blocks;
    count->samples += samples;
    count->squared_samples += samples * samples;
}

static void count_iterations(const visit *self, ms_open_loop *open, const ms_open_loop *end,
                             ms_loop_kind kind, uint64_t work)
{
    for (uint16_t outer = 0; open < end; open++) {
        uint16_t number = number_of(self, open, kind);
        bool is_due = open->due & 1U << kind;
        open->due &= (uint8_t)~(1U << kind);
        for (ms_trace_slot slot = 0; number && slot < MS_TRACE_SLOTS; slot++) {
            if (!(self->traces & 1U << slot))
                continue;
            ms_add_loop_work(slot, number, work);
            ms_loop_count *count = &ms_self->loops.loops[number].counts[slot];
            count->hides_rounds |= open->hides_rounds;
            if (!is_due)
                continue;
            count->outer = outer;
            if (kind == MS_LOOP_ALLOCATES)
                measure_iteration(count, self->state, open);
            make_step(self, slot, number);
        }
        if (is_due && kind == MS_LOOP_ALLOCATES) {
            open->samples = self->state->samples;
            open->sure_blocks = self->state->sure_blocks;
        }
        outer = number;
    }
}

static void count_time(const visit *self, ms_open_loop *open, ms_loop_kind kind, uint64_t work,
                       uint64_t now_ns)
{
    uint64_t period_ns = ms_loop_period_ns(kind);
    uint16_t number = number_of(self, open, kind);
    for (ms_trace_slot slot = 0; number && slot < MS_TRACE_SLOTS; slot++) {
        if (!(self->traces & 1U << slot) ||
            !ms_needs_time(slot, number_of(self, open, MS_LOOP_ALLOCATES), kind))
            continue;
        ms_loop_count *count = &ms_self->loops.loops[number].counts[slot];
        ms_add_loop_work(slot, number, work);
        if (!count->next_tick_ns || (open->is_new && count->next_tick_ns + period_ns < now_ns))
            count->next_tick_ns = now_ns + period_ns; /* it has not been running meanwhile */
        for (unsigned i = 0; count->next_tick_ns <= now_ns && i < MOST_TICKS_AT_ONCE; i++) {
            count->next_tick_ns += period_ns;
            make_step(self, slot, number);
        }
    }
}

/* The outermost that is seen to repeat, or else the innermost. NULL if there is no loop. */
static ms_open_loop *loop_to_time(ms_open_loop *first, ms_open_loop *end)
{
    first += first < end && first->is_thread;
    while (first + 1 < end && first->rounds < ROUNDS_THAT_REPEAT)
        first++;
    return first < end ? first : NULL;
}

/* A thread that gives up keeps its steps due, so it never waits for long in the job's malloc. */
static bool try_lock(void)
{
    for (unsigned i = 0; i < LOCK_ATTEMPTS; i++)
        if (!atomic_load_explicit(&ms_self->loops.is_busy, memory_order_relaxed) &&
            !atomic_exchange_explicit(&ms_self->loops.is_busy, true, memory_order_acquire))
            return true;
    return false;
}

static void unlock(void)
{
    atomic_store_explicit(&ms_self->loops.is_busy, false, memory_order_release);
}

/* A pool's worker has its parent's pace and writes no steps, but searches by its own tasks. */
static void note_childs_task(ms_open_loop *first, const ms_open_loop *end)
{
    first += first < end && first->is_thread;
    void (*listener)(bool) = iteration_listener;
    if (first == end || !(first->due & 1U << MS_LOOP_ALLOCATES) || !listener)
        return;
    first->due &= (uint8_t)~(1U << MS_LOOP_ALLOCATES);
    listener(true);
}

/*
 * None, unless every trace has chosen a loop further out whose iterations allocate very often. Its
 * step can then come 1/32 of an iteration late.
 */
static uint32_t sightings_to_skip(const visit *self, const ms_open_loop *first,
                                  const ms_open_loop *end)
{
    enum { MANY_SAMPLES = 1024, SKIPPED_SHARE = 32 };
    uint32_t traces = self->traces;
    double skipped = MOST_SKIPPED;
    for (const ms_open_loop *open = first; open + 1 < end; open++) {
        uint16_t number = open->loop.numbers[MS_LOOP_ALLOCATES];
        for (ms_trace_slot slot = 0; number && slot < MS_TRACE_SLOTS; slot++) {
            if (ms_self->loops.choices[slot].chosen != number)
                continue;
            const ms_loop_count *count = &ms_self->loops.loops[number].counts[slot];
            if (count->samples > MANY_SAMPLES * (double)count->measured) {
                traces &= ~(1U << slot);
                skipped = MS_MIN(skipped, count->samples / (double)count->measured / SKIPPED_SHARE);
            }
        }
    }
    return traces ? 0 : (uint32_t)skipped;
}

static bool is_in_chosen_loop(ms_trace_slot slot, const ms_open_loop *open, const ms_open_loop *end)
{
    uint16_t chosen = ms_self->loops.choices[slot].chosen;
    ms_loop_kind kind = ms_self->loops.loops[chosen].kind;
    while (open < end && open->loop.numbers[kind] != chosen)
        open++;
    return chosen && open < end;
}

/* Only the user's loops count here. */
static void count_allocation(visit *self, ms_open_loop *first, ms_open_loop *end,
                             const ms_loop_sighting *sighting)
{
    enum { LARGE_BYTES = 1 << 20 };
    ms_loop_thread *state = self->state;
    self->traces &= ~atomic_load_explicit(&ms_self->loops.has_calls, memory_order_relaxed);
    state->may_skip = 0;
    if (!self->traces || self->innermost->users_depth < 0)
        return;
    if (self->innermost->traits & MS_CODE_IS_CHILD) {
        note_childs_task(first, end);
        return;
    }
    while (end > first && !is_users(self, end - 1))
        end--;
    state->uncounted_bytes += sighting->size_bytes;
    /* Tensors come too often to read the clock for each, and the last event's time will do. */
    bool is_due = sighting->is_sample || self->thread->time_ns >= state->next_tick_ns ||
                  state->uncounted_bytes >= LARGE_BYTES;
    for (const ms_open_loop *open = first; open < end; open++)
        is_due |= open->due & 1U << MS_LOOP_ALLOCATES;
    if (is_due && try_lock()) {
        uint64_t now_ns = ms_block_time(self->thread, !sighting->is_sample);
        for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
            if (self->traces & 1U << slot && !is_in_chosen_loop(slot, first, end))
                ms_note_later_bytes(slot, state->uncounted_bytes);
        count_iterations(self, first, end, MS_LOOP_ALLOCATES, state->uncounted_bytes);
        ms_open_loop *timed = loop_to_time(first, end);
        if (timed) {
            count_time(self, timed, MS_LOOP_TICKS, state->uncounted_bytes, now_ns);
            count_time(self, timed, MS_LOOP_SECONDS, state->uncounted_bytes, now_ns);
            timed->is_new = false;
        }
        state->uncounted_bytes = 0;
        state->may_skip = sightings_to_skip(self, first, end);
        state->next_tick_ns = now_ns + ms_loop_period_ns(MS_LOOP_TICKS) / 4;
        unlock();
    }
    state->samples++;
    state->sure_blocks += sighting->is_sure;
}

void ms_sight_loops(ms_thread *self, ms_loop_sighting sighting, ms_step_writer *write)
{
    ms_loop_thread *state = &self->loops;
    visit here = {.thread = self, .state = state, .write = write};
    if (self->muted || self->context.is_autograd || !(here.traces = ms_traces_without_marks()))
        return;
    const char *frame = ms_current_frame(&self->stacks, self->context.python_thread, &here.python);
    if (state->tid != self->tid) { /* the state was another thread's */
        state->tid = self->tid;
        state->depth = state->loop_count = 0;
    }
    if (!frame || !ms_follow_iterations(state, here.python, frame, &sighting))
        return;
    here.innermost = &state->frames[state->depth - 1];
    if (here.innermost->traits & MS_CODE_IS_LOADER)
        return;
    ms_open_loop *first = state->loops, *end = first + state->loop_count;
    while (first < end && first->depth < here.innermost->start)
        first++;
    int saved_errno = errno;
    if (sighting.kind == MS_LOOP_ALLOCATES) {
        count_allocation(&here, first, end, &sighting);
    } else if (first < end && try_lock()) {
        /* Like an optimizer's step, a backward pass marks a batch, whatever loops lie around. */
        count_iterations(&here, sighting.kind == MS_LOOP_TRAINS ? end - 1 : first, end,
                         sighting.kind, 1);
        unlock();
    }
    errno = saved_errno;
}

void ms_forget_loops(ms_trace_slot slot)
{
    ms_loop_table *table = &ms_self->loops;
    ms_self->marked_traces &= ~(1U << slot);
    table->has_calls &= ~(1U << slot);
    table->choices[slot] = (ms_loop_choice){0};
    for (uint16_t number = 1; number <= table->count; number++)
        table->loops[number].counts[slot] = (ms_loop_count){0};
}
