#include "analysis/compare/matching.h"

#include "base/slice.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TABLE_CELLS = 1 << 22 };

/* The lines of one file, or of one function in it. */
typedef struct {
    ms_match_line *from, *to;
} line_range;

typedef MS_VECTOR(line_range) line_ranges;

bool ms_add_line(ms_match_line_set *lines, const ms_frame *frame, uint64_t fingerprint,
                 uint64_t first_bytes)
{
    return !frame || ms_map_get(&lines->numbers, (uintptr_t)frame) ||
           (MS_PUSH(lines->lines, ((ms_match_line){frame, fingerprint, first_bytes, 0})) &&
            ms_map_put(&lines->numbers, (uintptr_t)frame, (uint32_t)lines->lines.count));
}

static ms_status on_alloc(void *lines, const ms_replay *replay, const ms_block *block)
{
    ms_place place = ms_place_of(&replay->names, block->stack);
    uint64_t first_bytes =
        ms_is_sample(block) ? 0 : block->size_bytes; /* a sample's is by chance */
    return ms_add_line(lines, place.site, 0, first_bytes) &&
                   ms_add_line(lines, place.origin, 0, first_bytes)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    ms_match_line_set *lines = state;
    for (size_t id = 0; id < replay->names.rows.count; id++) {
        const ms_name *row = &replay->names.rows.items[id];
        uint32_t number = row->fingerprint ? ms_map_get(&lines->numbers, (uintptr_t)row->frame) : 0;
        if (number)
            lines->lines.items[number - 1].fingerprint = row->fingerprint;
    }
    return MS_OK;
}

ms_status ms_collect_lines(ms_run *run, const ms_process *process, ms_match_line_set *lines,
                           ms_error *err)
{
    return ms_replay_trace(&process->trace, &run->store,
                           &(ms_observer){.on_alloc = on_alloc, .on_end = on_end}, lines, err);
}

ms_status ms_collect_lines_with_heap(ms_run *run, const ms_process *process,
                                     ms_match_line_set *lines, ms_error *err)
{
    return ms_replay_trace(
        &process->trace, &run->store,
        &(ms_observer){.on_alloc = on_alloc, .on_sample = on_alloc, .on_end = on_end}, lines, err);
}

static int by_position(const void *left, const void *right)
{
    const ms_frame *a = ((const ms_match_line *)left)->frame,
                   *b = ((const ms_match_line *)right)->frame;
    int order = strcmp(a->file, b->file);
    order = order ? order : strcmp(a->function, b->function);
    return order ? order : MS_ORDER(a->line, b->line);
}

/* The file, or the function, that starts at `from`. */
static line_range range_at(ms_match_line *from, const ms_match_line *end, bool whole_file)
{
    ms_match_line *to = from;
    while (to < end && strcmp(to->frame->file, from->frame->file) == 0 &&
           (whole_file || strcmp(to->frame->function, from->frame->function) == 0))
        to++;
    return (line_range){from, to};
}

static size_t common_last_parts(const char *a, const char *b)
{
    size_t i = strlen(a), j = strlen(b), parts = 0;
    for (; i && j && a[i - 1] == b[j - 1]; i--, j--)
        parts += a[i - 1] == '/' || a[i - 1] == '\\';
    return parts + (!i && !j);
}

/* By fingerprint: a line's index plus one, or SEVERAL. */
enum { SEVERAL = INT32_MAX };

static bool index_texts(line_range lines, ms_map *texts)
{
    bool ok = true;
    for (const ms_match_line *line = lines.from; ok && line < lines.to; line++)
        ok = !line->fingerprint ||
             ms_map_put(texts, line->fingerprint,
                        ms_map_get(texts, line->fingerprint) ? SEVERAL
                                                             : (uint32_t)(line - lines.from) + 1);
    return ok;
}

/* By path; or, for a file that was renamed, by its lines' text. 0 if they have nothing
 * in common. */
static uint64_t likeness(line_range a, const ms_map *texts_of_a, line_range b)
{
    uint64_t parts = common_last_parts(a.from->frame->file, b.from->frame->file), shared = 0;
    for (const ms_match_line *line = b.from; line < b.to; line++)
        shared += ms_map_get(texts_of_a, line->fingerprint) != 0;
    return parts << 32 | MS_MIN(shared, (uint64_t)UINT32_MAX);
}

