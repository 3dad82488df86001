/* PyTorch's memory snapshots: the state at the end, and the history that led to it. */
#include "import/formats.h"
#include "import/segments.h"
#include "import/snapshot_frames.h"
#include "import/snapshot_requests.h"

/* Each device takes two pools: its tensors and its segments. Pinned memory takes the last. */
enum { MAX_DEVICES = MS_MAX_POOLS / 2 - 1, MAX_DEVICE_NUMBER = 4096 };

/* The kinds of ms_import_event. `pool` is an index into `devices`, and `extra` the reserved total.
 * A block has its MS_BLOCK_ bits in `name`, and a request its stream in `address`. Requests and
 * the last two kinds have a private pool in `used_bytes`. */
enum {
    BLOCK,
    EARLIER_BLOCK,
    FREE,
    SEGMENT,
    EARLIER_SEGMENT,
    SEGMENT_GONE,
    FAILURE,
    STEP,
    REQUEST,
    SEGMENT_REQUEST,
    DEFERRED,
    PRIVATE_GROWS,
    PRIVATE_SHRINKS
};

typedef enum {
    IGNORED,
    ALLOC,
    FREE_COMPLETED,
    SEGMENT_ALLOC,
    SEGMENT_MAP,
    SEGMENT_FREE,
    SEGMENT_UNMAP,
    OOM,
    WORKSPACE,
    FREE_REQUESTED,
} action;

/* What the history has said of an address so far. */
enum { LIVE = 1, FREED };

typedef struct {
    uint64_t number;
    bool is_host;        /* the allocator of pinned memory, which has no number */
    bool lacks_segments; /* its blocks exceed its segments, so reserved memory is unknown */
    uint8_t pool, segment_pool;
} device;

typedef struct {
    ms_conversion *conversion;
    const char *path;
    ms_unpickled data;
    ms_snapshot_frames frames;
    device devices[MAX_DEVICES + 1];
    size_t device_count;
    uint64_t start_ns, end_ns, visits_left;
    bool has_clock, has_history, has_steps, shows_torch_npu, expandable;
    bool has_overflowed; /* the history has lost its oldest entries */
    /* Of the current device. */
    ms_segments segments;
    ms_map addresses;
    /* by address, the entry or the segment that tells of what starts there */
    ms_map segment_entries;
    ms_import_event event;
    uint64_t live_bytes;
    uint64_t private_bytes;     /* what private pools had reserved when the history began */
    bool knows_private_history; /* its segments' entries name their pool */
    ms_value requested_free;    /* the entry before this one, if that is a free_requested */
    bool has_requested_frees;
    uint32_t optimizer;
    uint64_t optimizer_ns; /* of the latest allocation, if the optimizer made it; else 0 */
} importer;

static ms_value get(const importer *self, ms_value dict, const char *key)
{
    return ms_value_get(&self->data, dict, ms_slice_of(key));
}

static ms_values items_at(const importer *self, ms_value dict, const char *key)
{
    return ms_value_items(&self->data, get(self, dict, key));
}

static ms_slice text_at(const importer *self, ms_value dict, const char *key)
{
    return ms_value_text(&self->data, get(self, dict, key));
}

static bool number_at(const importer *self, ms_value dict, const char *key, uint64_t *number)
{
    return ms_value_number(&self->data, get(self, dict, key), number);
}

static ms_status read_range(const importer *self, ms_value dict, const char *address_key,
                            const char *size_key, ms_interval *range)
{
    uint64_t size_bytes = 0;
    const char *missing =
        !number_at(self, dict, size_key, &size_bytes) || size_bytes > MS_IMPORT_MAX_BLOCK_BYTES
            ? size_key
        : address_key && !number_at(self, dict, address_key, &range->from) ? address_key
        : __builtin_add_overflow(range->from, size_bytes, &range->to)      ? size_key
                                                                           : NULL;
    return missing ? ms_fail(self->conversion->err, MS_ERR_FORMAT,
                             "%s: a segment, block or entry has no `%s` that is a whole number in "
                             "range; give the snapshot as PyTorch wrote it",
                             self->path, missing)
                   : MS_OK;
}

/* Lists that are shared many times over would make a small file take hours, so the visits are
 * limited. */
