#include "report/common/inputs.h"

#include "base/output_target.h"
#include "base/slice.h"
#include "format/roster.h"

#include <stdio.h>
#include <string.h>

static bool is_input(const ms_run *run, const char *path)
{
    char marker[PATH_MAX + 16];
    snprintf(marker, sizeof marker, "%s/" MS_RUN_MARKER, run->path);
    for (size_t i = 0; i < run->all.count; i++)
        if (ms_is_same_file(run->all.items[i].trace.path, path))
            return true;
    return ms_is_same_file(run->path, path) || ms_is_same_file(marker, path);
}

ms_status ms_check_not_input(const ms_run *run, const char *path, ms_error *err)
{
    ms_output_target target;
    if (!run || !path)
        return MS_OK;
    MS_TRY(ms_output_find_target(path, MS_OUTPUT_OWN, &target, err));
    if (is_input(run, path))
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: this is the input, which would be lost; choose another path", path);
    /* A trace's parts, checkpoint and holders are named after it. */
    const char *name = strrchr(target.path, '/') + 1, *suffix = strstr(name, MS_TRACE_SUFFIX);
    if (suffix && !ms_slice_ends(ms_slice_of(name), ".html") && target.method != MS_WRITE_STREAM) {
        target.path[name - target.path] = '\0';
        if (ms_is_same_file(target.path, run->path))
            return ms_fail(err, MS_ERR_USAGE,
                           "%s: by its name this is part of the input; choose another path", path);
    }
    return MS_OK;
}
