/* Writing our hooks into the global offset tables of the objects that are loaded now. */
#include "recorder/hooks/hooks.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, GLOB_DAT = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#elif defined(__aarch64__)
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, GLOB_DAT = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#else
#error "memscope records on x86-64 and AArch64"
#endif

enum { MAX_TRIES = 10000 };

static ms_hook *const tables[] = {ms_c10_hooks, ms_process_hooks, ms_signal_hooks,   ms_hal_hooks,
                                  ms_acl_hooks, ms_launch_hooks,  ms_workspace_hooks};
static ms_hook *const self_resolving[] = {ms_cuda_hooks, ms_cuda_driver_hooks, ms_dlsym_hooks};

typedef struct {
    uintptr_t base, read_only_from, read_only_to, writable_from;
    const Elf64_Sym *symbols;
    const char *names;
} object;

typedef struct {
    const char *library; /* with `hooks`: only these, and only there. NULL for all of `tables` */
    const ms_hook *hooks;
    bool by_value; /* see replace_by_value */
    bool found, changed;
    uint64_t settled; /* the loader's count of changes, when it last had none under way */
} patching;

static const ms_hook *hook_named(const patching *job, const char *name)
{
    for (const ms_hook *hook = job->hooks; hook && hook->name; hook++)
        if (strcmp(hook->name, name) == 0)
            return hook;
    for (size_t i = 0; !job->hooks && i < MS_COUNT(tables); i++)
        for (const ms_hook *hook = tables[i]; hook->name; hook++)
            if (hook->real && strcmp(hook->name, name) == 0)
                return hook;
    for (size_t i = 0; !job->hooks && *name != '_' && i < MS_COUNT(self_resolving); i++)
        for (const ms_hook *hook = self_resolving[i]; hook->name; hook++)
            if (*hook->name == *name && strcmp(hook->name, name) == 0)
                return hook;
    return NULL;
}

static bool store(const object *target, uintptr_t address, void *function)
{
    void *_Atomic *slot = (void *)address;
    if (*slot == function)
        return true;
    /* The loader protects only the whole pages of the RELRO segment. */
    uintptr_t page_bytes = (uintptr_t)getpagesize(), page = address & ~(page_bytes - 1);
    bool protected =
        page + page_bytes > target->read_only_from && page + page_bytes <= target->read_only_to;
    if (protected && mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    *slot = function;
    if (protected)
        mprotect((void *)page, page_bytes, PROT_READ);
    return true;
}

/*
 * For an allocator's functions. A slot that holds another allocator's must keep it, and one that is
 * not bound yet will find our hook by itself. Pointers in a library's data count too, since a block
 * that is freed through one would seem to leak.
 */
static void replace_by_value(const object *target, const Elf64_Rela *row, const ms_hook *hooks)
{
    uintptr_t slot = target->base + row->r_offset;
    if (slot < target->writable_from || slot % sizeof(void *))
        return;
    const void *before = *(void **)slot;
    for (const ms_hook *hook = hooks; before && hook->name; hook++)
        if (before == atomic_load_explicit(&hook->real, memory_order_relaxed) &&
            strcmp(hook->name, target->names + target->symbols[ELF64_R_SYM(row->r_info)].st_name) ==
                0)
            store(target, slot, hook->ours);
}

static void patch_table(const object *target, const Elf64_Rela *rows, size_t count, patching *job)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t type = ELF64_R_TYPE(rows[i].r_info);
        if (job->by_value && (type == JUMP_SLOT || type == GLOB_DAT || type == POINTER))
            replace_by_value(target, &rows[i], job->hooks);
        if (job->by_value || (type != JUMP_SLOT && type != GLOB_DAT))
            continue;
        const ms_hook *hook =
            hook_named(job, target->names + target->symbols[ELF64_R_SYM(rows[i].r_info)].st_name);
        uintptr_t slot = target->base + rows[i].r_offset;
        /* An empty slot is a weak reference, which tells its object that a function is absent. */
        const void *before = hook ? *(void **)slot : NULL;
        if (before && store(target, slot, hook->ours)) {
            job->found |= job->hooks || hook == &ms_c10_hooks[0];
            job->changed |= before != hook->ours;
        }
    }
}

