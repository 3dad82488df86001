#include "cli/selection.h"

#include "cli/cli.h"
#include "trace/folder.h"

#include <stdlib.h>

static ms_status parse_number(const char *name, const char *text, int64_t *number, ms_error *err)
{
    char *end = NULL;
    *number = strtoll(text, &end, 10);
    if (end == text || *end || *number < 0 || *number > INT32_MAX)
        return ms_fail(err, MS_ERR_USAGE, "%s takes a whole number from 0, not '%s'", name, text);
    return MS_OK;
}

ms_status ms_take_selection(int flag, ms_selection *selection, ms_error *err)
{
    if (flag == MS_OPTION_DEVICE)
        selection->device = optarg;
    if (flag == MS_OPTION_RANK)
        return parse_number("--rank", optarg, &selection->rank, err);
    return flag == MS_OPTION_PID ? parse_number("--pid", optarg, &selection->pid, err) : MS_OK;
}

const char *ms_choose_run(const char *given)
{
    static char newest[PATH_MAX];
    if (given || ms_folder_newest(newest, &(ms_error){0}) != MS_OK)
        return given;
    ms_complain(0, "reading the newest run in this folder: %s", newest);
    return newest;
}
