#include "recorder/stacks/capture.h"

#include "recorder/core/dictionary.h"
#include "recorder/output/trace_header.h"
#include "recorder/stacks/inlined.h"
#include "recorder/stacks/interpreter.h"
#include "recorder/stacks/objects.h"
#include "recorder/stacks/source.h"

#include <dlfcn.h>
#include <errno.h>

enum {
    TYPE_DEALLOC = 48,
    SEEN_BITS = 17,
    FIRST_CACHE_BITS = 6,
    WAIT_NS = 200 * 1000,
    MAX_WAITS = 1000
};
enum { UNSEARCHED, READABLE, UNREADABLE };

/* As a step's caller: its position is the hash of all the positions in a stack. */
#define WHOLE_STACK UINT32_MAX

MS_HOT_DATA static ms_interpreter python;
MS_HOT_DATA static _Atomic int support;
MS_HOT_DATA static ms_stack_cache
    *_Atomic only_reader; /* set once the interpreter is shutting down */

/*
 * Stacks are cached by code address, and Python reuses addresses, so generated code could get the
 * lines of freed code. The recorder therefore wraps the destructor of code objects, which works on
 * every release, and clears the caches when one that they may hold is freed.
 */
MS_HOT_DATA static _Atomic uint32_t code_epoch;
static _Atomic uint8_t seen_code[1 << (SEEN_BITS - 3)];
static void (*destroy_code)(void *);

static void on_code_destroyed(void *code)
{
    uint64_t bit = ms_hash_word((uintptr_t)code, SEEN_BITS);
    if (atomic_load_explicit(&seen_code[bit / 8], memory_order_relaxed) & 1U << bit % 8)
        code_epoch++;
    ms_stop_reading_if_finalizing();
    destroy_code(code);
}

MS_COLD bool ms_find_python(void)
{
    if (support == READABLE)
        return true;
    int saved_errno = errno;
    ms_interpreter found;
    ms_python_support result = ms_find_interpreter(&found);
    dlerror(); /* our misses are not the job's */
    if (result == MS_PYTHON_UNKNOWN)
        ms_record_flags(MS_FLAG_UNKNOWN_PYTHON);
    ms_lock();
    if (support != READABLE && result == MS_PYTHON_READABLE) {
        python = found;
        void (*_Atomic * destructor)(void *) = (void *)(python.code_type + TYPE_DEALLOC);
        if (!destroy_code) { /* else a fork came between these lines in another thread */
            destroy_code = *destructor;
            *destructor = on_code_destroyed;
        }
    }
    support = result == MS_PYTHON_READABLE ? READABLE : UNREADABLE;
    ms_unlock(saved_errno);
    return result == MS_PYTHON_READABLE;
}

void ms_note_cached_code(const char *code)
{
    uint64_t bit = ms_hash_word((uintptr_t)code, SEEN_BITS);
    seen_code[bit / 8] |= (uint8_t)(1U << bit % 8);
}

uint32_t ms_code_epoch(void)
{
    return atomic_load_explicit(&code_epoch, memory_order_relaxed);
}

static uint32_t define_frame(ms_python_frame frame)
{
    static char text[MS_TEXT_MAX_BYTES]; /* under the lock */
    ms_note_cached_code(frame.code);
    ms_read_text(&python, frame.file, text, sizeof text);
    ms_count_names_of_code(text);
    uint32_t name = ms_define_text(text, ms_read_text(&python, frame.name, text, sizeof text));
    uint32_t file = ms_define_path(text, ms_read_text(&python, frame.file, text, sizeof text));
    uint32_t known = ms_self->last_id;
    uint32_t frame_id = ms_define(MS_DEFINE_FRAME, (uint64_t[]){file, name, frame.line}, 3);
    if (frame_id > known)
        ms_define_source(frame_id, text, frame.line);
    return frame_id;
}

uint32_t ms_define_line_of(const char *code, uint32_t line)
{
    int saved_errno = ms_lock();
    uint32_t id =
        define_frame((ms_python_frame){code, ms_pointer_at(code, python.layout.code_file),
                                       ms_pointer_at(code, python.layout.code_name), line});
    ms_unlock(saved_errno);
    return id;
}

MS_COLD static uint32_t define_stack(uint32_t caller, const char *raw_frame, ms_budget_group group)
{
    static ms_line_bookmarks marks; /* under the lock */
    static uint32_t marks_epoch;
    ms_python_frame frame;
    int saved_errno = ms_lock_for_evictable();
    uint32_t epoch = code_epoch;
    if (marks_epoch != epoch)
        marks = (ms_line_bookmarks){0};
    marks_epoch = epoch;
    if (!ms_read_frame(&python, raw_frame, &marks, &frame)) {
        ms_unlock(saved_errno);
        return caller;
    }
    uint32_t frame_id = define_frame(frame);
    ms_count_names_as(group);
    uint32_t stack = ms_define_inlined_frames(caller, frame.code, frame.line);
    if (stack != MS_STACK_REFUSED)
        stack = ms_define(MS_DEFINE_STACK, (uint64_t[]){stack, frame_id}, 2);
    ms_unlock(saved_errno);
    return stack;
}

