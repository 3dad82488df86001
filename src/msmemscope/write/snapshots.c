/* SNAPSHOT rows, and the OOM_DETAIL rows that follow one at a failure. */
#include "msmemscope/write/writer.h"

#include <inttypes.h>
#include <stdlib.h>

static const uint64_t listing_pause_ns = 2000000000;

/* Not by printf's %f, whose decimal point follows the job's locale. */
static void add_rate(ms_attr *attr, const char *key, uint64_t part, uint64_t whole)
{
    uint64_t millionths = whole ? (uint64_t)((double)part / (double)whole * 1e8 + 0.5) : 0;
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 ".%06" PRIu64, millionths / 1000000,
             millionths % 1000000);
    ms_attr_text(attr, key, text);
}

static void add_totals(ms_dump_writer *self, const ms_dump_device *device)
{
    const ms_replay_totals *now = &self->replay->now;
    ms_pool tensors = {0};
    uint64_t total_bytes = 0, free_bytes = 0;
    for (size_t i = 0; i < now->pool_count; i++) {
        const ms_pool *pool = &now->pools[i];
        if (self->pools[i].device != device)
            continue;
        if (pool->kind == MS_LAYER_TENSOR)
            tensors = *pool;
        if (pool->capacity.total_bytes) {
            total_bytes = pool->capacity.total_bytes;
            free_bytes = ms_device_free_bytes(now->pools, now->pool_count, pool);
        }
    }
    ms_attr *attr = &self->attr;
    ms_attr_number(attr, "reserved", ms_pool_footprint(&tensors));
    ms_attr_number(attr, "max_reserved", MS_MAX(tensors.peak_reserved_bytes, tensors.peak_bytes));
    ms_attr_number(attr, "allocated", tensors.live_bytes);
    ms_attr_number(attr, "max_allocated", tensors.peak_bytes);
    ms_attr_number(attr, "total", total_bytes);
    ms_attr_number(attr, "free", free_bytes);
    add_rate(attr, "device_rate", total_bytes - free_bytes, total_bytes);
    add_rate(attr, "reserved_rate", tensors.live_bytes, ms_pool_footprint(&tensors));
}

static ms_dump_cells snapshot_row(ms_dump_writer *self, const ms_dump_device *device,
                                  const char *name)
{
    ms_dump_cells row = ms_dump_begin_row(self, ms_dump_next_order(self), "SNAPSHOT", "SNAPSHOT");
    row.name = name;
    add_totals(self, device);
    return row;
}

static ms_status put_snapshot(ms_dump_writer *self, ms_dump_device *device, const char *name)
{
    /* A snapshot is always written: with no card in use, as the CPU's. */
    bool is_forced = !self->main_device && !self->options.is_export && device == self->devices;
    if (!device || !(device->is_shown || is_forced))
        return MS_OK;
    ms_dump_cells row = snapshot_row(self, device, name);
    device->is_shown = true;
    ms_status status = ms_dump_put_row(self, device, &row);
    device->is_shown = !is_forced;
    return status;
}

ms_status ms_dump_snapshot(ms_dump_writer *self, const char *name)
{
    ms_dump_thread *thread = ms_dump_this_thread(self);
    if (!thread)
        return ms_out_of_memory(self->err);
    const char *wanted = thread->snapshot_device;
    thread->snapshot_device = NULL;
    if (wanted)
        return put_snapshot(self, ms_dump_device_named(self, wanted), name);
    const ms_replay_totals *now = &self->replay->now;
    uint64_t first_id = self->next.id;
    for (size_t i = 0; i < now->pool_count; i++)
        if (now->pools[i].kind == MS_LAYER_TENSOR && now->pools[i].peak_block)
            MS_TRY(put_snapshot(self, self->pools[i].device, name));
    return self->next.id == first_id ? put_snapshot(self, self->main_device, name) : MS_OK;
}

static int by_newest(const void *left, const void *right)
{
    return MS_ORDER((*(const ms_block *const *)right)->id, (*(const ms_block *const *)left)->id);
}

static int by_largest(const void *left, const void *right)
{
    const ms_block *a = *(const ms_block *const *)left, *b = *(const ms_block *const *)right;
    return a->size_bytes != b->size_bytes ? MS_ORDER(b->size_bytes, a->size_bytes)
                                          : MS_ORDER(a->id, b->id);
}

