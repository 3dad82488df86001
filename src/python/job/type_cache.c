#include "python/core.h"

#include "python/job/type_cache.h"

#include "base/system.h"

/* Emptying and refilling the cache takes about 0.1 ms. */
enum { FEWEST_SAMPLES = 32, INTERVAL_NS = 200 * 1000 * 1000 };

/* In 3.10, clearing also reuses the version tags that guard the interpreter's other caches. */
static const bool IS_SAFE = PY_VERSION_HEX >= 0x030B0000;

void ms_age_type_cache(void)
{
    static uint64_t cleared_at_sample, cleared_ns;
    uint64_t samples = atomic_load_explicit(ms_recorder->sampled_objects, memory_order_relaxed);
    if (!IS_SAFE || samples - cleared_at_sample < FEWEST_SAMPLES)
        return;
    uint64_t now_ns = ms_clock_ns(CLOCK_MONOTONIC_COARSE);
    if (now_ns - cleared_ns < INTERVAL_NS)
        return;
    PyType_ClearCache();
    cleared_at_sample = samples;
    cleared_ns = now_ns;
}
