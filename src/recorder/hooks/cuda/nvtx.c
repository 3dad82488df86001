#include "recorder/hooks/cuda/nvtx.h"

#include "recorder/core/marks.h"

#include <string.h>
#include <wchar.h>

enum { CALLBACKS_EXPORT = 1, CORE = 1, DOMAINS = 5 };
enum { ASCII = 1, WIDE = 2, REGISTERED = 3 };
enum { MAX_WIDE_TEXT_BYTES = 256 };

typedef void (*slot)(void);

typedef struct {
    size_t size_bytes;
    int (*get_table)(int module, slot ***table, unsigned *count);
} callbacks;

/* nvtxEventAttributes_v2 */
typedef struct {
    uint16_t version, size_bytes;
    uint32_t unused[7];
    int32_t message_type;
    const void *message;
} attributes;

typedef struct {
    char bytes[MAX_WIDE_TEXT_BYTES];
} buffer;

/* By hand, because the job's locale may not be UTF-8. */
static const char *narrow(const wchar_t *text, buffer *room)
{
    char *out = room->bytes;
    for (; text && *text && out + 4 < room->bytes + sizeof room->bytes; text++) {
        uint32_t code = (uint32_t)*text & 0x1fffff;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *out++ = (char)(more ? 0xff80U >> more | code >> 6 * more : code);
        while (more-- > 0)
            *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    *out = '\0';
    return room->bytes;
}

static const char *text_of(const attributes *event, buffer *room)
{
    if (!event || event->size_bytes < sizeof *event)
        return NULL;
    if (event->message_type == WIDE)
        return narrow(event->message, room);
    return event->message_type == ASCII || event->message_type == REGISTERED ? event->message
                                                                             : NULL;
}

/* A registered string's handle is a copy of its text. NVTX has no call that gives one back. */
static const char *register_text(const void *domain, const char *text)
{
    (void)domain;
    return text ? strdup(text) : NULL;
}

static const char *register_wide(const void *domain, const wchar_t *text)
{
    buffer room;
    return register_text(domain, narrow(text, &room));
}

/* Domains are not told apart, but a handle must not be NULL. */
static const void *create_domain(const void *name)
{
    static const char any_domain;
    (void)name;
    return &any_domain;
}

static int mark_text(const char *text)
{
    ms_record_mark(text);
    return 0;
}

/* The forms of a call that take a wide text, attributes, or a domain and attributes. */
#define FORMS(type, name, call)                                                                    \
    static type name##_wide(const wchar_t *text)                                                   \
    {                                                                                              \
        buffer room;                                                                               \
        return call(narrow(text, &room));                                                          \
    }                                                                                              \
    static type name##_event(const attributes *event)                                              \
    {                                                                                              \
        buffer room;                                                                               \
        return call(text_of(event, &room));                                                        \
    }                                                                                              \
    static type name##_in_domain(const void *domain, const attributes *event)                      \
    {                                                                                              \
        (void)domain;                                                                              \
        return name##_event(event);                                                                \
    }

FORMS(int, mark, mark_text)
FORMS(uint64_t, start, ms_begin_range)
FORMS(int, push, ms_push_range)

static void end_in_domain(const void *domain, uint64_t id)
{
    (void)domain;
    ms_end_range(id);
}

static const slot core_functions[] = {
    [1] = (slot)mark_event,   [2] = (slot)mark_text,      [3] = (slot)mark_wide,
    [4] = (slot)start_event,  [5] = (slot)ms_begin_range, [6] = (slot)start_wide,
    [7] = (slot)ms_end_range, [8] = (slot)push_event,     [9] = (slot)ms_push_range,
    [10] = (slot)push_wide,   [11] = (slot)ms_pop_range,
};

static const slot domain_functions[] = {
    [1] = (slot)mark_in_domain, [2] = (slot)start_in_domain, [3] = (slot)end_in_domain,
    [4] = (slot)push_in_domain, [5] = (slot)ms_pop_range,    [10] = (slot)register_text,
    [11] = (slot)register_wide, [12] = (slot)create_domain,  [13] = (slot)create_domain,
};

/* Slots that we leave alone become calls that do nothing. */
static bool fill(const callbacks *nvtx, int module, const slot *ours, size_t our_count)
{
    slot **table = NULL;
    unsigned count = 0;
    if (!nvtx->get_table(module, &table, &count) || !table)
        return false;
    for (size_t id = 0; id < MS_MIN((size_t)count, our_count); id++)
        if (ours[id] && table[id])
            *table[id] = ours[id];
    return true;
}

MS_EXPORT int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t id));
int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t id))
{
    const callbacks *nvtx = get_export && ms_start() ? get_export(CALLBACKS_EXPORT) : NULL;
    if (!nvtx || nvtx->size_bytes < sizeof *nvtx ||
        !fill(nvtx, CORE, core_functions, MS_COUNT(core_functions))) {
        ms_record_notice("a library's NVTX marks and ranges are not recorded, because its release "
                         "of NVTX is one that memscope does not know");
        return 0;
    }
    fill(nvtx, DOMAINS, domain_functions, MS_COUNT(domain_functions));
    return 1;
}

void ms_nvtx_check_injection(void)
{
    static atomic_bool checked;
    if (checked || !ms_config.active || atomic_exchange(&checked, true))
        return;
    const char *tool = ms_variable(MS_NVTX_VARIABLE);
    if (*tool && !strstr(tool, MS_RECORDER_LIBRARY))
        ms_record_notice("NVTX marks and ranges are not recorded, because " MS_NVTX_VARIABLE
                         " names another tool, such as Nsight; unset it to record them");
}
