/* The second pass over msMemScope's dumps: what follows from the order of the rows. */
#include "base/size.h"
#include "msmemscope/read/notes.h"
#include "msmemscope/read/usage.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_OPERATOR_DEPTH = 16, MAX_OPEN_RANGES = 64 };

typedef struct {
    uint32_t open[MAX_OPERATOR_DEPTH], depth; /* operators, outermost first */
} thread;

typedef struct {
    ms_writer *writer;
    const ms_dump_process *facts;
    ms_import_event last;
    ms_import_event
        implied; /* the latest access of an operator that has no rows of its own, if `name` */
    uint64_t reserved[MS_MAX_POOLS]; /* as last written, plus one */
    ms_dump_usage usage[MS_MAX_POOLS];
    uint64_t range_count, open_ranges[MAX_OPEN_RANGES], open_step;
    size_t open_range_count;
    uint32_t failure_stack;
} process;

typedef struct {
    ms_conversion *conversion;
    process *processes;
    ms_map thread_numbers;
    MS_VECTOR(thread) threads;
} player;

static thread *thread_of(player *self, const ms_import_event *note)
{
    uint64_t key = (uint64_t)note->process << 32 | note->tid;
    uint32_t number = ms_map_get(&self->thread_numbers, key);
    if (number)
        return &self->threads.items[number - 1];
    thread *added = MS_APPEND(self->threads);
    return added && ms_map_put(&self->thread_numbers, key, (uint32_t)self->threads.count) ? added
                                                                                          : NULL;
}

static void write_reserved(process *self, const ms_import_event *note)
{
    if (note->extra && note->extra != self->reserved[note->pool])
        MS_WRITE_EVENT(self->writer, note, MS_EVENT_RESERVED, note->pool, note->extra - 1);
    self->reserved[note->pool] = note->extra;
}

static void write_malloc(process *self, const thread *running, const ms_import_event *note)
{
    const ms_dump_traits *traits = &self->facts->traits.items[note->name];
    write_reserved(self, note);
    ms_write_alloc(
        self->writer, note, traits->flags,
        (ms_alloc_context){.labels = traits->labels, .op = running->depth ? running->open[0] : 0});
    if (traits->category != MS_CATEGORY_OTHER)
        MS_WRITE_EVENT(self->writer, note, MS_EVENT_TAG, note->address, traits->category);
}

static void write_free(process *self, const ms_import_event *note)
{
    MS_WRITE_EVENT(self->writer, note, MS_EVENT_FREE, note->address, note->pool);
    write_reserved(self, note);
    if (!note->extra &&
        note->pool != MS_POOL_CPU) /* a segment's free changes the replay's figure */
        memset(self->reserved, 0, sizeof self->reserved);
}

static void begin_operator(process *self, const ms_import_event *note)
{
    ms_write_extra(self->writer, MS_EXTRA_LAUNCH);
    MS_WRITE_EVENT(self->writer, note, MS_EVENT_BEGIN, MS_SPAN_OPERATOR, note->name, note->stack);
}

/* An operator that raised has no end, so one that repeats the innermost name takes its place. */
static void write_operator(process *self, thread *running, const ms_import_event *note)
{
    uint32_t depth = running->depth;
    while (depth && running->open[depth - 1] != note->name)
        depth--;
    bool begins = note->kind == MS_NOTE_BEGIN;
    if (begins && depth != running->depth)
        depth = running->depth == MAX_OPERATOR_DEPTH ? MAX_OPERATOR_DEPTH : 0;
    for (; depth && running->depth >= depth; running->depth--)
        MS_WRITE_EVENT(self->writer, note, MS_EVENT_END, MS_SPAN_OPERATOR);
    if (begins) {
        running->open[running->depth++] = note->name;
        begin_operator(self, note);
    }
}

/* Recorded without `launch`, an operator shows only as its reads and then its writes. */
static void end_implied(process *self, const ms_import_event *next)
{
    const ms_import_event *last = &self->implied;
    if (!last->name || (next && next->kind == MS_NOTE_ACCESS && next->name == last->name &&
                        next->tid == last->tid &&
                        (next->size_bytes != MS_ACCESS_READ || last->size_bytes == MS_ACCESS_READ)))
        return;
    MS_WRITE_EVENT(self->writer, last, MS_EVENT_END, MS_SPAN_OPERATOR);
    self->implied.name = 0;
}

static void write_access(process *self, const thread *running, const ms_import_event *note)
{
    if (!running->depth && !self->implied.name)
        begin_operator(self, note);
    if (!running->depth)
        self->implied = *note;
    ms_write_extra(self->writer, MS_EXTRA_ACCESS);
    MS_WRITE_EVENT(self->writer, note, MS_EVENT_ACCESS, note->address, note->size_bytes,
                   note->extra);
}

static void forget_range(process *self, size_t at)
{
    memmove(self->open_ranges + at, self->open_ranges + at + 1,
            (--self->open_range_count - at) * sizeof *self->open_ranges);
}

