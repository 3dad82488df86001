#include "base/installed.h"

#include "base/attributes.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The extension module's file, or the program's, which the loader leaves nameless. */
static const char *own_file(void)
{
    Dl_info info;
    struct link_map *object = NULL;
    return dladdr1((void *)own_file, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name
               ? object->l_name
               : "/proc/self/exe";
}

bool ms_find_installed(const char *name, char path[PATH_MAX])
{
    /* The package or the build tree itself, pip's schemes, and `pip install --target`. */
    static const char *const places[] = {".",
                                         "../lib/" MS_PYTHON_FOLDER "/site-packages/memscope",
                                         "../lib64/" MS_PYTHON_FOLDER "/site-packages/memscope",
                                         "../lib/" MS_PYTHON_FOLDER "/dist-packages/memscope",
                                         "../lib/python3/dist-packages/memscope",
                                         "../memscope"};
    char folder[PATH_MAX] = "";
    if (realpath(own_file(), folder))
        *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < MS_COUNT(places); i++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%s/%s/%s", folder, places[i], name);
        if (realpath(candidate, path))
            return true;
    }
    memcpy(path, folder, sizeof folder);
    return false;
}
