/* A hash map from 64-bit keys to nonzero 32-bit values. A zeroed map is empty and ready. */
#pragma once

#include "base/attributes.h"
#include "base/hash.h"

#include <stdbool.h>

typedef struct {
    uint64_t key;
    uint32_t value; /* 0 marks a free slot */
} ms_map_slot;

typedef struct {
    ms_map_slot *slots;
    size_t count, mask;
    unsigned bits;
} ms_map;

/** The slot that holds `key`, or the free one where it would go. The map must have slots. */
static inline ms_map_slot *ms_map_probe(const ms_map *map, uint64_t key)
{
    size_t at = ms_hash_word(key, map->bits);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & map->mask;
    return &map->slots[at];
}

/** The value of `key`, or 0. */
static inline uint32_t ms_map_get(const ms_map *map, uint64_t key)
{
    return map->slots ? ms_map_probe(map, key)->value : 0;
}

/** Set or replace. False if memory runs out. */
MS_MUST_USE bool ms_map_put(ms_map *map, uint64_t key, uint32_t value);
void ms_map_remove(ms_map *map, uint64_t key);
void ms_map_clear(ms_map *map);
