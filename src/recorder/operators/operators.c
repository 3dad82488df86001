#include "recorder/operators/operators.h"

#include "recorder/core/backward.h"
#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/core/marks.h"
#include "recorder/core/schedule.h"
#include "recorder/operators/accesses.h"
#include "recorder/operators/dispatcher.h"
#include "recorder/operators/inner_calls.h"
#include "recorder/operators/torch_abi.h"
#include "recorder/output/trace_header.h"
#include "recorder/watch/watch.h"

/* How many of the latest autograd nodes can still be traced to their forward line. */
enum { NODE_RING = 1 << 18 };

/* Its slot follows from its number, so the rest of its identity fits beside its stack. */
static uint32_t node_check(uint64_t number, uint64_t thread)
{
    return (uint32_t)(number / NODE_RING << 16 ^ thread);
}

static _Atomic uint64_t *node_slot(uint64_t number, uint64_t thread)
{
    if (MS_UNLIKELY(!ms_self->nodes)) {
        int saved_errno = ms_lock();
        if (!ms_self->nodes)
            ms_self->nodes = ms_pages(NODE_RING * sizeof(uint64_t));
        ms_unlock(saved_errno);
    }
    return ms_self->nodes ? &ms_self->nodes[(number + ms_hash_word(thread, 32)) % NODE_RING] : NULL;
}

static uint32_t stack_of_node(uint64_t number, uint64_t thread)
{
    _Atomic uint64_t *slot = node_slot(number, thread);
    uint64_t entry = slot ? atomic_load_explicit(slot, memory_order_relaxed) : 0;
    return entry >> 32 == node_check(number, thread) ? (uint32_t)entry : 0;
}

/* Nodes that an inner operator has claimed stay its own. */
static void claim_nodes(uint64_t first, uint64_t end, uint32_t stack)
{
    uint64_t thread = first < end ? ms_torch.thread_number() : 0;
    for (uint64_t number = first; number < end; number++) {
        _Atomic uint64_t *slot = node_slot(number, thread);
        if (slot && !stack_of_node(number, thread))
            atomic_store_explicit(slot, (uint64_t)node_check(number, thread) << 32 | stack,
                                  memory_order_relaxed);
    }
}

/* By words, since each operator needs it. The last word overlaps the one before. */
MS_INLINE uint64_t hash_name(uint64_t hash, const char *name, size_t length)
{
    uint64_t word = 0;
    hash = ms_hash_more(hash, length);
    if (length < sizeof word) {
        for (size_t at = 0; at < length; at++)
            word = word << 8 | (uint8_t)name[at];
        return ms_hash_more(hash, word);
    }
    for (size_t at = 0; at < length; at += sizeof word) {
        memcpy(&word, name + MS_MIN(at, length - sizeof word), sizeof word);
        hash = ms_hash_more(hash, word);
    }
    return hash;
}

/* An `alias` takes the place of the call's name, and has an entry of its own. */
static const ms_known_definition *identify_as(ms_thread *self, const char *call, const char *alias)
{
    const char *name = alias ? alias : ms_torch.name(call),
               *overload = ms_torch.overload ? ms_torch.overload(call) : "";
    size_t name_length = strlen(name), overload_length = strlen(overload);
    uint64_t hash =
        hash_name(hash_name(alias != NULL, name, name_length), overload, overload_length);
    ms_known_definition *known = &self->operators.names[hash >> (64 - MS_OP_CACHE_BITS)];
    if (MS_UNLIKELY(known->hash != hash)) {
        *known = (ms_known_definition){
            .hash = hash, .traits = ms_traits_of(name, overload), .kernels = ms_kernels_of(call)};
        known->traits.flags |= ms_torch.overload ? 0 : MS_OP_MAY_TAKE_OUT;
        int saved_errno = ms_lock();
        ms_count_names_as(MS_NAMES_OPERATORS);
        uint64_t texts[] = {ms_define_text(name, name_length),
                            overload_length ? ms_define_text(overload, overload_length) : 0};
        known->id = ms_define(MS_DEFINE_OPERATOR, texts, 2);
        ms_unlock(saved_errno);
    }
    return known;
}

static const ms_known_definition *identify(ms_thread *self, const char *call)
{
    return identify_as(self, call, NULL);
}

static ms_op_level *innermost(ms_thread *self)
{
    return self->operators.depth ? &self->operators.levels[self->operators.depth - 1] : NULL;
}

static ms_op_level *push(ms_thread *self, const char *call, ms_op_traits traits)
{
    ms_op_thread *thread = &self->operators;
    uint8_t inner_depth = thread->depth ? innermost(self)->inner_depth : MS_ABOVE_MODE;
    ms_op_level *level = &thread->levels[thread->depth++];
    *level = (ms_op_level){.call = call,
                           .outer = self->context.setting,
                           .traits = traits,
                           .inner_depth = inner_depth,
                           .traces = (uint8_t)ms_traces_wanting(MS_EXTRA_LAUNCH),
                           .first_input = thread->input_count};
    return level;
}

