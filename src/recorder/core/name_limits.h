/*
 * Limits on names and stacks, which no fold removes from a trace.
 *
 * Branching recursion, generated code and numbered labels bring new ones without end, and would
 * fill the cap. So each group has a budget. Once it is spent, new stacks are shortened and new
 * names are replaced, the trace gets a notice, and recording goes on. All of it needs the lock.
 */
#pragma once

#include "recorder/core/state.h"

/** Count the definitions that follow, up to ms_unlock, towards `group`. */
void ms_count_names_as(ms_budget_group group);
/** The same for the names of Python code, whose group depends on its file. May change errno. */
void ms_count_names_of_code(const char *file);
/** NULL while the current group has budget left; else the notice that says what is left out. */
const char *ms_spent_budget_notice(void);
/** For a trace that starts while no other is open. */
void ms_renew_name_budgets(void);
