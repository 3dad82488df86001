/* A Perfetto trace (trace.proto): track events, with counters for memory and slices for
 * the rest. */
#include "base/output.h"
#include "codec/protobuf.h"
#include "export/export.h"
#include "report/common/process_groups.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PACKET = 1, TIMESTAMP = 8, SEQUENCE = 10, EVENT = 11, DESCRIPTOR = 60 };
enum { BEGIN = 1, END, INSTANT, COUNTER };

/* A track is identified by one of these kinds and the number of a pool, a thread or a lane. The
 * first four match the kinds of span.
 */
typedef enum {
    ALLOCATIONS = MS_SPAN_KINDS,
    KERNELS,
    MARKS,
    RANGES,
    STEPS,
    LIVE,
    RESERVED,
    RESIDENT,
    PROCESS
} track_kind;

typedef struct {
    const ms_run *run;
    const ms_process *process;
    uint64_t process_number;
    FILE *file;
    ms_protobuf out;
    size_t packet;
    ms_map tracks, pids;
    MS_VECTOR(uint64_t) lanes; /* the open range in each, or 0: slices of one track must nest */
    uint64_t step_start_ns, resident_bytes, reserved_bytes[MS_MAX_POOLS];
} writer;

static void open_packet(writer *self)
{
    self->packet = ms_protobuf_open(&self->out, PACKET);
    ms_protobuf_number(&self->out, SEQUENCE, 1);
}

static ms_status close_packet(writer *self, size_t body, ms_error *err)
{
    ms_protobuf_close(&self->out, body);
    ms_protobuf_close(&self->out, self->packet);
    if (self->out.failed)
        return ms_out_of_memory(err);
    fwrite(self->out.bytes.items, 1, self->out.bytes.count, self->file);
    self->out.bytes.count = 0;
    return ferror(self->file) ? MS_ERR_IO : MS_OK; /* ms_output_close says why */
}

static uint64_t uuid_of(const writer *self, unsigned kind, uint32_t number)
{
    return self->process_number << 40 | (uint64_t)number << 4 | kind;
}

static void name_track(const ms_replay *replay, unsigned kind, uint32_t number, char *name,
                       size_t capacity)
{
    static const char *const titles[] = {
        "operators", "autograd nodes", "modules", "Python calls", "allocations", "kernels",
        "marks",     "ranges",         "steps",   "live",         "reserved",    "resident"};
    if (kind == LIVE || kind == RESERVED)
        snprintf(name, capacity, "%s %s %s", replay->now.pools[number].device,
                 replay->now.pools[number].layer, titles[kind]);
    else if (kind <= KERNELS)
        snprintf(name, capacity, "thread %" PRIu32 " %s", number, titles[kind]);
    else
        snprintf(name, capacity, "%s", titles[kind]);
}

static ms_status describe_track(writer *self, const ms_replay *replay, unsigned kind,
                                uint32_t number)
{
    enum { UUID = 1, NAME, PARENT = 5, AS_COUNTER = 8, UNIT = 3, IN_BYTES = 3 };
    ms_protobuf *out = &self->out;
    char name[256];
    name_track(replay, kind, number, name, sizeof name);
    out->failed |= !ms_map_put(&self->tracks, uuid_of(self, kind, number), 1);
    open_packet(self);
    size_t body = ms_protobuf_open(out, DESCRIPTOR);
    ms_protobuf_number(out, UUID, uuid_of(self, kind, number));
    ms_protobuf_text(out, NAME, name);
    ms_protobuf_number(out, PARENT, uuid_of(self, PROCESS, 0));
    if (kind >= LIVE) {
        size_t counter = ms_protobuf_open(out, AS_COUNTER);
        ms_protobuf_number(out, UNIT, IN_BYTES);
        ms_protobuf_close(out, counter);
    }
    return close_packet(self, body, replay->err);
}

typedef struct {
    unsigned type, kind;
    uint32_t number;
    uint64_t time_ns;
    const char *name;
    uint32_t stack;
    uint64_t bytes; /* a counter's value; for other events an annotation, unless it is 0 */
    const ms_pool *pool;
} event;

