/* Allocations that failed, and processes that the kernel killed for lack of memory. */
#include "report/findings/failure.h"

#include "base/size.h"
#include "report/common/categories.h"
#include "report/common/host_memory.h"
#include "report/common/limits.h"
#include "report/common/process_groups.h"
#include "report/findings/imported.h"
#include "report/findings/memory_wording.h"

#include <string.h>

enum { TOP_FAILURES = 3 };

static bool is_on(const ms_failure *failure, const char *type)
{
    return strncmp(failure->moment.pool.device, type, strlen(type)) == 0;
}

/* What holds the job to the capacity or limit, to follow "the N MiB that". */
static const char *limit_title(const ms_failure *failure)
{
    return ms_limit_title(failure->limit, &failure->moment.pool);
}

static ms_short_text limit_size(const ms_failure *failure)
{
    return ms_show_size(failure->limit == MS_LIMIT_POOL ? failure->moment.pool.limit_bytes
                                                        : failure->capacity_bytes);
}

static const char *how_to_get_more(const ms_failure *failure)
{
    static const char *const ways[] = {
        [MS_LIMIT_UNKNOWN] = "give the job more memory",
        [MS_LIMIT_DEVICE] = "use a device with more memory",
        [MS_LIMIT_POOL] = "raise `per_process_memory_fraction`",
        [MS_LIMIT_DATA] = "raise `ulimit -d`",
        [MS_LIMIT_ADDRESS_SPACE] = "raise `ulimit -v`",
        [MS_LIMIT_CGROUP] = "raise the cgroup's limit (the container's or the batch job's memory)",
        [MS_LIMIT_MACHINE] = "use a machine with more memory"};
    return failure->limit == MS_LIMIT_POOL && failure->moment.pool.kind == MS_LAYER_CUSTOM
               ? "raise the pool's limit"
               : ways[failure->limit];
}

static const char *for_change(ms_findings *list, const ms_failure *failure)
{
    const ms_settings_change *change = &failure->replay.way_through;
    const char *variable =
        is_on(failure, "npu") ? "PYTORCH_NPU_ALLOC_CONF" : "PYTORCH_CUDA_ALLOC_CONF";
    if (!change->added && !change->removed)
        return ms_format(list,
                         "the settings that would do are on already, but came too late; put them "
                         "in %s, so that they hold from the start",
                         variable);
    if (!change->added)
        return ms_format(list, "take %s out of %s", change->removed, variable);
    if (change->is_first)
        return ms_format(list, "set %s=%s", variable, change->added);
    return change->removed ? ms_format(list, "put %s in %s, in place of %s", change->added,
                                       variable, change->removed)
                           : ms_format(list, "put %s in %s", change->added, variable);
}

static const char *for_fragmentation(ms_findings *list, const ms_failure *failure)
{
    const ms_settings_change *change = &failure->replay.way_through;
    if (change->text && (!failure->kept_cache || change->added))
        return for_change(list, failure);
    bool is_beyond_settings = failure->replay.is_decisive && !change->text;
    if (is_beyond_settings && !failure->expandable)
        return "allocate long-lived tensors first, on one stream, and pad inputs to fewer sizes";
    if (failure->kept_cache && !is_beyond_settings)
        return is_on(failure, "npu")
                   ? "call torch.npu.empty_cache() first, or turn throw_on_npumalloc_oom off"
                   : "call torch.cuda.empty_cache() first, or turn throw_on_cudamalloc_oom off";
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
    bool is_ulimit = failure->limit == MS_LIMIT_DATA || failure->limit == MS_LIMIT_ADDRESS_SPACE;
    if (is_ulimit)
        return "look at NumPy arrays, Python objects and mappings";
    if (failure->moment.host.has_samples)
        return "look at the other processes and DataLoader workers, with `memscope resident`";
    if (is_on(failure, "cpu"))
        return "look at other processes, DataLoader workers, NumPy arrays and Python objects";
    if (failure->own_outside_bytes > failure->outside_bytes / 2)
        return "`memscope peak --all` shows whose those driver blocks are; shrink those buffers";
    return is_on(failure, "npu") ? "look for other processes on the device, with npu-smi info"
                                 : "look for other processes on the device, with nvidia-smi or the "
                                   "like; if there is none, record with --events driver";
}

