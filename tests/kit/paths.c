/* One search for holders with no recorder around it, for any CPython to call through ctypes. */
#include "holder_search/paths.h"

static void put_path(const ms_search *search, uint32_t number)
{
    const ms_link *link = &search->links.items[number - 1];
    if (link->parent)
        put_path(search, link->parent);
    fputs(link->text, stdout);
}

/* Prints "ADDRESS PATH" for each storage. True if the search was whole. */
bool print_paths(void);
bool print_paths(void)
{
    static ms_walk walk;
    static ms_search search;
    static ms_arena texts;
    ms_walk_all(&walk);
    bool ok = ms_spell_paths(&walk, &search, &texts);
    for (size_t i = 0; i < search.storages.count; i++) {
        printf("%llu ", (unsigned long long)search.storages.items[i].address);
        put_path(&search, search.storages.items[i].link);
        putchar('\n');
    }
    fflush(stdout);
    return ok && !walk.graph.is_incomplete && !PyErr_Occurred();
}
