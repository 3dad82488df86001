#include "model/store.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

struct ms_stored {
    const char *bytes;
    size_t count;
};

static const void *find_or_add(ms_store *store, uint64_t key, const void *bytes, size_t count)
{
    for (uint32_t number; (number = ms_map_get(&store->index, key)); key++) {
        const struct ms_stored *stored = &store->entries.items[number - 1];
        if (stored->count == count && memcmp(stored->bytes, bytes, count) == 0)
            return stored->bytes;
    }
    const char *copy = ms_arena_text(&store->arena, bytes, count);
    struct ms_stored *stored = copy ? MS_APPEND(store->entries) : NULL;
    if (!stored)
        return NULL;
    *stored = (struct ms_stored){copy, count};
    return ms_map_put(&store->index, key, (uint32_t)store->entries.count) ? copy : NULL;
}

const void *ms_store_bytes(ms_store *store, const void *bytes, size_t count)
{
    uint64_t key = ms_hash_bytes(bytes, count);
    pthread_mutex_lock(&store->index_lock);
    const void *stored = find_or_add(store, key, bytes, count);
    pthread_mutex_unlock(&store->index_lock);
    return stored;
}

const ms_labels *ms_store_labels(ms_store *store, ms_labels labels)
{
    char text[MS_TEXT_MAX_BYTES] = "";
    ms_builder owner = {.text = text, .capacity = sizeof text};
    for (size_t level = 0; level < MS_LABEL_LEVELS; level++)
        if (labels.levels[level]) {
            ms_build_text(&owner, owner.length ? "@" : "");
            ms_build_text(&owner, labels.levels[level]);
        }
    labels.owner = ms_store_bytes(store, text, owner.length);
    return labels.owner ? ms_store_bytes(store, &labels, sizeof labels) : NULL;
}

void ms_store_clear(ms_store *store)
{
    ms_symbols_clear(&store->symbols);
    ms_arena_clear(&store->arena);
    ms_map_clear(&store->index);
    free(store->entries.items);
    *store = (ms_store){0};
}