/* The kind of memory that the job had most of on the host, leaving out `except`. */
static ms_resident_part largest_part(const ms_host_memory *host, ms_resident_part except)
{
    ms_resident_part order[MS_RESIDENT_PARTS];
    for (size_t i = 0, count = ms_rank_parts(host->job_bytes_by_part, order); i < count; i++)
        if (order[i] != except)
            return order[i];
    return MS_RESIDENT_PARTS;
}

static void blame_part(ms_findings *list, const ms_host_memory *host, ms_resident_part part,
                       ms_finding *finding)
{
    const ms_site_share *site = host->job_sites;
    while (site->memory != ms_resident_part_name(part))
        site++;
    finding->cause =
        ms_format(list, "%s, %s of it %s", finding->cause,
                  ms_show_size(host->job_bytes_by_part[part]).text, ms_part_title(part));
    finding->advice =
        ms_format(list, "keep less of what %s allocates (%s)",
                  ms_format_location(list, site->place.site), ms_show_size(site->bytes).text);
}

static void explain_request(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    uint64_t capacity = failure->capacity_bytes;
    bool exceeds_device =
        failure->limit == MS_LIMIT_POOL && capacity && failure->requested_bytes > capacity;
    bool can_be_raised = !exceeds_device && failure->limit != MS_LIMIT_DEVICE &&
                         failure->limit != MS_LIMIT_MACHINE && failure->limit != MS_LIMIT_UNKNOWN;
    finding->cause = ms_format(list, "this one block is larger than the %s that %s",
                               (exceeds_device ? ms_show_size(capacity) : limit_size(failure)).text,
                               exceeds_device ? "the device has" : limit_title(failure));
    finding->advice =
        ms_format(list,
                  "check that line's shapes for a mistaken broadcast, or do its work "
                  "in chunks or with a smaller batch%s%s",
                  can_be_raised ? "; or " : "", can_be_raised ? how_to_get_more(failure) : "");
}

static void explain_leak(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    const ms_pool_state *state = &failure->moment;
    const ms_growth *growth = state->growth;
    finding->cause = ms_format(list, "a leak: %s had piled up from step to step",
                               ms_show_size(failure->leaked_bytes).text);
    if (growth && growth->process != state->process)
        finding->cause = ms_format(list, "%s, the most in %s", finding->cause,
                                   ms_name_process(growth->process).text);
    else if (!growth && state->host.process &&
             state->process->totals.pools[state->leak_pool].is_sampled)
        finding->cause = ms_format(
            list, "%s, the most as %s", finding->cause,
            ms_part_title(ms_part_of_layer(state->process->totals.pools[state->leak_pool].kind)));
    if (!failure->by_kernel)
        finding->cause = ms_format(list, "%s, and the request lacked %s", finding->cause,
                                   ms_show_size(failure->shortfall_bytes).text);
    finding->advice = ms_format(list, "fix the leak: %s the memory allocated at %s",
                                state->holder ? "let go of" : "find what keeps",
                                ms_format_location(list, state->leak.place.site));
    if (growth && growth->memory > MS_MEMORY_NATIVE)
        finding->advice =
            ms_format(list, "%s; `memscope leaks` says more",
                      growth->advice ? growth->advice : ms_wording_of(growth->memory)->advice);
}

static void mention_replay(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    if (!failure->replay.is_decisive)
        return;
    finding->cause = ms_format(
        list, "%s; in a replay of the allocator, %s gets %s", finding->cause,
        failure->replay.way_through.text ? "a change of its settings" : "no other setting",
        failure->forecast.is_known ? "the step through" : "past this with room to spare");
}

static void explain_fragmentation(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    const char *unusable = "in no piece that it could use";
    if (failure->kept_cache)
        unusable = "it refused the request without giving any back";
    else if (failure->has_largest_free && failure->largest_free_bytes >= failure->requested_bytes)
        unusable = failure->moment.pool.has_private_pools
                       ? "kept for another stream or by max_split_size_mb"
                       : "kept for another stream, a graph's private pool or max_split_size_mb";
    else if (failure->has_largest_free)
        unusable = ms_format(list, "in pieces of at most %s",
                             ms_show_size(failure->largest_free_bytes).text);
    finding->cause = ms_format(list, "fragmentation: %s of the allocator's memory was free, but %s",
                               ms_show_size(failure->unused.cached_bytes).text, unusable);
    if (failure->replay.way_through.text && failure->unused.cached_bytes < failure->shortfall_bytes)
        finding->cause =
            "fragmentation: the allocator's settings made it take more than the job asked for";
    mention_replay(list, failure, finding);
    finding->advice = for_fragmentation(list, failure);
}

