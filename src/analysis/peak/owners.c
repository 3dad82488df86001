#include "analysis/peak/owners.h"

#include <string.h>

enum { MAX_DEPTH = 2 * MS_LABEL_LEVELS }; /* a label may itself hold an '@' */

static size_t label_length(const char *owner, unsigned depth)
{
    return depth < MAX_DEPTH ? strcspn(owner, "@") : strlen(owner);
}

/* '@' sorts first, so that owners with the same first label lie together. */
static int by_owner(const void *left, const void *right)
{
    const char *a = ((const ms_owner_share *)left)->owner,
               *b = ((const ms_owner_share *)right)->owner;
    for (; *a && *a == *b; a++)
        b++;
    return MS_ORDER(*a == '@' ? 1 : 2 * (uint8_t)*a, *b == '@' ? 1 : 2 * (uint8_t)*b);
}

static int by_bytes(const void *left, const void *right)
{
    const ms_owner_node *a = left, *b = right;
    return MS_ORDER(b->bytes, a->bytes);
}

/* `shares` are sorted, and each loses its first label on the way down. */
static bool build(ms_owner_share *shares, size_t count, unsigned depth, ms_arena *arena,
                  ms_owner_node **first)
{
    ms_owner_node *nodes = *first = ms_arena_alloc(arena, count, sizeof *nodes);
    size_t node_count = 0;
    for (size_t from = 0, to = 0; nodes && from < count; from = to) {
        ms_owner_node *node = &nodes[node_count++];
        size_t length = label_length(shares[from].owner, depth);
        if (!(node->label = ms_arena_text(arena, shares[from].owner, length)))
            return false;
        bool goes_on = false;
        for (; to < count && label_length(shares[to].owner, depth) == length &&
               strncmp(shares[to].owner, node->label, length) == 0;
             to++) {
            node->bytes += shares[to].bytes;
            shares[to].owner += length + (shares[to].owner[length] == '@');
            goes_on |= *shares[to].owner != '\0';
        }
        if (goes_on && !build(shares + from, to - from, depth + 1, arena, &node->children))
            return false;
    }
    ms_sort(nodes, node_count, sizeof *nodes, by_bytes);
    for (size_t i = 1; i < node_count; i++)
        nodes[i - 1].next = &nodes[i];
    return nodes != NULL;
}

bool ms_owner_tree(const ms_peak *peak, ms_arena *arena, ms_owner_node **roots)
{
    *roots = NULL;
    ms_owner_share *shares = ms_arena_copy(arena, peak->owners, peak->owner_count, sizeof *shares);
    if (!shares)
        return false;
    ms_sort(shares, peak->owner_count, sizeof *shares, by_owner);
    return !peak->owner_count || build(shares, peak->owner_count, 0, arena, roots);
}

bool ms_module_tree(const ms_peak *peak, ms_arena *arena, ms_owner_node **roots)
{
    ms_peak labelled = {.owners = ms_arena_alloc(arena, peak->module_count, sizeof(ms_owner_share)),
                        .owner_count = peak->module_count};
    for (size_t i = 0; labelled.owners && i < peak->module_count; i++) {
        ms_module module = peak->modules[i].module;
        char *path = ms_arena_printf(arena, "%s.%s", module.path ? module.root : "",
                                     module.path ? module.path : "");
        if (!path)
            return false;
        for (char *dot = path; (dot = strchr(dot, '.'));)
            *dot = '@';
        labelled.owners[i] = (ms_owner_share){path, peak->modules[i].bytes};
    }
    return labelled.owners && ms_owner_tree(&labelled, arena, roots);
}
