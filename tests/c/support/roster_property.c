#include "model/missing.h"
#include "properties.h"
#include "scratch.h"

#include <stdlib.h>

void check_roster(const uint8_t *bytes, size_t count)
{
    const char *path = scratch_path("roster");
    write_file(path, bytes, count);
    ms_arena arena = {0};
    ms_roster roster = {0};
    ms_missing_list missing = {0};
    ms_error err;
    REQUIRE(ms_roster_read(path, &arena, &roster, &err) == MS_OK);
    REQUIRE(roster.entries.count || roster.is_damaged || !count);
    bool has_trace = false;
    for (size_t i = 0; i < roster.entries.count; i++) {
        const ms_roster_entry *entry = &roster.entries.items[i];
        REQUIRE(entry->kind < MS_ROSTER_KINDS && entry->pid >= -1 && entry->rank >= -1);
        REQUIRE(strlen(entry->text) < MS_ROSTER_LINE_BYTES);
        has_trace |= entry->kind == MS_ROSTER_TRACE;
    }
    REQUIRE(ms_find_missing(&roster, &(ms_present){0}, &arena, &missing, &err) == MS_OK);
    REQUIRE(missing.count || !(has_trace || roster.is_damaged));
    free(missing.items);
    free(roster.entries.items);
    ms_arena_clear(&arena);
}
