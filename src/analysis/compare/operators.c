#include "analysis/compare/operators.h"

#include "analysis/compare/align.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    const ms_frame *site;
    int64_t net_bytes;
    uint64_t step;
} call;

typedef struct {
    call *items;
    size_t count, capacity;
    uint64_t live_bytes; /* at the latest kernel launch */
} calls;

static ms_status add_call(calls *found, const ms_replay *replay, call added)
{
    added.name = added.name ? added.name : "?";
    return found->count < INT32_MAX / 4 && MS_PUSH(*found, added) ? MS_OK
                                                                  : ms_out_of_memory(replay->err);
}

static ms_status on_span(void *state, const ms_replay *replay, const ms_span *span)
{
    if (span->kind != MS_SPAN_OPERATOR)
        return MS_OK;
    return add_call(state, replay,
                    (call){ms_name_of(&replay->names, span->definition)->op.name,
                           ms_place_of(&replay->names, span->stack).site, span->net_bytes,
                           span->step});
}

/* A kernel's tensors are allocated before its launch. */
static ms_status on_kernel(void *state, const ms_replay *replay, const ms_kernel *kernel)
{
    calls *found = state;
    uint64_t before_bytes = found->live_bytes;
    found->live_bytes = 0;
    for (size_t i = 0; i < replay->now.pool_count; i++)
        if (i != MS_POOL_CPU && (replay->now.pools[i].kind == MS_LAYER_TENSOR ||
                                 replay->now.pools[i].kind == MS_LAYER_MINDSPORE))
            found->live_bytes += replay->now.pools[i].live_bytes;
    return add_call(found, replay,
                    (call){kernel->name, ms_place_of(&replay->names, kernel->stack).site,
                           (int64_t)(found->live_bytes - before_bytes), replay->now.steps + 1});
}

static bool have_operators(const ms_side sides[2])
{
    return sides[0].process->totals.spans[MS_SPAN_OPERATOR] &&
           sides[1].process->totals.spans[MS_SPAN_OPERATOR];
}

bool ms_can_align(const ms_side sides[2])
{
    return have_operators(sides) ||
           (sides[0].process->totals.kernels && sides[1].process->totals.kernels);
}

/* Equal calls get equal numbers: by name, or by name and bytes. */
static bool number_calls(const calls lists[2], bool with_bytes, uint32_t *symbols[2])
{
    ms_map numbers = {0};
    bool ok = true;
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; ok && i < lists[side].count; i++) {
            const call *next = &lists[side].items[i];
            uint64_t key = ms_hash_bytes(next->name, strlen(next->name)) +
                           (with_bytes ? ms_hash_word((uint64_t)next->net_bytes, 64) : 0);
            if (!(symbols[side][i] = ms_map_get(&numbers, key)))
                ok = ms_map_put(&numbers, key, symbols[side][i] = (uint32_t)numbers.count + 1);
        }
    ms_map_clear(&numbers);
    return ok;
}

static ms_status align_by(const calls lists[2], bool with_bytes, uint32_t *symbols[2],
                          uint32_t *partners, bool *is_shortest, ms_error *err)
{
    if (!number_calls(lists, with_bytes, symbols))
        return ms_out_of_memory(err);
    return ms_align((ms_sequence){symbols[0], lists[0].count},
                    (ms_sequence){symbols[1], lists[1].count}, partners, is_shortest, err);
}

/* Pair, in order, the calls of equal name that lie between two matches. Returns all the matches. */
static size_t fill_gaps(const calls lists[2], uint32_t *partners)
{
    enum { LOOK_AHEAD = 64 };
    size_t matches = 0;
    for (size_t i = 0, next = 0, anchor = 0; i < lists[0].count; i++) {
        for (anchor = MS_MAX(anchor, i); anchor < lists[0].count && !partners[anchor];)
            anchor++;
        size_t end = anchor < lists[0].count ? partners[anchor] - 1 : lists[1].count;
        for (size_t j = next; !partners[i] && j < MS_MIN(end, next + LOOK_AHEAD); j++)
            partners[i] =
                strcmp(lists[0].items[i].name, lists[1].items[j].name) == 0 ? (uint32_t)j + 1 : 0;
        next = partners[i] ? partners[i] : next;
        matches += partners[i] != 0;
    }
    return matches;
}