static bool is_hidden(ms_thread *self)
{
    return self->operators.depth && innermost(self)->hides_inner;
}

static bool may_want_hidden_calls(ms_thread *self)
{
    return ms_traces_wanting(MS_EXTRA_DISPATCHED) ? innermost(self)->inner_depth != MS_BELOW_MODE
                                                  : ms_traces_with_spec() != 0;
}

static bool is_wanted_though_hidden(ms_thread *self, const char *call)
{
    return may_want_hidden_calls(self) &&
           (ms_traces_wanting(MS_EXTRA_DISPATCHED) || ms_watch_names(self, call));
}

/* True if the next call is hidden, and unwanted whatever it is. */
static bool is_next_call_ignored(void)
{
    ms_thread *self = ms_this_thread;
    return self && self->epoch == atomic_load_explicit(&ms_self->epoch, memory_order_relaxed) &&
           is_hidden(self) && !may_want_hidden_calls(self);
}

/* Most calls are inside another operator, and must cost next to nothing. */
static ms_thread *enter_for_start(const char *call, bool may_be_operator)
{
    ms_thread *self =
        ms_traces_wanting(MS_EXTRA_LAUNCH) || ms_is_watching() ? ms_thread_state() : NULL;
    if (!self || self->operators.depth == MS_MAX_OP_LEVELS ||
        (is_hidden(self) && !(may_be_operator && is_wanted_though_hidden(self, call))))
        return NULL;
    return ms_enter();
}

/*
 * Most traces get the outermost operators, and msmemscope's those that a dispatch mode sees.
 * Watches go by the second kind while any trace wants it. Otherwise --watch may name a hidden
 * operator, as aten::addmm is in aten::linear.
 */
static void begin_operator(ms_thread *self, const char *call, ms_known_definition name)
{
    bool is_inner = is_hidden(self);
    const ms_op_level *caller = innermost(self);
    ms_op_level *level = push(self, call, name.traits);
    uint32_t by_mode = ms_traces_wanting(MS_EXTRA_DISPATCHED), shown = is_inner ? 0 : ~by_mode;
    bool is_seen = by_mode && level->inner_depth == MS_ABOVE_MODE &&
                   ms_reaches_dispatch_mode(call, name.kernels);
    bool tells_accesses = is_seen || level->inner_depth == MS_BELOW_WRAPPERS;
    const char *alias = is_seen ? ms_name_under_mode(name.kernels, caller) : NULL;
    uint32_t seen_id = alias ? identify_as(self, call, alias)->id : name.id;
    level->kernels = name.kernels;
    level->op = is_seen || !by_mode ? seen_id : 0;
    level->traces &= (uint8_t)(shown | (is_seen ? by_mode : 0));
    level->access_traces =
        (uint8_t)(ms_traces_wanting(MS_EXTRA_ACCESS) & (shown | (tells_accesses ? by_mode : 0)));
    level->stack = ms_stack_of_thread(self);
    self->stacks.pinned_frame = level->stack ? self->stacks.innermost : NULL;
    self->stacks.pinned_stack = level->stack;
    level->first_node = ms_torch.next_node_number();
    if (name.traits.flags & MS_OP_ATEN && !self->context.setting.op)
        self->context.setting.op = name.id;
    uint32_t renamed = alias ? level->traces & by_mode : 0;
    ms_emit_begin(self, level->traces & ~renamed, MS_SPAN_OPERATOR, name.id, level->stack);
    if (renamed)
        ms_emit_begin(self, renamed, MS_SPAN_OPERATOR, seen_id, level->stack);
    bool has_wrappers = level->access_traces && !ms_note_inputs(self, level);
    level->hides_inner = is_inner || (name.traits.flags & MS_OP_ATEN && !has_wrappers);
    if (tells_accesses)
        level->inner_depth = has_wrappers ? MS_BELOW_WRAPPERS : MS_BELOW_MODE;
}

static void start_function(const char *call)
{
    ms_thread *self = enter_for_start(call, true);
    if (!self)
        return;
    const ms_known_definition *name = identify(self, call);
    bool is_operator = name->traits.flags & MS_OP_OPERATOR;
    if (is_operator) {
        begin_operator(self, call, *name);
    } else if (is_hidden(self)) {
        /* It is that operator's own business. */
    } else if (name->traits.flags & MS_OP_EVALUATES_NODE) {
        push(self, call, name->traits);
    } else { /* a custom autograd Function says which node it is about to make */
        uint64_t number = 0, thread = 0;
        ms_node_identity(call, &number, &thread);
        if (number != UINT64_MAX)
            claim_nodes(number, number + 1, ms_stack_of_thread(self));
    }
    ms_leave(self);
    if (MS_LIKELY(!ms_is_watching()) || !is_operator)
        return;
    if (innermost(self)->op)
        ms_watch_before(innermost(self));
    else if (innermost(self)->traits.flags & MS_OP_SETS_DATA)
        ms_watch_follow_assignment(innermost(self));
}

