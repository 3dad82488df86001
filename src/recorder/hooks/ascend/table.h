/*
 * A lock-free map from some thousands of addresses to 64-bit values. A zeroed table is empty.
 * Threads may use it at once, but not for the same address.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { MS_TABLE_BITS = 14, MS_TABLE_REACH = 32 };

typedef struct {
    _Atomic uint64_t key, value;
} ms_table_row;

typedef struct {
    ms_table_row rows[(1 << MS_TABLE_BITS) + MS_TABLE_REACH];
} ms_table;

/** False if there is no room. */
bool ms_table_put(ms_table *table, const void *address, uint64_t value);
/** Both return 0 for an address that is not there. */
uint64_t ms_table_get(ms_table *table, const void *address);
uint64_t ms_table_take(ms_table *table, const void *address);
