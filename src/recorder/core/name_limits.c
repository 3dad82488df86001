#include "recorder/core/name_limits.h"

#include <string.h>
#include <sys/stat.h>

#define MIB (UINT64_C(1) << 20)
#define TOO_MANY_FILES                                                                             \
    "the job has too many source files, so later ones are not named; raise --max-size"

/* The fixed limits bound the recorder's memory, or a reader's, under a large cap. */
static const struct {
    uint64_t most_bytes;
    const char *notice;
} groups[MS_BUDGET_GROUPS] = {
    [MS_NAMES_STACKS] = {64 * MIB, "the job has too many distinct stacks, so later ones show each "
                                   "function once; sites and totals are exact"},
    [MS_NAMES_SHORT_STACKS] = {8 * MIB, "the job has too many distinct stacks, so later ones show "
                                        "each file once; sites and totals are exact"},
    [MS_NAMES_SOURCE_FILES] = {UINT64_MAX, TOO_MANY_FILES},
    [MS_NAMES_GENERATED_CODE] = {UINT64_MAX, "the job generates too much code, so later code is "
                                             "not named; raise --max-size"},
    [MS_NAMES_OLD_FILES] = {UINT64_MAX, TOO_MANY_FILES},
    [MS_NAMES_NEW_FILES] = {UINT64_MAX, TOO_MANY_FILES},
    [MS_NAMES_MARKS] = {UINT64_MAX, "the job has too many distinct marks or kernels, so later ones "
                                    "are not named; raise --max-size"},
    [MS_NAMES_LABELS] = {8 * MIB, "the job has too many distinct labels, modules or snapshots, so "
                                  "later ones are not named"},
    [MS_NAMES_OPERATORS] = {8 * MIB,
                            "the job has too many distinct operators, so later ones are not named"},
    [MS_NAMES_SHAPES] = {8 * MIB,
                         "the job has too many distinct tensor shapes, so later ones are left out"},
};

void ms_count_names_as(ms_budget_group group)
{
    ms_self->names.group = group;
}

/* A trace with no cap is never folded, and so its names are the least of it. */
static uint64_t smallest_cap(void)
{
    uint64_t cap_bytes = MS_NO_MAX_BYTES;
    for (const ms_file *file = ms_self->files; file < ms_self->files + MS_TRACE_SLOTS; file++) {
        if (file->state == MS_FILE_OPEN && file->max_bytes >= MS_NO_MAX_BYTES)
            return MS_NO_MAX_BYTES;
        if (file->state != MS_FILE_UNOPENED && file->max_bytes)
            cap_bytes =
                MS_MIN(cap_bytes, file->state == MS_FILE_OPEN ? file->cap_bytes : file->max_bytes);
    }
    return cap_bytes;
}

/* All groups share a quarter of the cap. Beyond that, each is still sure of a thirty-second. */
static bool is_over_budget(const ms_name_budgets *names)
{
    uint64_t cap_bytes = smallest_cap(), own_bytes = names->bytes[names->group], all_bytes = 0;
    for (ms_budget_group group = 0; group < MS_BUDGET_GROUPS; group++)
        all_bytes += names->bytes[group];
    return cap_bytes < MS_NO_MAX_BYTES &&
           (own_bytes > groups[names->group].most_bytes ||
            (all_bytes > cap_bytes / 4 && own_bytes > cap_bytes / 32));
}

/* Generated code can have any file name. The disk is asked only once a budget is spent. */
void ms_count_names_of_code(const char *file)
{
    static uint64_t first_call_ns;
    if (!first_call_ns)
        first_call_ns = ms_clock_ns(CLOCK_REALTIME);
    ms_count_names_as(*file == '/' ? MS_NAMES_SOURCE_FILES : MS_NAMES_GENERATED_CODE);
    struct stat status;
    if (*file == '<' || !is_over_budget(&ms_self->names) || stat(file, &status) != 0)
        return;
    uint64_t written_ns =
        (uint64_t)status.st_mtim.tv_sec * 1000000000U + (uint64_t)status.st_mtim.tv_nsec;
    ms_count_names_as(written_ns < first_call_ns ? MS_NAMES_OLD_FILES : MS_NAMES_NEW_FILES);
}

const char *ms_spent_budget_notice(void)
{
    const ms_name_budgets *names = &ms_self->names;
    return names->group != MS_NAMES_UNLIMITED && is_over_budget(names) ? groups[names->group].notice
                                                                       : NULL;
}

void ms_renew_name_budgets(void)
{
    memset(ms_self->names.bytes, 0, MS_NAMES_LABELS * sizeof *ms_self->names.bytes);
    memset(ms_self->names.is_reported, 0, sizeof ms_self->names.is_reported);
}