static void start_node(const char *call)
{
    ms_thread *self = enter_for_start(call, false);
    if (!self)
        return;
    uint64_t number = 0, thread = 0;
    ms_node_identity(call, &number, &thread);
    ms_op_level *level = push(self, call, (ms_op_traits){0});
    level->is_node = true;
    ms_alloc_context *setting = &self->context.setting;
    setting->node = identify(self, call)->id;
    setting->forward = number == UINT64_MAX ? 0 : stack_of_node(number, thread);
    ms_emit_begin(self, level->traces, MS_SPAN_NODE, setting->node, setting->forward);
    ms_leave(self);
}

static void record_end(const ms_op_level *level)
{
    ms_thread *self = level->is_node || level->traits.flags & MS_OP_OPERATOR ? ms_enter() : NULL;
    if (!self)
        return;
    if (level->access_traces)
        ms_record_accesses(self, level);
    if (!level->is_node)
        claim_nodes(level->first_node, ms_torch.next_node_number(), level->stack);
    ms_emit_end(self, level->traces, level->is_node ? MS_SPAN_NODE : MS_SPAN_OPERATOR, 0);
    ms_leave(self);
}

/* PyTorch calls this after an exception too. A call that we passed over matches no level. */
static void end_call(const char *call, void *context)
{
    (void)context;
    ms_thread *self = ms_thread_state();
    const ms_op_level *level = self ? innermost(self) : NULL;
    if (!level || level->call != call)
        return;
    self->stacks.pinned_frame = NULL;
    record_end(level);
    if (MS_UNLIKELY(ms_is_watching()) && level->op)
        ms_watch_after(level);
    self->operators.depth--;
    self->operators.input_count = level->first_input;
    ms_alloc_context *setting = &self->context.setting;
    setting->op = level->outer.op;
    /* What the engine allocates to sum up a node's results is still that node's. */
    if (!(level->is_node && innermost(self) &&
          innermost(self)->traits.flags & MS_OP_EVALUATES_NODE)) {
        setting->node = level->outer.node;
        setting->forward = level->outer.forward;
    }
}

MS_START_CALLBACK(ms_start_function, start_function);
MS_START_CALLBACK(ms_start_node, start_node);

typedef enum { NO_CALLBACKS, GET_NAMES, GET_INPUTS, GET_OUTPUTS } callback_level;

static callback_level level_wanted(void)
{
    uint32_t traces = ms_traces_wanting(MS_EXTRA_LAUNCH);
    if (ms_traces_wanting(MS_EXTRA_ACCESS) || ms_is_watching())
        return GET_OUTPUTS;
    return traces & ms_traces_wanting(MS_EXTRA_DISPATCHED) ? GET_INPUTS
           : traces                                        ? GET_NAMES
                                                           : NO_CALLBACKS;
}

/* Only Python's thread gets here, with the GIL. */
static struct {
    bool usable;
    callback_level level;
    uint64_t handles[2];
} callbacks;

static uint64_t add_function_callback(callback_level level)
{
    return ms_torch.add_callback((ms_torch_callback){.start = ms_start_function,
                                                     .end = end_call,
                                                     .sampling = 1,
                                                     .scopes = {[MS_SCOPE_FUNCTION] = true},
                                                     .needs_inputs = level >= GET_INPUTS,
                                                     .needs_outputs = level >= GET_OUTPUTS});
}

void ms_sync_operator_callbacks(void)
{
    callback_level level = level_wanted();
    if (!callbacks.usable || level == callbacks.level)
        return;
    for (size_t i = 0; callbacks.level && i < MS_COUNT(callbacks.handles); i++)
        ms_torch.remove_callback(callbacks.handles[i]);
    if ((callbacks.level = level) == NO_CALLBACKS)
        return;
    if (ms_traces_wanting(MS_EXTRA_DISPATCHED) && !ms_knows_dispatcher())
        ms_record_notice("the operators are the outermost ones, and not those that a dispatch mode "
                         "sees, because this PyTorch's dispatcher failed memscope's check");
    callbacks.handles[0] = add_function_callback(level);
    callbacks.handles[1] =
        ms_torch.add_callback((ms_torch_callback){.start = ms_start_node,
                                                  .end = end_call,
                                                  .sampling = 1,
                                                  .scopes = {[MS_SCOPE_BACKWARD] = true}});
}

/* Not when the callbacks are first wanted: that may be at a step, where the loader could hang. */
static void prepare_to_skip(void)
{
    uint64_t handle = add_function_callback(GET_OUTPUTS);
    ms_skip_ignored_calls(ms_start_function, is_next_call_ignored);
    ms_torch.remove_callback(handle);
}

bool ms_begin_operator_probe(const ms_probe *probe)
{
    return ms_torch_begin_probe(probe, ms_probe_dispatcher);
}

bool ms_end_operator_probe(void)
{
    callbacks.usable = ms_torch_end_probe();
    if (callbacks.usable) {
        ms_record_flags(MS_FLAG_SEES_OPERATORS);
        prepare_to_skip();
    }
    ms_sync_operator_callbacks();
    return callbacks.usable;
}