static ms_status spend(importer *self, size_t visits)
{
    if (visits > self->visits_left)
        return ms_fail(self->conversion->err, MS_ERR_FORMAT,
                       "%s: it repeats its own lists, as no snapshot does; dump it again",
                       self->path);
    self->visits_left -= visits;
    return MS_OK;
}

static action action_of(const importer *self, ms_value entry)
{
    static const char *const names[] = {"",
                                        "alloc",
                                        "free_completed",
                                        "segment_alloc",
                                        "segment_map",
                                        "segment_free",
                                        "segment_unmap",
                                        "oom",
                                        "workspace_snapshot",
                                        "free_requested"};
    ms_slice name = text_at(self, entry, "action");
    for (action found = ALLOC; found < MS_COUNT(names); found++)
        if (ms_slice_is(name, names[found]))
            return found;
    return ms_slice_is(name, "free") ? FREE_COMPLETED : IGNORED;
}

static bool time_of(const importer *self, ms_value entry, uint64_t *time_ns)
{
    uint64_t time_us = 0;
    if (!number_at(self, entry, "time_us", &time_us) || !time_us || time_us > INT64_MAX / 1000)
        return false;
    *time_ns = time_us * 1000;
    return true;
}

static ms_status add(importer *self, uint8_t kind, ms_interval range, uint32_t stack)
{
    ms_import_event *event = &self->event;
    event->kind = kind;
    event->address = range.from;
    event->size_bytes = range.to - range.from;
    event->stack = stack;
    event->extra = self->segments.total_bytes;
    MS_TRY(self->conversion->status);
    return ms_sorter_add(self->conversion->sorter, event, self->conversion->err);
}

static ms_status add_request(importer *self, uint8_t kind, ms_block_request request,
                             uint64_t block_bytes)
{
    if (ms_is_plain_request(request, block_bytes))
        return MS_OK;
    ms_import_event event = self->event;
    event.kind = kind;
    event.address = request.stream;
    event.size_bytes = request.size_bytes;
    event.used_bytes = request.private_pool;
    return ms_sorter_add(self->conversion->sorter, &event, self->conversion->err);
}

/* `range` is what was requested. It becomes the block, which only our own exports tell apart. */
static ms_status add_block(importer *self, uint8_t kind, ms_value dict, ms_snapshot_request asked,
                           ms_interval *range, uint32_t stack)
{
    asked.request.size_bytes = range->to - range->from;
    if (get(self, dict, MS_SNAPSHOT_BLOCK_SIZE))
        MS_TRY(read_range(self, dict, NULL, MS_SNAPSHOT_BLOCK_SIZE, range));
    MS_TRY(add_request(self, REQUEST, asked.request, range->to - range->from));
    self->event.name = asked.flags;
    return add(self, kind, *range, stack);
}

static ms_status change_private_pool(importer *self, ms_value entry, bool grows, ms_interval range,
                                     bool backwards)
{
    ms_snapshot_request asked = ms_snapshot_request_of(&self->data, entry);
    self->knows_private_history &= (asked.flags & MS_BLOCK_HAS_PRIVATE_POOL) != 0;
    if (!(self->event.used_bytes = asked.request.private_pool))
        return MS_OK;
    if (!backwards)
        return add(self, grows ? PRIVATE_GROWS : PRIVATE_SHRINKS, range, 0);
    self->private_bytes += grows ? range.from - range.to : range.to - range.from;
    return MS_OK;
}

static ms_status on_segment(void *state, ms_interval range, bool added)
{
    importer *self = state;
    if (!added || self->event.order)
        return add(self, added ? SEGMENT : SEGMENT_GONE, range, 0);
    /* It may have no block to show which stream it serves. */
    ms_block_request request =
        ms_snapshot_request_of(&self->data, ms_map_get(&self->segment_entries, range.from)).request;
    request.size_bytes = range.to - range.from;
    MS_TRY(add_request(self, SEGMENT_REQUEST, request, request.size_bytes));
    return add(self, EARLIER_SEGMENT, range, 0);
}

static ms_status note_segment_at(importer *self, uint64_t address, ms_value dict)
{
    return ms_map_put(&self->segment_entries, address, dict)
               ? MS_OK
               : ms_out_of_memory(self->conversion->err);
}

