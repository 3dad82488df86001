/*
 * Limits on names and stacks, which no fold removes from a trace.
 *
 * Branching recursion, generated code and numbered labels bring new ones without end, and would
 * fill the cap. So each group has a budget. Once it is spent, new stacks are shortened and new
 * names are replaced, the trace gets a notice, and recording goes on. All of it needs the lock.
 */
#ifndef MS_RECORDER_CORE_NAME_LIMITS_H
#define MS_RECORDER_CORE_NAME_LIMITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** Separate, so that a flood in one group leaves the others exact. */
typedef enum {
    MS_NAMES_UNLIMITED,
    MS_NAMES_STACKS,
    MS_NAMES_SHORT_STACKS, /* with one frame for each function */
    MS_NAMES_SOURCE_FILES,
    MS_NAMES_GENERATED_CODE,
    /* Once either of those two is spent, for code whose file is on the disk: */
    MS_NAMES_OLD_FILES, /* written before the recording, so the job cannot add to them */
    MS_NAMES_NEW_FILES,
    MS_NAMES_MARKS,
    /* The recorder's memory keeps these, and so later traces of the process have them too: */
    MS_NAMES_LABELS, /* with modules and snapshots */
    MS_NAMES_OPERATORS,
    MS_NAMES_SHAPES,
    MS_NAME_GROUPS,
} ms_name_group;

typedef struct {
    ms_name_group group; /* of what is being defined; ms_unlock resets it */
    uint64_t bytes[MS_NAME_GROUPS];
    bool is_reported[MS_NAME_GROUPS];
} ms_name_budgets;

/** Count the definitions that follow, up to ms_unlock, towards `group`. */
void ms_count_names_as(ms_name_group group);
/** The same for the names of Python code, whose group depends on its file. May change errno. */
void ms_count_names_of_code(const char *file);
/** True if the current group may have no more. The first time, this defines a notice. */
bool ms_names_are_spent(void);
/** For a trace that starts while no other is open. */
void ms_renew_name_budgets(void);

#endif
