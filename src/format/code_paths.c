#include "format/code_paths.h"

#include "base/slice.h"

const char *ms_within_packages(const char *path)
{
    const size_t length = strlen("/site-packages/");
    const char *found = NULL;
    for (const char *at = path; (at = strchr(at, '/')); at++)
        if (strncmp(at, "/site-packages/", length) == 0 ||
            strncmp(at, "/dist-packages/", length) == 0)
            found = at + length + strspn(at + length, "/");
    return found;
}

bool ms_is_in_python_lib(const char *path)
{
    for (const char *at = path; (at = strstr(at, "/python3.")); at++) {
        ms_slice parent = ms_slice_between(path, at);
        const char *minor = at + strlen("/python3."), *end = minor + strspn(minor, "0123456789");
        if ((ms_slice_ends(parent, "/lib") || ms_slice_ends(parent, "/lib64")) && end > minor &&
            end[*end == 't'] == '/')
            return true;
    }
    return false;
}

/* Inductor names a file "c" and 51 characters of a hash, in a folder named by the first two. */
bool ms_is_inductor_output(const char *path)
{
    enum { KEY_LENGTH = 52 };
    const char *slash = strrchr(path, '/');
    if (!slash || slash - path < 2 || (slash - path > 2 && slash[-3] != '/'))
        return false;
    const char *key = slash + 1;
    return *key == 'c' && strspn(key, "abcdefghijklmnopqrstuvwxyz234567") == KEY_LENGTH &&
           key[KEY_LENGTH] == '.' && memcmp(slash - 2, key + 1, 2) == 0;
}

bool ms_is_console_script(const char *path)
{
    const char *name = strrchr(path, '/');
    return name && name - path >= 4 && ms_starts_with(name - 4, "/bin/") && !strchr(name, '.');
}

bool ms_is_typed_code(const char *path)
{
    return ms_starts_with(path, "<stdin>") || ms_starts_with(path, "<python-input-") ||
           ms_starts_with(path, "<ipython-input-");
}
