/* One process's definitions, resolved: what the ids in its events stand for. */
#pragma once

#include "model/paths.h"
#include "model/steps.h"
#include "model/store.h"
#include "trace/reader.h"

typedef struct {
    const char *path; /* in named_modules(); "" for the root itself */
    const char *root; /* the class of the root */
    const char *type; /* its own class; "" if that was not recorded */
} ms_module;

typedef struct {
    const char *name, *overload;
} ms_operator;

/** A tensor as an operator saw it. */
typedef struct {
    const char *dtype; /* NULL for one that we do not know */
    size_t item_bytes; /* 0 for such a one */
    size_t dimensions; /* at most MS_VIEW_MAX_DIMENSIONS: later ones are left out */
    uint64_t sizes[MS_VIEW_MAX_DIMENSIONS];
} ms_tensor_shape;

typedef struct {
    const char *path, *build_id;
    uint64_t address;      /* of a frame in it */
    const ms_frame *named; /* by the tool that it was imported from, or NULL */
} ms_native;

typedef struct {
    const char *device, *layer;
    bool is_hidden;
} ms_pool_name;

typedef struct {
    const char *name, *device;
    const ms_tensor_shape *view; /* NULL if damage has lost it */
    uint64_t size_bytes;
    ms_operator op;  /* that made it, for --watch; else its name is NULL */
    uint64_t output; /* of `op` */
} ms_watched;

/** A row for each id. An id that damage has lost, or that is of another kind, has zeros. */
typedef struct {
    ms_definition kind;
    const char *text;              /* of a text, with any secret masked */
    const char *exact_text;        /* as it was recorded, for the names of files and functions */
    const ms_frame *frame;         /* of a frame, or a stack's innermost Python one */
    uint32_t caller;               /* of a stack */
    uint32_t place;                /* of a stack: an index into `places` */
    const ms_frame *user, *origin; /* of a stack: the innermost of each kind, if any */
    uint32_t depth;                /* of a stack: all its frames; 0 if damage has lost any */
    uint32_t fingerprint;          /* of a frame: of its line's text, or 0 */
    bool in_graph;                 /* of a stack: it runs through code from torch.compile or fx */
    bool holds_weights, holds_gradients; /* of labels: they are those of DDP's or FSDP's buffers */
    ms_module module;
    ms_operator op;
    const ms_labels *labels;
    const ms_tensor_shape *view;
    const ms_watched *watched;
    const ms_native *native; /* of an object, a native frame, or a stack's innermost */
} ms_name;

typedef struct {
    MS_VECTOR(ms_name) rows;
    MS_VECTOR(ms_place) places; /* the first is "no stack" */
    MS_VECTOR(const char *) folders;
    MS_VECTOR(ms_pool_name) pools; /* by number; one that damage has lost has NULLs */
    MS_VECTOR(ms_step_loop) loops; /* by number */
    MS_VECTOR(const char *) notices;
    const char *omission;      /* the first notice that tells of more than lost detail, or NULL */
    const char *torch_version; /* or NULL */
    int64_t rank;              /* -1 unless the job told us one */
    bool has_phases;           /* set before reading: the trace tells forward from backward */
    bool in_loader_worker, in_pool_worker; /* some stack runs through such a worker's loop */
} ms_names;

/** Add the reader's further definitions to `names`, zeroed at first; clear it whatever the result.
 * Texts and frames belong to `store`. */
MS_MUST_USE ms_status ms_names_read(ms_names *names, ms_reader *reader, ms_store *store,
                                    ms_error *err);
void ms_names_clear(ms_names *names);

static inline const ms_name *ms_name_of(const ms_names *names, uint64_t id)
{
    return &names->rows.items[id < names->rows.count ? id : 0];
}

static inline ms_place ms_place_of(const ms_names *names, uint32_t stack)
{
    return names->places.items[ms_name_of(names, stack)->place];
}

/** Of a whole stack, naming it if it is native. NULL if memory runs out. */
const ms_frame *ms_innermost_frame(const ms_name *stack, ms_store *store);

typedef struct {
    const ms_frame **frames; /* innermost first */
    size_t depth;
} ms_stack;

/** Spell a stack out, naming its native frames. It lasts as long as `store`. False if memory runs
 * out. */
MS_MUST_USE bool ms_stack_of(const ms_names *names, uint32_t id, ms_store *store, ms_stack *stack);

/** Whether the user's innermost frame was importing something. */
bool ms_is_import(const ms_names *names, uint32_t stack);
