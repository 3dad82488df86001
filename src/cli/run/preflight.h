/* What may go wrong with a recording, and can be seen before the job starts. */
#pragma once

#define MS_LOCAL_DISK_ADVICE "pass -o with a folder on a local disk"

/** What is wrong with a folder's file system, as the rest of a sentence about it; or NULL. */
const char *ms_disk_warning(const char *folder);
/** A line on standard error for each. */
void ms_print_preflight_notes(const char *program, const char *folder);