/* glibc relocates the addresses in a writable dynamic section; in the vDSO it cannot. */
static const void *address_in(const object *target, uintptr_t value)
{
    return (const void *)(value < target->base ? target->base + value : value);
}

static int patch_object(struct dl_phdr_info *info, size_t size, void *job)
{
    (void)size;
    if (info->dlpi_adds + info->dlpi_subs != ((patching *)job)->settled)
        return 1;
    const char *only = ((patching *)job)->library;
    if (only && strcmp(basename(info->dlpi_name), only) != 0)
        return 0;
    object target = {.base = info->dlpi_addr};
    const Elf64_Dyn *entry = NULL;
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        uintptr_t start = target.base + part->p_vaddr;
        if (part->p_type == PT_LOAD && (uintptr_t)patch_object - start < part->p_memsz)
            return 0; /* ourselves */
        if (part->p_type == PT_LOAD && part->p_flags & PF_W && !target.writable_from)
            target.writable_from = start;
        if (part->p_type == PT_DYNAMIC)
            entry = (const Elf64_Dyn *)start;
        if (part->p_type == PT_GNU_RELRO) {
            target.read_only_from = start;
            target.read_only_to = start + part->p_memsz;
        }
    }
    uintptr_t values[DT_NUM] = {0};
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag > 0 && entry->d_tag < DT_NUM)
            values[entry->d_tag] = entry->d_un.d_val;
    target.symbols = address_in(&target, values[DT_SYMTAB]);
    target.names = address_in(&target, values[DT_STRTAB]);
    patch_table(&target, address_in(&target, values[DT_JMPREL]),
                values[DT_PLTRELSZ] / sizeof(Elf64_Rela), job);
    patch_table(&target, address_in(&target, values[DT_RELA]),
                values[DT_RELASZ] / sizeof(Elf64_Rela), job);
    return 0;
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *changes)
{
    (void)size;
    *(uint64_t *)changes += info->dlpi_adds + info->dlpi_subs;
    return 1;
}

/*
 * An object is listed before it is relocated, and the loader would crash on a page that we had
 * protected meanwhile. dladdr waits for a dlopen to end, and the count shows any that began later.
 */
static bool patch_objects(patching *job)
{
    for (unsigned tries = 0; tries < MAX_TRIES; tries++) {
        job->settled = 0;
        dl_iterate_phdr(count_loads, &job->settled);
        dladdr((const void *)tables, &(Dl_info){0});
        if (dl_iterate_phdr(patch_object, job) == 0)
            break;
    }
    return job->found;
}

/* PyTorch's relocations take milliseconds to read, and the pytest plugin comes here for
 * each test. */
bool ms_patch_loaded_objects(void)
{
    static _Atomic uint64_t patched_at;
    int saved_errno = errno;
    uint64_t changes = 0; /* it only rises */
    for (size_t i = 0; i < MS_COUNT(tables); i++)
        for (ms_hook *hook = tables[i]; hook->name; hook++)
            changes += ms_real(hook, NULL) != NULL;
    dl_iterate_phdr(count_loads, &changes);
    bool found = changes == patched_at || patch_objects(&(patching){0});
    if (found)
        patched_at = changes;
    errno = saved_errno;
    return found;
}

bool ms_patch_library(const char *library, const ms_hook *hooks)
{
    return patch_objects(&(patching){.library = library, .hooks = hooks});
}

void ms_replace_real_functions(const ms_hook *hooks)
{
    patch_objects(&(patching){.hooks = hooks, .by_value = true});
}

void ms_patch_if_deeply_bound(void)
{
    const ms_hook *first = ms_c10_hooks;
    patching job = {.library = first->library, .hooks = ms_c10_hooks};
    /* Another tool that was preloaded before the recorder keeps its hooks. */
    if (dlsym(RTLD_DEFAULT, first->name) == first->ours && patch_objects(&job) && job.changed)
        ms_patch_loaded_objects();
}
