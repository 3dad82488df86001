#include "report/common/categories.h"

const char *ms_category_title(ms_category category)
{
    static const char *const titles[MS_CATEGORIES] = {
        "weights", "gradients", "optimizer state", "mapped files", "activations", "other"};
    return titles[category];
}

size_t ms_rank_categories(const uint64_t bytes[MS_CATEGORIES], ms_category order[MS_CATEGORIES])
{
    size_t count = 0;
    for (ms_category category = 0; category < MS_CATEGORIES; category++) {
        if (!bytes[category])
            continue;
        size_t at = count++;
        for (; at > 0 && bytes[order[at - 1]] < bytes[category]; at--)
            order[at] = order[at - 1];
        order[at] = category;
    }
    return count;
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
