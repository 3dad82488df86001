/* The tensors that a process watches, and what each held when it was last read. */
#pragma once

#include "format/watch.h"
#include "model/blocks.h"
#include "model/names.h"

#include <limits.h>

typedef struct {
    uint64_t checksum, nans, infinities;
    unsigned flags; /* MS_CONTENT_ bits */
} ms_content;

typedef struct {
    const ms_watched *what; /* NULL in a slot that is not in use */
    uint64_t readings;      /* how many contents it has had; `now` is valid from 1 */
    bool is_new;            /* `now` was found by the current reading */
    bool has_ended;         /* the slot's last watch has ended, so later contents are ignored */
    ms_content now, before;
    uint64_t block; /* for a bare address: the id of the block around it, or 0 */
    uint32_t block_row;
} ms_watch;

/** By slot. Zeroed, it is empty. */
typedef MS_VECTOR(ms_watch) ms_watches;

typedef struct {
    ms_check_moment moment;
    uint64_t call;  /* its number among this operator's calls since watching began */
    ms_operator op; /* its name is NULL between operators */
    uint32_t stack, forward_stack;
} ms_reading;

/** NULL if that slot is not in use. */
ms_watch *ms_watch_in(ms_watches *watches, uint64_t slot);
void ms_watch_take_content(ms_watch *watch, const ms_event *event);
/** The recorder cannot tell when the memory at a bare address is freed, but the replay can. */
bool ms_watch_has_lost_block(const ms_watch *watch, const ms_blocks *blocks);
/** The file with the bytes of `content`. False if they were not kept. */
bool ms_contents_path(const ms_trace *trace, const ms_watched *what, ms_content content,
                      char path[PATH_MAX]);
