#include "recorder/watch/table.h"

#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/core/marks.h"
#include "recorder/operators/torch_abi.h"
#include "recorder/output/trace_header.h"
#include "recorder/watch/digest.h"

#include <errno.h>

static ms_watch_table *table_of_process(void)
{
    if (MS_UNLIKELY(!ms_self->watches)) {
        int saved_errno = ms_lock();
        if (!ms_self->watches) {
            ms_config.watch_count = 0; /* a forked child has its parent's */
            ms_self->watches = ms_pages(sizeof(ms_watch_table));
        }
        ms_unlock(saved_errno);
    }
    return ms_self->watches;
}

bool ms_watches_enter(ms_watch_visit *visit, uint64_t more_devices)
{
    *visit = (ms_watch_visit){.saved_errno = errno};
    if (ms_config.active && ms_thread_state() && (visit->table = table_of_process())) {
        visit->ready = ms_wait_for(visit->table->devices | more_devices);
        visit->self = ms_enter();
    }
    if (visit->self) {
        visit->self->at_lock = true; /* its holder may be waiting for our part to be closed */
        pthread_mutex_lock(&visit->table->lock);
        visit->self->at_lock = false;
    }
    errno = visit->saved_errno;
    return visit->self != NULL;
}

/* What is left waits for the next visit. */
static size_t collect_storages(ms_watch_table *table, const char **storages, size_t capacity)
{
    size_t found = 0;
    uint64_t devices = 0;
    uint32_t count = 0;
    for (uint32_t i = 0; i < table->count; i++) {
        ms_watch_slot *slot = &table->slots[i];
        if (!slot->traces && slot->region.storage && found < capacity) {
            storages[found++] = slot->region.storage;
            slot->region.storage = NULL;
        }
        devices |= slot->traces ? ms_device_bit(slot->region.device) : 0;
        count = slot->traces || slot->region.storage ? i + 1 : count;
    }
    table->count = count;
    table->devices = devices;
    table->has_ended_slots = found == capacity;
    return found;
}

void ms_watches_leave(ms_watch_visit *visit)
{
    ms_watch_table *table = visit->table;
    const char *storages[64], *trouble = table->contents.trouble;
    table->contents.trouble = NULL;
    size_t count =
        table->has_ended_slots ? collect_storages(table, storages, MS_COUNT(storages)) : 0;
    pthread_mutex_unlock(&table->lock);
    ms_leave(visit->self);
    for (size_t i = 0; i < count; i++)
        ms_drop_storage(storages[i]);
    if (trouble || visit->notice)
        ms_record_notice(trouble ? trouble : visit->notice);
    errno = visit->saved_errno;
}

static uint32_t define_watch(const ms_watch_slot *slot, const char *tensor, uint32_t op,
                             uint32_t output)
{
    uint64_t view[MS_DEFINITION_MAX_FIELDS] = {slot->region.dtype, 1, slot->region.size_bytes};
    if (tensor) {
        ms_tensor found = ms_read_tensor(tensor);
        view[1] = MS_MIN(found.dimensions, (size_t)MS_VIEW_MAX_DIMENSIONS);
        memcpy(view + 2, found.sizes, view[1] * sizeof *view);
    }
    char device[MS_DEVICE_NAME_BYTES];
    ms_device_name(slot->region.device.type, slot->region.device.index, device);
    int saved_errno = ms_lock();
    uint64_t fields[] = {slot->name,
                         ms_define_text(device, strlen(device)),
                         ms_define(MS_DEFINE_VIEW, view, (unsigned)view[1] + 2),
                         slot->region.size_bytes,
                         op,
                         output};
    uint32_t id = ms_define(MS_DEFINE_WATCH, fields, MS_COUNT(fields));
    ms_unlock(saved_errno);
    return id;
}

static ms_watch_slot *free_slot(ms_watch_table *table)
{
    uint32_t i = 0;
    while (i < table->count && (table->slots[i].traces || table->slots[i].region.storage))
        i++;
    if (i == MS_MAX_WATCHES)
        return NULL;
    table->count = MS_MAX(table->count, i + 1);
    return &table->slots[i];
}

bool ms_watches_move(ms_watch_visit *visit, ms_watch_slot *slot, const ms_region *region)
{
    ms_watch_slot *left = free_slot(visit->table); /* releases the old storage, outside the lock */
    if (!left)
        return false;
    left->region = slot->region;
    visit->table->has_ended_slots = true;
    slot->region = *region;
    ms_hold_storage(region->storage);
    return true;
}

