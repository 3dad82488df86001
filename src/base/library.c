#include "base/library.h"

#include "base/installed.h"

#include <dlfcn.h>
#include <stdio.h>

bool ms_load_library(const char *soname, const ms_library_symbol *symbols)
{
    char name[NAME_MAX], path[PATH_MAX];
    snprintf(name, sizeof name, "carried/memscope-%s", soname);
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (!library && ms_find_installed(name, path))
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    for (; library && symbols->name; symbols++)
        if (!(*(void **)symbols->pointer = dlsym(library, symbols->name)))
            return false;
    return library;
}
