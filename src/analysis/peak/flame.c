#include "analysis/peak/flame.h"

typedef struct {
    uint64_t bytes;
    uint32_t stack;
} share;

typedef struct {
    const ms_scan *scan;
    ms_flame *out;
    share *shares; /* by stack */
} flame_builder;

static ms_status begin(void *state, const ms_replay *replay)
{
    flame_builder *self = state;
    self->shares = ms_arena_alloc(self->scan->arena, replay->names.rows.count, sizeof(share));
    return self->shares != NULL ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status take_end(void *state, const ms_replay *replay, const ms_block *block)
{
    flame_builder *self = state;
    if (ms_was_at_peak(self->scan, block) && ms_name_of(&replay->names, block->stack)->depth)
        self->shares[block->stack].bytes += block->size_bytes;
    return MS_OK;
}

/* A caller has at least its callee's bytes, and a lower id, so it comes first. */
static int by_bytes(const void *left, const void *right)
{
    const share *a = left, *b = right;
    return a->bytes != b->bytes ? MS_ORDER(b->bytes, a->bytes) : MS_ORDER(a->stack, b->stack);
}

static ms_status finish(void *state, const ms_replay *replay)
{
    flame_builder *self = state;
    ms_flame *out = self->out;
    const ms_names *names = &replay->names;
    size_t count = 0;
    for (size_t id = names->rows.count; id-- > 1;)
        self->shares[names->rows.items[id].caller].bytes += self->shares[id].bytes;
    for (size_t id = 1; id < names->rows.count; id++)
        if (self->shares[id].bytes)
            self->shares[count++] = (share){self->shares[id].bytes, (uint32_t)id};
    ms_sort(self->shares, count, sizeof(share), by_bytes);
    out->count = MS_MIN(count, out->limit);
    out->left_out = count - out->count;
    out->nodes = ms_arena_alloc(self->scan->arena, out->count, sizeof *out->nodes);
    uint32_t *numbers = ms_arena_alloc(self->scan->arena, names->rows.count, sizeof *numbers);
    if (!out->nodes || !numbers)
        return ms_out_of_memory(replay->err);
    for (size_t i = 0; i < out->count; i++) {
        const ms_name *row = ms_name_of(names, self->shares[i].stack);
        const ms_frame *frame = ms_innermost_frame(row, &self->scan->run->store);
        if (!frame)
            return ms_out_of_memory(replay->err);
        numbers[self->shares[i].stack] = (uint32_t)i + 1;
        ms_code_kind kind =
            !row->native ? ms_code_kind_of(frame->file, names->folders.items, names->folders.count)
            : frame == names->places.items[row->place].site ? MS_CODE_USER
                                                            : MS_CODE_FRAMEWORK;
        out->nodes[i] = (ms_flame_node){frame, kind, numbers[row->caller], self->shares[i].bytes};
    }
    return MS_OK;
}

ms_listener ms_listen_for_flame(const ms_scan *scan, ms_flame *flame)
{
    static const ms_observer observer = {
        .on_begin = begin, .on_free = take_end, .on_unfreed = take_end, .on_end = finish};
    flame_builder self = {.scan = scan, .out = flame};
    return ms_scan_listener(scan, &observer, &self, sizeof self);
}
