/*
 * Finding that a dump lacks rows, by `used`: the pool's live bytes after each MALLOC or FREE.
 *
 * msMemScope writes a block's rows when it is freed, and those of live blocks at exit. So a killed
 * job's dump lacks exactly the blocks that leak, and only `used` still shows them. Gaps in the IDs
 * prove nothing, since whole dumps have them too.
 */
#pragma once

#include "import/sorter.h"
#include "msmemscope/read/rows.h"

/** The state for one pool. Start with it zeroed. */
typedef struct {
    uint64_t sum_bytes;    /* of the rows so far; it may wrap */
    uint64_t unseen_bytes; /* `used` minus that sum, while the two agree */
    bool has_level;        /* `unseen_bytes` is known */
    bool is_unsized;       /* a row did not tell its size, so the next `used` starts afresh */
    /* Since `used` and the sum began to disagree. */
    uint32_t doubtful_rows, tid;
    bool has_other_thread;
    /* The row where they began to disagree, and by how much. */
    uint64_t row_id, difference_bytes;
    bool lacks_rows;
} ms_dump_usage;

/** Fill a MALLOC's or FREE's `used_bytes`, and a FREE's `size_bytes`. */
void ms_dump_read_usage(const ms_dump_row *row, ms_import_event *event);
/**
 * Add such an event, in order of time. Some releases count workspaces, whose rows sum up to
 * `workspace_bytes`, in the tensors' `used`. `began_late` allows blocks older than the first row.
 */
void ms_dump_follow_usage(ms_dump_usage *usage, const ms_import_event *event, bool is_free,
                          uint64_t workspace_bytes, bool began_late);

static inline bool ms_dump_lacks_rows(const ms_dump_usage *usage)
{
    return usage->lacks_rows || usage->doubtful_rows;
}
