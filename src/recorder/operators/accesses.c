#include "recorder/operators/accesses.h"

#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/operators/torch_abi.h"

static uint32_t view_of(ms_thread *self, ms_tensor tensor)
{
    size_t kept = MS_MIN(tensor.dimensions, (size_t)MS_VIEW_MAX_DIMENSIONS);
    uint64_t hash = ms_hash_word(tensor.dtype + 1 + (tensor.dimensions << 16), 64);
    for (size_t i = 0; i < kept; i++)
        hash = ms_hash_more(hash, (uint64_t)tensor.sizes[i]);
    ms_known_definition *known = &self->operators.views[hash >> (64 - MS_OP_CACHE_BITS)];
    if (MS_UNLIKELY(known->hash != hash)) {
        uint64_t fields[MS_DEFINITION_MAX_FIELDS] = {tensor.dtype, tensor.dimensions};
        memcpy(fields + 2, tensor.sizes, kept * sizeof *fields);
        int saved_errno = ms_lock();
        ms_count_names_as(MS_NAMES_SHAPES);
        *known = (ms_known_definition){.hash = hash,
                                       .id = ms_define(MS_DEFINE_VIEW, fields, (unsigned)kept + 2)};
        ms_unlock(saved_errno);
    }
    return known->id;
}

static void record(ms_thread *self, const ms_op_level *level, const ms_pending_input *access)
{
    if (access->mode)
        ms_emit_access(self, level->access_traces, access->address, access->mode, access->view);
}

static uint8_t mode_of(ms_op_traits traits, ms_ivalues inputs, size_t index)
{
    enum { TRAINING_ARGUMENT = 5 };
    bool written = index < 8 && traits.written >> index & 1;
    if (written && traits.flags & MS_OP_ONLY_TRAINING)
        written = inputs.end - inputs.at > TRAINING_ARGUMENT &&
                  (uintptr_t)inputs.at[TRAINING_ARGUMENT].payload & 1;
    bool read =
        !(traits.flags & MS_OP_READS_NOTHING) && !(written && traits.flags & MS_OP_OVERWRITES);
    return (uint8_t)((read ? MS_ACCESS_READ : 0) | (written ? MS_ACCESS_WRITE : 0));
}

bool ms_note_inputs(ms_thread *self, ms_op_level *level)
{
    ms_op_thread *thread = &self->operators;
    ms_ivalues inputs = ms_inputs_of(level->call);
    ms_tensor_walk walk = {.values = inputs};
    bool all_plain = true;
    for (const char *found; (found = ms_next_tensor(&walk));) {
        ms_tensor tensor = ms_read_tensor(found);
        if (!tensor.address || ms_tensor_is_empty(tensor)) {
            all_plain &= ms_tensor_is_empty(tensor);
            continue;
        }
        size_t index = (size_t)(walk.value - inputs.at);
        ms_pending_input input = {.tensor = found,
                                  .address = tensor.address,
                                  .view = view_of(self, tensor),
                                  .mode = mode_of(level->traits, inputs, index),
                                  .may_be_out =
                                      index > 0 && level->traits.flags & MS_OP_MAY_TAKE_OUT};
        if (thread->input_count < MS_MAX_PENDING_INPUTS)
            thread->inputs[thread->input_count++] = input;
        else
            record(self, level, &input);
    }
    return all_plain;
}

typedef enum { OUTPUT_NEW, OUTPUT_ARGUMENT, OUTPUT_VIEW } output_kind;

/* From the back, because out= comes last and may also be an input. */
static output_kind match_output(ms_thread *self, const ms_op_level *level, const char *output,
                                uint64_t address)
{
    output_kind kind = OUTPUT_NEW;
    for (uint32_t i = self->operators.input_count; i-- > level->first_input;) {
        ms_pending_input *input = &self->operators.inputs[i];
        if (input->tensor == output && input->mode & MS_ACCESS_WRITE)
            return OUTPUT_ARGUMENT;
        if (input->tensor == output && input->may_be_out && !level->traits.written) {
            input->mode = 0; /* it may have been resized, so it is recorded as it is now */
            return OUTPUT_NEW;
        }
        kind = input->address == address ? OUTPUT_VIEW : kind;
    }
    return kind;
}

void ms_record_accesses(ms_thread *self, const ms_op_level *level)
{
    ms_op_thread *thread = &self->operators;
    ms_ivalues outputs = ms_outputs_of(level->call);
    bool any_view = false, only_views = !level->traits.written;
    uint32_t end = thread->input_count; /* outputs queue up behind them */
    ms_tensor_walk walk = {.values = outputs};
    for (const char *found; (found = ms_next_tensor(&walk));) {
        ms_tensor tensor = ms_read_tensor(found);
        if (!tensor.address)
            continue;
        if (MS_UNLIKELY(level->traits.flags & MS_OP_LENDS_PART))
            ms_emit(self, level->access_traces,
                    (ms_event){.kind = MS_EVENT_EXPOSE, .fields = {tensor.address}});
        output_kind kind = match_output(self, level, found, tensor.address);
        any_view |= kind == OUTPUT_VIEW;
        only_views &= kind == OUTPUT_VIEW;
        if (kind != OUTPUT_NEW || ms_tensor_is_empty(tensor) ||
            level->traits.flags & MS_OP_WRITES_NOTHING)
            continue;
        ms_pending_input output = {
            .address = tensor.address, .view = view_of(self, tensor), .mode = MS_ACCESS_WRITE};
        if (end < MS_MAX_PENDING_INPUTS)
            thread->inputs[end++] = output;
        else
            record(self, level, &output);
    }
    /* A view, or a conversion that had nothing to do, touches no data. */
    for (uint32_t i = level->first_input; !(any_view && only_views) && i < end; i++)
        record(self, level, &thread->inputs[i]);
}
