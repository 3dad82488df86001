#include "analysis/allocator/segments.h"

enum { FIRST_RELEASE_PREFERRING_OLDEST = 213 };

bool ms_model_prepare(ms_allocator *model)
{
    model->is_broken |= !ms_pieces_prepare(&model->pieces);
    return !model->is_broken;
}

static uint64_t capacity_of(const ms_allocator *model)
{
    uint64_t bytes = model->setup.capacity_bytes;
    return bytes ? MS_MIN(bytes, MS_MAX_MODEL_BYTES) : MS_MAX_MODEL_BYTES;
}

uint64_t ms_model_limit(const ms_allocator *model)
{
    double fraction = model->setup.settings.memory_fraction;
    if (model->setup.limit_bytes || fraction >= 1 || !model->setup.capacity_bytes)
        return MS_MIN(model->setup.limit_bytes, MS_MAX_MODEL_BYTES);
    return (uint64_t)(fraction * (double)capacity_of(model));
}

uint64_t ms_large_segment_bytes(const ms_allocator *model)
{
    uint64_t bytes = model->setup.settings.large_segment_bytes;
    return bytes ? bytes : 20 * MS_MIB;
}

static bool has_room(const ms_allocator *model, uint64_t bytes)
{
    uint64_t capacity = capacity_of(model);
    return model->totals.reserved_bytes + bytes <=
           capacity - MS_MIN(capacity, model->setup.outside_bytes);
}

static void count_reserved(ms_allocator *model, uint64_t bytes)
{
    ms_allocator_totals *totals = &model->totals;
    totals->reserved_bytes += bytes;
    totals->peak_reserved_bytes = MS_MAX(totals->peak_reserved_bytes, totals->reserved_bytes);
}

static void count_released(ms_allocator *model, uint64_t bytes)
{
    model->totals.segments_released++;
    model->totals.reserved_bytes -= bytes;
}

/* Linux hands out falling addresses, and so does CUDA. Ascend's rise. */
static uint64_t place_segment(ms_allocator *model, uint64_t size_bytes)
{
    bool rises = model->setup.kind == MS_ALLOCATOR_NPU;
    uint64_t address = model->expected_address;
    model->expected_address = 0;
    if (!address && !model->edge)
        model->edge = (uint64_t)1 << 62;
    if (!address)
        address = rises ? model->edge : model->edge - size_bytes;
    model->edge = rises         ? MS_MAX(model->edge, address + size_bytes)
                  : model->edge ? MS_MIN(model->edge, address)
                                : address;
    return address;
}

static void give_address(ms_allocator *model, ms_segment_piece *segment)
{
    unsigned release = model->setup.release;
    bool prefers_oldest = model->setup.kind == MS_ALLOCATOR_CUDA &&
                          (!release || release >= FIRST_RELEASE_PREFERRING_OLDEST);
    segment->base = place_segment(model, segment->size_bytes);
    segment->rank = prefers_oldest ? segment->serial : segment->base;
}

static ms_segment_piece *add_segment(ms_allocator *model, ms_cache cache, uint64_t size_bytes,
                                     uint64_t page_bytes)
{
    ms_segment_piece *segment =
        ms_pieces_add(&model->pieces, (ms_segment_piece){.cache = cache,
                                                         .size_bytes = size_bytes,
                                                         .serial = ++model->last_serial,
                                                         .page_bytes = page_bytes});
    give_address(model, segment);
    return segment;
}

ms_segment_piece *ms_make_segment(ms_allocator *model, ms_cache cache, uint64_t size_bytes)
{
    if (!has_room(model, size_bytes) || !ms_model_prepare(model))
        return NULL;
    count_reserved(model, size_bytes);
    return add_segment(model, cache, size_bytes, 0);
}

static ms_segment_piece *reserve_addresses(ms_allocator *model, ms_cache cache)
{
    uint64_t own_bytes = model->setup.settings.page_bytes, capacity = capacity_of(model);
    uint64_t page_bytes = cache.is_small ? 2 * MS_MIB
                          : own_bytes    ? own_bytes
                                         : ms_large_segment_bytes(model);
    ms_segment_piece *all =
        add_segment(model, cache, ms_round_up(capacity + capacity / 8, page_bytes), page_bytes);
    ms_pieces_put(&model->pieces, all, MS_PIECE_UNMAPPED);
    return all;
}

static bool is_unused(const ms_segment_piece *piece)
{
    return piece && piece->state != MS_PIECE_USED;
}

