#include "trace/options.h"

#include "base/size.h"
#include "format/parts.h"

ms_status ms_read_extras(const char *events, const char *steps, bool native, ms_extras *extras,
                         ms_error *err)
{
    *extras = (ms_extras){.kinds = native ? 1U << MS_EXTRA_NATIVE : 0};
    if (events && !ms_parse_events(events, extras))
        return ms_fail(err, MS_ERR_USAGE,
                       "'%s' is not a list of events; choose from launch, access, calls and "
                       "driver, joined by commas",
                       events);
    if (steps && !ms_parse_steps(steps, extras))
        return ms_fail(
            err, MS_ERR_USAGE,
            "'%s' is not a list of steps; write up to %d numbers from 1 or ranges, as in 3,10-12",
            steps, MS_MAX_STEP_RANGES);
    if (steps && !events)
        return ms_fail(
            err, MS_ERR_USAGE,
            "steps limit only the extra events, and none was asked for; name some, such as launch");
    return MS_OK;
}

ms_status ms_read_watch(const char *text, ms_extras *extras, ms_error *err)
{
    if (text && !ms_parse_watch(text, &extras->watch))
        return ms_fail(err, MS_ERR_USAGE,
                       "'%.600s' does not say what to watch; write "
                       "[START[:OUTPUT]],END[,full-content] with two operators of up to %d bytes, "
                       "as in aten::linear:0,aten::relu",
                       text, MS_OP_NAME_BYTES - 1);
    return MS_OK;
}

ms_status ms_read_max_size(const char *text, uint64_t *bytes, ms_error *err)
{
    *bytes = 0;
    if (!text)
        return MS_OK;
    MS_TRY(ms_parse_size(text, bytes, err));
    if (*bytes < MS_LEAST_MAX_BYTES)
        return ms_fail(err, MS_ERR_USAGE, "'%s' is too small a cap on a trace; give 16MiB or more",
                       text);
    return MS_OK;
}
