/* msMemScope's tree: <output>/msmemscope_<pid>_<ts>_ascend/device_<N>/dump/memscope_dump_<ts>.csv
 */
#include "import/formats.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Enough for that tree under a folder for each host, and no search of a whole disk. */
enum { MAX_DEPTH = 5, MAX_ENTRIES = 200000 };

typedef struct {
    ms_arena *arena;
    ms_paths *files;
    size_t entries;
    ms_error *err;
} search;

static bool is_dump_name(const char *name)
{
    return fnmatch("@(memscope|leaks)_dump_*.@(csv|db|csv.gz)", name,
                   FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static ms_status look_in(search *self, const char *folder, unsigned depth)
{
    DIR *listing = opendir(folder);
    if (!listing) /* msMemScope closes its folders to other users, whose processes would go missing
                   */
        return errno == EACCES &&
                       fnmatch("*/@(msmemscope_*_ascend|device_*|dump)", folder, FNM_EXTMATCH) == 0
                   ? ms_fail(self->err, MS_ERR_IO,
                             "%s: cannot look for dumps in it: %s; ask for access, or name the "
                             "folders that you can read",
                             folder, strerror(errno))
                   : MS_OK;
    ms_status status = MS_OK;
    for (const struct dirent *entry;
         status == MS_OK && self->entries <= MAX_ENTRIES && (entry = readdir(listing));) {
        bool is_dump = is_dump_name(entry->d_name);
        if (*entry->d_name == '.' || strcmp(entry->d_name, "watch_dump") == 0)
            continue;
        self->entries++;
        if (!is_dump && (depth == MAX_DEPTH || entry->d_type == DT_REG))
            continue;
        struct stat file;
        const char *path = ms_arena_printf(self->arena, "%s/%s", folder, entry->d_name);
        if (!path || (is_dump && !MS_PUSH(*self->files, path)))
            status = ms_out_of_memory(self->err);
        else if (!is_dump && lstat(path, &file) == 0 && S_ISDIR(file.st_mode))
            status = look_in(self, path, depth + 1);
    }
    closedir(listing);
    return status;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static bool has_same_stem(const char *a, const char *b)
{
    const char *name = strrchr(a, '/');
    return strncmp(a, b, (size_t)(name - a) + strcspn(name, ".") + 1) == 0;
}

ms_status ms_find_dumps(const char *folder, ms_arena *arena, ms_paths *files, ms_error *err)
{
    search self = {.arena = arena, .files = files, .err = err};
    MS_TRY(look_in(&self, folder, 1));
    if (self.entries > MAX_ENTRIES && files->count)
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: holds over %d files, too many to search for dumps; give msMemScope's "
                       "own output folder",
                       folder, MAX_ENTRIES);
    MS_SORT(*files, by_name);
    size_t kept = 0; /* the same dump may be there in two formats */
    for (size_t i = 0; i < files->count; i++)
        if (!kept || !has_same_stem(files->items[kept - 1], files->items[i]))
            files->items[kept++] = files->items[i];
    files->count = kept;
    return MS_OK;
}

/* The folder of the process that wrote the file; if it is in none, the file itself. */
static ms_slice family_of(ms_slice whole)
{
    const char *slash = whole.at + whole.length;
    for (unsigned up = 0; slash && up < 3; up++)
        slash = memrchr(whole.at, '/', (size_t)(slash - whole.at));
    bool is_in_tree = slash && fnmatch("/device_*/dump/*", slash, FNM_PATHNAME) == 0;
    return is_in_tree ? ms_slice_between(whole.at, slash) : whole;
}

bool ms_dump_is_in_tree(const char *path)
{
    char real[PATH_MAX];
    return realpath(path, real) && family_of(ms_slice_of(real)).length < strlen(real);
}

uint64_t ms_dump_family(const char *path)
{
    char real[PATH_MAX];
    return ms_slice_hash(family_of(ms_slice_of(realpath(path, real) ? real : path)), 0);
}
