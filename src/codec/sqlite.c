#include "codec/sqlite.h"

#include "base/library.h"

#include <pthread.h>
#include <stdbool.h>

static ms_sqlite functions;
static bool loaded;

static void load(void)
{
#define SYMBOL(result, name, parameters) {"sqlite3_" #name, (void *)&functions.name},
    const ms_library_symbol symbols[] = {MS_SQLITE_FUNCTIONS(SYMBOL){0}};
    loaded = ms_load_library("libsqlite3.so.0", symbols);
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