static ms_status change_segments(importer *self, ms_value entry, action what, bool backwards)
{
    ms_interval range = {0};
    MS_TRY(read_range(self, entry, "addr", "size", &range));
    self->expandable |= what == SEGMENT_MAP;
    MS_TRY(change_private_pool(self, entry, what <= SEGMENT_MAP, range, backwards));
    if (backwards && what != SEGMENT_ALLOC)
        MS_TRY(note_segment_at(self, what == SEGMENT_MAP ? range.to : range.from, entry));
    return (what <= SEGMENT_MAP) != backwards
               ? ms_segments_add(&self->segments, range,
                                 what == SEGMENT_MAP || what == SEGMENT_UNMAP)
               : ms_segments_remove(&self->segments, range);
}

static bool is_active(const importer *self, ms_value block)
{
    return get(self, block, "state") ? ms_slice_starts(text_at(self, block, "state"), "active")
                                     : get(self, block, "allocated") || get(self, block, "active");
}

static ms_status take_block(importer *self, ms_value block, ms_snapshot_request asked,
                            uint64_t *next_address)
{
    ms_interval range = {.from = *next_address};
    number_at(self, block, "address", &range.from);
    MS_TRY(read_range(self, block, NULL, "size", &range));
    *next_address = range.to;
    uint32_t known = ms_map_get(&self->addresses, range.from);
    if (!is_active(self, block) || known == LIVE)
        return MS_OK;
    ms_values history = items_at(self, block, "history"); /* before PyTorch 2.1 */
    ms_value owner = history.count ? history.items[0] : block;
    const char *key = get(self, block, "requested_size") ? "requested_size" : "real_size";
    if (get(self, block, key) || get(self, owner, key))
        MS_TRY(read_range(self, get(self, block, key) ? block : owner, NULL, key, &range));
    /* PyTorch keeps frames only while it records, so this block's entry has been overwritten. */
    self->has_overflowed |=
        !known && self->addresses.count && items_at(self, owner, "frames").count;
    /* If the history has freed its address, it was made after the history stopped. */
    self->event.time_ns = known ? self->end_ns : self->start_ns;
    self->event.order = known ? UINT64_MAX : 1;
    MS_TRY(add_block(self, EARLIER_BLOCK, block, asked, &range,
                     ms_snapshot_stack_of(&self->frames, owner).stack));
    self->live_bytes += known ? 0 : range.to - range.from;
    return MS_OK;
}

static ms_status take_segment(importer *self, ms_value segment)
{
    /* The allocator of pinned memory splits no segment, so one may stand for its only block. */
    bool is_block = self->devices[self->event.pool].is_host && !get(self, segment, "total_size");
    ms_interval range = {0};
    MS_TRY(read_range(self, segment, "address", is_block ? "size" : "total_size", &range));
    MS_TRY(ms_segments_add(&self->segments, range, false));
    MS_TRY(note_segment_at(self, range.from, segment));
    if (is_block)
        return take_block(self, segment, (ms_snapshot_request){0}, &range.from);
    self->expandable |= get(self, segment, "is_expandable") != 0;
    ms_snapshot_request asked = ms_snapshot_request_of(&self->data, segment);
    self->private_bytes += asked.request.private_pool ? range.to - range.from : 0;
    ms_values blocks = items_at(self, segment, "blocks");
    MS_TRY(spend(self, blocks.count));
    for (size_t i = 0; i < blocks.count; i++)
        MS_TRY(take_block(self, blocks.items[i], asked, &range.from));
    return MS_OK;
}

/* Blocks that are older than the history get no stack: a free's frames may show where it
 * was freed. */
static ms_status find_freed_earlier(importer *self, ms_values entries)
{
    for (size_t i = 0; i < entries.count; i++) {
        action what = action_of(self, entries.items[i]);
        ms_interval range = {0};
        if (what != ALLOC && what != FREE_COMPLETED)
            continue;
        self->has_history = true; /* a `snapshot` or `oom` entry alone is none */
        MS_TRY(read_range(self, entries.items[i], "addr", "size", &range));
        if (what == FREE_COMPLETED && !ms_map_get(&self->addresses, range.from)) {
            MS_TRY(add_block(self, EARLIER_BLOCK, entries.items[i],
                             ms_snapshot_request_of(&self->data, entries.items[i]), &range, 0));
            self->live_bytes += range.to - range.from;
        }
        if (!ms_map_put(&self->addresses, range.from, what == ALLOC ? LIVE : FREED))
            return ms_out_of_memory(self->conversion->err);
    }
    return MS_OK;
}