/* The lowest piece from which free and unmapped ones come to that size. */
static ms_segment_piece *find_addresses(const ms_pieces *pieces, ms_cache cache,
                                        uint64_t size_bytes)
{
    const ms_segment_piece *hole = &(ms_segment_piece){.state = MS_PIECE_UNMAPPED, .cache = cache};
    while ((hole = ms_pieces_next_like(pieces, hole))) {
        ms_segment_piece *first = ms_piece_at(pieces, is_unused(ms_piece_at(pieces, hole->before))
                                                          ? hole->before
                                                          : ms_piece_number(pieces, hole));
        uint64_t bytes = 0;
        for (const ms_segment_piece *each = first; bytes < size_bytes && is_unused(each);
             each = ms_piece_at(pieces, each->after))
            bytes += each->size_bytes;
        if (bytes >= size_bytes)
            return first;
    }
    return NULL;
}

/* The hole becomes a free piece, with its free neighbours. */
static void fill_hole(ms_allocator *model, ms_segment_piece *hole, uint64_t bytes)
{
    ms_pieces *pieces = &model->pieces;
    if (bytes < hole->size_bytes)
        ms_pieces_put(pieces, ms_pieces_cut(pieces, hole, bytes), MS_PIECE_UNMAPPED);
    ms_pieces_put(pieces, hole, MS_PIECE_FREE);
    count_reserved(model, bytes);
}

/* Only the last hole is cut, so one preparation is enough. Earlier ones stay mapped if it fails. */
ms_segment_piece *ms_map_pages(ms_allocator *model, ms_cache cache, uint64_t size_bytes)
{
    ms_pieces *pieces = &model->pieces;
    if (!ms_model_prepare(model))
        return NULL;
    ms_segment_piece *piece = find_addresses(pieces, cache, size_bytes);
    if (!piece)
        piece = reserve_addresses(model, cache);
    /* A refused request has left these addresses, and no recording shows where they were. */
    if (!piece->before && !piece->after && model->expected_address) {
        ms_pieces_take(pieces, piece);
        give_address(model, piece);
        ms_pieces_put(pieces, piece, MS_PIECE_UNMAPPED);
    }
    while (piece->state == MS_PIECE_UNMAPPED || piece->size_bytes < size_bytes) {
        bool is_mapped = piece->state == MS_PIECE_FREE;
        ms_segment_piece *hole = is_mapped ? ms_piece_at(pieces, piece->after) : piece;
        if (!hole)
            return NULL;
        uint64_t lacking = size_bytes - (is_mapped ? piece->size_bytes : 0);
        uint64_t bytes = MS_MIN(ms_round_up(lacking, hole->page_bytes), hole->size_bytes);
        if (!has_room(model, bytes))
            return NULL;
        ms_pieces_take(pieces, hole);
        fill_hole(model, piece = hole, bytes);
    }
    ms_pieces_take(pieces, piece);
    return piece;
}

/* The start of an expandable segment is not recorded, so its lowest stretch is taken to
 * be there. */
static ms_segment_piece *adopt_stretch(ms_allocator *model, ms_cache cache,
                                       ms_model_segment stretch)
{
    ms_pieces *pieces = &model->pieces;
    ms_segment_piece key = {
        .state = MS_PIECE_UNMAPPED, .cache = cache, .base = stretch.address, .serial = UINT64_MAX};
    ms_segment_piece *hole = ms_piece_if_like(ms_pieces_before(pieces, &key), &key);
    if (!hole || stretch.address - hole->base - hole->offset >= hole->size_bytes)
        hole = reserve_addresses(model, cache);
    uint64_t skipped_bytes = stretch.address - hole->base - hole->offset;
    if (skipped_bytes % hole->page_bytes || stretch.size_bytes % hole->page_bytes ||
        stretch.size_bytes > hole->size_bytes - skipped_bytes)
        return NULL;
    ms_pieces_take(pieces, hole);
    if (skipped_bytes) {
        ms_segment_piece *skipped = hole;
        hole = ms_pieces_cut(pieces, skipped, skipped_bytes);
        ms_pieces_put(pieces, skipped, MS_PIECE_UNMAPPED);
    }
    fill_hole(model, hole, stretch.size_bytes);
    return hole;
}

ms_segment_piece *ms_adopt_segment(ms_allocator *model, ms_model_segment segment)
{
    ms_cache cache = {segment.private_pool, segment.stream, segment.is_small};
    if (!segment.address || !segment.size_bytes || segment.size_bytes > MS_MAX_MODEL_BYTES ||
        model->totals.reserved_bytes > MS_MAX_MODEL_BYTES || !ms_model_prepare(model))
        return NULL;
    model->expected_address = segment.address;
    if (segment.is_expandable)
        return adopt_stretch(model, cache, segment);
    ms_segment_piece *all = add_segment(model, cache, segment.size_bytes, 0);
    ms_pieces_put(&model->pieces, all, MS_PIECE_FREE);
    count_reserved(model, segment.size_bytes);
    return all;
}

