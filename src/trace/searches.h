/*
 * What searches inside a job have found: a path to every storage and sample. They lie in a file
 * beside the process's trace, which docs/reference/trace-format.md specifies.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/vector.h"

#include <limits.h>
#include <stdint.h>

/** The launcher sets this to 1 for --holders, and to 0 for --no-holders. */
#define MS_HOLDERS_VARIABLE "MEMSCOPE_HOLDERS"

/** When a job searches without being asked, from the fewest searches to the most. */
typedef enum { MS_HOLDERS_NEVER, MS_HOLDERS_IF_GROWING, MS_HOLDERS_THROUGHOUT } ms_holders_mode;

enum { MS_LINK_MAX_BYTES = 600, MS_SEARCHES_MAX_BYTES = 128 << 20 };

typedef enum {
    MS_LINK_PLAIN,
    MS_LINK_AUTOGRAD,
    MS_LINK_TRACEBACK,
    MS_LINK_CACHE,       /* of functools */
    MS_LINK_HOOKS,       /* a table of a module's or a tensor's hooks */
    MS_LINK_SCOPE,       /* a root: a module, a frame or a thread */
    MS_LINK_LOOSE,       /* a root: an object that only native code holds */
    MS_LINK_CYCLE,       /* a root: "<Type>", then the way round */
    MS_LINK_GRAPH_CYCLE, /* the same, and the way leads through autograd */
    MS_LINK_ROLES,
} ms_link_role;

/** How many items a container takes at most, and how many it has. Zero if it has no limit. */
typedef struct {
    uint64_t limit, held;
} ms_bound;

/** One piece of a path, such as ".history" or "[3]". Links are numbered from 1. */
typedef struct {
    const char *text;
    uint32_t parent; /* an earlier link; 0 for a root */
    ms_link_role role;
    ms_bound bound;         /* of the object that it leads to */
    const char *class_name; /* of that object, where a path may start at it; or NULL */
    uint32_t same_as;       /* if it is a further way to the object of an earlier link: that link */
    bool is_internal;       /* a library's private affair, which its users would not write */
    /* once read: the first link that is the same as this, and from it the next */
    uint32_t next_alias;
} ms_link;

typedef struct {
    uint64_t address;
    uint64_t used_bytes; /* how much of it the tensors that were found cover; 0 if not known */
    uint32_t link;
    bool has_graph;
    bool is_sample;       /* known only inside the job */
    uint64_t array_bytes; /* of a large NumPy array that is no sample, being older than the trace */
} ms_held_storage;

enum {
    MS_SEARCH_WHOLE = 1,       /* no limit cut it short */
    MS_SEARCH_LAST = 2,        /* the job's code, or the window, had ended: locals were gone */
    MS_SEARCH_ALL_TENSORS = 4, /* it came to all that any tensor in Python leads to */
};

typedef struct {
    uint64_t time_ns, flags;
    uint64_t count, paused_ns; /* of the process's searches so far, this one included */
    /* of the host's memory, under the process's tightest limit; 0 if unknown */
    uint64_t spare_bytes;
    MS_VECTOR(ms_link) links;
    MS_VECTOR(ms_held_storage) storages; /* by address, once they have been read */
} ms_search;

static inline const ms_link *ms_link_at(const ms_search *search, uint32_t number)
{
    return &search->links.items[number - 1];
}

/** A root that stands for holders which the search had no time to find. */
static inline bool ms_is_unknown_holder(const ms_link *link)
{
    return link->role == MS_LINK_LOOSE && link->is_internal;
}

/** Zeroed, it is empty. */
typedef struct {
    MS_VECTOR(ms_search) all; /* in order of time */
    ms_arena texts;
} ms_searches;

/** False if the name would be too long. */
bool ms_searches_path(const char *trace_path, char path[PATH_MAX]);
/** Add a search to the file. Older ones are dropped once they take much more room than it. */
bool ms_searches_append(const char *trace_path, const ms_search *search);
/** Take in the searches up to the first that is damaged. False if memory runs out. */
MS_MUST_USE bool ms_searches_parse(ms_searches *searches, const uint8_t *bytes, size_t count);
/** The same for a trace's file, which need not exist. Clear `searches` whatever the result. */
MS_MUST_USE ms_status ms_searches_read(ms_searches *searches, const char *trace_path,
                                       ms_error *err);
void ms_searches_clear(ms_searches *searches);
