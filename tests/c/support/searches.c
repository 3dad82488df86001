#include "analysis/leaks/holder_path.h"
#include "base/crc32c.h"
#include "properties.h"
#include "require.h"

#include <stdlib.h>
#include <string.h>

static void check_search(const ms_search *search, ms_arena *arena)
{
    size_t count = search->storages.count;
    ms_suspect *suspects = ms_arena_alloc(arena, count + 1, sizeof *suspects);
    REQUIRE(suspects);
    suspects[count] = (ms_suspect){NULL, 1, 0.5, 0, 0};
    for (size_t i = 0; i < count; i++)
        suspects[i] = (ms_suspect){&search->storages.items[i], 100, (double)(i % 7) + 1, 0, i};
    ms_holder holder;
    const char *root = NULL;
    REQUIRE(ms_pick_holder_path(search, suspects, count + 1, arena, &holder, &root));
    REQUIRE(holder.bound_items || !holder.held_items);
    bool has_unknown = false, is_whole = search->flags & (MS_SEARCH_WHOLE | MS_SEARCH_ALL_TENSORS);
    for (size_t i = 0; i < search->links.count; i++)
        has_unknown |= ms_is_unknown_holder(&search->links.items[i]);
    REQUIRE(count ? holder.path || has_unknown : !holder.path == !is_whole);
    REQUIRE(!holder.path || (holder.bytes && holder.bytes <= 100 * count + 1 && root));
}

void check_searches(const uint8_t *bytes, size_t count)
{
    uint32_t header[] = {0x3148534D, (uint32_t)count, ms_crc32c(0, bytes, count)};
    uint8_t *file = malloc(sizeof header + count);
    REQUIRE(file);
    memcpy(file, header, sizeof header);
    if (count)
        memcpy(file + sizeof header, bytes, count);
    ms_searches searches = {0};
    REQUIRE(ms_searches_parse(&searches, file + sizeof header, count));
    REQUIRE(ms_searches_parse(&searches, file, sizeof header + count));
    for (size_t i = 0; i < searches.all.count; i++)
        check_search(&searches.all.items[i], &searches.texts);
    ms_searches_clear(&searches);
    free(file);
}