static uint64_t device_of(const importer *self, ms_value segment)
{
    uint64_t number = 0;
    number_at(self, segment, "device", &number);
    return number;
}

/* The history is a ring buffer, so its start is found by going back from the end. */
static ms_status find_start(importer *self, const device *owner, ms_values entries,
                            ms_values segments)
{
    MS_TRY(find_freed_earlier(self, entries));
    for (size_t i = 0; i < segments.count; i++)
        if (owner->is_host || device_of(self, segments.items[i]) == owner->number)
            MS_TRY(take_segment(self, segments.items[i]));
    for (size_t i = entries.count; i-- > 0;) {
        action what = action_of(self, entries.items[i]);
        if (what >= SEGMENT_ALLOC && what <= SEGMENT_UNMAP)
            MS_TRY(change_segments(self, entries.items[i], what, true));
    }
    self->event.time_ns = self->start_ns;
    self->event.order = 0; /* before the earlier blocks, which may be the peak */
    self->event.used_bytes = 0;
    if (self->knows_private_history && (int64_t)self->private_bytes > 0)
        MS_TRY(add(self, PRIVATE_GROWS, (ms_interval){.to = self->private_bytes}, 0));
    return ms_segments_watch(&self->segments, on_segment, self);
}

/* Without annotations, a step ends when the first optimizer makes the last of a series of
 * allocations. */
static ms_status follow_optimizer(importer *self, uint32_t optimizer)
{
    self->optimizer = self->optimizer ? self->optimizer : optimizer;
    ms_import_event step = {
        .time_ns = self->optimizer_ns, .order = 2, .kind = STEP, .name = MS_STEPS_OPTIMIZER};
    self->optimizer_ns = optimizer && optimizer == self->optimizer ? self->event.time_ns : 0;
    return step.time_ns && !self->optimizer_ns && !self->has_steps
               ? ms_sorter_add(self->conversion->sorter, &step, self->conversion->err)
               : MS_OK;
}

/* A free that did not wait is completed by the very next entry. */
static bool has_waited(const importer *self, ms_value previous, uint64_t address)
{
    uint64_t requested = 0;
    return self->has_requested_frees &&
           !(previous && number_at(self, previous, "addr", &requested) && requested == address);
}

static ms_status take_entry(importer *self, ms_value entry)
{
    action what = action_of(self, entry);
    self->shows_torch_npu |= what == WORKSPACE;
    ms_value previous = self->requested_free;
    self->requested_free = what == FREE_REQUESTED ? entry : 0;
    self->has_requested_frees |= what == FREE_REQUESTED;
    if (what == IGNORED || what == WORKSPACE || what == FREE_REQUESTED)
        return MS_OK;
    if (what >= SEGMENT_ALLOC && what <= SEGMENT_UNMAP)
        return change_segments(self, entry, what, false);
    ms_interval range = {0};
    MS_TRY(read_range(self, entry, what == OOM ? NULL : "addr", "size", &range));
    if (what == FREE_COMPLETED) {
        if (get(self, entry, MS_SNAPSHOT_BLOCK_SIZE))
            MS_TRY(read_range(self, entry, NULL, MS_SNAPSHOT_BLOCK_SIZE, &range));
        if (has_waited(self, previous, range.from))
            MS_TRY(add(self, DEFERRED, range, 0));
        self->live_bytes -= MS_MIN(self->live_bytes, range.to - range.from);
        return add(self, FREE, range, 0);
    }
    ms_snapshot_stack stack = ms_snapshot_stack_of(&self->frames, entry);
    if (what == OOM) {
        uint64_t stream = ms_snapshot_request_of(&self->data, entry).request.stream;
        MS_TRY(
            add_request(self, REQUEST, (ms_block_request){range.to, .stream = stream}, range.to));
        return add(self, FAILURE, range, stack.stack);
    }
    if (stack.has_python && !self->devices[self->event.pool].is_host)
        MS_TRY(follow_optimizer(self, stack.optimizer));
    MS_TRY(add_block(self, BLOCK, entry, ms_snapshot_request_of(&self->data, entry), &range,
                     stack.stack));
    self->live_bytes += range.to - range.from;
    self->devices[self->event.pool].lacks_segments |= self->live_bytes > self->segments.total_bytes;
    return MS_OK;
}

