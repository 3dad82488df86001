#include "recorder/hooks/ascend/table.h"

#include "base/hash.h"

static ms_table_row *bucket_of(ms_table *table, const void *address)
{
    return &table->rows[ms_hash_word((uintptr_t)address, MS_TABLE_BITS)];
}

/* It looks past empty rows, so that a removal need leave nothing behind. */
static ms_table_row *find(ms_table *table, const void *address)
{
    ms_table_row *rows = bucket_of(table, address);
    for (int i = 0; address && i < MS_TABLE_REACH; i++)
        if (rows[i].key == (uintptr_t)address)
            return &rows[i];
    return NULL;
}

bool ms_table_put(ms_table *table, const void *address, uint64_t value)
{
    ms_table_row *row = find(table, address), *rows = bucket_of(table, address);
    for (int i = 0; address && !row && i < MS_TABLE_REACH; i++)
        if (atomic_compare_exchange_strong(&rows[i].key, &(uint64_t){0}, (uintptr_t)address))
            row = &rows[i];
    if (row)
        row->value = value;
    return row != NULL;
}

uint64_t ms_table_get(ms_table *table, const void *address)
{
    ms_table_row *row = find(table, address);
    return row ? row->value : 0;
}

uint64_t ms_table_take(ms_table *table, const void *address)
{
    ms_table_row *row = find(table, address);
    if (!row)
        return 0;
    uint64_t value = atomic_exchange(&row->value, 0);
    row->key = 0;
    return value;
}
