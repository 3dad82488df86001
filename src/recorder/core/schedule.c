#include "recorder/core/schedule.h"

/* By the best source of steps so far. */
static uint64_t current_step(ms_sink sink)
{
    ms_step_source source = MS_STEPS_EXPLICIT;
    while (source != MS_STEPS_NONE && !ms_self->steps[sink][source])
        source--;
    return ms_self->steps[sink][source] + 1;
}

void ms_schedule_update_locked(void)
{
    uint32_t wanted[MS_EXTRAS] = {0}, spec_sinks = 0, limited_sinks = 0;
    for (ms_sink sink = 0; sink < MS_SINKS; sink++) {
        uint32_t kinds = ms_config.active & 1U << sink
                             ? ms_extras_in_step(&ms_config.extras[sink], current_step(sink))
                             : 0;
        for (ms_extra extra = 0; extra < MS_EXTRAS; extra++)
            wanted[extra] |= (kinds >> extra & 1) << sink;
        spec_sinks |= *ms_config.extras[sink].watch.start.name ? 1U << sink : 0;
        limited_sinks |= ms_config.extras[sink].range_count ? 1U << sink : 0;
    }
    ms_config.limited_sinks = limited_sinks & ms_config.active;
    ms_config.spec_sinks = spec_sinks & ms_config.active;
    for (ms_extra extra = 0; extra < MS_EXTRAS; extra++)
        ms_config.wanted[extra] = wanted[extra];
}

void ms_schedule_update(void)
{
    int saved_errno = ms_lock();
    ms_schedule_update_locked();
    ms_unlock(saved_errno);
}

void ms_schedule_step(ms_step_source source)
{
    uint32_t sinks = source <= MS_STEPS_EXPLICIT ? ms_config.limited_sinks : 0;
    for (ms_sink sink = 0; sink < MS_SINKS; sink++)
        if (sinks & 1U << sink)
            ms_self->steps[sink][source]++;
    if (sinks)
        ms_schedule_update();
}
