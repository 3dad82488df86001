#include "base/library.h"

#include "base/installed.h"

#include <dlfcn.h>

bool ms_load_library(const char *soname, const ms_library_symbol *symbols)
{
    void *library = ms_load_carried(soname);
    for (; library && symbols->name; symbols++)
        if (!(*(void **)symbols->pointer = dlsym(library, symbols->name)))
            return false;
    return library;
}
