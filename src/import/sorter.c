#include "import/sorter.h"

#include "base/spill.h"
#include "base/vector.h"
#include "trace/trace.h"

#include <stdlib.h>
#include <string.h>

enum { WINDOW_NOTES = 256 };

/* A sorted batch in the file, and the part of it that is in memory. */
typedef struct {
    uint64_t next, end; /* in events */
    const ms_import_event *at, *stop;
    ms_import_event window[WINDOW_NOTES];
} stretch;

struct ms_sorter {
    MS_VECTOR(ms_import_event) events;
    MS_VECTOR(ms_import_event) spare;
    FILE *file;
    uint64_t stored;
};

ms_sorter *ms_sorter_create(void)
{
    return calloc(1, sizeof(ms_sorter));
}

static bool precedes(const ms_import_event *a, const ms_import_event *b)
{
    return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->order < b->order;
}

/* A stable merge sort, which moves only the events that are out of place: in a dump, few are. */
static void sort(ms_import_event *events, size_t count, ms_import_event *spare)
{
    if (count < 2)
        return;
    ms_import_event *right = events + count / 2, *end = events + count, *out = right;
    sort(events, count / 2, spare);
    sort(right, count - count / 2, spare);
    while (out > events && precedes(right, out - 1))
        out--;
    const ms_import_event *left_end = spare + (right - out);
    memcpy(spare, out, (size_t)(right - out) * sizeof *out);
    for (const ms_import_event *left = spare; left < left_end;)
        *out++ = right < end && precedes(right, left) ? *right++ : *left++;
}

static ms_status sort_held(ms_sorter *sorter, ms_error *err)
{
    if (!MS_EXTEND(sorter->spare, sorter->events.count / 2))
        return ms_out_of_memory(err);
    sort(sorter->events.items, sorter->events.count, sorter->spare.items);
    return MS_OK;
}

static ms_status store_held(ms_sorter *sorter, ms_error *err)
{
    size_t count = sorter->events.count;
    MS_TRY(sort_held(sorter, err));
    if (!sorter->file)
        MS_TRY(ms_temporary_file(&sorter->file, err));
    if (fwrite(sorter->events.items, sizeof(ms_import_event), count, sorter->file) != count ||
        fflush(sorter->file) != 0)
        return ms_temporary_file_failed(err);
    sorter->stored += count;
    sorter->events.count = 0;
    return MS_OK;
}

ms_status ms_sorter_add(ms_sorter *sorter, const ms_import_event *event, ms_error *err)
{
    if (MS_UNLIKELY(sorter->events.count == MS_SORTER_BATCH))
        MS_TRY(store_held(sorter, err));
    if (MS_UNLIKELY(sorter->events.count == sorter->events.capacity))
        return MS_PUSH(sorter->events, *event) ? MS_OK : ms_out_of_memory(err);
    sorter->events.items[sorter->events.count++] = *event;
    return MS_OK;
}

static ms_status refill(const ms_sorter *sorter, stretch *part, ms_error *err)
{
    size_t count = MS_MIN(part->end - part->next, (uint64_t)WINDOW_NOTES),
           bytes = count * sizeof(ms_import_event);
    if (ms_read_at(fileno(sorter->file), part->window, bytes,
                   part->next * sizeof(ms_import_event)) < bytes)
        return ms_temporary_file_failed(err);
    part->next += count;
    part->at = part->window;
    part->stop = part->window + count;
    return MS_OK;
}

static bool comes_first(const stretch *a, const stretch *b)
{
    return a < b ? !precedes(b->at, a->at) : precedes(a->at, b->at);
}

static void sift_down(stretch **heap, size_t count, size_t at)
{
    for (size_t child = at * 2 + 1; child < count; at = child, child = at * 2 + 1) {
        child += child + 1 < count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], heap[at]))
            return;
        stretch *moved = heap[at];
        heap[at] = heap[child];
        heap[child] = moved;
    }
}

static ms_status merge(const ms_sorter *sorter, stretch *parts, stretch **heap, size_t count,
                       ms_import_event_visitor *visit, void *self, ms_error *err)
{
    for (size_t i = 0; i < count; i++) {
        heap[i] = &parts[i];
        parts[i].next = i * MS_SORTER_BATCH;
        parts[i].end = MS_MIN(parts[i].next + MS_SORTER_BATCH, sorter->stored);
        MS_TRY(refill(sorter, &parts[i], err));
    }
    for (size_t at = count / 2; at-- > 0;)
        sift_down(heap, count, at);
    for (; count; sift_down(heap, count, 0)) {
        stretch *first = heap[0];
        MS_TRY(visit(self, first->at++));
        if (first->at == first->stop)
            MS_TRY(refill(sorter, first, err));
        if (first->at == first->stop)
            heap[0] = heap[--count];
    }
    return MS_OK;
}

ms_status ms_sorter_each(ms_sorter *sorter, ms_import_event_visitor *visit, void *self,
                         ms_error *err)
{
    if (!sorter->file) {
        MS_TRY(sort_held(sorter, err));
        for (size_t i = 0; i < sorter->events.count; i++)
            MS_TRY(visit(self, &sorter->events.items[i]));
        return MS_OK;
    }
    MS_TRY(store_held(sorter, err));
    size_t count = (sorter->stored + MS_SORTER_BATCH - 1) / MS_SORTER_BATCH;
    stretch *parts = calloc(count, sizeof *parts),
            **heap = (stretch **)calloc(count, sizeof(stretch *));
    ms_status status =
        parts && heap ? merge(sorter, parts, heap, count, visit, self, err) : ms_out_of_memory(err);
    free(parts);
    free((void *)heap);
    return status;
}

void ms_sorter_destroy(ms_sorter *sorter)
{
    if (!sorter)
        return;
    if (sorter->file)
        fclose(sorter->file);
    free(sorter->events.items);
    free(sorter->spare.items);
    free(sorter);
}