static void pair(ms_match_line *a, ms_match_line *b, uint32_t *last_identity)
{
    a->identity = b->identity = ++*last_identity;
}

/* Lines whose text differs are one edited line only if they sit alike among their neighbours. */
static uint32_t score(line_range a, const ms_match_line *x, line_range b, const ms_match_line *y)
{
    if (x->identity || y->identity)
        return x->identity == y->identity ? 1000 : 0;
    bool same_text = x->fingerprint && x->fingerprint == y->fingerprint;
    bool same_gap_above = x > a.from && y > b.from ? x->frame->line - x[-1].frame->line ==
                                                         y->frame->line - y[-1].frame->line
                                                   : x == a.from && y == b.from;
    bool same_gap_below = x + 1 < a.to && y + 1 < b.to ? x[1].frame->line - x->frame->line ==
                                                             y[1].frame->line - y->frame->line
                                                       : x + 1 == a.to && y + 1 == b.to;
    bool same_size = x->first_bytes && x->first_bytes == y->first_bytes;
    uint32_t hints = same_size * 8U + same_gap_above * 2U + same_gap_below * 2U +
                     (x->frame->line == y->frame->line);
    return same_text ? 100 + hints : hints;
}

/* The best pairing that keeps both in order. */
static bool match_function(line_range a, line_range b, uint32_t *last_identity)
{
    size_t rows = (size_t)(a.to - a.from), width = (size_t)(b.to - b.from) + 1;
    if (rows * width > MAX_TABLE_CELLS) { /* generated code */
        for (ms_match_line *x = a.from, *y = b.from; x < a.to && y < b.to; x++, y++)
            if (!x->identity && !y->identity && x->frame->line == y->frame->line)
                pair(x, y, last_identity);
        return true;
    }
    uint32_t *best = calloc((rows + 1) * width, sizeof *best);
    if (!best)
        return false;
    for (size_t i = rows; i-- > 0;)
        for (size_t j = width - 1; j-- > 0;) {
            uint32_t *cell = &best[i * width + j],
                     paired = score(a, a.from + i, b, b.from + j) + cell[width + 1];
            *cell = MS_MAX(paired, MS_MAX(cell[1], cell[width]));
        }
    for (size_t i = 0, j = 0; i < rows && j < width - 1;) {
        const uint32_t *cell = &best[i * width + j];
        uint32_t points = score(a, a.from + i, b, b.from + j);
        bool paired = points && *cell == points + cell[width + 1], skips_b = *cell == cell[1];
        if (paired && !a.from[i].identity)
            pair(a.from + i, b.from + j, last_identity);
        i += paired || !skips_b;
        j += paired || skips_b;
    }
    free(best);
    return true;
}

static bool match_file(line_range a, line_range b, uint32_t *last_identity)
{
    ms_map texts[2] = {0};
    bool ok = index_texts(a, &texts[0]) && index_texts(b, &texts[1]);
    for (ms_match_line *line = a.from; ok && line < a.to; line++) {
        uint32_t twin = ms_map_get(&texts[1], line->fingerprint);
        if (twin && twin != SEVERAL && ms_map_get(&texts[0], line->fingerprint) != SEVERAL)
            pair(line, b.from + twin - 1, last_identity);
    }
    ms_map_clear(&texts[0]);
    ms_map_clear(&texts[1]);
    for (line_range x = {a.from, a.from}, y = {b.from, b.from}; ok && x.to < a.to && y.to < b.to;) {
        int order = strcmp(x.to->frame->function, y.to->frame->function);
        x = order <= 0 ? range_at(x.to, a.to, false) : x;
        y = order >= 0 ? range_at(y.to, b.to, false) : y;
        ok = order || match_function(x, y, last_identity);
    }
    return ok;
}