static ms_status put_list(ms_dump_writer *self, ms_dump_device *device,
                          const ms_block *const *blocks, size_t count, const char *type,
                          const char *name)
{
    for (size_t i = 0; i < count && i < self->options.oom_top_k; i++) {
        const ms_block *block = blocks[i];
        ms_dump_cells row = ms_dump_begin_row(self, ms_dump_next_order(self), "OOM_DETAIL", type);
        row.name = name;
        ms_attr_text(&self->attr, "pool", self->pools[block->pool].type);
        ms_attr_address(&self->attr, "ptr", block->address);
        ms_attr_number(&self->attr, "size", block->size_bytes);
        ms_attr_number(&self->attr, "timestamp", ms_dump_state_of(self, block)->order.time_ns);
        MS_TRY(ms_dump_add_stacks(self, &row, block->stack, MS_STACK_ALWAYS));
        MS_TRY(ms_dump_put_row(self, device, &row));
    }
    return MS_OK;
}

static ms_status put_lists(ms_dump_writer *self, ms_dump_device *device)
{
    const ms_replay *replay = self->replay;
    const ms_block **blocks =
        (const ms_block **)calloc(replay->blocks.rows.count + 1, sizeof(const ms_block *));
    if (!blocks)
        return ms_out_of_memory(self->err);
    size_t count = 0;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (ms_dump_state_of(self, block)->allocation_id &&
            (self->pools[block->pool].device == device ||
             (replay->now.pools[block->pool].kind == MS_LAYER_DRIVER && device != self->devices)))
            blocks[count++] = block;
    ms_sort((void *)blocks, count, sizeof(const ms_block *), by_newest);
    ms_status status = put_list(self, device, blocks, count, "OOM_RECENT_ALLOC", "OOM_RecentAlloc");
    ms_sort((void *)blocks, count, sizeof(const ms_block *), by_largest);
    if (status == MS_OK)
        status = put_list(self, device, blocks, count, "OOM_TOP_ALLOC", "OOM_TopAlloc");
    free((void *)blocks);
    return status;
}

static const char *refusing_function(const ms_pool *pool, bool expandable)
{
    if (strncmp(pool->device, "npu", 3) == 0)
        return expandable ? "halMemCreate" : "halMemAlloc";
    if (strncmp(pool->device, "cuda", 4) == 0)
        return expandable ? "cuMemCreate" : "cudaMalloc";
    return pool->kind == MS_LAYER_TENSOR && strcmp(pool->device, "cpu") == 0 ? "alloc_cpu" : "N/A";
}

ms_status ms_dump_refusal(ms_dump_writer *self, const ms_refusal *refusal)
{
    const ms_replay_totals *now = &self->replay->now;
    if (self->failures_seen == self->failures.numbers.count ||
        self->failures.numbers.items[self->failures_seen] != now->failures)
        return MS_OK;
    self->failures_seen++;
    ms_dump_device *device = self->pools[refusal->pool].device;
    if (!self->is_recording || !device->is_shown)
        return MS_OK;
    ms_dump_cells row = snapshot_row(self, device, "OOM_Snapshot");
    MS_TRY(ms_dump_add_stacks(self, &row, refusal->stack, MS_STACK_ALWAYS));
    MS_TRY(ms_dump_put_row(self, device, &row));
    if (!(self->options.analyses & MS_DUMP_OOM))
        return MS_OK;
    row = ms_dump_begin_row(self, ms_dump_next_order(self), "OOM_DETAIL", "OOM_TRIGGER");
    row.name = "OOM_Trigger";
    ms_attr_text(&self->attr, "func",
                 refusing_function(&now->pools[refusal->pool], refusal->expandable));
    ms_attr_number(&self->attr, "req_size", refusal->requested_bytes);
    ms_attr_number(&self->attr, "flag", 0);
    MS_TRY(ms_dump_add_stacks(self, &row, refusal->stack, MS_STACK_ALWAYS));
    MS_TRY(ms_dump_put_row(self, device, &row));
    if (self->listed_ns && now->time_ns - self->listed_ns < listing_pause_ns)
        return MS_OK;
    self->listed_ns = now->time_ns;
    return put_lists(self, device);
}
