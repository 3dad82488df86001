/* Two processes' operators, side by side. */
#pragma once

#include "model/run.h"

typedef struct {
    ms_run *run;
    const ms_process *process;
} ms_side;

typedef struct {
    const char *name;
    const ms_frame *site; /* in the other run, unless only the base has it */
    int64_t net_bytes[2]; /* in the base and in the other; 0 where it is missing */
    bool present[2];
    uint32_t index; /* in the alignment */
    uint64_t step;
    int64_t rank;
} ms_operator_row;

typedef MS_VECTOR(ms_operator_row) ms_operator_rows;

/** Append the rows in their order. Memory grows with the operators: 100 bytes for each. */
MS_MUST_USE ms_status ms_align_operators(const ms_side sides[2], ms_operator_rows *rows,
                                         bool *is_shortest, ms_error *err);
/** Whether both have operators, or else both have kernel launches, which then stand in for them. */
bool ms_can_align(const ms_side sides[2]);
