/*
 * The tensors that this process watches, and reading them. A forked child starts with none.
 *
 * All but the first two functions are called between ms_watches_enter and ms_watches_leave.
 */
#pragma once

#include "recorder/watch/contents.h"
#include "recorder/watch/region.h"

enum { MS_MAX_CLAIMS = 8, MS_CALL_COUNT_BITS = 13 };

/** An operator in flight that was given a watched tensor's memory. */
typedef struct {
    const ms_op_level *level; /* NULL where there is none */
    bool writes, may_write;
} ms_claim;

typedef struct {
    ms_region region;
    const char *tensor; /* only ever compared: it may be gone */
    uint32_t traces;    /* 0 once it has ended; the slot is free when its storage is released too */
    uint32_t name, definition;
    uint64_t checks_left;
    uint32_t quick; /* CRC-32C of what it held last */
    bool was_read, was_absent, full_contents, by_spec, is_numbered;
    ms_claim claims[MS_MAX_CLAIMS];
} ms_watch_slot;

typedef struct ms_watch_table {
    pthread_mutex_t lock;     /* taken before the process's */
    _Atomic uint64_t devices; /* see ms_device_bit */
    uint32_t count;           /* of slots that may be in use */
    uint32_t numbered;        /* how many watches have had no name */
    uint32_t open_specs;      /* a bit for each trace that is between its two operators */
    bool has_ended_slots;
    struct {
        uint32_t op;
        uint64_t count;
    } calls[1 << MS_CALL_COUNT_BITS];
    ms_contents contents;
    ms_region_buffers buffers;
    ms_watch_slot slots[MS_MAX_WATCHES];
} ms_watch_table;

typedef struct {
    ms_watch_table *table;
    ms_thread *self;
    uint64_t ready; /* the devices that may be read */
    const char *notice;
    int saved_errno;
} ms_watch_visit;

/** Wait for the watched devices and `more_devices`, lock the table, ms_enter. False on failure. */
bool ms_watches_enter(ms_watch_visit *visit, uint64_t more_devices);
void ms_watches_leave(ms_watch_visit *visit);

/** `tensor` is NULL for a bare address; `op` made it as its `output`, or is 0. NULL when full. */
ms_watch_slot *ms_watches_add(ms_watch_visit *visit, const ms_watch_slot *wanted,
                              const char *tensor, uint32_t op, uint32_t output);
/** Move the watch to another storage with the same dtype and size. False if the table is full. */
bool ms_watches_move(ms_watch_visit *visit, ms_watch_slot *slot, const ms_region *region);
void ms_watches_end(ms_watch_visit *visit, ms_watch_slot *slot, ms_watch_ending ending);
/** Record its contents if they have changed, with these MS_CONTENT_ flags; or its free. */
void ms_watches_read(ms_watch_visit *visit, ms_watch_slot *slot, unsigned flags);