static line_range *most_like(line_range file, const line_ranges *others, bool *ok)
{
    ms_map texts = {0};
    *ok &= index_texts(file, &texts);
    line_range *best = NULL;
    uint64_t highest = 0;
    for (size_t i = 0; i < others->count; i++) {
        uint64_t points = others->items[i].from ? likeness(file, &texts, others->items[i]) : 0;
        best = points > highest ? &others->items[i] : best;
        highest = MS_MAX(highest, points);
    }
    ms_map_clear(&texts);
    return best;
}

/* A hash of the last `parts` of a file's path, or of all of it. 0 for a file that is done. */
static uint64_t ending_of(line_range file, size_t parts)
{
    if (!file.from)
        return 0;
    const char *path = file.from->frame->file, *at = path + strlen(path);
    while (at > path && parts)
        parts -= *--at == '/';
    return ms_slice_hash(ms_slice_of(at), 0) | 1;
}

/* Two files whose paths end as no others do would choose each other, so they need no search. */
static bool match_by_ending(line_ranges files[2], size_t parts, uint32_t *last_identity)
{
    ms_map endings[2] = {0};
    bool ok = true;
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; ok && i < files[side].count; i++) {
            uint64_t key = ending_of(files[side].items[i], parts);
            ok = !key || ms_map_put(&endings[side], key,
                                    ms_map_get(&endings[side], key) ? SEVERAL : (uint32_t)i + 1);
        }
    for (size_t i = 0; ok && i < files[0].count; i++) {
        uint64_t key = ending_of(files[0].items[i], parts);
        uint32_t twin = ms_map_get(&endings[1], key);
        if (!twin || twin == SEVERAL || ms_map_get(&endings[0], key) == SEVERAL)
            continue;
        ok = match_file(files[0].items[i], files[1].items[twin - 1], last_identity);
        files[0].items[i].from = files[1].items[twin - 1].from = NULL;
    }
    ms_map_clear(&endings[0]);
    ms_map_clear(&endings[1]);
    return ok;
}

/* Files that choose each other. A pair that is done is taken out, so that others can
 * choose again. */
static bool match_files(line_ranges files[2], uint32_t *last_identity)
{
    enum { MAX_PARTS = 8 };
    bool ok = true;
    for (size_t parts = MAX_PARTS; ok && parts; parts--)
        ok = match_by_ending(files, parts, last_identity);
    for (bool progress = true; ok && progress;) {
        progress = false;
        for (size_t i = 0; i < files[0].count; i++) {
            line_range *base = &files[0].items[i],
                       *other = base->from ? most_like(*base, &files[1], &ok) : NULL;
            if (!other || most_like(*other, &files[0], &ok) != base)
                continue;
            if (!match_file(*base, *other, last_identity))
                return false;
            base->from = other->from = NULL;
            progress = true;
        }
    }
    return ok;
}

ms_status ms_match_lines(ms_match_line_set sides[2], ms_error *err)
{
    line_ranges files[2] = {0};
    uint32_t last_identity = 0;
    bool ok = true;
    for (size_t side = 0; side < 2; side++) {
        MS_SORT(sides[side].lines, by_position);
        ms_match_line *lines = sides[side].lines.items;
        for (size_t at = 0, count = sides[side].lines.count; ok && at < count;) {
            line_range file = range_at(lines + at, lines + count, true);
            ok = MS_PUSH(files[side], file);
            at = (size_t)(file.to - lines);
        }
    }
    ok = ok && match_files(files, &last_identity);
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; ok && i < sides[side].lines.count; i++) {
            ms_match_line *line = &sides[side].lines.items[i];
            line->identity = line->identity ? line->identity : ++last_identity;
            ok = ms_map_put(&sides[side].numbers, (uintptr_t)line->frame, (uint32_t)i + 1);
        }
        free(files[side].items);
    }
    return ok ? MS_OK : ms_out_of_memory(err);
}

uint32_t ms_identity_of(const ms_match_line_set *lines, const ms_frame *frame)
{
    uint32_t number = ms_map_get(&lines->numbers, (uintptr_t)frame);
    return number ? lines->lines.items[number - 1].identity : 0;
}

void ms_match_line_set_clear(ms_match_line_set *lines)
{
    free(lines->lines.items);
    ms_map_clear(&lines->numbers);
    *lines = (ms_match_line_set){0};
}
