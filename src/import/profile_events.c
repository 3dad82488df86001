/* A profile's events in order: each block takes its setting from the spans around it. */
#include "import/profile_notes.h"

#include <stdlib.h>

enum { FIRST_USER_LEVEL = 5, USER_LEVELS = MS_LABEL_LEVELS - FIRST_USER_LEVEL };

typedef struct {
    uint64_t end_ns;
    uint32_t id;   /* what a block inside it gets */
    uint32_t name; /* as in the note */
} span;

/* Spans of different kinds need not nest: a label begins inside a call of `__enter__`. */
typedef struct {
    MS_VECTOR(span) open[MS_PROFILE_SPANS];
} thread;

typedef struct {
    uint64_t reserved_bytes;   /* as last written */
    uint64_t first_live_bytes; /* before the first event */
    uint64_t earlier_bytes;    /* of the blocks whose frees alone are there */
    bool has_totals, has_begun;
} pool;

typedef struct {
    MS_VECTOR(pool) pools;
    uint64_t start_ns;
    uint32_t optimizer;
} process;

typedef struct {
    ms_conversion *conversion;
    process *processes;
    ms_map thread_numbers, seen, unnamed;
    MS_VECTOR(thread) threads;
} player;

static ms_writer *writer_of(const player *self, const ms_import_event *note)
{
    return self->conversion->writers.items[note->process];
}

static uint64_t key_of(const ms_import_event *note, uint64_t value)
{
    return ms_slice_hash((ms_slice){(const char *)&value, sizeof value},
                         (uint64_t)note->process << 8 | note->pool);
}

/* Traces from 2021 have no addresses. There a free ends the latest block of its size. */
static bool find_address(player *self, ms_import_event *note)
{
    if (note->address)
        return true;
    uint64_t key = key_of(note, note->size_bytes);
    uint32_t level = ms_map_get(&self->unnamed, key);
    level = level ? level : 1U << 31; /* earlier blocks take it lower */
    level += note->kind == MS_PROFILE_ALLOC;
    note->address = (key >> 8) + level;
    return ms_map_put(&self->unnamed, key, level - (note->kind == MS_PROFILE_FREE));
}

/* A first pass: blocks that are older than the profile are live from its start. */
static ms_status find_earlier(void *state, const ms_import_event *sorted)
{
    player *self = state;
    ms_import_event note = *sorted;
    process *owner = &self->processes[note.process];
    owner->start_ns = owner->start_ns ? owner->start_ns : note.time_ns;
    if (note.kind < MS_PROFILE_TOTALS)
        return MS_OK;
    MS_TRY(ms_conversion_check(self->conversion, MS_EXTEND(owner->pools, note.pool + 1U)));
    pool *totals = &owner->pools.items[note.pool];
    if (note.kind == MS_PROFILE_TOTALS) {
        totals->has_totals |= !totals->has_begun;
        totals->first_live_bytes = totals->has_begun ? totals->first_live_bytes : note.address;
        return MS_OK;
    }
    if (!totals->has_begun && totals->has_totals && note.kind == MS_PROFILE_FREE)
        totals->first_live_bytes += note.size_bytes;
    if (!totals->has_begun && note.kind == MS_PROFILE_ALLOC)
        totals->first_live_bytes -= MS_MIN(totals->first_live_bytes, note.size_bytes);
    totals->has_begun = true;
    if (note.kind == MS_PROFILE_FAILURE)
        return MS_OK;
    MS_TRY(ms_conversion_check(self->conversion, find_address(self, &note)));
    if (note.kind == MS_PROFILE_FREE && !ms_map_get(&self->seen, key_of(&note, note.address))) {
        totals->earlier_bytes += note.size_bytes;
        note.time_ns = owner->start_ns;
        ms_write_alloc(writer_of(self, &note), &note, MS_BLOCK_EARLIER, (ms_alloc_context){0});
    }
    return ms_conversion_check(self->conversion,
                               ms_map_put(&self->seen, key_of(&note, note.address), 1));
}

