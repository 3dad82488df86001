#include "analysis/waste/savings.h"

#include "base/vector.h"

#include <stdlib.h>

enum { LEVEL = 0 };

typedef struct {
    uint64_t from_ns, until_ns, bytes;
    uint64_t proposal; /* plus one, or LEVEL */
} note;

/* Levels before `time_ns` have `bytes` more of the proposal absent. It wraps around for less. */
typedef struct {
    uint64_t time_ns, bytes, proposal;
} change;

typedef struct {
    uint64_t number, bytes;
} level;

typedef struct {
    uint64_t absent_bytes, since, peak_bytes;
} outcome;

typedef struct {
    MS_VECTOR(change) heap; /* latest first */
    MS_VECTOR(level) highs; /* those higher than all that were read after them */
    uint64_t levels;
    outcome *outcomes;
} sweep;

ms_savings ms_savings_begin(void)
{
    return (ms_savings){.notes.record_bytes = sizeof(note)};
}

ms_status ms_savings_level(ms_savings *savings, uint64_t time_ns, uint64_t bytes, ms_error *err)
{
    savings->peak_bytes = MS_MAX(savings->peak_bytes, bytes);
    return ms_spill_push(&savings->notes, &(note){time_ns, 0, bytes, LEVEL}, err);
}

ms_status ms_savings_absence(ms_savings *savings, uint32_t proposal, uint64_t from_ns,
                             uint64_t until_ns, uint64_t bytes, ms_error *err)
{
    return from_ns < until_ns
               ? ms_spill_push(&savings->notes, &(note){from_ns, until_ns, bytes, proposal + 1ULL},
                               err)
               : MS_OK;
}

static bool schedule(sweep *self, change added)
{
    size_t at = self->heap.count;
    if (!MS_EXTEND(self->heap, at + 1))
        return false;
    for (; at && self->heap.items[(at - 1) / 2].time_ns < added.time_ns; at = (at - 1) / 2)
        self->heap.items[at] = self->heap.items[(at - 1) / 2];
    self->heap.items[at] = added;
    return true;
}

static change take_latest(sweep *self)
{
    change *heap = self->heap.items, latest = heap[0], moved = heap[--self->heap.count];
    size_t at = 0;
    for (size_t child = 1; child < self->heap.count; at = child, child = at * 2 + 1) {
        child += child + 1 < self->heap.count && heap[child + 1].time_ns > heap[child].time_ns;
        if (heap[child].time_ns <= moved.time_ns)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return latest;
}

/* Take in the levels that were read since the proposal last changed. */
static void catch_up(sweep *self, outcome *result)
{
    size_t low = 0;
    MS_SEARCH(self->highs, low, self->highs.items[low].number < result->since);
    uint64_t bytes = low < self->highs.count ? self->highs.items[low].bytes : 0;
    result->peak_bytes = MS_MAX(result->peak_bytes, bytes - MS_MIN(bytes, result->absent_bytes));
    result->since = self->levels;
}

static bool read_note(sweep *self, const note *next)
{
    if (next->proposal != LEVEL)
        return schedule(self, (change){next->until_ns, next->bytes, next->proposal - 1}) &&
               schedule(self, (change){next->from_ns, 0 - next->bytes, next->proposal - 1});
    while (self->heap.count && self->heap.items->time_ns > next->from_ns) {
        change due = take_latest(self);
        catch_up(self, &self->outcomes[due.proposal]);
        self->outcomes[due.proposal].absent_bytes += due.bytes;
    }
    while (self->highs.count && self->highs.items[self->highs.count - 1].bytes <= next->bytes)
        self->highs.count--;
    return MS_PUSH(self->highs, ((level){self->levels++, next->bytes}));
}

ms_status ms_savings_finish(ms_savings *savings, uint64_t *saved_bytes, size_t count, ms_error *err)
{
    sweep self = {.outcomes = calloc(count + 1, sizeof(outcome))};
    ms_status status = self.outcomes ? MS_OK : ms_out_of_memory(err);
    const void *next = NULL;
    while (status == MS_OK && (status = ms_spill_pop(&savings->notes, &next, err)) == MS_OK && next)
        status = read_note(&self, next) ? MS_OK : ms_out_of_memory(err);
    for (size_t i = 0; status == MS_OK && i < count; i++) {
        catch_up(&self, &self.outcomes[i]);
        saved_bytes[i] = savings->peak_bytes - self.outcomes[i].peak_bytes;
    }
    free(self.outcomes);
    free(self.heap.items);
    free(self.highs.items);
    return status;
}

void ms_savings_clear(ms_savings *savings)
{
    ms_spill_clear(&savings->notes);
}
