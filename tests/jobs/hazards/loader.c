/* The dynamic loader. Libraries made of plugin.c lie beside this program, in its RUNPATH. */
#include "driver.h"
#include "format/recorder_api.h"

#include <dlfcn.h>
#include <link.h>
#include <semaphore.h>

typedef void *maker(size_t size_bytes);

static void *load(const char *name, int flags)
{
    void *library = dlopen(name, flags);
    CHECK(library != NULL);
    return library;
}

static void *find(void *library, const char *name)
{
    void *found = dlsym(library, name);
    CHECK(found != NULL);
    return found;
}

static void load_only(char **arguments)
{
    load(*arguments, RTLD_NOW);
}

static void load_one_over_another(char **arguments)
{
    (void)arguments;
    const char *names[][2] = {{"libformer.so", "former"}, {"liblatter.so", "latter"}};
    maker *entries[2];
    make(1); /* so that nothing of the recorder's takes the place */
    for (size_t i = 0; i < 2; i++) {
        void *library = load(names[i][0], RTLD_NOW);
        (entries[i] = (maker *)find(library, names[i][1]))(100 + i);
        CHECK(dlclose(library) == 0);
    }
    CHECK(entries[0] == entries[1]);
}

static void read_protections(const char *library, char *text, size_t capacity)
{
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    *text = '\0';
    while (maps && fgets(line, sizeof line, maps))
        if (strstr(line, library))
            strncat(text, line, capacity - strlen(text) - 1);
    CHECK(maps && fclose(maps) == 0 && *text);
}

/* RECORDER FOLDER LIBRARY: the last is another build of the stand-in, bound to itself. */
static void open_window(char **arguments)
{
    char before[4096], after[4096];
    void *library = load(arguments[2], RTLD_LAZY | RTLD_DEEPBIND);
    maker *allocate = (maker *)find(library, "make");
    void (*release)(void *) = (void (*)(void *))find(library, "drop");
    void *earlier = allocate(1), *recorder = load(arguments[0], RTLD_NOW);
    const ms_recorder_api *api = find(recorder, MS_RECORDER_API_SYMBOL);
    read_protections(arguments[2], before, sizeof before);
    CHECK(api->open_window(arguments[1], &(ms_extras){0}) == 0);
    read_protections(arguments[2], after, sizeof after);
    CHECK(strcmp(before, after) == 0);
    release(earlier); /* its slot was still unbound */
    release(allocate(2));
    api->close_window();
    CHECK(dlclose(recorder) == 0);
    release(allocate(3));
}

static sem_t relocating;
static pthread_t loading;
static long listings_left;

void while_relocating(void)
{
    sem_post(&relocating);
    usleep(200 * 1000);
}

static void *load_slowly(void *unused)
{
    (void)unused;
    return load("libslow.so", RTLD_NOW);
}

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *state)
{
    __typeof__(&dl_iterate_phdr) real = (__typeof__(real))find(RTLD_NEXT, "dl_iterate_phdr");
    if (--listings_left == 0) {
        loading = start_thread(load_slowly, NULL);
        sem_wait(&relocating);
    }
    return real(visit, state);
}

/* RECORDER FOLDER N: a thread begins to load a library just before the recorder's Nth listing. */
static void open_window_during_a_load(char **arguments)
{
    const ms_recorder_api *api = find(load(arguments[0], RTLD_NOW), MS_RECORDER_API_SYMBOL);
    sem_init(&relocating, 0, 0);
    listings_left = strtol(arguments[2], NULL, 10);
    CHECK(api->open_window(arguments[1], &(ms_extras){0}) == 0);
    CHECK(!loading || ((int (*)(void))find(join(loading), "use_both"))() == 0);
    make(2);
}

int main(int argc, char **argv)
{
    static const scene scenes[] = {{"load_only", load_only},
                                   {"load_one_over_another", load_one_over_another},
                                   {"open_window", open_window},
                                   {"open_window_during_a_load", open_window_during_a_load},
                                   {0}};
    return argc > 1 ? play(scenes, argv) : 2;
}