static void annotate(ms_protobuf *out, const char *name, const char *text, uint64_t number)
{
    enum { ANNOTATION = 4, NUMBER = 3, TEXT = 6, NAME = 10 };
    size_t note = ms_protobuf_open(out, ANNOTATION);
    ms_protobuf_text(out, NAME, name);
    if (text)
        ms_protobuf_text(out, TEXT, text);
    else
        ms_protobuf_number(out, NUMBER, number);
    ms_protobuf_close(out, note);
}

static ms_status put(writer *self, const ms_replay *replay, event next)
{
    enum { TYPE = 9, TRACK = 11, NAME = 23, VALUE = 30 };
    ms_protobuf *out = &self->out;
    if (!ms_map_get(&self->tracks, uuid_of(self, next.kind, next.number)))
        MS_TRY(describe_track(self, replay, next.kind, next.number));
    open_packet(self);
    ms_protobuf_number(
        out, TIMESTAMP,
        ms_wall_ns(self->process, next.time_ns ? next.time_ns : replay->now.time_ns));
    size_t body = ms_protobuf_open(out, EVENT);
    ms_protobuf_number(out, TYPE, next.type);
    ms_protobuf_number(out, TRACK, uuid_of(self, next.kind, next.number));
    if (next.name)
        ms_protobuf_text(out, NAME, next.name);
    if (next.type == COUNTER)
        ms_protobuf_number(out, VALUE, next.bytes);
    else if (next.bytes)
        annotate(out, "bytes", NULL, next.bytes);
    if (next.pool)
        annotate(out, "device", next.pool->device, 0);
    const ms_frame *site = ms_place_of(&replay->names, next.stack).site;
    if (site) {
        annotate(out, "file", site->file, 0);
        annotate(out, "line", NULL, site->line);
    }
    return close_packet(self, body, replay->err);
}

static ms_status put_slice(writer *self, const ms_replay *replay, event slice, uint64_t end_ns)
{
    slice.type = BEGIN;
    MS_TRY(put(self, replay, slice));
    return put(self, replay,
               (event){.type = END, .kind = slice.kind, .number = slice.number, .time_ns = end_ns});
}

static ms_status put_change(writer *self, const ms_replay *replay, track_kind kind, uint32_t number,
                            uint64_t bytes, uint64_t *last_bytes)
{
    if (bytes == *last_bytes)
        return MS_OK;
    *last_bytes = bytes;
    return put(self, replay,
               (event){.type = COUNTER, .kind = kind, .number = number, .bytes = bytes});
}

static ms_status put_levels(writer *self, const ms_replay *replay, unsigned number)
{
    const ms_pool *pool = &replay->now.pools[number];
    if (pool->is_hidden || !ms_run_shows_device(self->run, pool->device))
        return MS_OK;
    MS_TRY(
        put(self, replay,
            (event){.type = COUNTER, .kind = LIVE, .number = number, .bytes = pool->live_bytes}));
    MS_TRY(put_change(self, replay, RESERVED, number, pool->reserved_bytes,
                      &self->reserved_bytes[number]));
    return put_change(self, replay, RESIDENT, 0, replay->now.resident_bytes, &self->resident_bytes);
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    writer *self = state;
    const ms_pool *pool = &replay->now.pools[block->pool];
    if (!pool->is_hidden && ms_run_shows_device(self->run, pool->device))
        MS_TRY(put(self, replay,
                   (event){.type = INSTANT,
                           .kind = ALLOCATIONS,
                           .number = block->tid,
                           .name = pool->layer,
                           .stack = block->stack,
                           .bytes = block->size_bytes,
                           .pool = pool}));
    return put_levels(self, replay, block->pool);
}

static ms_status on_free(void *self, const ms_replay *replay, const ms_block *block)
{
    if (block->is_segment)
        MS_TRY(put_levels(self, replay, block->segment_of));
    return put_levels(self, replay, block->pool);
}

static ms_status on_span(void *self, const ms_replay *replay, const ms_span *span)
{
    const char *name = ms_span_title(&replay->names, span);
    return put_slice(self, replay,
                     (event){.kind = span->kind,
                             .number = span->tid,
                             .time_ns = span->start_ns,
                             .name = name,
                             .stack = span->stack},
                     span->end_ns);
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    writer *self = state;
    char name[32];
    snprintf(name, sizeof name, "step %" PRIu64, replay->now.steps);
    event step = {.kind = STEPS, .time_ns = self->step_start_ns, .name = name};
    self->step_start_ns = replay->now.time_ns;
    return put_slice(self, replay, step, 0);
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    writer *self = state;
    self->step_start_ns = self->step_start_ns ? self->step_start_ns : replay->now.time_ns;
    return MS_OK;
}

