#include "recorder/loops/iterations.h"

#include "recorder/loops/known_code.h"

enum { ALL_KINDS = (1 << MS_LOOP_KINDS) - 1, LARGE_BLOCK_BYTES = 1024, PAGE_BYTES = 4096 };

typedef struct {
    const char *frame, *code;
} live_frame;

/* The outermost frames, in a ring whose last entry is the outermost of all. */
typedef struct {
    live_frame ring[MS_MAX_SEEN_FRAMES];
    uint32_t count, depth;
} live_stack;

static void read_stack(live_stack *stack, const ms_interpreter *python, const char *frame)
{
    stack->count = 0;
    for (; frame; frame = ms_pointer_at(frame, python->layout.frame_previous)) {
        const char *code = ms_code_of_frame(python, frame);
        if (code)
            stack->ring[stack->count++ % MS_MAX_SEEN_FRAMES] = (live_frame){frame, code};
    }
    stack->depth = MS_MIN(stack->count, (uint32_t)MS_MAX_SEEN_FRAMES);
}

static live_frame frame_at(const live_stack *stack, uint32_t depth)
{
    return stack->ring[(stack->count - 1 - depth) % MS_MAX_SEEN_FRAMES];
}

/* Of the frame's slots, from its first local variable up to this offset. */
static uint64_t slots_hash_of(const ms_seen_frame *seen, const ms_interpreter *python,
                              uint32_t end_bytes)
{
    uint64_t hash = 0;
    for (int at = python->layout.frame_locals; at < (int)end_bytes; at += 8)
        hash = hash * 31 + (uintptr_t)ms_pointer_at(seen->frame, at);
    return hash;
}

/*
 * A frame's variables and arguments cannot change while it waits for a call. So if they differ at
 * the same instruction, this is another call. From 3.11 they end where the callee's frame begins,
 * and less than a page between two mapped addresses is mapped. They are never dereferenced.
 */
static void hash_slots(ms_seen_frame *seen, const ms_interpreter *python, const live_stack *stack,
                       uint32_t depth)
{
    const ms_python_layout *layout = &python->layout;
    seen->frame = frame_at(stack, depth).frame;
    seen->slot_bytes = 0;
    if (!seen->is_in_loop || layout->minor == 10 || depth + 1 == stack->depth)
        return;
    const char *frame = seen->frame, *callee = frame_at(stack, depth + 1).frame;
    uintptr_t bytes = (uintptr_t)callee - (uintptr_t)frame;
    if (bytes > PAGE_BYTES || frame[layout->frame_owner] || callee[layout->frame_owner])
        return; /* a generator's frame lies elsewhere */
    seen->slot_bytes = (uint32_t)bytes;
    seen->slots_hash = slots_hash_of(seen, python, seen->slot_bytes);
}

static bool contains(ms_loop_range range, int32_t index)
{
    return range.first <= index && index <= range.last;
}

static ms_open_loop *innermost_loop(ms_loop_thread *self)
{
    return self->loop_count ? &self->loops[self->loop_count - 1] : NULL;
}

static void open_loop(ms_loop_thread *self, ms_known_loop loop, uint32_t depth, bool is_thread)
{
    if (self->loop_count < MS_MAX_OPEN_LOOPS)
        self->loops[self->loop_count++] = (ms_open_loop){.loop = loop,
                                                         .depth = (uint16_t)depth,
                                                         .due = ALL_KINDS,
                                                         .is_new = true,
                                                         .is_thread = is_thread,
                                                         .samples = UINT64_MAX};
}

static void hash_stack(ms_seen_frame *seen, const ms_seen_frame *caller)
{
    seen->stack_hash = ms_hash_word(
        (caller ? caller->stack_hash * 31 : 0) + (uintptr_t)seen->code + (uint64_t)seen->index, 64);
}

