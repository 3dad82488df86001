#include "symbols/symbols.h"

#include "symbols/elf.h"
#include "symbols/lines.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct ms_symbol_file {
    const char *path, *build_id;
    void *bytes;
    size_t size_bytes;
    int fd; /* open only for `lines` */
    ms_elf elf;
    ms_dwarf_lines *lines;
};

static bool load(struct ms_symbol_file *file)
{
    struct stat status;
    if (*file->path != '/' || stat(file->path, &status) != 0 || !S_ISREG(status.st_mode) ||
        (file->fd = open(file->path, O_RDONLY | O_CLOEXEC)) < 0)
        return true;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file->fd, 0);
    if (bytes == MAP_FAILED)
        return true;
    file->bytes = bytes;
    file->size_bytes = (size_t)status.st_size;
    if (!ms_elf_read(&file->elf, bytes, file->size_bytes))
        return false;
    if (strcmp(file->elf.build_id, file->build_id) != 0)
        file->elf.functions.count = 0;
    if (file->elf.functions.count)
        file->lines = ms_dwarf_lines_open(file->fd);
    return true;
}

static struct ms_symbol_file *file_named(ms_symbols *symbols, const char *path,
                                         const char *build_id)
{
    for (size_t i = 0; i < symbols->files.count; i++)
        if (strcmp(symbols->files.items[i].path, path) == 0 &&
            strcmp(symbols->files.items[i].build_id, build_id) == 0)
            return &symbols->files.items[i];
    struct ms_symbol_file *file = MS_APPEND(symbols->files);
    if (!file)
        return NULL;
    *file = (struct ms_symbol_file){.path = path, .build_id = build_id, .fd = -1};
    bool ok = load(file);
    if (file->fd >= 0 && !file->lines)
        close(file->fd);
    return ok ? file : NULL;
}

/* By the C++ library that PyTorch needs anyway. Without it, names stay mangled. */
static char *demangle(const char *name)
{
    typedef char *demangler(const char *name, char *buffer, size_t *length, int *status);
    void *library = strncmp(name, "_Z", 2) == 0 ? dlopen("libstdc++.so.6", RTLD_LAZY) : NULL;
    demangler *function = library ? (demangler *)dlsym(library, "__cxa_demangle") : NULL;
    char *plain = function ? function(name, NULL, NULL, NULL) : NULL;
    return plain ? plain : strdup(name);
}

bool ms_symbols_find(ms_symbols *symbols, const char *path, const char *build_id, uint64_t address,
                     ms_symbol *symbol)
{
    struct ms_symbol_file *file = file_named(symbols, path, build_id);
    if (!file)
        return false;
    char number[24];
    snprintf(number, sizeof number, "0x%" PRIx64, address);
    const char *name = ms_elf_function_at(&file->elf, address);
    free(symbols->text);
    symbols->text = demangle(name ? name : number);
    *symbol = (ms_symbol){.function = symbols->text};
    symbol->file = ms_dwarf_lines_find(file->lines, address, &symbol->line);
    return symbols->text != NULL;
}

bool ms_symbols_locate(ms_symbols *symbols, const char *path, const char *build_id,
                       uint64_t address, const char **function, uint64_t *offset)
{
    const struct ms_symbol_file *file = file_named(symbols, path, build_id);
    const ms_elf_function *found = file ? ms_elf_function_around(&file->elf, address) : NULL;
    *function = found ? found->name : "";
    *offset = address - (found ? found->address : 0);
    return file != NULL;
}

void ms_symbols_clear(ms_symbols *symbols)
{
    for (size_t i = 0; i < symbols->files.count; i++) {
        struct ms_symbol_file *file = &symbols->files.items[i];
        ms_dwarf_lines_close(file->lines);
        if (file->lines)
            close(file->fd);
        if (file->bytes)
            munmap(file->bytes, file->size_bytes);
        free(file->elf.functions.items);
    }
    free(symbols->files.items);
    free(symbols->text);
    *symbols = (ms_symbols){0};
}