/* What is never freed is known only as a sum, which becomes one block at address 0. */
static void write_remainders(ms_writer *writer, const process *owner)
{
    for (size_t i = 0; i < owner->pools.count; i++) {
        const pool *totals = &owner->pools.items[i];
        ms_import_event note = {.time_ns = owner->start_ns,
                                .size_bytes = totals->first_live_bytes - totals->earlier_bytes,
                                .pool = (uint8_t)i};
        if (totals->first_live_bytes > totals->earlier_bytes)
            ms_write_alloc(writer, &note, MS_BLOCK_EARLIER, (ms_alloc_context){0});
    }
}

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

static uint32_t innermost(const thread *running, ms_profile_kind kind)
{
    size_t count = running->open[kind].count;
    return count ? running->open[kind].items[count - 1].id : 0;
}

static ms_span_kind span_kind_of(ms_profile_kind kind)
{
    return kind == MS_PROFILE_NODE ? MS_SPAN_NODE : MS_SPAN_OPERATOR;
}

static bool is_recorded(ms_profile_kind kind)
{
    return kind == MS_PROFILE_OPERATOR || kind == MS_PROFILE_NODE;
}

static void close_spans(ms_writer *writer, thread *running, const ms_import_event *note)
{
    for (ms_profile_kind kind = 0; kind < MS_PROFILE_SPANS; kind++)
        for (size_t *count = &running->open[kind].count;
             *count && running->open[kind].items[*count - 1].end_ns <= note->time_ns; --*count)
            if (is_recorded(kind))
                MS_WRITE_EVENT(writer, note, MS_EVENT_END, span_kind_of(kind));
}

static uint32_t labels_with(ms_writer *writer, const thread *running, uint32_t label)
{
    size_t count = running->open[MS_PROFILE_LABEL].count;
    uint64_t levels[MS_LABEL_LEVELS] = {0};
    for (size_t i = 0; i <= count && i < USER_LEVELS; i++)
        levels[FIRST_USER_LEVEL + i] =
            i < count ? running->open[MS_PROFILE_LABEL].items[i].name : label;
    return ms_write_definition(writer, MS_DEFINE_LABELS, levels, MS_LABEL_LEVELS);
}

/* As in a recording, only outermost operators and nodes count. */
static bool open_span(ms_writer *writer, thread *running, const ms_import_event *note)
{
    ms_profile_kind kind = note->kind;
    span opened = {.end_ns = note->extra, .id = note->name, .name = note->name};
    uint32_t stack = innermost(running, MS_PROFILE_FRAME);
    if (is_recorded(kind) && running->open[kind].count)
        return true;
    if (is_recorded(kind)) {
        ms_write_extra(writer, MS_EXTRA_LAUNCH);
        MS_WRITE_EVENT(writer, note, MS_EVENT_BEGIN, span_kind_of(kind), note->name,
                       kind == MS_PROFILE_NODE ? 0 : stack);
    } else if (kind == MS_PROFILE_FRAME) {
        opened.id = MS_WRITE_DEFINITION(writer, MS_DEFINE_STACK, stack, note->name);
    } else if (kind == MS_PROFILE_MODULE) {
        opened.id = MS_WRITE_DEFINITION(writer, MS_DEFINE_MODULE, note->name,
                                        running->open[kind].count ? running->open[kind].items->name
                                                                  : note->name);
    } else if (kind == MS_PROFILE_LABEL) {
        opened.id = labels_with(writer, running, note->name);
    }
    return MS_PUSH(running->open[kind], opened);
}

