#include "recorder/stacks/objects.h"

#include "base/build_id.h"
#include "recorder/dictionary.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>

static bool holds(const ms_object *object, uintptr_t address)
{
    return address >= object->from && address < object->to;
}

/* dladdr, not dl_iterate_phdr: a fork can leave the latter's lock held. It is slow, but rare. */
static ms_object describe(uintptr_t address, const void *interpreter)
{
    Dl_info info;
    struct link_map *map = NULL;
    if (!dladdr1((void *)address, &info, (void **)&map, RTLD_DL_LINKMAP) ||
        memcmp(info.dli_fbase, ELFMAG, SELFMAG) != 0)
        return (ms_object){0};
    const Elf64_Ehdr *header = info.dli_fbase;
    const Elf64_Phdr *parts = (const Elf64_Phdr *)((const char *)header + header->e_phoff);
    ms_object object = {.from = (uintptr_t)header, .bias = map->l_addr};
    char build_id[MS_BUILD_ID_TEXT_BYTES] = "";
    for (const Elf64_Phdr *part = parts; part < parts + header->e_phnum; part++) {
        if (part->p_type == PT_LOAD)
            object.to = MS_MAX(object.to, object.bias + part->p_vaddr + part->p_memsz);
        const uint8_t *start = (const uint8_t *)(object.bias + part->p_vaddr);
        if (part->p_type == PT_NOTE && !*build_id)
            ms_find_build_id((ms_cursor){.at = start, .end = start + part->p_memsz}, part->p_align,
                             build_id);
    }
    const char *path = *map->l_name ? map->l_name : info.dli_fname;
    bool is_launcher = interpreter && !*map->l_name; /* python's own main() */
    if (is_launcher || holds(&object, (uintptr_t)interpreter) ||
        holds(&object, (uintptr_t)describe) || strstr(path, "/memscope/_core."))
        return object;
    int saved_errno = ms_lock();
    uint64_t texts[] = {ms_define_path(path, strlen(path)),
                        *build_id ? ms_define_text(build_id, strlen(build_id)) : 0};
    object.id = ms_define(MS_DEFINE_OBJECT, texts, 2);
    ms_unlock(saved_errno);
    return object;
}

uint32_t ms_define_native_frame(uintptr_t address, const void *interpreter)
{
    ms_object object = {0};
    int saved_errno = ms_lock();
    for (uint32_t i = 0; i < ms_self->object_count && !object.to; i++)
        if (holds(&ms_self->objects[i], address))
            object = ms_self->objects[i];
    if (!object.to) {
        ms_unlock(saved_errno);
        object = describe(address, interpreter);
        ms_lock();
        if (object.to && ms_self->object_count < MS_MAX_OBJECTS)
            ms_self->objects[ms_self->object_count++] = object;
    }
    uint32_t frame = object.id ? ms_define(MS_DEFINE_NATIVE_FRAME,
                                           (uint64_t[]){object.id, address - object.bias}, 2)
                               : 0;
    ms_unlock(saved_errno);
    return frame;
}
