#include "analysis/leaks/further_holders.h"

#include "analysis/leaks/holder_text.h"

#include <stdlib.h>

enum { MAX_DEPTH = 200, MAX_ROUNDS = 2 * MS_MAX_FURTHER_HOLDERS };

typedef struct {
    const ms_holder_tree *tree;
    MS_VECTOR(uint32_t) inside;  /* the first holder's link and those beyond it, in order */
    MS_VECTOR(uint32_t) aliases; /* further ways to those, which no holder has been named for */
} finder;

/* A way that is too long to look at is taken to lead through it, and so names no holder. */
static bool leads_through(const ms_search *search, uint32_t link, uint32_t through)
{
    for (unsigned depth = 0; link > through && depth < MAX_DEPTH; depth++)
        link = ms_link_at(search, link)->parent;
    return link >= through;
}

static bool list_aliases(finder *self, uint32_t link, ms_release how)
{
    const ms_search *search = self->tree->search;
    ms_map is_inside = {0};
    bool ok = true;
    for (size_t i = self->tree->numbers.count; ok && i-- > 0;) {
        uint32_t number = self->tree->numbers.items[i];
        if (number < link ||
            (number > link && !ms_map_get(&is_inside, ms_link_at(search, number)->parent)))
            continue;
        ok = ms_map_put(&is_inside, number, 1) && MS_PUSH(self->inside, number);
        for (uint32_t alias = ms_link_at(search, number)->next_alias;
             ok && alias && (number != link || how == MS_TO_DELETE);
             alias = ms_link_at(search, alias)->next_alias)
            ok = leads_through(search, alias, link) || MS_PUSH(self->aliases, alias);
    }
    ms_map_clear(&is_inside);
    return ok;
}

/* Take out the aliases that lead through `container`, and add up what they cover, each
 * block once. */
static bool take_aliases(finder *self, uint32_t container, ms_branch *covered)
{
    const ms_search *search = self->tree->search;
    ms_map is_covered = {0};
    size_t kept = 0;
    bool ok = true;
    for (size_t i = 0; i < self->aliases.count; i++) {
        uint32_t alias = self->aliases.items[i];
        if (leads_through(search, alias, container))
            ok = ok && ms_map_put(&is_covered, ms_link_at(search, alias)->same_as, 1);
        else
            self->aliases.items[kept++] = alias;
    }
    self->aliases.count = kept;
    for (size_t i = 0; ok && i < self->inside.count; i++) {
        uint32_t number = self->inside.items[i];
        if (ms_map_get(&is_covered, ms_link_at(search, number)->parent)) {
            ok = ms_map_put(&is_covered, number, 1);
        } else if (ms_map_get(&is_covered, number)) {
            covered->bytes += ms_branch_at(self->tree, number)->bytes;
            covered->weight += ms_branch_at(self->tree, number)->weight;
        }
    }
    ms_map_clear(&is_covered);
    return ok;
}

static bool take_heaviest(finder *self, ms_release how, ms_further_holder *holder,
                          ms_branch *covered)
{
    const ms_search *search = self->tree->search;
    ms_holder_tree others = {.search = search};
    bool ok = true;
    for (size_t i = 0; ok && i < self->aliases.count; i++) {
        uint32_t alias = self->aliases.items[i];
        ok = ms_tree_add(&others, alias,
                         ms_branch_at(self->tree, ms_link_at(search, alias)->same_as));
    }
    ok = ok && ms_tree_add_up(&others);
    if (ok) {
        holder->path = ms_tree_descend(&others, ms_branch_at(&others, 0)->heaviest);
        if (how == MS_TO_DELETE)
            holder->path.container = ms_variable_of(search, holder->path.end);
        holder->bound = ms_link_at(search, holder->path.container)->bound;
        ok = take_aliases(self, holder->path.container, covered);
        holder->bytes = covered->bytes;
    }
    ms_tree_clear(&others);
    return ok;
}

bool ms_find_further_holders(const ms_holder_tree *tree, uint32_t link, ms_release how,
                             ms_further_holders *found)
{
    finder self = {.tree = tree};
    const ms_branch *all = ms_branch_at(tree, link);
    bool ok = list_aliases(&self, link, how);
    found->count = 0;
    for (unsigned round = 0;
         ok && self.aliases.count && round < MAX_ROUNDS && found->count < MS_MAX_FURTHER_HOLDERS;
         round++) {
        ms_branch covered = {0};
        ok = take_heaviest(&self, how, &found->items[found->count], &covered);
        found->count += ok && covered.weight >= all->weight / 2;
    }
    free(self.inside.items);
    free(self.aliases.items);
    return ok;
}
