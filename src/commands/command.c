#include "commands/command.h"

#include "commands/open.h"
#include "report/common/warnings.h"

#include <stdlib.h>
#include <string.h>

static ms_status parse_number(const ms_option *option, const char *text, void *member,
                              ms_error *err)
{
    char *end = NULL;
    int64_t number = *(int64_t *)member = strtoll(text, &end, 10);
    if (end == text || *end || number < 0 || number > INT32_MAX)
        return ms_fail(err, MS_ERR_USAGE, "--%s takes a whole number from 0, not '%s'",
                       option->name, text);
    return MS_OK;
}

const ms_option *ms_option_at(const ms_command *command, size_t index)
{
    static const ms_option selection[] = {
        {"rank", "N", "only this rank, with its workers", offsetof(ms_request, selection.rank),
         .parse = parse_number},
        {"pid", "N", "only this process", offsetof(ms_request, selection.pid),
         .parse = parse_number},
        {"device", "NAME", "only this device, as in cpu, cuda or npu:1",
         .offset = offsetof(ms_request, selection.device)},
    };
    for (const ms_option *option = command->options; option && option->name; option++)
        if (!index--)
            return option;
    return command->arguments <= MS_TAKES_TWO_RUNS && index < MS_COUNT(selection)
               ? &selection[index]
               : NULL;
}

const ms_option *ms_option_named(const ms_command *command, const char *name)
{
    const ms_option *option = NULL;
    for (size_t i = 0; (option = ms_option_at(command, i)) && strcmp(option->name, name) != 0;)
        i++;
    return option;
}

ms_status ms_take_option(const ms_option *option, const char *text, ms_request *request,
                         ms_error *err)
{
    void *member = (char *)request + option->offset;
    if (option->parse)
        return option->parse(option, text, member, err);
    if (option->if_repeated && *(const char **)member)
        return ms_fail(err, MS_ERR_USAGE, "--%s is given twice; %s", option->name,
                       option->if_repeated);
    if (option->value)
        *(const char **)member = text;
    else
        *(bool *)member = true;
    return MS_OK;
}

ms_status ms_validate_request(const ms_command *command, const ms_request *request, ms_error *err)
{
    const char *name = command->name;
    if (command->arguments == MS_TAKES_TWO_RUNS && !request->runs[1])
        return ms_fail(err, MS_ERR_USAGE, "`%s` needs two runs, as in `memscope %s before after`",
                       name, name);
    for (const ms_option *option = command->options; option && option->name; option++)
        if (option->is_required && !*(const char *const *)((const char *)request + option->offset))
            return ms_fail(err, MS_ERR_USAGE, "`%s` needs --%s %s; see `memscope %s --help`", name,
                           option->name, option->value, name);
    return MS_OK;
}

void ms_warn_of_gaps(const ms_request *request, ms_run *run)
{
    if (request->warnings)
        ms_log_warnings(request->warnings, run);
}

ms_status ms_answer(const ms_command *command, ms_request *request, ms_error *err)
{
    if (command->answer)
        return command->answer(request, err);
    ms_run *run = NULL;
    ms_report_options options = request->report;
    options.kind = command->name;
    ms_status status =
        ms_run_open_for(request->runs[0], request->selection, command->analyses, &run, err);
    if (status == MS_OK && request->runs[1])
        status = ms_run_open_for(request->runs[1], request->selection, command->analyses,
                                 &options.other, err);
    if (status == MS_OK && options.json && command->in_lines)
        ms_warn_of_gaps(request, run);
    if (status == MS_OK && command->write == ms_report_holders) /* it must ask the job only once */
        status = command->write(run, &options, request->out, err);
    else if (status == MS_OK)
        status = ms_write_report(command->write, run, &options, request->out, err);
    ms_run_close(run);
    ms_run_close(options.other);
    return status;
}
