#include "msmemscope/read/usage.h"

/* A note's `used_bytes` is one of these, or the figure plus FIRST_FIGURE. */
enum { UNSIZED, NO_FIGURE, FIRST_FIGURE };

/* Two threads' rows may be stamped in another order than that in which they were counted. */
enum { MAX_REORDERED_ROWS = 8 };

void ms_dump_note_usage(const ms_dump_row *row, ms_import_event *note)
{
    /* The oldest dialect has no allocation_id, and its `used` is off even in whole dumps. */
    uint64_t number = 0;
    if (!ms_row_number(row, "allocation_id", &number) ||
        (row->event == MS_ROW_FREE && !ms_row_number(row, "size", &note->size_bytes)))
        return;
    note->used_bytes = ms_row_number(row, ms_row_is_cpu_tensor(row) ? "total" : "used", &number)
                           ? number + FIRST_FIGURE
                           : NO_FIGURE;
}

void ms_dump_follow_usage(ms_dump_usage *usage, const ms_import_event *note, bool is_free,
                          uint64_t workspace_bytes, bool began_late)
{
    usage->sum_bytes += is_free ? 0 - note->size_bytes : note->size_bytes;
    usage->is_unsized |= note->used_bytes == UNSIZED;
    if (note->used_bytes < FIRST_FIGURE || usage->lacks_rows)
        return;
    uint64_t unseen_bytes = note->used_bytes - FIRST_FIGURE - usage->sum_bytes;
    if (usage->is_unsized || (!usage->has_level && began_late))
        usage->unseen_bytes = unseen_bytes == workspace_bytes ? 0 : unseen_bytes;
    usage->has_level = true;
    usage->is_unsized = false;
    usage->has_other_thread =
        (usage->doubtful_rows && usage->has_other_thread) || note->tid != usage->tid;
    usage->tid = note->tid;
    uint64_t difference = unseen_bytes - usage->unseen_bytes;
    if (!difference || difference == workspace_bytes) {
        usage->lacks_rows = usage->doubtful_rows && !usage->has_other_thread;
        usage->doubtful_rows = 0;
        return;
    }
    if (!usage->doubtful_rows++) {
        usage->row_id = note->order;
        usage->difference_bytes = MS_MIN(difference, 0 - difference);
        usage->has_other_thread = false;
    }
    usage->lacks_rows = usage->doubtful_rows > MAX_REORDERED_ROWS;
}
