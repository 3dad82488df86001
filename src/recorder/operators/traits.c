#include "recorder/operators/traits.h"

#include "base/attributes.h"
#include "base/slice.h"

#include <stdbool.h>
#include <string.h>

enum { NO_DATA = MS_OP_READS_NOTHING | MS_OP_WRITES_NOTHING };

/* The exceptions to "a trailing underscore changes the first argument". The first match counts. */
static const struct {
    const char
        *patterns; /* aten names, each followed by a space; '*' at one end matches anything */
    ms_op_traits traits;
} exceptions[] = {
    {"is_nonzero ", {0, 0}},
    {"_values values _indices indices crow_indices col_indices ccol_indices row_indices ",
     {NO_DATA | MS_OP_LENDS_PART, 0}},
    {"_has_compatible_shallow_copy_type ", {NO_DATA | MS_OP_SETS_DATA, 0}},
    {"empty* new_empty* resize_ resize_as_ set_ set_data t_ transpose_ squeeze_ unsqueeze_ "
     "swapaxes_ swapdims_ as_strided_ "
     "detach_ requires_grad_ retain_grad record_stream size stride numel dim sym_* is_* "
     "result_type _has_* _fused_sdp_choice ",
     {NO_DATA, 0}},
    {"*_like new_* ", {MS_OP_READS_NOTHING, 0}},
    {"copy_ fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ cauchy_ geometric_ "
     "log_normal_ _foreach_zero_ _foreach_copy_ ",
     {MS_OP_OVERWRITES, 1}},
    {"batch_norm native_batch_norm _native_batch_norm_legit instance_norm cudnn_batch_norm ",
     {MS_OP_ONLY_TRAINING, 1 << 3 | 1 << 4}},
    {"_fused_adam_ _fused_adamw_ ", {0, 1 | 1 << 2 | 1 << 3 | 1 << 4}},
    {"_fused_sgd_ _fused_adagrad_ ", {0, 1 | 1 << 2}},
    {"_amp_foreach_non_finite_check_and_unscale_ _amp_update_scale_ ", {0, 1 | 1 << 1}},
    {"__i* ", {0, 1}},
    {"__* ", {0, 0}},
};

static bool matches(const char *name, const char *patterns)
{
    size_t name_length = strlen(name);
    for (size_t length = 0; *patterns; patterns += length + 1) {
        length = strcspn(patterns, " ");
        bool any_start = *patterns == '*', any_end = patterns[length - 1] == '*';
        size_t fixed = length - any_start - any_end;
        if ((any_start || any_end ? name_length >= fixed : name_length == fixed) &&
            strncmp(name + (any_start ? name_length - fixed : 0), patterns + any_start, fixed) == 0)
            return true;
    }
    return false;
}

ms_op_traits ms_traits_of(const char *name, const char *overload)
{
    if (ms_starts_with(name, "autograd::engine::evaluate_function"))
        return (ms_op_traits){.flags = MS_OP_EVALUATES_NODE};
    if (!strstr(name, "::") || strchr(name, ' ') || ms_starts_with(name, "profiler::") ||
        ms_starts_with(name, "torch::"))
        return (ms_op_traits){0};
    bool aten = ms_starts_with(name, "aten::");
    ms_op_traits traits = {.written = name[strlen(name) - 1] == '_'};
    for (size_t i = 0; aten && i < MS_COUNT(exceptions); i++)
        if (matches(name + strlen("aten::"), exceptions[i].patterns)) {
            traits = exceptions[i].traits;
            break;
        }
    traits.flags |= MS_OP_OPERATOR | (aten ? MS_OP_ATEN : 0) | (*overload ? MS_OP_MAY_TAKE_OUT : 0);
    return traits;
}
