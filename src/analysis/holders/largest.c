#include "analysis/holders/largest.h"

#include "analysis/leaks/holder_text.h"

#include <stdlib.h>
#include <string.h>

/* Below this, a sampled figure rests on too few samples. */
enum { LEAST_SAMPLED_BYTES = 1 << 20 };

/* One search, matched with the blocks that were live both then and at the moment in question. */
typedef struct {
    ms_largest_holders *answer;
    const ms_search *search;
    uint64_t from_ns, until_ns;
} view;

typedef struct {
    uint32_t link;
    uint64_t bytes;
} sized_link;

typedef struct {
    ms_run *run;
    const ms_process *process;
    ms_searches searches;
    MS_VECTOR(view) views; /* by `until_ns` */
    size_t next;
    MS_VECTOR(ms_large_holder) holders;
    MS_VECTOR(sized_link) variables;
} finder;

static const char *spell(finder *self, const ms_search *search, uint32_t link)
{
    return ms_spell_path(search, (ms_descent){link, link}, &self->run->store.arena);
}

/* A library's frame, or an argument, is only a passing name for what its caller has. */
static bool is_passing_name(const ms_search *search, uint32_t variable)
{
    const ms_link *root = ms_link_at(search, ms_root_of(search, variable));
    return *root->text == '<' && (root->is_internal || ms_link_at(search, variable)->is_internal);
}

static bool is_users_name(const ms_search *search, uint32_t variable)
{
    return !ms_link_at(search, ms_root_of(search, variable))->is_internal &&
           !ms_link_at(search, variable)->is_internal && !ms_is_cell_output(search, variable);
}

static bool add_name(ms_large_holder *holder, const char *name)
{
    bool is_new = name && strcmp(name, holder->variable) != 0;
    for (size_t i = 0; is_new && i < holder->also_count; i++)
        is_new = strcmp(name, holder->also[i]) != 0;
    if (is_new && holder->also_count < MS_COUNT(holder->also))
        holder->also[holder->also_count++] = name;
    return name != NULL;
}

/* Of several names for the same memory, the user's own comes first. */
static bool name_holder(finder *self, const ms_holder_tree *tree, uint32_t variable,
                        ms_large_holder *holder)
{
    const ms_search *search = tree->search;
    ms_arena *arena = &self->run->store.arena;
    ms_further_holders further;
    if (!ms_find_further_holders(tree, variable, MS_TO_DELETE, &further))
        return false;
    uint32_t first = variable;
    for (size_t i = 0; i < further.count && !is_users_name(search, first); i++)
        if (further.items[i].bytes == holder->bytes &&
            is_users_name(search, further.items[i].path.container))
            first = further.items[i].path.container;
    bool ok = (holder->variable = spell(self, search, first)) != NULL;
    holder->advice = ms_advise_on_variable(search, variable, arena);
    if (ok && first != variable && !is_passing_name(search, variable))
        ok = add_name(holder, spell(self, search, variable));
    for (size_t i = 0; ok && i < further.count; i++) {
        uint32_t other = further.items[i].path.container;
        holder->advice =
            holder->advice ? holder->advice : ms_advise_on_variable(search, other, arena);
        ok = is_passing_name(search, other) || add_name(holder, spell(self, search, other));
    }
    ms_descent most = ms_tree_descend(tree, variable);
    holder->kind = ms_kind_of_path(search, most.end);
    const ms_branch *part = ms_branch_at(tree, most.container);
    if (ok && first == variable && most.container != variable && holder->kind < MS_HOLDER_CYCLE &&
        part->bytes > holder->bytes / 2)
        ok = (holder->part = spell(self, search, most.container)) != NULL;
    return ok;
}

static int by_bytes(const void *left, const void *right)
{
    const sized_link *a = left, *b = right;
    return a->bytes != b->bytes ? MS_ORDER(b->bytes, a->bytes) : MS_ORDER(a->link, b->link);
}

