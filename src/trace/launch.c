#include "trace/launch.h"

#include "base/crc32c.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long number(const char *name)
{
    return strtol(ms_variable(name), NULL, 10);
}

static uint32_t hash_text(uint32_t hash, const char *text)
{
    return ms_crc32c(hash, text, strlen(text));
}

/* Run ids repeat ("none" is the default). On one node, the agent's own folder tells them apart. */
static uint32_t hash_torchrun(void)
{
    uint32_t hash = hash_text(0, ms_variable("TORCHELASTIC_RUN_ID"));
    const char *log = ms_variable("TORCHELASTIC_ERROR_FILE"), *attempt = strstr(log, "/attempt_");
    if (attempt && number("LOCAL_WORLD_SIZE") == number("WORLD_SIZE"))
        return ms_crc32c(hash, log, (size_t)(attempt - log));
    return hash_text(hash_text(hash, ms_variable("MASTER_ADDR")), ms_variable("MASTER_PORT"));
}

ms_launch ms_find_launch(void)
{
    ms_launch launch = {.is_first_task = true};
    if (*ms_variable("TORCHELASTIC_RUN_ID") && *ms_variable("RANK")) {
        snprintf(launch.name, sizeof launch.name, "torchrun-%08" PRIx32, hash_torchrun());
        snprintf(launch.task, sizeof launch.task, "%ld.%ld", number("RANK"),
                 number("TORCHELASTIC_RESTART_COUNT"));
        launch.is_first_task = number("RANK") == 0;
    } else if (*ms_variable("SLURM_JOB_ID") && *ms_variable("SLURM_STEP_ID")) {
        snprintf(launch.name, sizeof launch.name, "slurm-%ld.%ld", number("SLURM_JOB_ID"),
                 number("SLURM_STEP_ID"));
        snprintf(launch.task, sizeof launch.task, "%ld", number("SLURM_PROCID"));
        launch.is_first_task = number("SLURM_PROCID") == 0;
    }
    return launch;
}
