#include "analysis/leaks/series.h"

#include <stdlib.h>

uint64_t ms_series_stride(uint64_t ticks)
{
    uint64_t stride = 1;
    while (ticks > 0 && (ticks - 1) / stride >= MS_SERIES_MAX_SAMPLES)
        stride *= 2;
    return stride;
}

static ms_level lower(ms_level a, ms_level b)
{
    return b.bytes < a.bytes ? b : a;
}

bool ms_series_extend(ms_series *series, uint64_t tick, ms_level level)
{
    if (tick <= series->ticks)
        return true;
    if (!series->samples && !level.bytes) {
        series->ticks = tick;
        return true;
    }
    if (!series->samples && !(series->samples = calloc(MS_SERIES_MAX_SAMPLES, sizeof level)))
        return false;
    ms_level *samples = series->samples;
    for (uint64_t stride = ms_series_stride(series->ticks); series->ticks < tick;) {
        if (series->ticks == stride * MS_SERIES_MAX_SAMPLES) {
            for (size_t i = 0; i < MS_SERIES_MAX_SAMPLES / 2; i++)
                samples[i] = lower(samples[2 * i], samples[2 * i + 1]);
            stride *= 2;
        }
        uint64_t at = series->ticks / stride;
        samples[at] = series->ticks % stride ? lower(samples[at], level) : level;
        series->ticks = MS_MIN(tick, (at + 1) * stride);
    }
    return true;
}