static void write_alloc(ms_writer *writer, const thread *running, const ms_import_event *note)
{
    ms_alloc_context setting = {.module = innermost(running, MS_PROFILE_MODULE),
                                .labels = innermost(running, MS_PROFILE_LABEL),
                                .op = innermost(running, MS_PROFILE_OPERATOR),
                                .node = innermost(running, MS_PROFILE_NODE)};
    ms_phase phase = setting.node                                ? MS_PHASE_BACKWARD
                     : running->open[MS_PROFILE_OPTIMIZER].count ? MS_PHASE_OPTIMIZER
                                                                 : MS_PHASE_FORWARD;
    ms_write_alloc(writer, note, phase << MS_BLOCK_PHASE_SHIFT, setting);
}

static bool write_moment(player *self, const thread *running, ms_import_event note)
{
    ms_writer *writer = writer_of(self, &note);
    process *owner = &self->processes[note.process];
    note.stack = innermost(running, MS_PROFILE_FRAME);
    if ((note.kind == MS_PROFILE_ALLOC || note.kind == MS_PROFILE_FREE) &&
        !find_address(self, &note))
        return false;
    if (note.kind == MS_PROFILE_ALLOC) {
        write_alloc(writer, running, &note);
    } else if (note.kind == MS_PROFILE_FREE) {
        MS_WRITE_EVENT(writer, &note, MS_EVENT_FREE, note.address, note.pool);
    } else if (note.kind == MS_PROFILE_FAILURE) {
        MS_WRITE_EVENT(writer, &note, MS_EVENT_FAILURE, note.pool, note.size_bytes, note.stack);
    } else if (note.kind == MS_PROFILE_TOTALS) {
        uint64_t *reserved_bytes = &owner->pools.items[note.pool].reserved_bytes;
        if (note.size_bytes != *reserved_bytes)
            MS_WRITE_EVENT(writer, &note, MS_EVENT_RESERVED, note.pool, note.size_bytes);
        *reserved_bytes = note.size_bytes;
    } else if (note.kind == MS_PROFILE_STEP) {
        owner->optimizer = owner->optimizer ? owner->optimizer : note.name;
        if (!note.name || note.name == owner->optimizer)
            ms_write_step(writer, &note, note.name ? MS_STEPS_OPTIMIZER : MS_STEPS_RANGE);
    }
    return true;
}

static ms_status write_note(void *state, const ms_import_event *note)
{
    player *self = state;
    thread *running = thread_of(self, note);
    if (!running)
        return ms_conversion_check(self->conversion, false);
    close_spans(writer_of(self, note), running, note);
    return ms_conversion_check(self->conversion,
                               note->kind < MS_PROFILE_SPANS
                                   ? open_span(writer_of(self, note), running, note)
                                   : write_moment(self, running, *note));
}

static ms_status write_all(player *self, uint64_t base_ns)
{
    ms_conversion *conversion = self->conversion;
    MS_TRY(ms_sorter_each(conversion->sorter, find_earlier, self, conversion->err));
    for (size_t i = 0; i < conversion->writers.count; i++)
        write_remainders(conversion->writers.items[i], &self->processes[i]);
    ms_map_clear(&self->unnamed);
    MS_TRY(ms_sorter_each(conversion->sorter, write_note, self, conversion->err));
    for (size_t i = 0; i < conversion->writers.count; i++)
        ms_writer_finish(conversion->writers.items[i], base_ns);
    return MS_OK;
}

ms_status ms_write_profile_events(ms_conversion *conversion, uint64_t base_ns)
{
    player self = {.conversion = conversion,
                   .processes = calloc(conversion->writers.count, sizeof(process))};
    if (!self.processes)
        return ms_out_of_memory(conversion->err);
    ms_status status = write_all(&self, base_ns);
    for (size_t i = 0; i < conversion->writers.count; i++)
        free(self.processes[i].pools.items);
    for (size_t i = 0; i < self.threads.count; i++)
        for (size_t kind = 0; kind < MS_PROFILE_SPANS; kind++)
            free(self.threads.items[i].open[kind].items);
    free(self.processes);
    free(self.threads.items);
    ms_map_clear(&self.thread_numbers);
    ms_map_clear(&self.seen);
    ms_map_clear(&self.unnamed);
    return status;
}
