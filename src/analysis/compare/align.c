#include "analysis/compare/align.h"

#include <stdlib.h>

enum { EXACT_WORK = 400 * 1000 * 1000, PIECE_EDITS = 256, NEAR_ITEMS = 4096 };

/* A sequence without the symbols that the other lacks, and where each item came from. */
typedef struct {
    uint32_t *symbols, *origins;
    int32_t count;
} reduced;

typedef struct {
    reduced a, b;
    uint32_t *partners;
    int32_t *forward, *backward; /* by diagonal: how far along `a` the best path has come */
    int64_t work_left;
    bool is_shortest;
} aligner;

typedef struct {
    int32_t x, y;
} point;

static void keep(aligner *self, point at)
{
    self->partners[self->a.origins[at.x]] = self->b.origins[at.y] + 1;
}

/* One of the two searches that meet in the middle. Both count from their own corner. */
typedef struct {
    const uint32_t *a, *b;
    int32_t *reach;
    int32_t low, high; /* the diagonals reached */
} search;

/* Spend one more edit on every diagonal. Returns the work that took. */
MS_INLINE int64_t advance(search *from, point size, int32_t direction)
{
    int32_t *reach = from->reach;
    const uint32_t *a = from->a, *b = from->b;
    int32_t low = from->low > -size.y ? from->low - 1 : from->low + 1,
            high = from->high < size.x ? from->high + 1 : from->high - 1;
    reach[from->low - 2] = reach[from->high + 2] = -2;
    int64_t work = 0;
    for (int32_t k = low; k <= high; k += 2) {
        int32_t right = reach[k - 1] < size.x ? reach[k - 1] + 1 : -2,
                down = reach[k + 1] - k <= size.y ? reach[k + 1] : -2;
        int32_t x = MS_MAX(right, down), start = x, end = MS_MIN(size.x, size.y + k);
        while (x >= 0 && x < end && a[x * direction] == b[(x - k) * direction])
            x++;
        reach[k] = x < 0 ? -2 : x;
        work += 1 + (x - start) / 2;
    }
    from->low = low;
    from->high = high;
    return work;
}

static bool find_meeting(const search *ahead, const search *behind, point size, point *middle)
{
    int32_t delta = size.x - size.y;
    int32_t low = MS_MAX(ahead->low, delta - behind->high),
            high = MS_MIN(ahead->high, delta - behind->low);
    for (int32_t k = low; (ahead->low + behind->low + delta) % 2 == 0 && k <= high; k += 2)
        if (ahead->reach[k] >= 0 && behind->reach[delta - k] >= 0 &&
            ahead->reach[k] + behind->reach[delta - k] >= size.x) {
            *middle = (point){ahead->reach[k], ahead->reach[k] - k};
            return true;
        }
    return false;
}

static point furthest(const search *ahead)
{
    point best = {0};
    for (int32_t k = ahead->low; k <= ahead->high; k += 2)
        if (ahead->reach[k] >= 0 && 2 * (int64_t)ahead->reach[k] - k > (int64_t)best.x + best.y)
            best = (point){ahead->reach[k], ahead->reach[k] - k};
    return best;
}

/* A point on a shortest path, from the start of a box whose first and last items differ. */
static point find_middle(aligner *self, point from, point to)
{
    point size = {to.x - from.x, to.y - from.y}, middle;
    search ahead = {.a = self->a.symbols + from.x,
                    .b = self->b.symbols + from.y,
                    .reach = self->forward},
           behind = {.a = self->a.symbols + to.x - 1,
                     .b = self->b.symbols + to.y - 1,
                     .reach = self->backward};
    ahead.reach[0] = behind.reach[0] = 0;
    /* A piece of a large box needs no search from the far end, unless it comes close to that. */
    if (self->work_left < 0 && MS_MIN(size.x, size.y) > 2 * NEAR_ITEMS) {
        search alone = ahead;
        for (int32_t edits = 0; edits < PIECE_EDITS; edits++)
            advance(&alone, size, 1);
        middle = furthest(&alone);
        if (middle.x < size.x - NEAR_ITEMS && middle.y < size.y - NEAR_ITEMS) {
            self->is_shortest = false;
            return middle;
        }
        ahead.reach[0] = 0;
    }
    for (int32_t edits = 1;; edits++) {
        self->work_left -= advance(&ahead, size, 1);
        if (find_meeting(&ahead, &behind, size, &middle))
            return middle;
        self->work_left -= advance(&behind, size, -1);
        if (find_meeting(&ahead, &behind, size, &middle))
            return middle;
        if (self->work_left < 0 && edits >= PIECE_EDITS) {
            self->is_shortest = false;
            return furthest(&ahead);
        }
    }
}

