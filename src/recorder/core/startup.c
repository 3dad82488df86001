#include "recorder/core/startup.h"

#include "format/ascend.h"
#include "recorder/core/schedule.h"
#include "recorder/output/folding.h"
#include "recorder/output/write.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For kernels before 4.14. Later ones also wipe the state in forks that run no handlers. */
static void forget_parent(void)
{
    if (ms_self->epoch)
        memset(ms_self, 0, sizeof *ms_self);
}

void ms_create_recorder(void)
{
    ms_process_state *process = ms_pages(sizeof *process);
    if (!process)
        return;
    madvise(process, sizeof *process, MS_WIPE_ON_FORK);
    ms_self = process;
    ms_config.first_pid = getpid();
    pthread_atfork(NULL, NULL, forget_parent);
    if (syscall(SYS_getcwd, ms_config.start_folder, PATH_MAX) < 0)
        ms_config.start_folder[0] = '\0';
    ms_find_fold_program();
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC, &tick);
    ms_config.coarse_clock = tick.tv_nsec > 1;
    ms_config.preloaded = strstr(ms_variable("LD_PRELOAD"), MS_RECORDER_LIBRARY) ||
                          strstr(ms_variable("LD_PRELOAD"), MS_TOOL_LIBRARY);
    const char *folder = getenv(MS_RUN_VARIABLE);
    if (folder && folder[0] == '/' && strlen(folder) < PATH_MAX) {
        memcpy(ms_config.folders[MS_SLOT_RUN], folder, strlen(folder) + 1);
        ms_config.active = 1 << MS_SLOT_RUN;
        ms_extras *extras = &ms_config.extras[MS_SLOT_RUN]; /* the launcher has checked these */
        extras->kinds = *ms_variable(MS_NATIVE_VARIABLE) ? 1U << MS_EXTRA_NATIVE : 0;
        extras->kinds |= (uint32_t)strtoul(ms_variable(MS_DETAILS_VARIABLE), NULL, 10) &
                         ~(uint32_t)MS_NAMED_EXTRAS;
        extras->no_heap = *ms_variable(MS_NO_HEAP_VARIABLE) != 0;
        ms_parse_events(ms_variable(MS_EVENTS_VARIABLE), extras);
        ms_parse_steps(ms_variable(MS_STEPS_VARIABLE), extras);
        ms_parse_watch(ms_variable(MS_WATCH_VARIABLE), &extras->watch);
        extras->max_bytes = strtoull(ms_variable(MS_MAX_SIZE_VARIABLE), NULL, 10);
        strncpy(extras->launch.text, ms_variable(MS_LAUNCH_VARIABLE),
                sizeof extras->launch.text - 1);
        ms_schedule_update_locked();
        ms_prepare_descriptors();
    }
}
