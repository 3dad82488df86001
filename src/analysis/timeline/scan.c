#include "analysis/timeline/scan.h"

typedef struct {
    ms_scan scan;
    unsigned pool;
    const ms_listener *listeners, *end;
} fan;

#define TELL(all, callback, ...)                                                                   \
    for (const ms_listener *each = (all)->listeners; each < (all)->end; each++)                    \
        if (each->scanner->callback && !each->scanner->callback(each->self, __VA_ARGS__))          \
    return ms_out_of_memory((all)->scan.replay->err)

static ms_status on_begin(void *state, const ms_replay *replay)
{
    fan *self = state;
    self->scan.replay = replay;
    self->scan.now = &replay->now.pools[self->pool];
    TELL(self, on_begin, &self->scan);
    return MS_OK;
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    (void)replay;
    fan *self = state;
    TELL(self, on_time, &self->scan);
    return MS_OK;
}

static ms_status on_alloc(void *state, const ms_replay *replay, ms_block *block)
{
    (void)replay;
    fan *self = state;
    if (block->pool != self->pool)
        return MS_OK;
    self->scan.position += self->scan.position || !(block->flags & MS_BLOCK_EARLIER);
    block->note = self->scan.position;
    TELL(self, on_alloc, &self->scan, block);
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    (void)replay;
    fan *self = state;
    if (block->pool != self->pool)
        return MS_OK;
    self->scan.position++;
    TELL(self, on_block_end, &self->scan, block, true);
    return MS_OK;
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    (void)replay;
    fan *self = state;
    TELL(self, on_step, &self->scan);
    return MS_OK;
}

static ms_status on_snapshot(void *state, const ms_replay *replay, const char *name)
{
    (void)replay;
    fan *self = state;
    TELL(self, on_mark, &self->scan, name);
    return MS_OK;
}

static ms_status on_mark(void *state, const ms_replay *replay, const ms_mark *mark)
{
    return mark->kind == MS_MARK_END ? MS_OK : on_snapshot(state, replay, mark->text);
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    fan *self = state;
    TELL(self, on_last_event, &self->scan);
    self->scan.position++;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block) {
        if (block->pool != self->pool)
            continue;
        TELL(self, on_block_end, &self->scan, block, false);
    }
    TELL(self, on_end, &self->scan);
    return MS_OK;
}

ms_status ms_scan_pool(ms_scan scan, const ms_listener *listeners, size_t count, ms_error *err)
{
    ms_observer observer = {.on_begin = on_begin,
                            .on_alloc = on_alloc,
                            .on_free = on_free,
                            .on_step = on_step,
                            .on_mark = on_mark,
                            .on_snapshot = on_snapshot,
                            .on_end = on_end};
    fan self = {scan, (unsigned)(scan.totals - scan.process->totals.pools), listeners,
                listeners + count};
    bool ready = true;
    for (size_t i = 0; i < count; i++) {
        ready = ready && listeners[i].self;
        observer.on_time = listeners[i].scanner->on_time ? on_time : observer.on_time;
    }
    ms_status status =
        ready ? ms_replay_trace(&scan.process->trace, &scan.run->store, &observer, &self, err)
              : ms_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        if (listeners[i].self && listeners[i].scanner->clear)
            listeners[i].scanner->clear(listeners[i].self);
    return status;
}