/* A run that only adds operators, or only drops them, needs no search however many they are. */
static bool match_as_subsequence(aligner *self, point from, point to, bool commit)
{
    bool a_is_longer = to.x - from.x > to.y - from.y;
    while (from.x < to.x && from.y < to.y) {
        bool same = self->a.symbols[from.x] == self->b.symbols[from.y];
        if (same && commit)
            keep(self, from);
        from.x += same || a_is_longer;
        from.y += same || !a_is_longer;
    }
    return a_is_longer ? from.y == to.y : from.x == to.x;
}

static void align_box(aligner *self, point from, point to, bool is_whole)
{
    const uint32_t *a = self->a.symbols, *b = self->b.symbols;
    for (;; is_whole = false) {
        for (; from.x < to.x && from.y < to.y && a[from.x] == b[from.y]; from.x++, from.y++)
            keep(self, from);
        while (from.x < to.x && from.y < to.y && a[to.x - 1] == b[to.y - 1])
            keep(self, to = (point){to.x - 1, to.y - 1});
        if (from.x >= to.x || from.y >= to.y ||
            (is_whole && match_as_subsequence(self, from, to, false) &&
             match_as_subsequence(self, from, to, true)))
            return;
        point middle = find_middle(self, from, to);
        middle = (point){from.x + middle.x, from.y + middle.y};
        align_box(self, from, middle, false);
        from = middle;
    }
}

static bool reduce(ms_sequence own, ms_sequence other, reduced *kept)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < other.count; i++)
        largest = MS_MAX(largest, other.symbols[i]);
    bool *occurs = calloc((size_t)largest + 1, sizeof *occurs);
    kept->symbols = calloc(own.count + 1, sizeof(uint32_t));
    kept->origins = calloc(own.count + 1, sizeof(uint32_t));
    bool ok = occurs && kept->symbols && kept->origins;
    for (size_t i = 0; ok && i < other.count; i++)
        occurs[other.symbols[i]] = true;
    for (size_t i = 0; ok && i < own.count; i++)
        if (own.symbols[i] <= largest && occurs[own.symbols[i]]) {
            kept->symbols[kept->count] = own.symbols[i];
            kept->origins[kept->count++] = (uint32_t)i;
        }
    free(occurs);
    return ok;
}

ms_status ms_align(ms_sequence a, ms_sequence b, uint32_t *partners, bool *is_shortest,
                   ms_error *err)
{
    aligner self = {.partners = partners, .work_left = EXACT_WORK, .is_shortest = true};
    size_t diagonals = a.count + b.count + 5;
    int32_t *reach = calloc(2 * diagonals, sizeof *reach);
    bool ok = reach && reduce(a, b, &self.a) && reduce(b, a, &self.b);
    for (size_t i = 0; i < a.count; i++)
        partners[i] = 0;
    if (ok) {
        self.forward = reach + b.count + 2;
        self.backward = self.forward + diagonals;
        align_box(&self, (point){0}, (point){self.a.count, self.b.count}, true);
    }
    *is_shortest &= self.is_shortest;
    free(reach);
    free(self.a.symbols);
    free(self.a.origins);
    free(self.b.symbols);
    free(self.b.origins);
    return ok ? MS_OK : ms_out_of_memory(err);
}
