/* The launcher's part in having torch_npu report its tensors. See docs/topics/ascend.md. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/**
 * The library beside `recorder` that has to be in LD_PRELOAD. False if it is missing, or its path
 * is one that LD_PRELOAD cannot hold; the recorder then says so in a job that uses an NPU.
 */
bool ms_find_ascend_marker(const char *recorder, char path[PATH_MAX]);

typedef struct {
    const char *cann; /* its folder, or NULL if none was found */
    bool has_driver;
    /** Why NPU tensors would not be recorded, and what to do; NULL if they would be. */
    const char *obstacle;
} ms_ascend_setup;

/** What `memscope run` would meet in this environment. It loads nothing, and the texts need no
 * freeing. */
ms_ascend_setup ms_examine_ascend(const char *recorder);