static bool list_variables(finder *self, const ms_holder_tree *tree, uint64_t unseen_bytes)
{
    self->variables.count = 0;
    for (size_t i = 0; i + 1 < tree->numbers.count; i++) {
        uint32_t number = tree->numbers.items[i];
        const ms_link *link = ms_link_at(tree->search, number);
        bool is_shallow = true;
        for (uint32_t at = link->parent, depth = 0; at && is_shallow;
             at = ms_link_at(tree->search, at)->parent)
            is_shallow = ++depth <= 2;
        if (!is_shallow || ms_variable_of(tree->search, number) != number ||
            ms_is_unknown_holder(link))
            continue;
        /* A scope, or `Out`, is listed by its entries. */
        uint32_t next = ms_branch_at(tree, number)->heaviest;
        if ((!next || ms_variable_of(tree->search, next) == number) &&
            !MS_PUSH(self->variables, ((sized_link){number, ms_branch_at(tree, number)->bytes})))
            return false;
    }
    if (unseen_bytes && !MS_PUSH(self->variables, ((sized_link){0, unseen_bytes})))
        return false;
    MS_SORT(self->variables, by_bytes);
    return true;
}

static bool add_holders(finder *self, const ms_holder_tree *tree, const ms_pool *pool,
                        const ms_branch *unseen)
{
    bool knows_native = pool->kind == MS_LAYER_TENSOR &&
                        tree->search->flags & (MS_SEARCH_WHOLE | MS_SEARCH_ALL_TENSORS);
    if (!list_variables(self, tree, knows_native ? unseen->bytes : 0))
        return false;
    for (size_t i = 0; i < self->variables.count && i < MS_MAX_LARGEST_HOLDERS; i++) {
        sized_link variable = self->variables.items[i];
        if (pool->is_sampled && variable.bytes < LEAST_SAMPLED_BYTES)
            break;
        ms_large_holder holder = {
            .pool = pool,
            .pool_bytes = ms_branch_at(tree, 0)->bytes + unseen->bytes,
            .kind = MS_HOLDER_NATIVE,
            .variable = "<native>",
            .bytes = variable.bytes,
            .blocks = variable.link ? ms_branch_at(tree, variable.link)->blocks : unseen->blocks};
        if ((variable.link && !name_holder(self, tree, variable.link, &holder)) ||
            !MS_PUSH(self->holders, holder))
            return false;
    }
    return true;
}

/* Arrays that are older than the trace have no block in it, so the search gives their sizes. */
static bool add_older_arrays(ms_holder_tree *tree, const ms_replay *replay)
{
    const ms_search *search = tree->search;
    bool ok = true;
    for (size_t i = 0; ok && i < search->storages.count; i++) {
        const ms_held_storage *held = &search->storages.items[i];
        bool is_older = held->array_bytes;
        for (unsigned pool = 0; is_older && pool < replay->now.pool_count; pool++)
            is_older = replay->now.pools[pool].kind != MS_LAYER_NUMPY ||
                       !ms_blocks_find(&replay->blocks, pool, held->address);
        ms_branch load = {(double)held->array_bytes, held->array_bytes, .blocks = 1};
        ok = !is_older || ms_tree_add(tree, held->link, &load);
    }
    return ok;
}

/* `pool` may be one more than the process has: it then stands for NumPy's. */
static bool look_at_pool(finder *self, const view *seen, const ms_replay *replay, size_t pool)
{
    ms_holder_tree tree = {.search = seen->search};
    ms_branch unseen = {0};
    static const ms_pool arrays = {"cpu", "numpy", MS_LAYER_NUMPY, .is_sampled = true};
    const ms_pool *totals =
        pool < replay->now.pool_count ? &self->process->totals.pools[pool] : &arrays;
    if (totals->kind == MS_LAYER_DRIVER || !ms_run_shows_device(self->run, totals->device) ||
        (seen->answer->device && strcmp(seen->answer->device, totals->device) != 0))
        return true;
    bool ok = totals->kind != MS_LAYER_NUMPY || add_older_arrays(&tree, replay);
    MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block) {
        if (block->pool != pool || block->is_segment || block->alloc_ns > seen->from_ns)
            continue;
        const ms_held_storage *held =
            ms_storage_within(seen->search, block->address,
                              ms_is_sample(block) ? block->requested_bytes : block->size_bytes);
        unseen.bytes += held ? 0 : block->size_bytes;
        unseen.blocks += !held;
        ms_branch load = {(double)block->size_bytes + 1, block->size_bytes, .blocks = 1};
        ok = ok && (!held || ms_tree_add(&tree, held->link, &load));
    }
    ok = ok && ms_tree_add_up(&tree) && add_holders(self, &tree, totals, &unseen);
    ms_tree_clear(&tree);
    return ok;
}

static uint64_t bytes_in(const ms_large_holder *holders, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += holders[i].kind <= MS_HOLDER_AUTOGRAD ? holders[i].bytes : 0;
    return bytes;
}

