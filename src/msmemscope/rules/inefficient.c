#include "msmemscope/rules/inefficient.h"

#include "base/system.h"
#include "msmemscope/write/dump.h"

ms_tick_family ms_tick_family_of(const char *event_type)
{
    if (strcmp(event_type, "PTA") == 0 || strcmp(event_type, "PTA_WORKSPACE") == 0)
        return MS_TICKS_PTA;
    return strcmp(event_type, "HOST") == 0  ? MS_TICKS_HOST
           : strcmp(event_type, "ATB") == 0 ? MS_TICKS_ATB
                                            : MS_TICK_FAMILIES;
}

static void advance(ms_ticks *ticks)
{
    if (ticks->has_alloc)
        ticks->last_alloc = ticks->now;
    if (ticks->has_free)
        ticks->last_free = ticks->now;
    ticks->has_alloc = ticks->has_free = false;
    ticks->now++;
}

static uint64_t tick_of_event(ms_ticks *ticks)
{
    if (!ticks->in_operator)
        advance(ticks);
    return ticks->now;
}

static void flag(ms_block_ticks *block, uint8_t kind)
{
    size_t at = 0;
    while (block->found[at] && block->found[at] != kind)
        at++;
    block->found[at] = kind;
}

void ms_tick_operator(ms_ticks families[MS_TICK_FAMILIES], bool is_atb, bool starts)
{
    for (ms_tick_family family = 0; family < MS_TICK_FAMILIES; family++) {
        if (is_atb != (family == MS_TICKS_ATB))
            continue;
        if (starts)
            advance(&families[family]);
        families[family].in_operator = starts;
    }
}

void ms_tick_alloc(ms_ticks *ticks, ms_block_ticks *block)
{
    *block = (ms_block_ticks){.alloc = tick_of_event(ticks)};
    ticks->has_alloc = true;
}

void ms_tick_access(ms_ticks *ticks, ms_block_ticks *block, uint64_t idle_ticks)
{
    uint64_t now = tick_of_event(ticks);
    if (!block->alloc)
        return;
    if (!block->used && block->alloc < ticks->last_free)
        flag(block, MS_DUMP_EARLY_ALLOCATION);
    if (block->last_access && now - block->last_access > idle_ticks)
        flag(block, MS_DUMP_TEMPORARY_IDLENESS);
    block->used |= now != block->alloc;
    block->last_access = now;
}

void ms_tick_free(ms_ticks *ticks, ms_block_ticks *block)
{
    tick_of_event(ticks);
    ticks->has_free = true;
    if (block->last_access && block->last_access < ticks->last_alloc)
        flag(block, MS_DUMP_LATE_DEALLOCATION);
}

ms_inefficiency ms_name_inefficiency(const uint8_t found[MS_INEFFICIENCIES], uint32_t kinds)
{
    static const char *const names[] = {[MS_DUMP_EARLY_ALLOCATION] = "early_allocation",
                                        [MS_DUMP_LATE_DEALLOCATION] = "late_deallocation",
                                        [MS_DUMP_TEMPORARY_IDLENESS] = "temporary_idleness"};
    ms_inefficiency named = {""};
    ms_builder list = {.text = named.text, .capacity = sizeof named.text};
    for (size_t i = 0; i < MS_INEFFICIENCIES; i++)
        if (found[i] & kinds) {
            ms_build_text(&list, list.length ? "," : "");
            ms_build_text(&list, names[found[i]]);
        }
    return named;
}