/* Note the frame at `depth`, and open those of its loops that are not open yet. */
static void enter_frame(ms_loop_thread *self, const ms_interpreter *python, const live_stack *stack,
                        uint32_t depth)
{
    live_frame live = frame_at(stack, depth);
    const ms_known_code *known = ms_know_code(&self->known, python, live.code);
    const ms_seen_frame *caller = depth ? &self->frames[depth - 1] : NULL;
    bool is_start = !caller || known->traits & MS_CODE_IS_START;
    ms_seen_frame *seen = &self->frames[depth];
    *seen = (ms_seen_frame){.code = live.code,
                            .index = ms_instruction_of(python, live.frame, live.code),
                            .start = is_start ? (uint16_t)depth : caller->start,
                            .users_depth = (int16_t)(known->traits & MS_CODE_IS_USERS ? (int)depth
                                                     : is_start ? -1
                                                                : caller->users_depth),
                            .traits = known->traits};
    hash_stack(seen, caller);
    if (caller)
        seen->traits |= caller->traits & (MS_CODE_IS_CHILD | MS_CODE_IS_LOADER | MS_CODE_BUILDS);
    else if (!self->loop_count && !(known->traits & MS_CODE_IS_START))
        open_loop(self, (ms_known_loop){.range = {-1, INT32_MAX}}, 0, true);
    const ms_known_loop *loop = &self->known.loops[known->first_loop];
    for (const ms_known_loop *end = loop + known->loop_count; loop < end; loop++) {
        if (!contains(loop->range, seen->index))
            continue;
        const ms_open_loop *last = innermost_loop(self);
        if (!last || last->depth < depth || last->loop.range.first < loop->range.first)
            open_loop(self, *loop, depth, false);
        seen->is_in_loop = true;
    }
    hash_slots(seen, python, stack, depth);
}

/*
 * The code has gone back, so the innermost loop that is still open has come round. If the function
 * that went back has none, it has been called again from a loop further out.
 */
static void come_round(ms_loop_thread *self, uint32_t depth)
{
    ms_open_loop *loop = innermost_loop(self);
    if (loop && loop->depth >= self->frames[depth].start) {
        loop->due = ALL_KINDS;
        loop->rounds = (uint8_t)MS_MIN(loop->rounds + 1, UINT8_MAX);
        loop->most_repeats = MS_MAX(loop->most_repeats, loop->repeats);
        loop->repeats = 0;
        loop->is_unchecked = true;
    }
}

/* Unknown for a loop that has come round many times without their help, which saves the time. */
static ms_loop_variables read_variables(const ms_loop_thread *self, const ms_interpreter *python,
                                        const ms_open_loop *open)
{
    if (!open || open->is_thread || (open->rounds == UINT8_MAX && !open->needs_variables))
        return (ms_loop_variables){0};
    const ms_seen_frame *seen = &self->frames[open->depth];
    if (!seen->is_in_loop) /* other code has the address now, and `frame` may have been freed */
        return (ms_loop_variables){0};
    const ms_python_layout *layout = &python->layout;
    int locals_end = layout->frame_locals + 8 * ms_int_at(seen->code, layout->code_locals);
    return (ms_loop_variables){
        true, slots_hash_of(seen, python, (uint32_t)locals_end),
        seen->traits & MS_CODE_IS_START ? ms_version_of_globals(python, seen->frame) : 0};
}

/* The thread is at another stack, or at the same in another iteration. */
static void begin_visit(ms_loop_thread *self, const ms_interpreter *python)
{
    ms_open_loop *open = innermost_loop(self);
    self->first_bytes = self->opening_bytes = 0;
    self->has_equal_blocks = false;
    self->variables = read_variables(self, python, open);
    if (!open || !self->variables.is_known || !open->is_unchecked)
        return;
    uint64_t now = self->variables.locals_hash + self->variables.globals_version + 1;
    open->is_blind |= now == open->at_round;
    open->at_round = now;
    open->is_unchecked = false;
}

/* During a single call, a callback or another thread can change a script's globals too. */
static bool trusts_globals(const ms_loop_thread *self, const ms_interpreter *python,
                           const ms_open_loop *open, bool is_repeat)
{
    return self->frames[self->depth - 1].users_depth <= open->depth &&
           (is_repeat || ms_is_only_python_thread(python));
}