static void explain_outside(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    const ms_host_memory *host = &failure->moment.host;
    bool is_heap = failure->moment.pool.is_sampled;
    uint64_t bytes = is_heap ? failure->avoidable_outside_bytes : failure->outside_bytes;
    finding->cause = ms_format(list, "%s was in use outside %s", ms_show_size(bytes).text,
                               is_heap                 ? "this process"
                               : is_on(failure, "cpu") ? "this process's tensors"
                                                       : "the allocator");
    if (failure->own_outside_bytes)
        finding->cause = ms_format(list, "%s, at least %s of it by this process's libraries",
                                   finding->cause, ms_show_size(failure->own_outside_bytes).text);
    finding->advice = for_outside(failure);
    ms_resident_part part = largest_part(host, MS_PART_TENSOR);
    if (!is_heap && part != MS_RESIDENT_PARTS && host->job_bytes_by_part[part] >= bytes / 5 &&
        host->job_bytes_by_part[part] <= bytes)
        blame_part(list, host, part, finding);
    if (is_on(failure, "cpu"))
        finding->advice = ms_format(list, "%s, or %s", finding->advice, how_to_get_more(failure));
}

static void explain_live_memory(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    const char *room =
        failure->capacity_bytes || failure->limit == MS_LIMIT_POOL
            ? ms_format(list, "the %s that %s", limit_size(failure).text, limit_title(failure))
            : "there is room for";
    const ms_pool_state *state = &failure->moment;
    ms_resident_part part = largest_part(&state->host, MS_RESIDENT_PARTS);
    if (part != MS_RESIDENT_PARTS && (state->pool.is_sampled || ms_is_mostly_heap(&state->host))) {
        finding->cause = ms_format(list, "the job needs more at once than %s: %s was live", room,
                                   ms_show_size(state->host.job_bytes).text);
        blame_part(list, &state->host, part, finding);
        if (failure->requested_bytes > state->host.job_bytes)
            finding->advice = "do that line's work in chunks or with a smaller batch";
        return;
    }
    ms_category order[MS_CATEGORIES];
    uint64_t by_category[MS_CATEGORIES];
    memcpy(by_category, state->by_category, sizeof by_category);
    by_category[MS_CATEGORY_OTHER] -= state->new_state_bytes;
    by_category[MS_CATEGORY_OPTIMIZER_STATE] += state->new_state_bytes;
    const char *largest = "";
    if (ms_rank_categories(by_category, order) && order[0] != MS_CATEGORY_OTHER)
        largest = ms_format(list, ", %s of it %s", ms_show_size(by_category[order[0]]).text,
                            ms_category_title(order[0]));
    finding->cause = ms_format(
        list, "the job needs more at once than %s: %s was live%s%s", room,
        ms_show_size(state->pool.live_bytes).text, largest,
        failure->capacity_bytes || state->pool.limit_bytes
            ? ""
            : " (the capacity was not recorded, so other processes or the request's own size may "
              "be to blame)");
    finding->advice = ms_how_to_shrink(by_category, state->pool.live_bytes);
}

/* Says why memory that would have served the one request is not blamed. */
static const char *rule_out_near_miss(ms_findings *list, const ms_failure *failure)
{
    const char *spare = failure->near_miss == MS_CAUSE_LEAK ? "that had leaked"
                        : failure->near_miss == MS_CAUSE_FRAGMENTATION
                            ? "that the allocator had free"
                            : "outside the pool";
    uint64_t bytes = failure->near_miss == MS_CAUSE_LEAK ? failure->leaked_bytes
                     : failure->near_miss == MS_CAUSE_FRAGMENTATION
                         ? failure->unused.cached_bytes
                         : failure->avoidable_outside_bytes;
    uint64_t lacked_bytes = failure->shortfall_bytes + failure->forecast.ahead_bytes;
    if (lacked_bytes <= bytes)
        return ms_format(list, "the %s %s is too small a part to blame", ms_show_size(bytes).text,
                         spare);
    return ms_format(list, "the step was going to need about %s more, which the %s %s cannot cover",
                     ms_show_size(lacked_bytes).text, ms_show_size(bytes).text, spare);
}

