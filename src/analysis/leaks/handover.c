#include "analysis/leaks/handover.h"

#include "analysis/leaks/trend.h"
#include "base/slice.h"

static size_t last_warm_sample(const ms_series *series)
{
    return MS_MAX(ms_warm_up(ms_series_length(series)), (uint64_t)1) - 1;
}

static double change_of(const ms_series *series)
{
    return (double)series->samples[ms_series_length(series) - 1].bytes -
           (double)series->samples[last_warm_sample(series)].bytes;
}

bool ms_is_handover(const ms_series *rising, const ms_series *falling)
{
    if (!rising->samples || !falling->samples || rising->ticks != falling->ticks)
        return false;
    size_t first = last_warm_sample(rising);
    double start = (double)rising->samples[first].bytes + (double)falling->samples[first].bytes;
    double grown = change_of(rising);
    for (size_t i = first + 1; i < ms_series_length(rising); i++) {
        double drift = (double)rising->samples[i].bytes + (double)falling->samples[i].bytes - start;
        if (drift > grown / 5 || drift < -grown / 5)
            return false;
    }
    return true;
}

double ms_fall_of(const ms_series *series)
{
    return series->samples && ms_series_length(series) ? -change_of(series) : 0;
}

bool ms_add_giver(ms_givers *givers, const ms_series *series)
{
    if (!series->samples || !ms_series_length(series) || change_of(series) > 0)
        return true;
    ms_giver giver = {series, -change_of(series), series->ticks};
    for (size_t first = last_warm_sample(series), i = first; i < ms_series_length(series); i++) {
        uint64_t change = series->samples[i].bytes - series->samples[first].bytes;
        giver.shape = ms_slice_hash((ms_slice){(const char *)&change, sizeof change}, giver.shape);
    }
    return MS_PUSH(*givers, giver);
}

static int by_fall(const void *left, const void *right)
{
    const ms_giver *a = left, *b = right;
    int order = MS_ORDER(a->fallen_bytes, b->fallen_bytes);
    return order ? order : MS_ORDER(a->shape, b->shape);
}

/* One of each shape will do: the layers of a model often have the same history. */
void ms_sort_givers(ms_givers *givers)
{
    MS_SORT(*givers, by_fall);
    size_t kept = 0;
    for (size_t i = 0; i < givers->count; i++)
        if (!kept || by_fall(&givers->items[kept - 1], &givers->items[i]))
            givers->items[kept++] = givers->items[i];
    givers->count = kept;
}

/* Only a line that has fallen by about as much can offset it. */
bool ms_is_handed_over(const ms_givers *givers, const ms_series *rising)
{
    if (!rising->samples || !ms_series_length(rising))
        return false;
    double grown = change_of(rising);
    size_t low = 0;
    MS_SEARCH(*givers, low, givers->items[low].fallen_bytes < grown * 0.75);
    for (; low < givers->count && givers->items[low].fallen_bytes <= grown * 1.25; low++)
        if (givers->items[low].series != rising &&
            ms_is_handover(rising, givers->items[low].series))
            return true;
    return false;
}