/* Far more equal blocks than usual are unseen iterations, unless the variables would show those. */
static void count_repeat(ms_loop_thread *self, const ms_interpreter *python, ms_open_loop *open)
{
    enum { FEW_REPEATS = 32, REPEAT_FACTOR = 8 };
    self->has_equal_blocks = open->needs_variables = true;
    if (!self->variables.is_known)
        self->variables = read_variables(self, python, open);
    if (++open->repeats <= FEW_REPEATS + REPEAT_FACTOR * open->most_repeats || !open->rounds)
        return;
    open->hides_rounds |=
        open->is_blind || !self->variables.is_known ||
        (self->variables.globals_version && !trusts_globals(self, python, open, true));
}

/*
 * One operator may allocate several blocks, so an equal stack alone does not show an iteration. New
 * variables do, and so does an equal large block in a loop that allocates nowhere else.
 */
static void follow_equal_stack(ms_loop_thread *self, const ms_interpreter *python,
                               const ms_loop_sighting *sighting)
{
    ms_open_loop *open = innermost_loop(self);
    if (sighting->kind != MS_LOOP_ALLOCATES || !open)
        return;
    uint64_t size_bytes = sighting->size_bytes, first_bytes = self->first_bytes;
    bool is_repeat = size_bytes == first_bytes || size_bytes == self->opening_bytes;
    ms_loop_variables then = self->variables, now = read_variables(self, python, open);
    bool is_new =
        then.is_known && now.is_known &&
        (now.locals_hash != then.locals_hash || (now.globals_version != then.globals_version &&
                                                 trusts_globals(self, python, open, is_repeat)));
    if (is_new) {
        open->needs_variables = true;
        /* Those blocks may have been iterations in which no variable changed. */
        open->hides_rounds |= self->has_equal_blocks && open->had_equal_blocks;
        open->had_equal_blocks = self->has_equal_blocks;
    }
    if (is_new || (size_bytes == first_bytes && sighting->is_sure && !open->has_two_sites)) {
        come_round(self, self->depth - 1);
        begin_visit(self, python);
        self->first_bytes = size_bytes == first_bytes ? first_bytes : 0;
    } else if (size_bytes == (first_bytes ? first_bytes : self->opening_bytes)) {
        count_repeat(self, python, open);
    }
}

static void note_sighting(ms_loop_thread *self, const ms_loop_sighting *sighting)
{
    bool is_block = sighting->kind == MS_LOOP_ALLOCATES && sighting->is_sure;
    if (is_block && !self->opening_bytes)
        self->opening_bytes = sighting->size_bytes;
    if (is_block && !self->first_bytes && sighting->size_bytes >= LARGE_BLOCK_BYTES) {
        self->first_bytes = sighting->size_bytes;
        self->has_equal_blocks = false; /* the small ones before it were one operator's */
    }
    self->was_sure = sighting->is_sure;
    if (sighting->kind == MS_LOOP_ALLOCATES)
        return;
    uint64_t stack_hash = self->frames[self->depth - 1].stack_hash;
    if (self->last_stacks[sighting->kind] == stack_hash) /* a call is seen only once */
        come_round(self, self->depth - 1);
    self->last_stacks[sighting->kind] = stack_hash;
}