/* PyTorch counts both as reserved, so they look like room that fragmentation has wasted. */
static void mention_held_back(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    const ms_unused_memory *unused = &failure->unused;
    uint64_t fair_bytes = failure->moment.pool.live_bytes / 10;
    if (unused->private_bytes)
        finding->cause = ms_format(list, "%s; private pools, such as CUDA graphs', keep another %s",
                                   finding->cause, ms_show_size(unused->private_bytes).text);
    if (unused->waiting_bytes)
        finding->cause = ms_format(list, "%s; %s was freed, but waited for another stream",
                                   finding->cause, ms_show_size(unused->waiting_bytes).text);
    if (unused->private_bytes > fair_bytes)
        finding->advice = ms_format(list,
                                    "capture fewer or smaller graphs, let them share a pool, or "
                                    "delete those that are done with; or %s",
                                    finding->advice);
    if (unused->waiting_bytes > fair_bytes)
        finding->advice =
            ms_format(list, "synchronize the streams that were given to `record_stream`; or %s",
                      finding->advice);
}

static void explain_working_set(ms_findings *list, const ms_failure *failure, ms_finding *finding)
{
    explain_live_memory(list, failure, finding);
    mention_held_back(list, failure, finding);
    if (failure->overhead_bytes > failure->capacity_bytes / 10)
        finding->cause = ms_format(list, "%s; the interpreter and its libraries take another %s",
                                   finding->cause, ms_show_size(failure->overhead_bytes).text);
    if (failure->near_miss != MS_CAUSE_WORKING_SET)
        finding->cause =
            ms_format(list, "%s; %s", finding->cause, rule_out_near_miss(list, failure));
    mention_replay(list, failure, finding);
    if (failure->limit != MS_LIMIT_UNKNOWN)
        finding->advice = ms_format(list, "%s; or %s", finding->advice, how_to_get_more(failure));
}

void ms_cite_lines(ms_finding *finding, const ms_pool_state *state)
{
    bool of_host = state->host.has_samples && strcmp(state->pool.device, "cpu") == 0;
    finding->sites = of_host ? state->host.job_sites : state->sites;
    finding->site_count = of_host ? state->host.job_site_count : state->site_count;
}

static const char *what_happened(ms_findings *list, const ms_failure *failure)
{
    static const char *const askers[] = {[MS_LAYER_NUMPY] = "NumPy",
                                         [MS_LAYER_PYTHON] = "Python",
                                         [MS_LAYER_NATIVE] = "malloc",
                                         [MS_LAYER_MAPPING] = "mmap"};
    const ms_pool *pool = &failure->moment.pool;
    if (failure->by_kernel && !failure->moment.process->cgroup_witness)
        return "killed by the kernel";
    if (failure->by_kernel)
        return failure->killed_with
                   ? ms_format(list, "%zu processes killed at their cgroup's limit",
                               failure->killed_with + 1)
                   : "killed at its cgroup's limit";
    ms_short_text size = failure->requested_bytes ? ms_show_size(failure->requested_bytes)
                                                  : (ms_short_text){"a request"};
    return pool->is_sampled
               ? ms_format(list, "%s refused to %s", size.text, askers[pool->kind])
               : ms_format(list, "%s refused on %s", size.text, ms_name_pool(pool, false).text);
}