ms_watch_slot *ms_watches_add(ms_watch_visit *visit, const ms_watch_slot *wanted,
                              const char *tensor, uint32_t op, uint32_t output)
{
    ms_watch_table *table = visit->table;
    ms_watch_slot *slot = free_slot(table);
    if (!slot)
        return NULL;
    uint64_t i = (uint64_t)(slot - table->slots);
    table->devices |= ms_device_bit(wanted->region.device);
    ms_config.watch_count++;
    *slot = *wanted;
    slot->definition = define_watch(slot, tensor, op, output);
    if (tensor)
        ms_hold_storage(slot->region.storage);
    ms_emit(visit->self, slot->traces,
            (ms_event){.kind = MS_EVENT_WATCH,
                       .fields = {i, slot->definition, tensor ? 0 : slot->region.offset_bytes}});
    for (ms_trace_slot trace_slot = 0; trace_slot < MS_TRACE_SLOTS; trace_slot++)
        ms_file_add_flags(&ms_self->files[trace_slot],
                          slot->traces >> trace_slot & 1 ? MS_FLAG_WATCHED : 0);
    return slot;
}

void ms_watches_end(ms_watch_visit *visit, ms_watch_slot *slot, ms_watch_ending ending)
{
    if (!slot->traces)
        return;
    ms_emit(visit->self, slot->traces,
            (ms_event){.kind = MS_EVENT_WATCH,
                       .fields = {(uint64_t)(slot - visit->table->slots), 0, ending}});
    slot->traces = 0;
    visit->table->has_ended_slots = true;
    ms_config.watch_count--;
}

static void take_quickly(void *crc, const uint8_t *bytes, size_t count)
{
    *(uint32_t *)crc = ms_crc32c(*(uint32_t *)crc, bytes, count);
}

typedef struct {
    uint32_t quick, dtype;
    ms_digest digest;
    ms_contents *contents;
} full_reading;

static void take_fully(void *self, const uint8_t *bytes, size_t count)
{
    full_reading *reading = self;
    take_quickly(&reading->quick, bytes, count);
    ms_digest_add(&reading->digest, reading->dtype, bytes, count);
    ms_contents_add(reading->contents, bytes, count);
}

static bool record_contents(ms_watch_visit *visit, ms_watch_slot *slot, uint64_t flags)
{
    ms_watch_table *table = visit->table;
    full_reading reading = {.dtype = slot->region.dtype, .contents = &table->contents};
    ms_contents_begin(&table->contents, slot->full_contents ? slot->traces : 0,
                      slot->region.size_bytes);
    bool whole = ms_region_read(&slot->region, &table->buffers, take_fully, &reading);
    uint32_t kept = ms_contents_end(&table->contents, whole, reading.digest.checksum);
    if (!whole)
        return false;
    flags |= (uint64_t)slot->definition << MS_CONTENT_DEFINITION_SHIFT |
             (uint64_t)(slot - table->slots) << MS_CONTENT_SLOT_SHIFT |
             (slot->was_absent ? MS_CONTENT_RENEWED : 0);
    for (ms_trace_slot trace_slot = 0; trace_slot < MS_TRACE_SLOTS; trace_slot++)
        ms_emit(visit->self, slot->traces & 1U << trace_slot,
                (ms_event){.kind = MS_EVENT_CONTENT,
                           .fields = {flags | (kept & 1U << trace_slot ? MS_CONTENT_KEPT : 0),
                                      reading.digest.checksum, reading.digest.nans,
                                      reading.digest.infinities}});
    slot->quick = reading.quick;
    slot->was_read = true;
    slot->was_absent = false;
    return true;
}

/* Most readings find no change, so they take only the checksum that the processor has built in. */
static bool is_unchanged(ms_watch_table *table, const ms_watch_slot *slot)
{
    uint32_t quick = 0;
    return slot->was_read && !slot->was_absent &&
           ms_region_read(&slot->region, &table->buffers, take_quickly, &quick) &&
           quick == slot->quick;
}

void ms_watches_read(ms_watch_visit *visit, ms_watch_slot *slot, unsigned flags)
{
    const ms_region *region = &slot->region;
    uint64_t start = ms_region_start(region);
    if (!start) {
        slot->was_absent = true;
        if (!ms_read_storage(region->storage).is_alive)
            ms_watches_end(visit, slot, MS_WATCH_FREED);
    } else if (!(ms_device_bit(region->device) & ~visit->ready) &&
               !is_unchanged(visit->table, slot) && !record_contents(visit, slot, flags) &&
               ms_region_start(region) == start && (region->storage || !slot->was_read)) {
        visit->notice = "a watched tensor's memory could not always be read, so a change to it may "
                        "be missing, or found late";
    }
}
