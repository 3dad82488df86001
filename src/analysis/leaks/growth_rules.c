#include "analysis/leaks/growth_rules.h"

enum { MIN_KEEPING_STEPS = 3, AGE_BINS = 64 };

void ms_add_block_age(ms_block_ages *ages, const ms_block *block, uint64_t steps)
{
    if (block->step < 2 || block->step > steps || block->category <= MS_CATEGORY_OPTIMIZER_STATE)
        return;
    uint64_t bin = steps <= AGE_BINS ? block->step - 2 : (block->step - 2) * AGE_BINS / (steps - 1);
    ages->kept_bytes += block->size_bytes;
    ages->bins |= 1ULL << bin % AGE_BINS;
}

bool ms_ages_show_growth(const ms_block_ages *ages, uint64_t steps)
{
    if (steps <= MIN_KEEPING_STEPS || __builtin_popcountll(ages->bins) < MIN_KEEPING_STEPS)
        return false;
    int bins = (int)MS_MIN(steps - 1, (uint64_t)AGE_BINS);
    return AGE_BINS - __builtin_clzll(ages->bins) >= bins - bins / 8;
}

int64_t ms_mean_growth(uint64_t from_step, uint64_t from_bytes, uint64_t to_step, uint64_t to_bytes)
{
    if (!from_step || to_step - from_step - 1 >= INT64_MAX)
        return INT64_MIN;
    return (int64_t)(to_bytes - from_bytes) / (int64_t)(to_step - from_step);
}
