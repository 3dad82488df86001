/*
 * Telling results that are collected from a leak. A line's blocks are a pile once they have added
 * up over several steps or calls. The pile is joined when the job makes a block of about its size,
 * as torch.cat or np.stack does, on a line that made no such block while the pile was building.
 */
#pragma once

#include "analysis/leaks/series.h"
#include "model/observer.h"

/** What a line has allocated in one beat. */
typedef struct {
    uint64_t beat, bytes;
} ms_made;

/** The state of one line. Zeroed, it is empty. A beat is a step or an outermost module call. */
typedef struct {
    uint64_t first_beat, first_step; /* of the blocks that it has now */
    bool is_listed;                  /* in ms_piles */
    bool is_pile;
    ms_level joined; /* its level when those were joined; zero if they have not been */
    uint32_t joined_by;
    bool spans_steps; /* the joined blocks come from more than one step */
    struct {
        ms_level level;
        uint32_t joined_by;
        uint64_t count;      /* of all that were joined and released */
        uint64_t last_steps; /* finished, when the latest was released */
        bool spans_steps;
    } released;        /* the largest */
    ms_made made[2];   /* in the latest beat in which it allocated, and in the one before */
    ms_made made_most; /* in any beat before the latest; and when it last made half as much */
} ms_pile;

/** What is needed of a line. The pointers stay valid throughout a replay. */
typedef struct {
    ms_pile *pile;
    const ms_level *level;
    const uint64_t *unseen_bytes; /* the most that one of its samples stands for, besides itself */
    size_t pool;
} ms_pile_line;

/** Zeroed, it is empty; free(lines.items) ends it. */
typedef struct {
    MS_VECTOR(ms_pile_line) lines; /* that are piles, and some that were */
    uint64_t latest_beat;          /* no pile has begun later */
} ms_piles;

/** Call before `block` is added to its line's level. False if memory runs out. */
MS_MUST_USE bool ms_piles_note_alloc(ms_piles *self, const ms_replay *replay,
                                     const ms_pile_line *row, const ms_block *block);
/** Call after a block has been taken from the level of a line that is a pile. */
void ms_piles_note_free(const ms_replay *replay, const ms_pile_line *row);
/** Put the line on the list if it is a pile. False if memory runs out. */
MS_MUST_USE bool ms_list_pile(ms_piles *self, const ms_pile_line *row);
