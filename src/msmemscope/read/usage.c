#include "msmemscope/read/usage.h"

/* An event's `used_bytes` is one of these, or the figure plus FIRST_FIGURE. */
enum { UNSIZED, NO_FIGURE, FIRST_FIGURE };

/* Two threads' rows may be stamped in another order than that in which they were counted. */
enum { MAX_REORDERED_ROWS = 8 };

void ms_dump_read_usage(const ms_dump_row *row, ms_import_event *event)
{
    /* The oldest dialect has no allocation_id, and its `used` is off even in whole dumps. */
    uint64_t number = 0;
    if (!ms_row_number(row, "allocation_id", &number) ||
        (row->event == MS_ROW_FREE && !ms_row_number(row, "size", &event->size_bytes)))
        return;
    event->used_bytes = ms_row_number(row, ms_row_is_cpu_tensor(row) ? "total" : "used", &number)
                            ? number + FIRST_FIGURE
                            : NO_FIGURE;
}

void ms_dump_follow_usage(ms_dump_usage *usage, const ms_import_event *event, bool is_free,
                          uint64_t workspace_bytes, bool began_late)
{
    usage->sum_bytes += is_free ? 0 - event->size_bytes : event->size_bytes;
    usage->is_unsized |= event->used_bytes == UNSIZED;
    if (event->used_bytes < FIRST_FIGURE || usage->lacks_rows)
        return;
    uint64_t unseen_bytes = event->used_bytes - FIRST_FIGURE - usage->sum_bytes;
    if (usage->is_unsized || (!usage->has_level && began_late))
        usage->unseen_bytes = unseen_bytes == workspace_bytes ? 0 : unseen_bytes;
    usage->has_level = true;
    usage->is_unsized = false;
    usage->has_other_thread =
        (usage->doubtful_rows && usage->has_other_thread) || event->tid != usage->tid;
    usage->tid = event->tid;
    uint64_t difference = unseen_bytes - usage->unseen_bytes;
    if (!difference || difference == workspace_bytes) {
        usage->lacks_rows = usage->doubtful_rows && !usage->has_other_thread;
        usage->doubtful_rows = 0;
        return;
    }
    if (!usage->doubtful_rows++) {
        usage->row_id = event->order;
        usage->difference_bytes = MS_MIN(difference, 0 - difference);
        usage->has_other_thread = false;
    }
    usage->lacks_rows = usage->doubtful_rows > MAX_REORDERED_ROWS;
}
