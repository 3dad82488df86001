/* Memory by category (weights, activations and so on), in words. */
#pragma once

#include "model/run.h"

const char *ms_category_title(ms_category category);
/** The categories that have any bytes, largest first. Returns how many. */
size_t ms_rank_categories(const uint64_t bytes[MS_CATEGORIES], ms_category order[MS_CATEGORIES]);
/** What to do when `live_bytes`, made up of these categories, is simply too much. */
const char *ms_how_to_shrink(const uint64_t bytes[MS_CATEGORIES], uint64_t live_bytes);
