/* The files that were installed with this code, in the Python package's folder. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/** Find the installed file `name`. If false, `path` is the folder where the search began. */
bool ms_find_installed(const char *name, char path[PATH_MAX]);