static ms_values history_of(const importer *self, uint64_t number)
{
    ms_values traces = items_at(self, self->data.root, "device_traces");
    return number < traces.count ? ms_value_items(&self->data, traces.items[number])
                                 : (ms_values){0};
}

/* There is one allocator of pinned memory, so its history need not be in a list of histories. */
static ms_values host_history(const importer *self)
{
    ms_values items = items_at(self, self->data.root, "host_traces");
    return items.count && ms_value_is_list(&self->data, items.items[0])
               ? ms_value_items(&self->data, items.items[0])
               : items;
}

static ms_status take_device(importer *self, size_t index, ms_values segments)
{
    const device *owner = &self->devices[index];
    ms_values entries = owner->is_host ? host_history(self) : history_of(self, owner->number);
    segments = owner->is_host ? items_at(self, self->data.root, "host_segments") : segments;
    self->event = (ms_import_event){.time_ns = self->start_ns, .order = 1, .pool = (uint8_t)index};
    self->live_bytes = self->private_bytes = self->optimizer = 0;
    self->requested_free = 0;
    self->knows_private_history = true;
    ms_map_clear(&self->addresses);
    ms_map_clear(&self->segment_entries);
    ms_segments_clear(&self->segments);
    MS_TRY(spend(self, entries.count));
    MS_TRY(find_start(self, owner, entries, segments));
    self->event.order = 1;
    for (size_t i = 0; i < entries.count; i++) {
        uint64_t time_ns = self->has_clock ? 0 : self->start_ns + i;
        if (self->has_clock)
            time_of(self, entries.items[i], &time_ns);
        self->event.time_ns = MS_MAX(self->event.time_ns, time_ns);
        MS_TRY(take_entry(self, entries.items[i]));
    }
    MS_TRY(follow_optimizer(self, 0));
    self->has_steps |= self->optimizer != 0;
    return MS_OK;
}

static ms_status add_device(importer *self, uint64_t number)
{
    for (size_t i = 0; i < self->device_count; i++)
        if (self->devices[i].number == number)
            return MS_OK;
    if (self->device_count == MAX_DEVICES || number > MAX_DEVICE_NUMBER)
        return ms_fail(self->conversion->err, MS_ERR_FORMAT,
                       "%s: more than %d devices, or a number above %d; dump fewer at a time",
                       self->path, MAX_DEVICES, MAX_DEVICE_NUMBER);
    self->devices[self->device_count++].number = number;
    return MS_OK;
}

static void survey_times(importer *self, ms_values entries)
{
    for (uint64_t i = 0, time_ns = 0; i < entries.count; i++)
        if (time_of(self, entries.items[i], &time_ns)) {
            self->start_ns = MS_MIN(self->start_ns, time_ns);
            self->end_ns = MS_MAX(self->end_ns, time_ns);
        }
}

static ms_status survey(importer *self, ms_values segments)
{
    uint64_t longest = host_history(self).count;
    self->start_ns = UINT64_MAX;
    for (size_t number = 0; number < items_at(self, self->data.root, "device_traces").count;
         number++) {
        ms_values entries = history_of(self, number);
        if (entries.count)
            MS_TRY(add_device(self, number));
        longest = MS_MAX(longest, entries.count);
        survey_times(self, entries);
    }
    for (size_t i = 0; i < segments.count; i++)
        MS_TRY(add_device(self, device_of(self, segments.items[i])));
    survey_times(self, host_history(self));
    if (host_history(self).count || items_at(self, self->data.root, "host_segments").count)
        self->devices[self->device_count++].is_host = true;
    if (!(self->has_clock = self->end_ns)) {
        self->start_ns = 1;
        self->end_ns = longest + 1;
    }
    return MS_OK;
}

