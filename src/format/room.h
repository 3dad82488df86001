/*
 * How much of its disk a run may take, so that the job keeps room for its own files.
 *
 * Nobody knows how large the job's next checkpoint will be, so the reserve is a proportion: seven
 * eighths of the room that would be free without the run. It follows the disk as the job fills it.
 * Only when ended workers have used up the eighth do running processes get a little beyond it.
 * Each writer works its share out from the run's folder, so ranks need no lock and no messages.
 *
 * Raw system calls only, and little stack: the recorder calls these inside its hooks.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum { MS_RUN_FRACTION = 8 };

typedef struct {
    uint64_t bytes, files; /* huge where the file system does not say */
} ms_free_room;

/** The room that a file being written must leave free. Zeroed, it asks for none. */
typedef struct {
    uint64_t bytes;
    unsigned writes;
} ms_reserve;

/** For a file in `folder` that may take one part in `parts` of the room that is free now. */
ms_reserve ms_reserve_in(const char *folder, unsigned parts);
/** Call it before each row or line. It asks the disk only now and then. */
bool ms_reserve_is_intact(ms_reserve *reserve, const char *folder);

/** One writer's view of its run. Zeroed, it has not looked yet. */
typedef struct {
    ms_free_room free;       /* when the folder was last listed */
    uint64_t run_bytes;      /* then: traces, searches for holders and watched tensors' contents */
    uint64_t own_bytes;      /* then: this trace's files */
    uint64_t files;          /* then: all of the run's */
    uint64_t written_bytes;  /* then: the caller's own count */
    uint64_t allowed_bytes;  /* for the whole run */
    uint64_t earlier_traces; /* at the first listing */
    bool has_listed, has_counted_traces;
    bool is_short_of_files; /* the run has as many files as the disk has inodes left */
    char path[PATH_MAX];
    _Alignas(8) char entries[4096];
} ms_room;

/**
 * Ask the disk again. The folder is listed only if enough has changed, or `written_bytes`, which
 * counts all that the caller has ever written, has risen enough. `max_bytes` is the trace's cap.
 */
void ms_room_update(ms_room *room, const char *trace, uint64_t max_bytes, uint64_t written_bytes);
/** What the trace may take now: `max_bytes`, or less if the run's allowance calls for that. */
uint64_t ms_room_for_trace(const ms_room *room, uint64_t max_bytes);
/** Update, and say whether a file beside the trace may take `bytes` more. Such files are refused
 * once the run has used half of its allowance, since the traces matter more. */
bool ms_room_for_extra(ms_room *room, const char *trace, uint64_t written_bytes, uint64_t bytes);
