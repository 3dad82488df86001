#include "analysis/live/live_run.h"

#include "trace/folder.h"

#include <stdlib.h>

enum { MIN_EVENTS_EACH = 4096 };

typedef struct ms_seat {
    ms_follower follower;
    ms_gauges gauges;
    bool finished; /* it had exited before it was last read to its end */
} seat;

static ms_status add_seat(ms_board *board, const char *path, const ms_trace *imported,
                          ms_error *err)
{
    ms_store *store = &board->run->store;
    if (!(path = ms_store_bytes(store, path, strlen(path))))
        return ms_out_of_memory(err);
    if (!imported && ms_map_get(&board->seated, (uintptr_t)path))
        return MS_OK;
    seat *added = calloc(1, sizeof *added);
    if (!added || !MS_PUSH(board->seats, added)) {
        free(added);
        return ms_out_of_memory(err);
    }
    added->follower = (ms_follower){.path = path,
                                    .imported = imported,
                                    .store = store,
                                    .observer = &ms_gauge_observer,
                                    .self = &added->gauges};
    return ms_map_put(&board->seated, (uintptr_t)path, 1) ? MS_OK : ms_out_of_memory(err);
}

static ms_status add_seats(ms_board *board, ms_error *err)
{
    const ms_run *run = board->run;
    for (size_t i = board->seats.count; i < run->all.count; i++) {
        const ms_trace *trace = &run->all.items[i].trace;
        MS_TRY(add_seat(board, trace->path, trace->source ? trace : NULL, err));
    }
    ms_arena arena = {0};
    ms_paths paths = {0};
    ms_status status = MS_OK;
    if (ms_folder_list(run->path, &arena, &paths, &(ms_error){0}) == MS_OK) /* else it is a file */
        for (size_t i = 0; status == MS_OK && i < paths.count; i++)
            status = add_seat(board, paths.items[i], NULL, err);
    free((void *)paths.items);
    ms_arena_clear(&arena);
    return status;
}

static ms_status add_rows(ms_board *board, const seat *from, ms_error *err)
{
    const ms_process *process = &from->follower.process;
    if (!ms_run_shows_process(board->run, process))
        return MS_OK;
    for (size_t i = 0; i < from->gauges.pools.count; i++) {
        const ms_gauge *gauge = &from->gauges.pools.items[i];
        ms_board_row row = {&from->follower, &process->totals.pools[i], gauge,
                            ms_meter_growth(&gauge->whole, &from->gauges, process->totals.steps)};
        if (ms_run_shows_pool(board->run, row.pool) && !MS_PUSH(board->rows, row))
            return ms_out_of_memory(err);
    }
    return MS_OK;
}

static int by_rank(const void *left, const void *right)
{
    const ms_board_row *x = left, *y = right;
    const ms_process *a = &x->follower->process, *b = &y->follower->process;
    if (a->rank != b->rank)
        return MS_ORDER((uint64_t)a->rank, (uint64_t)b->rank);
    if (a->is_worker != b->is_worker)
        return MS_ORDER(a->is_worker, b->is_worker);
    if (a != b)
        return a->pid != b->pid ? MS_ORDER(a->pid, b->pid) : strcmp(a->trace.path, b->trace.path);
    bool first_is_cpu = x->pool == a->totals.pools, second_is_cpu = y->pool == a->totals.pools;
    return first_is_cpu != second_is_cpu ? MS_ORDER(first_is_cpu, second_is_cpu)
                                         : MS_ORDER(x->pool, y->pool);
}

ms_status ms_board_update(ms_board *board, uint64_t max_events, ms_error *err)
{
    board->rows.count = board->running = 0;
    board->caught_up = true;
    MS_TRY(add_seats(board, err));
    for (size_t i = 0; i < board->seats.count; i++) {
        seat *at = board->seats.items[i];
        ms_follower *follower = &at->follower;
        bool is_last_look = follower->replay && follower->process.ended != MS_ENDED_RUNNING;
        if (!at->finished)
            MS_TRY(ms_follow(
                follower, MS_MAX(max_events / board->seats.count, (uint64_t)MIN_EVENTS_EACH), err));
        bool read_all = is_last_look && follower->caught_up && follower->until_ns == UINT64_MAX;
        at->finished = read_all && follower->process.ended == MS_ENDED_EXIT;
        board->running += follower->process.ended == MS_ENDED_RUNNING;
        board->caught_up &=
            follower->process.ended == MS_ENDED_RUNNING ? follower->caught_up : read_all;
        MS_TRY(add_rows(board, at, err));
    }
    MS_SORT(board->rows, by_rank);
    return MS_OK;
}

void ms_board_clear(ms_board *board)
{
    for (size_t i = 0; i < board->seats.count; i++) {
        ms_follower_clear(&board->seats.items[i]->follower);
        ms_gauges_clear(&board->seats.items[i]->gauges);
        free(board->seats.items[i]);
    }
    free((void *)board->seats.items);
    free(board->rows.items);
    ms_map_clear(&board->seated);
}

static uint64_t weight_of(const ms_board_line *line)
{
    return MS_MAX(line->live_bytes, line->settled_bytes);
}

size_t ms_board_lines(const ms_board_row *row, ms_board_line *lines, size_t most)
{
    const ms_replay *replay = row->follower->replay;
    size_t count = 0;
    for (size_t i = 0; i < row->gauge->lines.count; i++) {
        const ms_meter *meter = &row->gauge->lines.items[i];
        ms_board_line line = {replay->names.places.items[i], meter->bytes, meter->blocks,
                              ms_meter_settled(meter, replay->now.steps),
                              ms_meter_growth(meter, row->follower->self, replay->now.steps)};
        if (!weight_of(&line))
            continue;
        size_t at = count;
        count += count < most;
        for (; at > 0 && weight_of(&lines[at - 1]) < weight_of(&line); at--)
            if (at < most)
                lines[at] = lines[at - 1];
        if (at < most)
            lines[at] = line;
    }
    return count;
}