ms_finding ms_describe_failure(ms_findings *list, const ms_failure *failure)
{
    static void (*const explain[])(ms_findings *, const ms_failure *, ms_finding *) = {
        [MS_CAUSE_REQUEST_TOO_LARGE] = explain_request,
        [MS_CAUSE_LEAK] = explain_leak,
        [MS_CAUSE_FRAGMENTATION] = explain_fragmentation,
        [MS_CAUSE_OUTSIDE_POOL] = explain_outside,
        [MS_CAUSE_WORKING_SET] = explain_working_set};
    const ms_pool_state *state = &failure->moment;
    const ms_process *process = state->process;
    const ms_pool *pool = &state->pool;
    uint64_t capacity = failure->capacity_bytes;
    ms_resident_part part = ms_part_of_layer(pool->kind);
    ms_finding finding = {
        .tone = MS_TONE_BAD,
        .label = "Out of memory",
        .detail = failure->by_kernel ? "this line made its last allocation" : NULL,
        .process = process,
        .pool = pool,
        .place = &failure->place,
        .stack = &failure->stack,
        .holder = state->holder,
        .figures =
            {{state->host.has_samples ? ms_format(list, "in %s", ms_part_title(part)) : "live",
              pool->live_bytes},
             {pool->has_reserved ? "reserved" : NULL, pool->reserved_bytes},
             {failure->unused.private_bytes ? "unused in private pools" : NULL,
              failure->unused.private_bytes},
             {failure->unused.waiting_bytes ? "waiting for a stream" : NULL,
              failure->unused.waiting_bytes},
             {failure->has_largest_free ? "largest free block" : NULL, failure->largest_free_bytes},
             {pool->limit_bytes ? "the process's limit" : NULL, pool->limit_bytes},
             {failure->outside_bytes ? "in use outside the pool" : NULL, failure->outside_bytes},
             {capacity && !failure->by_kernel ? "free" : NULL, failure->free_bytes},
             {capacity ? "capacity" : NULL, capacity}},
        .result = state};
    ms_cite_lines(&finding, state);
    if (process->cgroup_witness && failure->by_kernel)
        finding.figures[MS_MAX_FIGURES - 1] = (ms_figure){
            "used by the cgroup when last read", process->cgroup_witness->cgroup.last->used_bytes};
    finding.title = ms_format(
        list, "%s%s%s", what_happened(list, failure),
        process->totals.steps ? ms_format(list, " in step %s", ms_show_count(state->step).text)
                              : "",
        ms_format_group(list, &(ms_process_group){.members = &process, .count = 1}, ""));
    explain[failure->cause](list, failure, &finding);
    return finding;
}

/* Of failures with the same cause, line and kind of pool, one is shown and the others
 * are counted. */
static bool are_alike(const ms_failure *a, const ms_failure *b)
{
    return a->cause == b->cause && ms_same_place(a->place, b->place) &&
           ms_pools_correspond(&a->moment.pool, &b->moment.pool);
}

static void add_failure(ms_findings *list, const ms_failure *failure, size_t repeats)
{
    ms_finding finding = ms_describe_failure(list, failure);
    uint64_t earlier = list->oom.failure_count - 1 + list->oom.left_out;
    if (failure == &list->oom.failures[list->oom.failure_count - 1])
        finding.exit_line =
            ms_format(list, earlier ? ": %s, after %s earlier failure%s" : ": %s", finding.title,
                      ms_show_count(earlier).text, ms_plural(earlier));
    if (repeats)
        finding.title = ms_format(list, "%s, and %zu more like it", finding.title, repeats);
    ms_add_finding(list, &finding);
}

/* The latest comes first: that is the one that ended the job, if any did. */
ms_status ms_add_failure_findings(ms_findings *list)
{
    MS_TRY(ms_analyse(list, MS_OOM));
    const ms_oom *oom = &list->oom;
    const ms_failure *shown[TOP_FAILURES];
    size_t repeats[TOP_FAILURES] = {0}, count = 0, hidden = 0;
    for (size_t i = oom->failure_count; i-- > 0;) {
        size_t at = 0;
        while (at < count && !are_alike(shown[at], &oom->failures[i]))
            at++;
        if (list->all)
            add_failure(list, &oom->failures[i], 0);
        else if (at < count)
            repeats[at]++;
        else if (count < TOP_FAILURES)
            shown[count++] = &oom->failures[i];
        else
            hidden++;
    }
    for (size_t i = 0; i < count; i++)
        add_failure(list, shown[i], repeats[i]);
    ms_add_left_out(list, hidden, "failure", "oom", true);
    if (oom->left_out)
        ms_add_finding(list, &(ms_finding){.label = "Not examined",
                                           .detail = ms_format(list, "%s more failure%s",
                                                               ms_show_count(oom->left_out).text,
                                                               ms_plural(oom->left_out))});
    if (!oom->failure_count && list->run->imported.file)
        return ms_add_no_failure_in_file(list);
    if (!oom->failure_count)
        ms_add_finding(list, &(ms_finding){.tone = MS_TONE_GOOD,
                                           .label = "No allocation failed",
                                           .not_on_page = !list->focus});
    return MS_OK;
}
