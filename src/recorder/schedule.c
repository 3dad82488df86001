#include "recorder/schedule.h"

/* By the best source of steps so far. */
static uint64_t current_step(ms_sink sink)
{
    ms_step_source source = MS_STEPS_EXPLICIT;
    while (source != MS_STEPS_NONE && !ms_self->steps[sink][source])
        source--;
    return ms_self->steps[sink][source] + 1;
}

void ms_schedule_update(void)
{
    uint32_t wanted[MS_EXTRAS] = {0}, spec_sinks = 0;
    for (ms_sink sink = 0; sink < MS_SINKS; sink++) {
        uint32_t kinds = ms_config.active & 1U << sink
                             ? ms_extras_in_step(&ms_config.extras[sink], current_step(sink))
                             : 0;
        for (ms_extra extra = 0; extra < MS_EXTRAS; extra++)
            wanted[extra] |= (kinds >> extra & 1) << sink;
        spec_sinks |= *ms_config.extras[sink].watch.start.name ? 1U << sink : 0;
    }
    ms_config.spec_sinks = spec_sinks & ms_config.active;
    for (ms_extra extra = 0; extra < MS_EXTRAS; extra++)
        ms_config.wanted[extra] = wanted[extra];
}

void ms_schedule_step(ms_step_source source)
{
    bool limited = false;
    for (ms_sink sink = 0; sink < MS_SINKS; sink++)
        if (ms_config.extras[sink].range_count && source <= MS_STEPS_EXPLICIT) {
            ms_self->steps[sink][source]++;
            limited = true;
        }
    if (limited)
        ms_schedule_update();
}