MS_COLD static uint32_t define_native_stack(uint32_t caller, uintptr_t address)
{
    uint32_t frame =
        ms_define_native_frame(address, support == READABLE ? (void *)python.this_thread : NULL);
    if (!frame)
        return caller;
    int saved_errno = ms_lock_for_evictable();
    ms_count_names_as(MS_NAMES_STACKS);
    uint32_t stack = ms_define(MS_DEFINE_STACK, (uint64_t[]){caller, frame}, 2);
    ms_unlock(saved_errno);
    return stack;
}

static void empty_cache(ms_stack_cache *cache, unsigned bits)
{
    memset(cache->known, 0, sizeof cache->known[0] << cache->bits);
    cache->bits = bits;
    cache->misses = 0;
}

MS_INLINE ms_stack_step *ways_of(ms_stack_cache *cache, uint32_t caller, uint64_t position)
{
    return cache->known[ms_hash_word(position + ((uint64_t)caller << 32), cache->bits)];
}

MS_INLINE const ms_stack_step *recall(ms_stack_cache *cache, uint32_t caller, uint64_t position)
{
    const ms_stack_step *ways = ways_of(cache, caller, position);
    for (unsigned way = 0; way < MS_STACK_CACHE_WAYS; way++)
        if (ways[way].position == position && ways[way].caller == caller)
            return &ways[way];
    return NULL;
}

static uint32_t remember(ms_stack_cache *cache, ms_stack_step step)
{
    ms_stack_step *ways = ways_of(cache, step.caller, step.position);
    unsigned way = 0;
    while (way < MS_STACK_CACHE_WAYS && ways[way].position)
        way++;
    ways[way < MS_STACK_CACHE_WAYS ? way : cache->misses++ % MS_STACK_CACHE_WAYS] = step;
    if (cache->misses >> cache->bits && cache->bits < MS_STACK_CACHE_BITS)
        empty_cache(cache, cache->bits + 1);
    return step.stack;
}

/* With no `frame`, the position is a native address and the objects' epoch. */
static uint32_t look_up(ms_stack_cache *cache, uint32_t caller, uint64_t position,
                        const char *frame, ms_budget_group group)
{
    if (caller == MS_STACK_REFUSED)
        return caller;
    const ms_stack_step *known = recall(cache, caller, position);
    if (known)
        return known->stack;
    uint32_t stack =
        frame ? define_stack(caller, frame, group)
              : define_native_stack(caller, position % (UINT64_C(1) << MS_OBJECTS_EPOCH_SHIFT));
    return stack == MS_STACK_REFUSED ? stack
                                     : remember(cache, (ms_stack_step){position, caller, stack});
}

MS_INLINE uint64_t position_of(const char *frame, bool is_310, int position_at)
{
    if (is_310)
        return (uintptr_t)ms_pointer_at(frame, python.layout.frame_code) ^
               (uint64_t)(uint32_t)ms_int_at(frame, position_at) << 44;
    return (uintptr_t)ms_pointer_at(frame, position_at); /* the bytecode lies inside the object */
}

/* Returns how many. */
static uint32_t list_frames(ms_stack_cache *cache)
{
    uint32_t depth = 0;
    for (const char *frame = cache->innermost; frame && depth < MS_STACK_MAX_FRAMES;
         frame = ms_pointer_at(frame, python.layout.frame_previous))
        cache->frames[depth++] = frame;
    return depth;
}

static uint32_t add_frame(ms_stack_cache *cache, uint32_t caller, const char *frame,
                          ms_budget_group group)
{
    return look_up(cache, caller,
                   position_of(frame, python.layout.minor == 10, python.layout.frame_position),
                   frame, group);
}

/* The frame's code object, or its file's name; NULL for a frame that tracebacks leave out. */
static const char *origin_of(const char *frame, bool by_file)
{
    const char *code = ms_code_of_frame(&python, frame);
    return code && by_file ? ms_pointer_at(code, python.layout.code_file) : code;
}

/* Keeps the innermost frame of each function, or of each file. Whether a frame is the user's
 * depends on its file alone, so the line that is blamed stays the same. Returns the new depth. */