static ms_status take_annotations(importer *self)
{
    ms_values annotations = items_at(self, self->data.root, "external_annotations");
    ms_slice optimizer = {0};
    for (size_t i = 0; i < annotations.count; i++) {
        ms_value annotation = annotations.items[i];
        ms_slice name = text_at(self, annotation, "name");
        name.length = MS_MIN(name.length, (size_t)MS_TEXT_MAX_BYTES);
        if (!ms_slice_is(text_at(self, annotation, "stage"), "END") ||
            !time_of(self, annotation, &self->event.time_ns) ||
            self->event.time_ns < self->start_ns)
            continue;
        if (!optimizer.at && ms_slice_starts(name, "Optimizer.step#"))
            optimizer = name;
        bool is_optimizer = optimizer.at && name.length == optimizer.length &&
                            memcmp(name.at, optimizer.at, name.length) == 0;
        if (!is_optimizer && !ms_slice_starts(name, "ProfilerStep#"))
            continue;
        self->event.order = 2;
        self->event.name = is_optimizer ? MS_STEPS_OPTIMIZER : MS_STEPS_RANGE;
        self->has_steps = true;
        MS_TRY(add(self, STEP, (ms_interval){0}, 0));
    }
    return MS_OK;
}

/* Without frames, torch_npu is recognised by having no clock or settings, and by Ascend's
 * addresses. */
static bool is_from_npu(const importer *self, ms_values segments)
{
    enum { ASCEND_ADDRESSES = 0x12, SHIFT = 40 };
    uint64_t address = 0;
    return self->shows_torch_npu || self->frames.shows_torch_npu ||
           get(self, self->data.root, "torch_npu") ||
           (!self->has_clock && !get(self, self->data.root, "allocator_settings") &&
            segments.count && number_at(self, segments.items[0], "address", &address) &&
            address >> SHIFT == ASCEND_ADDRESSES);
}

static ms_status write_event(void *state, const ms_import_event *sorted)
{
    const importer *self = state;
    ms_writer *writer = self->frames.writer;
    const device *owner = &self->devices[sorted->pool];
    ms_import_event event = *sorted;
    bool is_segment = event.kind >= SEGMENT && event.kind <= SEGMENT_GONE;
    event.pool = is_segment ? owner->segment_pool : owner->pool;
    if ((is_segment && owner->lacks_segments) ||
        (event.kind == SEGMENT_REQUEST && (owner->lacks_segments || owner->is_host)))
        return MS_OK;
    if (is_segment && owner->is_host) { /* their sum is enough, since none is split */
        MS_WRITE_EVENT(writer, &event, MS_EVENT_RESERVED, owner->pool, event.extra);
        return self->conversion->status;
    }
    if (event.kind == STEP)
        ms_write_step(writer, &event, (ms_step_source)event.name);
    else if (event.kind == FAILURE)
        MS_WRITE_EVENT(writer, &event, MS_EVENT_FAILURE, event.pool, event.size_bytes, event.stack,
                       self->expandable ? MS_FAILURE_EXPANDABLE : 0);
    else if (event.kind == REQUEST || event.kind == SEGMENT_REQUEST)
        MS_WRITE_EVENT(writer, &event, MS_EVENT_REQUEST,
                       event.kind == REQUEST ? owner->pool : owner->segment_pool, event.size_bytes,
                       event.address, event.used_bytes);
    else if (event.kind == DEFERRED) /* its block has stayed live while it waited */
        MS_WRITE_EVENT(writer, &event, MS_EVENT_ALLOCATOR, MS_ALLOCATOR_DEFERRED, event.pool,
                       event.address, 0);
    else if (event.kind >= PRIVATE_GROWS)
        MS_WRITE_EVENT(writer, &event, MS_EVENT_ALLOCATOR,
                       event.kind == PRIVATE_GROWS ? MS_ALLOCATOR_PRIVATE_GROWS
                                                   : MS_ALLOCATOR_PRIVATE_SHRINKS,
                       event.pool, event.used_bytes, event.size_bytes);
    else if (event.kind == FREE || event.kind == SEGMENT_GONE)
        MS_WRITE_EVENT(writer, &event, MS_EVENT_FREE, event.address, event.pool);
    else
        ms_write_alloc(
            writer, &event,
            (event.kind == EARLIER_BLOCK || event.kind == EARLIER_SEGMENT ? MS_BLOCK_EARLIER : 0) |
                (is_segment ? 0 : event.name),
            (ms_alloc_context){0});
    if (is_segment)
        MS_WRITE_EVENT(writer, &event, MS_EVENT_RESERVED, owner->pool, event.extra);
    return self->conversion->status;
}

/* A snapshot has only the settings of the moment that it was taken. torch_npu's have none, but
 * their segments show one of them. */
