#include "model/watches.h"

#include <stdio.h>
#include <string.h>

ms_watch *ms_watch_in(ms_watches *watches, uint64_t slot)
{
    return slot < watches->count && watches->items[slot].what ? &watches->items[slot] : NULL;
}

void ms_watch_take_content(ms_watch *watch, const ms_event *event)
{
    ms_content content = {.flags = event->fields[0] & ((1 << MS_CONTENT_SLOT_SHIFT) - 1),
                          .checksum = event->fields[1],
                          .nans = event->fields[2],
                          .infinities = event->fields[3]};
    if (watch->readings && watch->now.checksum == content.checksum)
        return;
    watch->before = watch->now;
    watch->now = content;
    watch->readings++;
    watch->is_new = true;
}

bool ms_watch_has_lost_block(const ms_watch *watch, const ms_blocks *blocks)
{
    return watch->what && watch->block && blocks->rows.items[watch->block_row].id != watch->block;
}

bool ms_contents_path(const ms_trace *trace, const ms_watched *what, ms_content content,
                      char path[PATH_MAX])
{
    char name[MS_CONTENTS_NAME_BYTES];
    ms_contents_name(content.checksum, what->size_bytes, name);
    const char *slash = strrchr(trace->path, '/');
    return content.flags & MS_CONTENT_KEPT &&
           snprintf(path, PATH_MAX, "%.*s" MS_CONTENTS_FOLDER "/%s",
                    slash ? (int)(slash + 1 - trace->path) : 0, trace->path, name) < PATH_MAX;
}