/* An extra call beside one of the same name fits in two places. Their bytes tell which is right. */
static ms_status find_partners(const calls lists[2], uint32_t *symbols[2], uint32_t *partners,
                               uint32_t *spare, bool *is_shortest, ms_error *err)
{
    bool is_exact = true;
    MS_TRY(align_by(lists, false, symbols, partners, &is_exact, err));
    *is_shortest &= is_exact;
    if (!is_exact) /* a second search would take as long again, to break ties in an estimate */
        return MS_OK;
    size_t matches = 0, differing = 0;
    for (size_t i = 0; i < lists[0].count; i++) {
        matches += partners[i] != 0;
        differing +=
            partners[i] && lists[0].items[i].net_bytes != lists[1].items[partners[i] - 1].net_bytes;
    }
    if (!differing || matches == MS_MAX(lists[0].count, lists[1].count))
        return MS_OK;
    MS_TRY(align_by(lists, true, symbols, spare, &(bool){true}, err));
    if (fill_gaps(lists, spare) >= matches)
        memcpy(partners, spare, lists[0].count * sizeof *partners);
    return MS_OK;
}

static bool add_row(ms_operator_rows *rows, size_t first, int64_t rank, const call *base,
                    const call *other)
{
    const call *shown = other ? other : base;
    assert(shown);
    ms_operator_row row = {.name = shown->name,
                           .site = shown->site,
                           .net_bytes = {base ? base->net_bytes : 0, other ? other->net_bytes : 0},
                           .present = {base, other},
                           .index = (uint32_t)(rows->count - first),
                           .step = shown->step,
                           .rank = rank};
    return MS_PUSH(*rows, row);
}

static bool add_rows(ms_operator_rows *rows, int64_t rank, const calls lists[2],
                     const uint32_t *partners)
{
    size_t first = rows->count, next = 0;
    bool ok = true;
    for (size_t i = 0; ok && i <= lists[0].count; i++) {
        bool is_end = i == lists[0].count;
        for (; ok && next + 1 < (is_end ? lists[1].count + 1 : partners[i]); next++)
            ok = add_row(rows, first, rank, NULL, &lists[1].items[next]);
        if (ok && !is_end)
            ok = add_row(rows, first, rank, &lists[0].items[i],
                         partners[i] ? &lists[1].items[next++] : NULL);
    }
    return ok;
}

ms_status ms_align_operators(const ms_side sides[2], ms_operator_rows *rows, bool *is_shortest,
                             ms_error *err)
{
    calls lists[2] = {0};
    ms_observer observer = have_operators(sides) ? (ms_observer){.on_span = on_span}
                                                 : (ms_observer){.on_kernel = on_kernel};
    ms_status status = MS_OK;
    for (size_t side = 0; status == MS_OK && side < 2; side++)
        status = ms_replay_trace(&sides[side].process->trace, &sides[side].run->store, &observer,
                                 &lists[side], err);
    size_t count = lists[0].count;
    uint32_t *numbers =
        status == MS_OK ? calloc(3 * count + lists[1].count + 1, sizeof *numbers) : NULL;
    if (numbers)
        status = find_partners(lists, (uint32_t *[]){numbers + 2 * count, numbers + 3 * count},
                               numbers, numbers + count, is_shortest, err);
    if (status == MS_OK && (!numbers || !add_rows(rows, sides[1].process->rank, lists, numbers)))
        status = ms_out_of_memory(err);
    free(numbers);
    free(lists[0].items);
    free(lists[1].items);
    return status;
}