static void write_settings(importer *self)
{
    ms_value settings = get(self, self->data.root, "allocator_settings");
    if (!settings && !self->expandable)
        return;
    ms_writer *writer = self->frames.writer;
    ms_slice text = settings ? text_at(self, settings, "PYTORCH_CUDA_ALLOC_CONF")
                             : ms_slice_of("expandable_segments:True");
    MS_WRITE_EVENT(writer, &(ms_import_event){.time_ns = self->start_ns}, MS_EVENT_ALLOCATOR,
                   MS_ALLOCATOR_SETTINGS, 0, ms_write_text(writer, text),
                   !settings || get(self, settings, "expandable_segments"));
}

static ms_status write_all(importer *self, ms_device_type type)
{
    ms_writer *writer = self->frames.writer;
    for (device *next = self->devices; next < self->devices + self->device_count; next++) {
        char name[MS_DEVICE_NAME_BYTES];
        ms_device_name(next->is_host ? MS_DEVICE_CPU : (int)type, (int)next->number, name);
        ms_layer layer = next->is_host ? MS_LAYER_PINNED : MS_LAYER_TENSOR;
        next->pool = ms_write_pool(writer, name, ms_slice_of(ms_layer_name(layer)), false);
        if (!next->is_host)
            next->segment_pool =
                ms_write_pool(writer, name, ms_slice_of(ms_layer_name(MS_LAYER_DRIVER)), true);
    }
    if (!self->has_history)
        ms_write_notice(writer, "the snapshot has no history, so its peak is only what was live at "
                                "the end; call _record_memory_history() before the job's work");
    ms_slice missing = text_at(self, self->data.root, MS_SNAPSHOT_MISSING);
    if (missing.length)
        MS_WRITE_GAP(writer, "the snapshot was written from a part of the run: %.*s",
                     (int)missing.length, missing.at);
    else if (self->has_overflowed)
        MS_WRITE_GAP(writer,
                     "the snapshot's history has lost its oldest entries, so an earlier peak "
                     "may be missing; raise max_entries in _record_memory_history()");
    writer->trace.words[MS_WORD_FLAGS] |= MS_FLAG_PROFILER_STEPS;
    write_settings(self);
    MS_TRY(ms_sorter_each(self->conversion->sorter, write_event, self, self->conversion->err));
    ms_writer_finish(writer, self->has_clock ? 0 : 0 - self->start_ns);
    return MS_OK;
}

static ms_status convert(importer *self)
{
    enum { SPARE_VISITS = 1 << 16 };
    ms_conversion *conversion = self->conversion;
    MS_TRY(ms_unpickle(self->path, &self->data, conversion->err));
    /* torch.cuda.memory_snapshot() gives the segments alone. */
    ms_value root = self->data.root,
             list = ms_value_is_list(&self->data, root) ? root : get(self, root, "segments");
    ms_values segments = ms_value_items(&self->data, list);
    if (list == root ? !segments.count || !get(self, segments.items[0], "total_size")
                     : !ms_value_is_list(&self->data, list) && !get(self, root, "device_traces"))
        return ms_fail(conversion->err, MS_ERR_FORMAT,
                       "%s: this pickle has no `segments`, so it is no memory snapshot; make one "
                       "with torch.cuda.memory._dump_snapshot()",
                       self->path);
    self->visits_left = self->data.cells.count + SPARE_VISITS;
    MS_TRY(ms_writer_for(conversion, 0, self->path, -1, &self->frames.writer));
    MS_TRY(survey(self, segments));
    MS_TRY(take_annotations(self));
    for (size_t i = 0; i < self->device_count; i++)
        MS_TRY(take_device(self, i, segments));
    return write_all(self, is_from_npu(self, segments) ? MS_DEVICE_NPU : MS_DEVICE_CUDA);
}

ms_status ms_convert_snapshot(ms_conversion *conversion, const ms_paths *files)
{
    importer self = {
        .conversion = conversion, .path = files->items[0], .segments.err = conversion->err};
    self.frames.data = &self.data;
    ms_status status = convert(&self);
    ms_unpickled_clear(&self.data);
    ms_snapshot_frames_clear(&self.frames);
    ms_segments_clear(&self.segments);
    ms_map_clear(&self.addresses);
    ms_map_clear(&self.segment_entries);
    return status;
}
