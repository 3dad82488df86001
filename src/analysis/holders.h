/* What keeps a line's growing blocks alive. docs/holders.md has the rules. */
#ifndef MS_ANALYSIS_HOLDERS_H
#define MS_ANALYSIS_HOLDERS_H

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

#endif
