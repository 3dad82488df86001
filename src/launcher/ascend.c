#include "launcher/ascend.h"

#include "base/attributes.h"
#include "base/system.h"
#include "format/ascend.h"
#include "format/recorder_api.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool find_beside(const char *recorder, const char *name, char path[PATH_MAX])
{
    int folder_length = (int)(strrchr(recorder, '/') - recorder);
    return snprintf(path, PATH_MAX, "%.*s/%s", folder_length, recorder, name) < PATH_MAX &&
           access(path, R_OK) == 0;
}

/* A bare name, as the recorder uses in such a folder, would not pass torch_npu's realpath(). */
bool ms_find_ascend_marker(const char *recorder, char path[PATH_MAX])
{
    return !strchr(recorder, ' ') && find_beside(recorder, MS_ASCEND_MARKER, path);
}

static const char *find_cann(void)
{
    const char *places[] = {ms_variable(MS_CANN_VARIABLE), "/usr/local/Ascend/cann",
                            "/usr/local/Ascend/ascend-toolkit/latest",
                            "/usr/local/Ascend/nnae/latest"};
    for (size_t i = 0; i < MS_COUNT(places); i++)
        if (access(places[i], X_OK) == 0)
            return places[i];
    return NULL;
}

static const char *find_obstacle(const char *recorder, const char *cann)
{
    char path[PATH_MAX];
    const char *tool = ms_variable(MS_INJECTION_VARIABLE);
    if (strchr(recorder, ' '))
        return "memscope is installed under a path with a space; install it elsewhere";
    if (!ms_find_ascend_marker(recorder, path))
        return MS_ASCEND_MARKER " is missing; install memscope again";
    if (*tool && !strstr(tool, MS_RECORDER_LIBRARY))
        return MS_INJECTION_VARIABLE " names another tool; unset it";
    snprintf(path, sizeof path, "%s" MS_MSTX_IN_CANN, cann ? cann : "");
    if (access(path, F_OK) != 0 && !find_beside(recorder, MS_MSTX_SHIM, path))
        return MS_MSTX_SHIM " is missing; install memscope again";
    return NULL;
}

ms_ascend_setup ms_examine_ascend(const char *recorder)
{
    const char *cann = find_cann();
    return (ms_ascend_setup){.cann = cann,
                             .has_driver = access("/dev/davinci_manager", F_OK) == 0,
                             .obstacle = find_obstacle(recorder, cann)};
}
