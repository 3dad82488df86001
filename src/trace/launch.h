/* A Slurm step or torchrun launch, whose tasks each start a recording and share one run. */
#pragma once

#include <stdbool.h>

/** Both texts are fit for a file name. */
typedef struct {
    char name[64]; /* the same in all its tasks; empty outside such a launch */
    char task[64];
    bool is_first_task;
} ms_launch;

ms_launch ms_find_launch(void);
