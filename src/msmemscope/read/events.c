/* The second pass over msMemScope's dumps: what follows from the order of the rows. */
#include "msmemscope/read/events.h"
#include "base/size.h"
#include "msmemscope/read/usage.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_OPERATOR_DEPTH = 16, MAX_OPEN_RANGES = 64 };

typedef struct {
    uint32_t open[MAX_OPERATOR_DEPTH], depth; /* operators, outermost first */
} thread;

typedef struct {
    ms_writer *writer;
    const ms_dump_process *parsed;
    ms_import_event last;
    /* the latest access of an operator that has no rows of its own, if `name` */
    ms_import_event implied;
    uint64_t reserved[MS_MAX_POOLS]; /* as last written, plus one */
    ms_dump_usage usage[MS_MAX_POOLS];
    uint64_t range_count, open_ranges[MAX_OPEN_RANGES], open_step;
    size_t open_range_count;
    uint32_t failure_stack;
} process;

typedef struct {
    ms_conversion *conversion;
    process *processes;
    MS_VECTOR(thread) threads; /* by ms_thread_number, less one */
} player;

static void write_reserved(process *self, const ms_import_event *event)
{
    if (event->extra && event->extra != self->reserved[event->pool])
        MS_WRITE_EVENT(self->writer, event, MS_EVENT_RESERVED, event->pool, event->extra - 1);
    self->reserved[event->pool] = event->extra;
}

static void write_malloc(process *self, const thread *running, const ms_import_event *event)
{
    const ms_dump_traits *traits = &self->parsed->traits.items[event->name];
    write_reserved(self, event);
    ms_write_alloc(
        self->writer, event, traits->flags,
        (ms_alloc_context){.labels = traits->labels, .op = running->depth ? running->open[0] : 0});
    if (traits->category != MS_CATEGORY_OTHER)
        MS_WRITE_EVENT(self->writer, event, MS_EVENT_TAG, event->address, traits->category);
}

static void write_free(process *self, const ms_import_event *event)
{
    MS_WRITE_EVENT(self->writer, event, MS_EVENT_FREE, event->address, event->pool);
    write_reserved(self, event);
    if (!event->extra &&
        event->pool != MS_POOL_CPU) /* a segment's free changes the replay's figure */
        memset(self->reserved, 0, sizeof self->reserved);
}

static void begin_operator(process *self, const ms_import_event *event)
{
    ms_write_extra(self->writer, MS_EXTRA_LAUNCH);
    MS_WRITE_EVENT(self->writer, event, MS_EVENT_BEGIN, MS_SPAN_OPERATOR, event->name,
                   event->stack);
}

/* An operator that raised has no end, so one that repeats the innermost name takes its place. */
static void write_operator(process *self, thread *running, const ms_import_event *event)
{
    uint32_t depth = running->depth;
    while (depth && running->open[depth - 1] != event->name)
        depth--;
    bool begins = event->kind == MS_DUMP_EVENT_BEGIN;
    if (begins && depth != running->depth)
        depth = running->depth == MAX_OPERATOR_DEPTH ? MAX_OPERATOR_DEPTH : 0;
    for (; depth && running->depth >= depth; running->depth--)
        MS_WRITE_EVENT(self->writer, event, MS_EVENT_END, MS_SPAN_OPERATOR);
    if (begins) {
        running->open[running->depth++] = event->name;
        begin_operator(self, event);
    }
}

/* In a dump without launch rows, an operator shows only as its reads and then its writes. */
static void end_implied(process *self, const ms_import_event *next)
{
    const ms_import_event *last = &self->implied;
    if (!last->name || (next && next->kind == MS_DUMP_EVENT_ACCESS && next->name == last->name &&
                        next->tid == last->tid &&
                        (next->size_bytes != MS_ACCESS_READ || last->size_bytes == MS_ACCESS_READ)))
        return;
    MS_WRITE_EVENT(self->writer, last, MS_EVENT_END, MS_SPAN_OPERATOR);
    self->implied.name = 0;
}

static void write_access(process *self, const thread *running, const ms_import_event *event)
{
    if (!running->depth && !self->implied.name)
        begin_operator(self, event);
    if (!running->depth)
        self->implied = *event;
    ms_write_extra(self->writer, MS_EXTRA_ACCESS);
    MS_WRITE_EVENT(self->writer, event, MS_EVENT_ACCESS, event->address, event->size_bytes,
                   event->extra);
}

static void forget_range(process *self, size_t at)
{
    memmove(self->open_ranges + at, self->open_ranges + at + 1,
            (--self->open_range_count - at) * sizeof *self->open_ranges);
}

static void begin_range(process *self, const ms_import_event *event)
{
    if (self->open_range_count == MAX_OPEN_RANGES)
        forget_range(self, 0);
    uint64_t id = self->open_ranges[self->open_range_count++] = ++self->range_count;
    if (event->extra &&
        self->open_step) /* a step that was never ended ends where the next starts */
        ms_write_step(self->writer, event, MS_STEPS_RANGE);
    self->open_step = event->extra ? id : self->open_step;
    MS_WRITE_EVENT(self->writer, event, MS_EVENT_MARK, MS_MARK_START, id, event->name,
                   event->stack);
}

/* Only an end row has a range's number. If no open range has it, end the latest one. */
static void end_range(process *self, const ms_import_event *event)
{
    if (!self->open_range_count)
        return;
    size_t at = 0;
    while (at + 1 < self->open_range_count && self->open_ranges[at] != event->extra)
        at++;
    uint64_t id = self->open_ranges[at];
    forget_range(self, at);
    MS_WRITE_EVENT(self->writer, event, MS_EVENT_MARK, MS_MARK_END, id, 0, event->stack);
    if (id == self->open_step) {
        self->open_step = 0;
        ms_write_step(self->writer, event, MS_STEPS_RANGE);
    }
}