static bool is_whole_segment(const ms_segment_piece *piece)
{
    return !piece->before && !piece->after && !piece->page_bytes;
}

static void release_segment(ms_allocator *model, ms_segment_piece *piece)
{
    count_released(model, piece->size_bytes);
    ms_pieces_take(&model->pieces, piece);
    ms_pieces_remove(&model->pieces, piece);
}

static void unmap_whole_pages(ms_allocator *model, ms_segment_piece *piece)
{
    ms_pieces *pieces = &model->pieces;
    uint64_t end = piece->offset + piece->size_bytes;
    uint64_t from = ms_round_up(piece->offset, piece->page_bytes),
             to = end - end % piece->page_bytes;
    if (from >= to)
        return;
    ms_pieces_take(pieces, piece);
    if (from > piece->offset) {
        ms_segment_piece *head = piece;
        piece = ms_pieces_cut(pieces, head, from - head->offset);
        ms_pieces_put(pieces, head, MS_PIECE_FREE);
    }
    if (to < end)
        ms_pieces_put(pieces, ms_pieces_cut(pieces, piece, to - from), MS_PIECE_FREE);
    ms_pieces_put(pieces, piece, MS_PIECE_UNMAPPED);
    count_released(model, to - from);
    if (!piece->before && !piece->after) {
        ms_pieces_take(pieces, piece);
        ms_pieces_remove(pieces, piece);
    }
}

/* The next free piece of that private pool. It becomes the key, so the caller may remove it. */
static ms_segment_piece *next_free(const ms_allocator *model, ms_segment_piece *key)
{
    ms_segment_piece *piece = ms_pieces_after(&model->pieces, key);
    if (!piece || piece->state != MS_PIECE_FREE ||
        piece->cache.private_pool != key->cache.private_pool)
        return NULL;
    *key = *piece;
    return piece;
}

void ms_release_unused(ms_allocator *model, uint64_t private_pool)
{
    ms_segment_piece key = {.state = MS_PIECE_FREE, .cache.private_pool = private_pool};
    for (ms_segment_piece *piece; ms_model_prepare(model) && (piece = next_free(model, &key));)
        if (piece->page_bytes)
            unmap_whole_pages(model, piece);
        else if (is_whole_segment(piece))
            release_segment(model, piece);
}

bool ms_release_oversize(ms_allocator *model, ms_cache cache, uint64_t size_bytes)
{
    uint64_t oversize_bytes = model->setup.settings.max_split_bytes, released_bytes = 0;
    if (!oversize_bytes)
        return false;
    size_bytes = MS_MAX(size_bytes, oversize_bytes);
    ms_segment_piece key = {.state = MS_PIECE_FREE, .cache = cache, .size_bytes = size_bytes};
    ms_segment_piece *piece = ms_pieces_next_like(&model->pieces, &key);
    if (piece && is_whole_segment(piece)) {
        release_segment(model, piece);
        return true;
    }
    while (released_bytes < size_bytes &&
           (piece = ms_piece_if_like(ms_pieces_before(&model->pieces, &key), &key)) &&
           piece->size_bytes >= oversize_bytes) {
        key = *piece;
        if (is_whole_segment(piece)) {
            released_bytes += piece->size_bytes;
            release_segment(model, piece);
        }
    }
    return released_bytes >= size_bytes;
}

static ms_segment_piece *next_garbage(const ms_allocator *model, ms_segment_piece *key)
{
    ms_segment_piece *piece = next_free(model, key);
    while (piece && !piece->cache.is_small && !is_whole_segment(piece))
        piece = next_free(model, key);
    return piece && !piece->cache.is_small ? piece : NULL;
}

/* Each round gives back all that are at least of the mean age. */
void ms_collect_garbage(ms_allocator *model, uint64_t most_bytes)
{
    uint64_t now = model->pieces.searches;
    while (model->totals.reserved_bytes > most_bytes) {
        uint64_t ages = 0, count = 0;
        ms_segment_piece key = {.state = MS_PIECE_FREE};
        for (; next_garbage(model, &key); count++)
            ages += now - key.free_since;
        if (!count)
            return;
        key = (ms_segment_piece){.state = MS_PIECE_FREE};
        for (ms_segment_piece *piece; (piece = next_garbage(model, &key));)
            if ((now - piece->free_since) * count >= ages)
                release_segment(model, piece);
    }
}