static uint32_t drop_repeats(ms_stack_cache *cache, uint32_t depth, bool by_file)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < depth; i++) {
        const char *origin = origin_of(cache->frames[i], by_file);
        uint32_t earlier = 0;
        while (earlier < kept && origin_of(cache->frames[earlier], by_file) != origin)
            earlier++;
        if (origin && earlier == kept)
            cache->frames[kept++] = cache->frames[i];
    }
    return kept;
}

/* The outermost frame of a shortened stack, so that nobody takes it for a whole one. */
static uint32_t define_omission(uint32_t base)
{
    static const char file[] = "<frozen memscope>", name[] = "(repeated callers left out)";
    int saved_errno = ms_lock_for_evictable();
    uint64_t fields[] = {ms_define_text(file, sizeof file - 1),
                         ms_define_text(name, sizeof name - 1), 0};
    uint64_t frame = ms_define(MS_DEFINE_FRAME, fields, MS_COUNT(fields));
    uint32_t stack = ms_define(MS_DEFINE_STACK, (uint64_t[]){base, frame}, 2);
    ms_unlock(saved_errno);
    return stack;
}

static uint32_t add_frames(ms_stack_cache *cache, uint32_t stack, uint32_t depth,
                           ms_budget_group group)
{
    while (depth-- > 0)
        stack = add_frame(cache, stack, cache->frames[depth], group);
    return stack;
}

MS_COLD static uint32_t learn_stack(ms_stack_cache *cache, uint64_t hash)
{
    uint32_t depth = list_frames(cache), whole_depth = 0;
    uint32_t stack = add_frames(cache, cache->base, depth, MS_NAMES_STACKS);
    for (uint32_t i = 0; stack == MS_STACK_REFUSED && i < depth; i++)
        whole_depth += origin_of(cache->frames[i], false) != NULL;
    for (int by_file = 0; stack == MS_STACK_REFUSED; by_file++) {
        depth = drop_repeats(cache, depth, by_file);
        stack = add_frames(cache, depth < whole_depth ? define_omission(cache->base) : cache->base,
                           depth, by_file ? MS_NAMES_UNLIMITED : MS_NAMES_SHORT_STACKS);
    }
    return remember(cache, (ms_stack_step){hash, WHOLE_STACK, stack});
}

MS_INLINE uint64_t add_to_hash(uint64_t hash, uint64_t position)
{
    return ms_hash_word((hash << 32 | hash >> 32) ^ position, 64);
}

/*
 * Quicker than a walk, since no load waits for the one before it. A remembered frame is read only
 * once the frame inside it has been seen to point there.
 */
MS_INLINE bool has_same_callers(const ms_stack_cache *cache, const char *frame, bool is_310)
{
    const int previous_at = python.layout.frame_previous,
              position_at = python.layout.frame_position;
    for (uint32_t i = 0; i < cache->caller_count; i++) {
        const char *remembered = cache->callers[i].frame, *compared = remembered;
        __asm__("" : "+r"(compared)); /* or the compiler would read through `frame` after all */
        if (frame != compared ||
            position_of(remembered, is_310, position_at) != cache->callers[i].position)
            return false;
        frame = ms_pointer_at(remembered, previous_at);
    }
    return !frame;
}

MS_INLINE void walk_callers(ms_stack_cache *cache, const char *frame, bool is_310)
{
    const int previous_at = python.layout.frame_previous,
              position_at = python.layout.frame_position;
    uint64_t hash = 0;
    uint32_t count = 0;
    for (; frame && count + 1 < MS_STACK_MAX_FRAMES; count++) {
        cache->callers[count].frame = frame;
        hash = add_to_hash(hash, cache->callers[count].position =
                                     position_of(frame, is_310, position_at));
        frame = ms_pointer_at(frame, previous_at);
    }
    cache->caller_count = count;
    cache->callers_hash = hash;
    cache->callers_version++;
}

/* One look-up for the whole stack, since each is likely to miss the processor's cache. */
MS_INLINE uint32_t capture(ms_stack_cache *cache, const char *frame, bool is_310)
{
    const char *caller = ms_pointer_at(frame, python.layout.frame_previous);
    cache->innermost = frame;
    if (!has_same_callers(cache, caller, is_310))
        walk_callers(cache, caller, is_310);
    uint64_t hash = add_to_hash(
        add_to_hash(cache->callers_hash, position_of(frame, is_310, python.layout.frame_position)),
        cache->base);
    const ms_stack_step *known = recall(cache, WHOLE_STACK, hash);
    return MS_LIKELY(known) ? known->stack : learn_stack(cache, hash);
}

