#include "codec/sqlite.h"

#include "base/installed.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

static ms_sqlite functions;
static bool loaded;

static void load(void)
{
    void *library = ms_load_carried("libsqlite3.so.0");
    loaded = library;
#define FIND(result, name, parameters)                                                             \
    loaded = loaded && (*(void **)&functions.name = dlsym(library, "sqlite3_" #name));
    MS_SQLITE_FUNCTIONS(FIND)
}

ms_status ms_load_sqlite(const char *path, const ms_sqlite **sqlite, ms_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *sqlite = &functions;
    return loaded ? MS_OK
                  : ms_fail(err, MS_ERR_IO,
                            "%s: a database needs SQLite; install libsqlite3-0 (or sqlite-libs), "
                            "or use CSV",
                            path);
}
