/* What keeps a line's growing blocks alive. docs/holders.md has the rules. */
#ifndef MS_ANALYSIS_LEAKS_HOLDERS_H
#define MS_ANALYSIS_LEAKS_HOLDERS_H

#include "model/run.h"

typedef enum {
    MS_HOLDER_REFERENCE,
    MS_HOLDER_AUTOGRAD, /* the path goes on through the graph */
    MS_HOLDER_CYCLE,    /* unreachable: the path starts at a type and goes round */
    MS_HOLDER_NATIVE,   /* nothing in Python holds it */
} ms_holder_kind;

typedef struct {
    ms_holder_kind kind;
    const char *path;   /* to one of the blocks; it has the user's text in it */
    const char *advice; /* NULL unless the path shows a known mistake */
    uint64_t bytes;     /* of the line's blocks, held this way when the job was searched */
    uint64_t step;      /* how many steps had finished by then */
} ms_holder;

/** One line of one process, whose blocks pile up. */
typedef struct {
    const ms_pool *pool; /* one of the process's totals */
    ms_place place;
    uint64_t until_step;  /* what was freed before this step finished is no part of the growth */
    uint64_t inside_step; /* if not 0: it grew within this step */
    bool replaced;        /* one block keeps giving way to a larger one */
    const ms_holder **answer;
} ms_holder_question;

/** What the searches of a process have cost it. */
typedef struct {
    uint64_t count, paused_ns;
} ms_search_cost;

/**
 * Answer each question from the searches that the process has made, with NULL where they do not
 * tell. If it has made any, this takes one replay. Of several questions about a line, the last
 * decides. The answers last as long as the run.
 */
MS_MUST_USE ms_status ms_find_holders(ms_run *run, const ms_process *process,
                                      const ms_holder_question *questions, size_t count,
                                      ms_search_cost *cost, ms_error *err);

#endif
