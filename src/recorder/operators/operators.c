#include "recorder/operators/operators.h"

#include "recorder/core/backward.h"
#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/core/schedule.h"
#include "recorder/operators/accesses.h"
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

static const ms_known_definition *identify(ms_thread *self, const char *call)
{
    const char *name = ms_torch.name(call),
               *overload = ms_torch.overload ? ms_torch.overload(call) : "";
    size_t name_length = strlen(name), overload_length = strlen(overload);
    uint64_t hash = ms_hash_word(
        ms_hash_bytes(name, name_length) * 3 + ms_hash_bytes(overload, overload_length), 64);
    ms_known_definition *known = &self->operators.names[hash >> (64 - MS_OP_CACHE_BITS)];
    if (MS_UNLIKELY(known->hash != hash)) {
        *known = (ms_known_definition){.hash = hash, .traits = ms_traits_of(name, overload)};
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

static ms_op_level *innermost(ms_thread *self)
{
    return self->operators.depth ? &self->operators.levels[self->operators.depth - 1] : NULL;
}

static ms_op_level *push(ms_thread *self, const char *call, ms_op_traits traits)
{
    ms_op_thread *thread = &self->operators;
    ms_op_level *level = &thread->levels[thread->depth++];
    *level = (ms_op_level){.call = call,
                           .outer = self->context.setting,
                           .traits = traits,
                           .traces = (uint8_t)ms_traces_wanting(MS_EXTRA_LAUNCH),
                           .first_input = thread->input_count};
    return level;
}

/* Most calls are inside another operator, and must cost next to nothing. */
static ms_thread *enter_for_start(const char *call)
{
    ms_thread *self =
        ms_traces_wanting(MS_EXTRA_LAUNCH) || ms_is_watching() ? ms_thread_state() : NULL;
    if (!self || self->operators.depth == MS_MAX_OP_LEVELS ||
        (self->operators.depth && innermost(self)->hides_inner &&
         !(MS_UNLIKELY(ms_traces_with_spec()) && ms_watch_names(self, call))))
        return NULL;
    return ms_enter();
}

/* --watch may name one that is otherwise hidden, as aten::addmm is in aten::linear. */
static void begin_hidden_operator(ms_thread *self, const char *call,
                                  const ms_known_definition *name)
{
    uint32_t stack = innermost(self)->stack;
    ms_op_level *level = push(self, call, name->traits);
    level->op = name->id;
    level->stack = stack;
    level->first_node = UINT64_MAX;
    level->traces = 0;
    level->hides_inner = true;
}

static void begin_operator(ms_thread *self, const char *call, const ms_known_definition *name)
{
    ms_op_level *level = push(self, call, name->traits);
    level->op = name->id;
    level->stack = ms_stack_of_thread(self);
    self->stacks.pinned_frame = level->stack ? self->stacks.innermost : NULL;
    self->stacks.pinned_stack = level->stack;
    level->first_node = ms_torch.next_node_number();
    level->access_traces = (uint8_t)ms_traces_wanting(MS_EXTRA_ACCESS);
    level->hides_inner = name->traits.flags & MS_OP_ATEN;
    if (level->hides_inner && !self->context.setting.op)
        self->context.setting.op = name->id;
    ms_emit_begin(self, level->traces, MS_SPAN_OPERATOR, name->id, level->stack);
    if (level->access_traces && !ms_note_inputs(self, level))
        level->hides_inner = false;
}

static void start_function(const char *call)
{
    ms_thread *self = enter_for_start(call);
    if (!self)
        return;
    const ms_known_definition *name = identify(self, call);
    bool is_operator = name->traits.flags & MS_OP_OPERATOR;
    if (is_operator && self->operators.depth && MS_UNLIKELY(innermost(self)->hides_inner)) {
        begin_hidden_operator(self, call, name);
    } else if (is_operator) {
        begin_operator(self, call, name);
    } else if (name->traits.flags & MS_OP_EVALUATES_NODE) {
        push(self, call, name->traits);
    } else { /* a custom autograd Function says which node it is about to make */
        uint64_t number = 0, thread = 0;
        ms_node_identity(call, &number, &thread);
        if (number != UINT64_MAX)
            claim_nodes(number, number + 1, ms_stack_of_thread(self));
    }
    ms_leave(self);
    if (MS_UNLIKELY(ms_is_watching()) && is_operator)
        ms_watch_before(innermost(self));
}

static void start_node(const char *call)
{
    ms_thread *self = enter_for_start(call);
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

/* Only Python's thread gets here, with the GIL. */
static struct {
    bool usable;
    int level; /* 0: no callbacks; 1: names; 2: inputs and outputs too */
    uint64_t handles[2];
} callbacks;

void ms_sync_operator_callbacks(void)
{
    int level =
        (ms_traces_wanting(MS_EXTRA_LAUNCH) != 0) + (ms_traces_wanting(MS_EXTRA_ACCESS) != 0);
    level = ms_is_watching() ? 2 : level;
    if (!callbacks.usable || level == callbacks.level)
        return;
    for (size_t i = 0; callbacks.level && i < MS_COUNT(callbacks.handles); i++)
        ms_torch.remove_callback(callbacks.handles[i]);
    if ((callbacks.level = level) == 0)
        return;
    callbacks.handles[0] =
        ms_torch.add_callback((ms_torch_callback){.start = ms_start_function,
                                                  .end = end_call,
                                                  .sampling = 1,
                                                  .scopes = {[MS_SCOPE_FUNCTION] = true},
                                                  .needs_inputs = level > 1,
                                                  .needs_outputs = level > 1});
    callbacks.handles[1] =
        ms_torch.add_callback((ms_torch_callback){.start = ms_start_node,
                                                  .end = end_call,
                                                  .sampling = 1,
                                                  .scopes = {[MS_SCOPE_BACKWARD] = true}});
}

bool ms_end_operator_probe(void)
{
    callbacks.usable = ms_torch_end_probe();
    if (callbacks.usable)
        ms_record_flags(MS_FLAG_SEES_OPERATORS);
    ms_sync_operator_callbacks();
    return callbacks.usable;
}
