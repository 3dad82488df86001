/* A set of addresses that allocates nothing while it is small. A zeroed one is empty. */
#pragma once

#include "base/map.h"

enum { MS_INLINE_ADDRESSES = 16 };

typedef struct {
    size_t count;
    uint64_t first[MS_INLINE_ADDRESSES];
    ms_map rest;
} ms_address_set;

/** It is new if `count` rises. False if memory runs out. */
static inline bool ms_add_address(ms_address_set *set, uint64_t address)
{
    for (size_t i = 0; i < MS_MIN(set->count, (size_t)MS_INLINE_ADDRESSES); i++)
        if (set->first[i] == address)
            return true;
    if (set->count < MS_INLINE_ADDRESSES) {
        set->first[set->count++] = address;
        return true;
    }
    bool is_added = ms_map_put(&set->rest, address, 1);
    set->count = MS_INLINE_ADDRESSES + set->rest.count;
    return is_added;
}