static void follow_usage(process *self, const ms_import_event *event)
{
    uint8_t workspaces = self->parsed->workspaces[event->pool];
    ms_dump_follow_usage(&self->usage[event->pool], event, event->kind != MS_DUMP_EVENT_MALLOC,
                         workspaces ? self->usage[workspaces].sum_bytes : 0,
                         self->parsed->last_start_ns);
}

static void report_missing_rows(const process *self)
{
    for (size_t pool = 0; pool < MS_MAX_POOLS && !self->writer->trace.words[MS_WORD_LOST]; pool++)
        if (ms_dump_lacks_rows(&self->usage[pool]))
            MS_WRITE_GAP(
                self->writer,
                "the dump lacks rows: at ID %" PRId64
                ", `used` is %s away from the sum of the rows; "
                "msMemScope writes live blocks only at stop() or exit, so the job was killed or "
                "still runs, or rows were cut off or removed",
                (int64_t)self->usage[pool].row_id,
                ms_show_size(self->usage[pool].difference_bytes).text);
}

static void write_event(process *self, thread *running, const ms_import_event *event)
{
    ms_writer *writer = self->writer;
    if (event->kind <= MS_DUMP_EVENT_SHADOW_FREE)
        follow_usage(self, event);
    switch ((ms_dump_event_kind)event->kind) {
    case MS_DUMP_EVENT_MALLOC:
        write_malloc(self, running, event);
        break;
    case MS_DUMP_EVENT_SHADOW_FREE: /* if recording went on, it was freed unseen; else it is made up
                                     */
        if (event->time_ns <= self->parsed->last_seen_ns)
            write_free(self, event);
        break;
    case MS_DUMP_EVENT_FREE:
        write_free(self, event);
        break;
    case MS_DUMP_EVENT_ACCESS:
        write_access(self, running, event);
        break;
    case MS_DUMP_EVENT_BEGIN:
    case MS_DUMP_EVENT_END:
        write_operator(self, running, event);
        break;
    case MS_DUMP_EVENT_KERNEL:
        ms_write_extra(writer, MS_EXTRA_DRIVER);
        MS_WRITE_EVENT(writer, event, MS_EVENT_KERNEL, event->pool, event->name, event->extra,
                       event->stack);
        break;
    case MS_DUMP_EVENT_MARK:
        MS_WRITE_EVENT(writer, event, MS_EVENT_MARK, MS_MARK_POINT, 0, event->name, event->stack);
        break;
    case MS_DUMP_EVENT_RANGE:
        begin_range(self, event);
        break;
    case MS_DUMP_EVENT_RANGE_END:
        end_range(self, event);
        break;
    case MS_DUMP_EVENT_STEP:
        ms_write_step(writer, event, MS_STEPS_EXPLICIT);
        break;
    case MS_DUMP_EVENT_CAPACITY:
        MS_WRITE_EVENT(writer, event, MS_EVENT_CAPACITY, event->pool, event->extra,
                       event->size_bytes);
        break;
    case MS_DUMP_EVENT_SNAPSHOT:
        self->failure_stack = event->extra ? event->stack : self->failure_stack;
        MS_WRITE_EVENT(writer, event, MS_EVENT_SNAPSHOT, event->name);
        break;
    case MS_DUMP_EVENT_FAILURE:
        MS_WRITE_EVENT(writer, event, MS_EVENT_FAILURE, event->pool, event->size_bytes,
                       event->stack ? event->stack : self->failure_stack);
        break;
    }
}

/* A row without a device is in every file of its process. */
static bool is_repeated(const ms_import_event *event, const ms_import_event *last)
{
    return event->order == last->order && event->order != UINT64_MAX &&
           memcmp(event, last, sizeof *event) == 0;
}

static ms_status take_event(void *state, const ms_import_event *event)
{
    player *self = state;
    process *owner = &self->processes[event->process];
    if (is_repeated(event, &owner->last))
        return MS_OK;
    owner->last = *event;
    size_t number = ms_thread_number(self->conversion, event);
    thread *running =
        number && MS_EXTEND(self->threads, number) ? &self->threads.items[number - 1] : NULL;
    if (running) {
        end_implied(owner, event);
        write_event(owner, running, event);
    }
    return ms_conversion_check(self->conversion, running);
}

ms_status ms_write_dump_events(ms_conversion *conversion, const ms_dump_process *processes)
{
    size_t count = conversion->writers.count;
    player self = {.conversion = conversion, .processes = calloc(count, sizeof(process))};
    if (!self.processes)
        return ms_out_of_memory(conversion->err);
    for (size_t i = 0; i < count; i++)
        self.processes[i] = (process){.writer = conversion->writers.items[i],
                                      .parsed = &processes[i],
                                      .last.order = UINT64_MAX};
    ms_status status = ms_sorter_each(conversion->sorter, take_event, &self, conversion->err);
    for (size_t i = 0; status == MS_OK && i < count; i++) {
        end_implied(&self.processes[i], NULL);
        report_missing_rows(&self.processes[i]);
        if (processes[i].has_oom_snapshot && !processes[i].has_failure)
            ms_write_notice(self.processes[i].writer,
                            "an allocation failed, at the snapshot `OOM_Snapshot`, but the dump "
                            "lacks the request; record with `--analysis=oom`");
        ms_writer_finish(self.processes[i].writer, 0);
    }
    free(self.processes);
    free(self.threads.items);
    return status;
}
