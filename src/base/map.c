#include "base/map.h"

#include <stdlib.h>

static bool grow(ms_map *map)
{
    ms_map grown = {.bits = map->slots ? map->bits + 1 : 6, .count = map->count};
    grown.mask = ((size_t)1 << grown.bits) - 1;
    grown.slots = calloc(grown.mask + 1, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; map->slots && i <= map->mask; i++)
        if (map->slots[i].value)
            *ms_map_probe(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

bool ms_map_put(ms_map *map, uint64_t key, uint32_t value)
{
    if ((!map->slots || map->count * 2 >= map->mask) && !grow(map))
        return false;
    ms_map_slot *slot = ms_map_probe(map, key);
    map->count += !slot->value;
    *slot = (ms_map_slot){key, value};
    return true;
}

void ms_map_remove(ms_map *map, uint64_t key)
{
    if (!map->slots)
        return;
    size_t hole = (size_t)(ms_map_probe(map, key) - map->slots);
    if (!map->slots[hole].value)
        return;
    /* Shift later entries back into the hole, since tombstones would accumulate under churn. */
    for (size_t at = (hole + 1) & map->mask; map->slots[at].value; at = (at + 1) & map->mask) {
        size_t ideal = ms_hash_word(map->slots[at].key, map->bits);
        if (((at - ideal) & map->mask) >= ((at - hole) & map->mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = 0;
    map->count--;
}

void ms_map_clear(ms_map *map)
{
    free(map->slots);
    *map = (ms_map){0};
}