static void begin_range(process *self, const ms_import_event *note)
{
    if (self->open_range_count == MAX_OPEN_RANGES)
        forget_range(self, 0);
    uint64_t id = self->open_ranges[self->open_range_count++] = ++self->range_count;
    if (note->extra && self->open_step) /* a step that was never ended ends where the next starts */
        ms_write_step(self->writer, note, MS_STEPS_RANGE);
    self->open_step = note->extra ? id : self->open_step;
    MS_WRITE_EVENT(self->writer, note, MS_EVENT_MARK, MS_MARK_START, id, note->name, note->stack);
}

/* Only an end gives a range's number. If ours differ, as in a part of a run, it is the latest. */
static void end_range(process *self, const ms_import_event *note)
{
    if (!self->open_range_count)
        return;
    size_t at = 0;
    while (at + 1 < self->open_range_count && self->open_ranges[at] != note->extra)
        at++;
    uint64_t id = self->open_ranges[at];
    forget_range(self, at);
    MS_WRITE_EVENT(self->writer, note, MS_EVENT_MARK, MS_MARK_END, id, 0, note->stack);
    if (id == self->open_step) {
        self->open_step = 0;
        ms_write_step(self->writer, note, MS_STEPS_RANGE);
    }
}

static void follow_usage(process *self, const ms_import_event *note)
{
    uint8_t workspaces = self->facts->workspaces[note->pool];
    ms_dump_follow_usage(&self->usage[note->pool], note, note->kind != MS_NOTE_MALLOC,
                         workspaces ? self->usage[workspaces].sum_bytes : 0,
                         self->facts->last_start_ns);
}

static void note_missing_rows(const process *self)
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

static void write_note(process *self, thread *running, const ms_import_event *note)
{
    ms_writer *writer = self->writer;
    if (note->kind <= MS_NOTE_SHADOW_FREE)
        follow_usage(self, note);
    switch ((ms_dump_note_kind)note->kind) {
    case MS_NOTE_MALLOC:
        write_malloc(self, running, note);
        break;
    case MS_NOTE_SHADOW_FREE: /* if recording went on, it was freed unseen; else it is made up */
        if (note->time_ns <= self->facts->last_seen_ns)
            write_free(self, note);
        break;
    case MS_NOTE_FREE:
        write_free(self, note);
        break;
    case MS_NOTE_ACCESS:
        write_access(self, running, note);
        break;
    case MS_NOTE_BEGIN:
    case MS_NOTE_END:
        write_operator(self, running, note);
        break;
    case MS_NOTE_KERNEL:
        ms_write_extra(writer, MS_EXTRA_DRIVER);
        MS_WRITE_EVENT(writer, note, MS_EVENT_KERNEL, note->pool, note->name, note->extra,
                       note->stack);
        break;
    case MS_NOTE_MARK:
        MS_WRITE_EVENT(writer, note, MS_EVENT_MARK, MS_MARK_POINT, 0, note->name, note->stack);
        break;
    case MS_NOTE_RANGE:
        begin_range(self, note);
        break;
    case MS_NOTE_RANGE_END:
        end_range(self, note);
        break;
    case MS_NOTE_STEP:
        ms_write_step(writer, note, MS_STEPS_EXPLICIT);
        break;
    case MS_NOTE_CAPACITY:
        MS_WRITE_EVENT(writer, note, MS_EVENT_CAPACITY, note->pool, note->extra, note->size_bytes);
        break;
    case MS_NOTE_SNAPSHOT:
        self->failure_stack = note->extra ? note->stack : self->failure_stack;
        MS_WRITE_EVENT(writer, note, MS_EVENT_SNAPSHOT, note->name);
        break;
    case MS_NOTE_FAILURE:
        MS_WRITE_EVENT(writer, note, MS_EVENT_FAILURE, note->pool, note->size_bytes,
                       note->stack ? note->stack : self->failure_stack);
        break;
    }
}

/* A row without a device is in every file of its process. */
static bool is_repeated(const ms_import_event *note, const ms_import_event *last)
{
    return note->order == last->order && note->order != UINT64_MAX &&
           memcmp(note, last, sizeof *note) == 0;
}

static ms_status take_note(void *state, const ms_import_event *note)
{
    player *self = state;
    process *owner = &self->processes[note->process];
    if (is_repeated(note, &owner->last))
        return MS_OK;
    owner->last = *note;
    thread *running = thread_of(self, note);
    if (running) {
        end_implied(owner, note);
        write_note(owner, running, note);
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
                                      .facts = &processes[i],
                                      .last.order = UINT64_MAX};
    ms_status status = ms_sorter_each(conversion->sorter, take_note, &self, conversion->err);
    for (size_t i = 0; status == MS_OK && i < count; i++) {
        end_implied(&self.processes[i], NULL);
        note_missing_rows(&self.processes[i]);
        if (processes[i].has_oom_snapshot && !processes[i].has_failure)
            ms_write_notice(self.processes[i].writer,
                            "an allocation failed, at the snapshot `OOM_Snapshot`, but the dump "
                            "lacks the request; record with `--analysis=oom`");
        ms_writer_finish(self.processes[i].writer, 0);
    }
    free(self.processes);
    free(self.threads.items);
    ms_map_clear(&self.thread_numbers);
    return status;
}