static bool follow_stack(ms_loop_thread *self, const ms_interpreter *python, const char *frame,
                         const ms_loop_sighting *sighting)
{
    live_stack stack;
    read_stack(&stack, python, frame);
    if (!stack.depth)
        return false;
    uint32_t depth = 0;
    int32_t index = 0;
    bool has_same_code = false, has_gone_back = false;
    for (; depth < MS_MIN(stack.depth, self->depth); depth++) {
        live_frame live = frame_at(&stack, depth);
        ms_seen_frame *seen = &self->frames[depth];
        if (live.code != seen->code)
            break;
        index = ms_instruction_of(python, live.frame, live.code);
        if (index == seen->index && !seen->is_in_loop)
            continue;
        ms_seen_frame before = *seen;
        if (index == seen->index)
            hash_slots(seen, python, &stack, depth);
        has_gone_back =
            index < seen->index || (seen->slot_bytes && seen->slot_bytes == before.slot_bytes &&
                                    seen->slots_hash != before.slots_hash);
        if ((has_same_code = has_gone_back || index != seen->index))
            break;
    }
    if (depth == stack.depth && depth == self->depth) {
        follow_equal_stack(self, python, sighting);
        note_sighting(self, sighting);
        return true;
    }
    for (; self->loop_count; self->loop_count--) {
        const ms_open_loop *last = &self->loops[self->loop_count - 1];
        if (last->depth < depth ||
            (last->depth == depth && has_same_code && contains(last->loop.range, index)))
            break;
    }
    if (has_gone_back)
        come_round(self, depth);
    for (uint32_t i = 0; self->was_sure && sighting->is_sure && i < self->loop_count; i++)
        self->loops[i].has_two_sites = true;
    for (; depth < stack.depth; depth++)
        enter_frame(self, python, &stack, depth);
    self->depth = stack.depth;
    begin_visit(self, python);
    note_sighting(self, sighting);
    return true;
}

/* True if the innermost frame has gone round one loop many times, and that has none inside it. */
static bool is_in_long_loop(ms_loop_thread *self, const ms_interpreter *python)
{
    const ms_open_loop *open = innermost_loop(self);
    if (!open || open->rounds < UINT8_MAX || open->is_thread || open->depth + 1U != self->depth ||
        self->depth == MS_MAX_SEEN_FRAMES)
        return false;
    const ms_known_code *known = ms_know_code(&self->known, python, self->frames[open->depth].code);
    const ms_known_loop *loop = &self->known.loops[known->first_loop];
    for (const ms_known_loop *end = loop + known->loop_count; loop < end; loop++)
        if (loop->range.first > open->loop.range.first &&
            contains(open->loop.range, loop->range.first))
            return false;
    return true;
}

/* The callers must be known to lie where they were last seen, since this reads their frames. */
static bool is_same_call(const ms_loop_thread *self, const ms_interpreter *python)
{
    for (uint32_t i = 0; i + 1 < self->loop_count; i++) {
        const ms_seen_frame *seen = &self->frames[self->loops[i].depth];
        if (seen->slot_bytes && slots_hash_of(seen, python, seen->slot_bytes) != seen->slots_hash)
            return false;
    }
    return true;
}

/* What follow_stack would do, without a walk. False, with nothing changed, if it takes one. */
static bool follow_long_loop(ms_loop_thread *self, const ms_interpreter *python, const char *frame,
                             const ms_loop_sighting *sighting)
{
    uint32_t depth = self->depth - 1;
    ms_seen_frame *seen = &self->frames[depth];
    const char *code = ms_code_of_frame(python, frame);
    if (frame != seen->frame || !code || code != seen->code || !is_same_call(self, python))
        return false;
    const ms_open_loop *open = &self->loops[self->loop_count - 1];
    int32_t index = ms_instruction_of(python, frame, code);
    if (!contains(open->loop.range, index) || (index != seen->index && !open->has_two_sites))
        return false;
    if (index < seen->index)
        come_round(self, depth);
    if (index == seen->index) {
        follow_equal_stack(self, python, sighting);
    } else {
        seen->index = index;
        hash_stack(seen, depth ? seen - 1 : NULL);
        begin_visit(self, python);
    }
    note_sighting(self, sighting);
    return true;
}

bool ms_follow_iterations(ms_loop_thread *self, const ms_interpreter *python, const char *frame,
                          const ms_loop_sighting *sighting)
{
    if (self->callers && self->loop_count && sighting->callers == self->callers &&
        follow_long_loop(self, python, frame, sighting))
        return true;
    bool has_frames = follow_stack(self, python, frame, sighting);
    self->callers =
        has_frames && sighting->callers && is_in_long_loop(self, python) ? sighting->callers : 0;
    return has_frames;
}
