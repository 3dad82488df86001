#include "model/checkpoint.h"

#include "model/observer.h"

/* What a block learns after its allocation. */
static const ms_member of_block[] = {
    MS_MEMBER_UP_TO(ms_block, category, MS_CATEGORIES - 1),
    MS_MEMBER_UP_TO(ms_block, is_exposed, 1),
    MS_MEMBER(ms_block, reads),
    MS_MEMBER(ms_block, writes),
    MS_MEMBER(ms_block, first_access_ns),
    MS_MEMBER(ms_block, last_access_ns),
    MS_MEMBER(ms_block, view),
    MS_MEMBER_UP_TO(ms_block, segment_of, MS_MAX_POOLS - 1),
    MS_MEMBER_UP_TO(ms_block, is_segment, 1), /* nothing more is set after this */
    MS_MEMBER_UP_TO(ms_block, is_deferred, 1),
};

static const ms_member of_total[] = {
    MS_MEMBER(ms_replay_totals, last_alloc_ns),
    MS_MEMBER(ms_replay_totals, snapshots),
    MS_MEMBER(ms_replay_totals, accesses),
    MS_MEMBER(ms_replay_totals, failures),
    MS_MEMBER(ms_replay_totals, marks),
    MS_MEMBER(ms_replay_totals, kernels),
    MS_MEMBER(ms_replay_totals, spans[MS_SPAN_OPERATOR]),
    MS_MEMBER(ms_replay_totals, spans[MS_SPAN_NODE]),
    MS_MEMBER(ms_replay_totals, spans[MS_SPAN_MODULE]),
    MS_MEMBER(ms_replay_totals, spans[MS_SPAN_CALL]),
    MS_MEMBER(ms_replay_totals, held[MS_CATEGORY_WEIGHT]),
    MS_MEMBER(ms_replay_totals, held[MS_CATEGORY_GRADIENT]),
    MS_MEMBER(ms_replay_totals, held[MS_CATEGORY_OPTIMIZER_STATE]),
    MS_MEMBER(ms_replay_totals, resident_bytes),
    MS_MEMBER(ms_replay_totals, peak_resident_bytes),
    MS_MEMBER(ms_replay_totals, tensors_at_peak_resident_bytes),
    MS_MEMBER(ms_replay_totals, pinned_at_peak_resident_bytes),
    MS_MEMBER(ms_replay_totals, watches),
    [MS_TOTAL_SAMPLES] = MS_MEMBER_UP_TO(ms_replay_totals, samples, 1ULL << 48),
    MS_MEMBER(ms_replay_totals, last_sample_ns),
    MS_MEMBER(ms_replay_totals, allocator.empty_cache_calls),
    MS_MEMBER(ms_replay_totals, activity.events),
    MS_MEMBER_UP_TO(ms_replay_totals, activity.latest, MS_ACTIVITIES - 1),
    MS_MEMBER(ms_replay_totals, activity.train_calls),
    MS_MEMBER(ms_replay_totals, activity.backward_passes),
    MS_MEMBER(ms_replay_totals, activity.side_stretches),
    MS_MEMBER(ms_replay_totals, activity.state_dict_stretches),
    MS_MEMBER(ms_replay_totals, resident_mark_bytes),
};

static const ms_member of_pool[] = {
    [MS_POOL_LIVE_BYTES] = MS_MEMBER(ms_pool, live_bytes),
    [MS_POOL_LIVE_BLOCKS] = MS_MEMBER(ms_pool, live_blocks),
    [MS_POOL_PEAK_BYTES] = MS_MEMBER(ms_pool, peak_bytes),
    [MS_POOL_ALLOCS] = MS_MEMBER(ms_pool, allocs),
    MS_MEMBER(ms_pool, frees),
    MS_MEMBER(ms_pool, unmatched_frees),
    MS_MEMBER(ms_pool, allocated_bytes),
    MS_MEMBER_UP_TO(ms_pool, has_reserved, 1),
    MS_MEMBER(ms_pool, reserved_bytes),
    MS_MEMBER(ms_pool, peak_reserved_bytes),
    MS_MEMBER(ms_pool, limit_bytes),
    MS_MEMBER(ms_pool, capacity.total_bytes),
    MS_MEMBER(ms_pool, capacity.free_bytes),
    MS_MEMBER(ms_pool, capacity.taken_bytes),
    MS_MEMBER(ms_pool, earlier_bytes),
    [MS_POOL_SAMPLED_PEAK] = MS_MEMBER(ms_pool, peak_bytes),
    MS_MEMBER(ms_pool, peak_ns),
    MS_MEMBER(ms_pool, peak_step),
    MS_MEMBER(ms_pool, peak_block),
    MS_MEMBER_UP_TO(ms_pool, has_requests, 1),
    MS_MEMBER_UP_TO(ms_pool, has_private_pools, 1),
    MS_MEMBER(ms_pool, waiting_bytes),
    MS_MEMBER(ms_pool, private_reserved_bytes),
    MS_MEMBER(ms_pool, most_unexplained_bytes),
    MS_MEMBER(ms_pool, asleep_bytes),
};

const ms_members ms_block_members = {of_block, MS_COUNT(of_block)},
                 ms_total_members = {of_total, MS_COUNT(of_total)},
                 ms_pool_members = {of_pool, MS_COUNT(of_pool)};