static bool take_view(finder *self, const view *seen, const ms_replay *replay)
{
    ms_largest_holders *answer = seen->answer;
    self->holders.count = 0;
    bool ok = true, has_numpy = false;
    for (int is_sampled = 0; is_sampled < 2; is_sampled++)
        for (size_t i = 0; ok && i < replay->now.pool_count; i++) {
            has_numpy |= replay->now.pools[i].kind == MS_LAYER_NUMPY;
            ok = replay->now.pools[i].is_sampled != is_sampled ||
                 look_at_pool(self, seen, replay, i);
        }
    if (!ok || (!has_numpy && !look_at_pool(self, seen, replay, replay->now.pool_count)))
        return false;
    /* At the end a function's variables are gone, so the search before may have far more to say. */
    bool is_at_end = seen->search->flags & MS_SEARCH_LAST;
    if (is_at_end && bytes_in(self->holders.items, self->holders.count) <
                         bytes_in(answer->holders, answer->count) / 2)
        return true;
    answer->is_at_end = is_at_end;
    answer->count = self->holders.count;
    answer->is_earlier = seen->search->time_ns < answer->time_ns;
    answer->step = replay->now.steps;
    answer->holders = ms_arena_copy(&self->run->store.arena, self->holders.items, answer->count,
                                    sizeof *answer->holders);
    return answer->holders != NULL;
}

/* After a lost event, an address may stand for another block. */
static ms_status catch_up(finder *self, const ms_replay *replay, uint64_t time_ns)
{
    time_ns = MS_MIN(time_ns, replay->now.damage.from_ns);
    while (self->next < self->views.count && self->views.items[self->next].until_ns < time_ns)
        if (!take_view(self, &self->views.items[self->next++], replay))
            return ms_out_of_memory(replay->err);
    return MS_OK;
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    return catch_up(state, replay, replay->now.time_ns);
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    return catch_up(state, replay, UINT64_MAX);
}

/* Where a trace has been folded, most blocks are missing. */
static bool add_view(finder *self, ms_largest_holders *answer, const ms_search *search)
{
    uint64_t moment_ns = answer->time_ns ? answer->time_ns : search->time_ns;
    view added = {answer, search, MS_MIN(moment_ns, search->time_ns),
                  MS_MAX(moment_ns, search->time_ns)};
    return added.until_ns < self->process->totals.folded.until_ns || MS_PUSH(self->views, added);
}

/* A failure's own search comes just after it. Any other tells of fewer blocks, the further
 * it is. */
static bool plan(finder *self, ms_largest_holders *answer)
{
    const ms_search *all = self->searches.all.items, *last = &all[self->searches.all.count - 1];
    if (!answer->time_ns)
        return (last == all || !(last->flags & MS_SEARCH_LAST) ||
                add_view(self, answer, last - 1)) &&
               add_view(self, answer, last);
    const ms_search *next = all;
    while (next < last && next->time_ns < answer->time_ns)
        next++;
    bool is_earlier_closer =
        next > all && next->time_ns > answer->time_ns &&
        answer->time_ns - next[-1].time_ns < (next->time_ns - answer->time_ns) / 100;
    return add_view(self, answer, next - is_earlier_closer);
}

static int by_time(const void *left, const void *right)
{
    return MS_ORDER(((const view *)left)->until_ns, ((const view *)right)->until_ns);
}

static ms_status examine(finder *self, ms_largest_holders *all, size_t count, ms_error *err)
{
    static const ms_observer observer = {.on_time = on_time, .on_end = on_end};
    MS_TRY(ms_searches_read(&self->searches, self->process->trace.path, err));
    for (size_t i = 0; self->searches.all.count && i < count; i++)
        if (all[i].process == self->process && !plan(self, &all[i]))
            return ms_out_of_memory(err);
    MS_SORT(self->views, by_time);
    return self->views.count
               ? ms_replay_trace(&self->process->trace, &self->run->store, &observer, self, err)
               : MS_OK;
}

ms_status ms_find_largest_holders(ms_run *run, ms_largest_holders *all, size_t count, ms_error *err)
{
    ms_status status = MS_OK;
    for (size_t i = 0; i < count && status == MS_OK; i++) {
        size_t first = 0;
        while (all[first].process != all[i].process)
            first++;
        if (first < i || all[i].process->trace.source)
            continue;
        finder self = {.run = run, .process = all[i].process};
        status = examine(&self, all, count, err);
        ms_searches_clear(&self.searches);
        free(self.views.items);
        free(self.holders.items);
        free(self.variables.items);
    }
    return status;
}
