#include "report/findings/oom_advice.h"

#include "base/size.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/findings/findings.h"

#include <string.h>

const char *ms_cause_name(ms_cause cause)
{
    static const char *const names[] = {"request_too_large", "leak", "fragmentation",
                                        "outside_pool", "working_set"};
    return names[cause];
}

void ms_put_failure_title(FILE *out, const ms_run *run, const ms_failure *failure)
{
    const ms_pool_state *moment = &failure->moment;
    if (failure->by_kernel)
        fputs("killed by the kernel", out);
    else
        fprintf(out, "%s refused on %s", ms_show_size(failure->requested_bytes).text,
                ms_name_pool(&moment->pool, false).text);
    if (moment->process->totals.steps)
        fprintf(out, " in step %s", ms_show_count(moment->step).text);
    if (run->all.count > 1)
        fprintf(out, " (%s)", ms_name_process(moment->process).text);
}

static bool is_on(const ms_failure *failure, const char *type)
{
    return strncmp(failure->moment.pool.device, type, strlen(type)) == 0;
}

static bool exceeds_own_limit(const ms_failure *failure)
{
    uint64_t limit = failure->moment.pool.limit_bytes;
    return limit &&
           (!failure->capacity_bytes || failure->requested_bytes <= failure->capacity_bytes);
}

static void put_working_set(FILE *out, const ms_failure *failure)
{
    const ms_pool_state *moment = &failure->moment;
    ms_category order[MS_CATEGORIES];
    size_t count = ms_rank_categories(moment->by_category, order);
    fprintf(out, "the job needs more at once than there is room for: %s was live",
            ms_show_size(moment->pool.live_bytes).text);
    if (count && order[0] != MS_CATEGORY_OTHER)
        fprintf(out, ", %s of it %s", ms_show_size(moment->by_category[order[0]]).text,
                ms_category_title(order[0]));
    if (!failure->capacity_bytes && !moment->pool.limit_bytes)
        fputs(" (the capacity was not recorded, so other processes or the request's own size may "
              "be to blame)",
              out);
}

void ms_put_cause(FILE *out, const ms_failure *failure)
{
    const ms_pool_state *moment = &failure->moment;
    const ms_pool *pool = &moment->pool;
    switch (failure->cause) {
    case MS_CAUSE_REQUEST_TOO_LARGE:
        fprintf(
            out, "this one block is larger than the %s that %s",
            ms_show_size(exceeds_own_limit(failure) ? pool->limit_bytes : failure->capacity_bytes)
                .text,
            exceeds_own_limit(failure) || is_on(failure, "cpu") ? "the process may have"
                                                                : "the device has");
        break;
    case MS_CAUSE_LEAK:
        fprintf(out, "a leak: %s had piled up from step to step",
                ms_show_size(moment->leaked_bytes).text);
        if (!failure->by_kernel)
            fprintf(out, ", and %s more room would have done",
                    ms_show_size(failure->shortfall_bytes).text);
        break;
    case MS_CAUSE_FRAGMENTATION:
        fprintf(out, "fragmentation: %s of the allocator's memory was free",
                ms_show_size(pool->reserved_bytes - pool->live_bytes).text);
        if (failure->has_largest_free && failure->largest_free_bytes >= failure->requested_bytes)
            fputs(", but kept for another stream, a graph's private pool or max_split_size_mb",
                  out);
        else if (failure->has_largest_free)
            fprintf(out, ", but in pieces of at most %s",
                    ms_show_size(failure->largest_free_bytes).text);
        else
            fputs(", but in no piece that it could use", out);
        break;
    case MS_CAUSE_OUTSIDE_POOL:
        fprintf(out, "%s was in use outside %s", ms_show_size(failure->outside_bytes).text,
                is_on(failure, "cpu") ? "this process's tensors" : "the allocator");
        if (failure->own_outside_bytes)
            fprintf(out, ", at least %s of it by this process's libraries",
                    ms_show_size(failure->own_outside_bytes).text);
        break;
    case MS_CAUSE_WORKING_SET:
        put_working_set(out, failure);
        break;
    }
}

static const char *for_fragmentation(const ms_failure *failure)
{
    if (failure->moment.pool.kind != MS_LAYER_TENSOR)
        return "allocate long-lived blocks first, or in fewer sizes";
    if (failure->expandable)
        return "expandable segments are on already, so allocate long-lived tensors first, on one "
               "stream, and pad inputs to fewer sizes";
    if (is_on(failure, "npu"))
        return "set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True";
    return is_on(failure, "cuda") ? "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
                                  : "set PYTORCH_ALLOC_CONF=expandable_segments:True";
}

static const char *for_outside(const ms_failure *failure)
{
    if (is_on(failure, "cpu"))
        return "look at other processes, DataLoader workers, NumPy arrays and Python objects, or "
               "raise the limit (ulimit -v counts libraries and thread stacks too)";
    if (failure->own_outside_bytes > failure->outside_bytes / 2)
        return "`memscope peak --all` shows whose those driver blocks are; shrink those buffers";
    return is_on(failure, "npu") ? "look for other processes on the device, with npu-smi info"
                                 : "look for other processes on the device, with nvidia-smi or the "
                                   "like; if there is none, record with --events driver";
}

const char *ms_how_to_shrink(const uint64_t bytes[MS_CATEGORIES], uint64_t live_bytes)
{
    uint64_t model = bytes[MS_CATEGORY_WEIGHT] + bytes[MS_CATEGORY_GRADIENT] +
                     bytes[MS_CATEGORY_OPTIMIZER_STATE];
    if (model > live_bytes / 4 * 3)
        return "most of it is the model, so a smaller batch helps little; shard it (FSDP), or keep "
               "it in a smaller dtype";
    return "use a smaller batch (accumulating gradients), activation checkpointing or a smaller "
           "dtype";
}

void ms_put_remedy(FILE *out, const ms_failure *failure)
{
    switch (failure->cause) {
    case MS_CAUSE_REQUEST_TOO_LARGE:
        fputs("check that line's shapes for a mistaken broadcast, or do its work in chunks or with "
              "a smaller batch",
              out);
        fputs(exceeds_own_limit(failure) ? "; or raise the process's limit" : "", out);
        break;
    case MS_CAUSE_LEAK:
        fputs(failure->moment.holder ? "fix the leak: let go of the memory allocated at "
                                     : "fix the leak: find what keeps the memory allocated at ",
              out);
        ms_put_location(out, failure->moment.leak.place.site);
        break;
    case MS_CAUSE_FRAGMENTATION:
        fputs(for_fragmentation(failure), out);
        break;
    case MS_CAUSE_OUTSIDE_POOL:
        fputs(for_outside(failure), out);
        break;
    case MS_CAUSE_WORKING_SET:
        fputs(ms_how_to_shrink(failure->moment.by_category, failure->moment.pool.live_bytes), out);
        break;
    }
}

bool ms_failures_are_alike(const ms_failure *a, const ms_failure *b)
{
    return a->cause == b->cause && ms_same_place(a->place, b->place) &&
           ms_pools_correspond(&a->moment.pool, &b->moment.pool);
}