/* Every call into another library counts: between two operators, all of them have gone cold. */
MS_INLINE const char *readable_thread(const ms_stack_cache *cache, const char *known)
{
    const ms_stack_cache *only = atomic_load_explicit(&only_reader, memory_order_relaxed);
    bool will_be_told =
        atomic_load_explicit(&ms_config.flags, memory_order_relaxed) & MS_FLAG_PYTHON_LAYER;
    if (MS_UNLIKELY(only && only != cache) ||
        (MS_UNLIKELY(only || !will_be_told) && python.is_finalizing()))
        return NULL;
    return known ? known : python.this_thread();
}

MS_INLINE const char *frame_of(const char *thread)
{
    const char *frame = thread ? ms_pointer_at(thread, python.layout.thread_frame) : NULL;
    return frame && python.layout.cframe_frame >= 0
               ? ms_pointer_at(frame, python.layout.cframe_frame)
               : frame;
}

const char *ms_current_frame(const ms_stack_cache *cache, const void *python_thread,
                             const ms_interpreter **interpreter)
{
    *interpreter = &python;
    return atomic_load_explicit(&support, memory_order_acquire) == READABLE
               ? frame_of(readable_thread(cache, python_thread))
               : NULL;
}

MS_HOT uint32_t ms_capture_stack(ms_stack_cache *cache, const void *python_thread)
{
    if (MS_UNLIKELY(atomic_load_explicit(&support, memory_order_acquire) != READABLE) &&
        (support == UNREADABLE || !ms_find_python()))
        return 0;
    const char *frame = frame_of(readable_thread(cache, python_thread));
    if (!frame) {
        cache->innermost = NULL;
        return cache->base;
    }
    if (frame == cache->pinned_frame) {
        cache->innermost = frame;
        return cache->pinned_stack;
    }
    uint32_t epoch = atomic_load_explicit(&code_epoch, memory_order_relaxed) +
                     atomic_load_explicit(&ms_self->id_epoch, memory_order_relaxed);
    if (MS_UNLIKELY(cache->code_epoch != epoch || !cache->bits)) {
        empty_cache(cache, MS_MAX(cache->bits, FIRST_CACHE_BITS));
        cache->code_epoch = epoch;
    }
    return python.layout.minor == 10 ? capture(cache, frame, true) : capture(cache, frame, false);
}

bool ms_has_python(void)
{
    return support == READABLE || ms_config.flags & MS_FLAG_UNKNOWN_PYTHON;
}

bool ms_is_importing(const ms_stack_cache *cache)
{
    uint32_t depth = 0;
    for (const char *frame = cache->innermost; frame && depth++ < MS_STACK_MAX_FRAMES;
         frame = ms_pointer_at(frame, python.layout.frame_previous)) {
        const char *file = origin_of(frame, true);
        if (file && ms_text_is(&python, file, "<frozen importlib._bootstrap>"))
            return true;
    }
    return false;
}

uint32_t ms_capture_mixed_stack(ms_stack_cache *cache, uint32_t python_stack)
{
    uint32_t natives = ms_unwind(cache->natives), pythons = python_stack ? list_frames(cache) : 0,
             stack = cache->base;
    if (!cache->bits)
        empty_cache(cache, FIRST_CACHE_BITS);
    if (pythons)
        ms_locate_frames(&python, cache->frames, pythons, cache->evaluated_at);
    while (natives || pythons) {
        if (natives &&
            (!pythons || cache->natives[natives - 1].stack_at > cache->evaluated_at[pythons - 1])) {
            stack = look_up(cache, stack, cache->natives[--natives].address | ms_objects_epoch(),
                            NULL, MS_NAMES_STACKS);
        } else {
            stack = add_frame(cache, stack, cache->frames[--pythons], MS_NAMES_STACKS);
        }
    }
    return stack == MS_STACK_REFUSED ? python_stack : stack;
}

void ms_stop_reading_other_threads(void)
{
    ms_thread *self = ms_thread_state();
    if (!self)
        return;
    only_reader = &self->stacks;
    int saved_errno = ms_lock();
    const ms_thread *threads = ms_self->threads; /* it only ever grows at the front */
    ms_unlock(saved_errno);
    /* The hooks have no fence. The first sleep gives a `busy` just stored the time to show. */
    bool wait = threads->next != NULL;
    for (unsigned waits = 0; wait && waits < MAX_WAITS; waits++) {
        nanosleep(&(struct timespec){.tv_nsec = WAIT_NS}, NULL);
        wait = false;
        for (const ms_thread *other = threads; other; other = other->next)
            wait |= other->busy;
    }
    errno = saved_errno;
}

void ms_stop_reading_if_finalizing(void)
{
    if (MS_UNLIKELY(python.is_finalizing()) && !only_reader && ms_config.active)
        ms_stop_reading_other_threads();
}
