/* A whole run as it stands now: a row for each process and pool, kept up as the job goes on. */
#ifndef MS_ANALYSIS_LIVE_LIVE_RUN_H
#define MS_ANALYSIS_LIVE_LIVE_RUN_H

#include "analysis/live/live_usage.h"

typedef struct {
    const ms_follower *follower;
    const ms_pool *pool;
    const ms_gauge *gauge;
    int64_t bytes_per_step; /* as ms_meter_growth gives it */
} ms_board_row;

typedef struct {
    ms_run *run;                  /* the caller's, from ms_run_find, with a selection */
    MS_VECTOR(ms_board_row) rows; /* by rank, workers after their main process */
    size_t running;               /* processes */
    bool caught_up;
    MS_VECTOR(struct ms_seat *) seats;
    ms_map seated;
} ms_board;

/** Take in new processes and about `max_events` new events. Rows last until the next call. */
MS_MUST_USE ms_status ms_board_update(ms_board *board, uint64_t max_events, ms_error *err);
void ms_board_clear(ms_board *board);

typedef struct {
    ms_place place;
    uint64_t live_bytes, blocks, settled_bytes;
    int64_t bytes_per_step;
} ms_board_line;

/** The row's `most` largest lines, now or when the last step ended. Returns how many there are. */
size_t ms_board_lines(const ms_board_row *row, ms_board_line *lines, size_t most);

#endif
