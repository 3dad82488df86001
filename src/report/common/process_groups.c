#include "report/common/process_groups.h"

#include "text/text.h"

static int by_rank(const void *left, const void *right)
{
    const ms_process *a = *(const ms_process *const *)left, *b = *(const ms_process *const *)right;
    return MS_ORDER(a->rank, b->rank);
}

/* For each item, the next one that may agree with it, or `count`. NULL if memory runs out. */
static const size_t *chain_by_place(ms_arena *arena, const ms_grouping *rules)
{
    size_t *next = ms_arena_alloc(arena, rules->count, sizeof *next);
    ms_map firsts = {0};
    for (size_t i = rules->count; next && i-- > 0;) {
        const char *item = (const char *)rules->items + i * rules->item_bytes;
        ms_place place =
            rules->place_offset ? *(const ms_place *)(item + rules->place_offset) : (ms_place){0};
        uint64_t key = ms_hash_word((uintptr_t)place.site, 64) ^ (uintptr_t)place.origin;
        uint32_t later = ms_map_get(&firsts, key);
        next[i] = later ? later - 1 : rules->count;
        next = ms_map_put(&firsts, key, (uint32_t)i + 1) ? next : NULL;
    }
    ms_map_clear(&firsts);
    return next;
}

ms_status ms_group_processes(ms_run *run, ms_grouping rules, ms_process_group **groups,
                             ms_error *err)
{
    ms_arena *arena = &run->store.arena;
    bool *taken = ms_arena_alloc(arena, rules.count, sizeof *taken);
    const ms_process **members =
        (const ms_process **)ms_arena_alloc(arena, rules.count, sizeof(ms_process *));
    const size_t *next = chain_by_place(arena, &rules);
    *groups = NULL;
    for (size_t i = 0; i < rules.count; i++) {
        if (taken && taken[i])
            continue;
        ms_process_group *group = *groups = ms_arena_alloc(arena, 1, sizeof *group);
        if (!taken || !members || !next || !group)
            return ms_out_of_memory(err);
        group->first = (const char *)rules.items + i * rules.item_bytes;
        group->members = members;
        const ms_process *leader =
            *(const ms_process *const *)((const char *)group->first + rules.process_offset);
        for (size_t j = i; j < rules.count; j = next[j]) {
            const char *item = (const char *)rules.items + j * rules.item_bytes;
            const ms_process *process = *(const ms_process *const *)(item + rules.process_offset);
            if (j > i &&
                (taken[j] || process->is_worker != leader->is_worker ||
                 (process->rank < 0) != (leader->rank < 0) || !rules.agree(group->first, item)))
                continue;
            taken[j] = true;
            group->members[group->count++] = process;
        }
        ms_sort((void *)members, group->count, sizeof(ms_process *), by_rank);
        members += group->count;
        groups = &group->next;
    }
    return MS_OK;
}

static void build_ranks(ms_builder *name, const ms_process_group *group)
{
    enum { MAX_RANGES = 5 };
    const ms_process *const *members = group->members;
    ms_build_text(name, members[0]->rank == members[group->count - 1]->rank ? "rank " : "ranks ");
    for (size_t from = 0, to = 0, ranges = 0; from < group->count; from = ++to, ranges++) {
        ms_build_text(name, ranges == MAX_RANGES ? ",..." : ranges ? "," : "");
        if (ranges == MAX_RANGES)
            return;
        while (to + 1 < group->count && members[to + 1]->rank <= members[to]->rank + 1)
            to++;
        ms_build_number(name, (uint64_t)members[from]->rank, 10);
        if (members[to]->rank != members[from]->rank) {
            ms_build_text(name, "-");
            ms_build_number(name, (uint64_t)members[to]->rank, 10);
        }
    }
}

ms_group_name ms_name_group(const ms_process_group *group)
{
    ms_group_name result = {0};
    ms_builder name = {.text = result.text, .capacity = sizeof result.text};
    const ms_process *first = group->members[0];
    bool ranked = first->rank >= 0;
    if (group->count > 1 && (first->is_worker || !ranked)) {
        ms_build_number(&name, group->count, 10);
        ms_build_text(&name, first->is_worker ? " workers" : " processes");
    } else if (first->is_worker || !ranked) {
        ms_build_text(&name, first->is_worker ? "worker " : first->pid < 0 ? "a process" : "pid ");
        if (first->pid >= 0)
            ms_build_number(&name, (uint64_t)first->pid, 10);
    }
    if (ranked) {
        ms_build_text(&name, first->is_worker ? " of " : "");
        build_ranks(&name, group);
    }
    return result;
}

ms_group_name ms_name_process(const ms_process *process)
{
    return ms_name_group(&(ms_process_group){.members = &process, .count = 1});
}

ms_group_name ms_name_pool(const ms_pool *pool, bool several)
{
    ms_group_name name = {0};
    FILE *out = fmemopen(name.text, sizeof name.text - 1, "w");
    if (!out)
        return name;
    char device[MS_DEVICE_NAME_BYTES];
    snprintf(device, sizeof device, "%.*s", (int)strcspn(pool->device, several ? ":" : ""),
             pool->device);
    ms_put_text(out, device, 0);
    if (pool->kind != MS_LAYER_TENSOR) {
        fputc(' ', out);
        ms_put_text(out, pool->layer, 40);
    }
    fclose(out);
    return name;
}

static bool is_only_one(const ms_process *process, const ms_pool *pool)
{
    size_t count = 0;
    for (size_t i = 0; i < process->totals.pool_count; i++)
        count += process->totals.pools[i].peak_block &&
                 ms_pools_correspond(&process->totals.pools[i], pool);
    return count <= 1;
}

bool ms_pools_group_together(const ms_process *first, const ms_pool *a, const ms_process *second,
                             const ms_pool *b)
{
    return ms_pools_correspond(a, b) &&
           (ms_same_device(a, b) || (is_only_one(first, a) && is_only_one(second, b)));
}