static ms_status on_mark(void *state, const ms_replay *replay, const ms_mark *mark)
{
    writer *self = state;
    if (mark->kind == MS_MARK_POINT)
        return put(
            self, replay,
            (event){.type = INSTANT, .kind = MARKS, .name = mark->text, .stack = mark->stack});
    bool starts = mark->kind == MS_MARK_START;
    uint32_t lane = 0;
    while (lane < self->lanes.count && self->lanes.items[lane] != (starts ? 0 : mark->range))
        lane++;
    if (!starts && lane == self->lanes.count)
        return MS_OK;
    if (!MS_EXTEND(self->lanes, (size_t)lane + 1))
        return ms_out_of_memory(replay->err);
    self->lanes.items[lane] = starts ? mark->range : 0;
    return put(self, replay,
               (event){.type = starts ? BEGIN : END,
                       .kind = RANGES,
                       .number = lane,
                       .name = starts ? mark->text : NULL,
                       .stack = mark->stack});
}

static ms_status on_snapshot(void *self, const ms_replay *replay, const char *name)
{
    return put(self, replay, (event){.type = INSTANT, .kind = MARKS, .name = name});
}

static ms_status on_refusal(void *self, const ms_replay *replay, const ms_refusal *refusal)
{
    return put(self, replay,
               (event){.type = INSTANT,
                       .kind = MARKS,
                       .name = "allocation refused",
                       .stack = refusal->stack,
                       .bytes = refusal->requested_bytes,
                       .pool = &replay->now.pools[refusal->pool]});
}

static ms_status on_kernel(void *self, const ms_replay *replay, const ms_kernel *kernel)
{
    return put(self, replay,
               (event){.type = INSTANT,
                       .kind = KERNELS,
                       .number = kernel->tid,
                       .name = kernel->name ? kernel->name : "kernel",
                       .stack = kernel->stack});
}

/* Perfetto would take equal pids, as on two hosts, for one process. */
static ms_status on_begin(void *state, const ms_replay *replay)
{
    enum { UUID = 1, AS_PROCESS = 3, PID = 1, NAME = 6, ABOVE_ALL_PIDS = 1 << 22 };
    writer *self = state;
    ms_protobuf *out = &self->out;
    uint64_t pid = (uint64_t)self->process->pid;
    if (self->process->pid <= 0 || ms_map_get(&self->pids, pid))
        pid = ABOVE_ALL_PIDS + self->process_number;
    out->failed |= !ms_map_put(&self->pids, pid, 1);
    open_packet(self);
    size_t body = ms_protobuf_open(out, DESCRIPTOR);
    ms_protobuf_number(out, UUID, uuid_of(self, PROCESS, 0));
    size_t process = ms_protobuf_open(out, AS_PROCESS);
    ms_protobuf_number(out, PID, pid);
    ms_protobuf_text(out, NAME, ms_name_process(self->process).text);
    ms_protobuf_close(out, process);
    return close_packet(self, body, replay->err);
}

ms_status ms_export_perfetto(ms_run *run, const char *path, ms_error *err)
{
    static const ms_observer observer = {.on_begin = on_begin,
                                         .on_time = on_time,
                                         .on_alloc = on_alloc,
                                         .on_free = on_free,
                                         .on_span = on_span,
                                         .on_step = on_step,
                                         .on_mark = on_mark,
                                         .on_snapshot = on_snapshot,
                                         .on_refusal = on_refusal,
                                         .on_kernel = on_kernel};
    ms_output output;
    MS_TRY(ms_output_open_as(&output, path, MS_OUTPUT_PERFETTO, err));
    ms_map pids = {0};
    ms_status status = MS_OK;
    for (size_t i = 0; status == MS_OK && i < run->selected.count; i++) {
        writer self = {.run = run,
                       .process = run->selected.items[i],
                       .process_number = i + 1,
                       .file = output.file,
                       .pids = pids};
        status = ms_replay_trace(&self.process->trace, &run->store, &observer, &self, err);
        pids = self.pids;
        free(self.out.bytes.items);
        free(self.lanes.items);
        ms_map_clear(&self.tracks);
    }
    ms_map_clear(&pids);
    return ms_output_close(&output, status, err);
}
