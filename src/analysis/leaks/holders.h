/* What keeps a line's growing blocks alive. docs/commands/holders.md has the rules. */
#pragma once

#include "analysis/leaks/types.h"

/** One line of one process, whose blocks accumulate. */
typedef struct {
    const ms_pool *pool; /* one of the process's totals */
    ms_place place;
    uint64_t until_step;  /* what was freed before this step finished is no part of the growth */
    uint64_t inside_step; /* if not 0: it grew within this step */
    bool replaced;        /* one block keeps being replaced by a larger one */
    const ms_holder **answer;
} ms_holder_question;

/**
 * Answer each question from the holder searches that the process made, or with NULL if they do not
 * show the holder. This takes one replay if there are searches. If several questions are about one
 * line, all get the answer to the last. The answers last as long as the run.
 */
MS_MUST_USE ms_status ms_find_holders(ms_run *run, const ms_process *process,
                                      const ms_holder_question *questions, size_t count,
                                      ms_search_cost *cost, ms_error *err);
