/* The commands that read a run. They differ only in their report and in a few options. */
#include "base/size.h"
#include "cli/cli.h"
#include "report/gaps.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum { JSON = 1, RANK, PID, DEVICE, ALL, LIVE, MIN_SIZE, STACKS };

static const struct {
    struct option option;
    const char *commands; /* NULL for all */
    const char *usage, *help;
} flags[] = {
    {{"json", no_argument, NULL, JSON}, NULL, "--json", "print JSON, for scripts"},
    {{"rank", required_argument, NULL, RANK}, NULL, "--rank N", "only this rank, with its workers"},
    {{"pid", required_argument, NULL, PID}, NULL, "--pid N", "only this process"},
    {{"device", required_argument, NULL, DEVICE},
     NULL,
     "--device NAME",
     "only this device, as in cpu, cuda or npu:1"},
    {{"all", no_argument, NULL, ALL}, "leaks peak oom summary", "--all", "leave no row out"},
    {{"live", no_argument, NULL, LIVE}, "blocks", "--live", "only blocks that were never freed"},
    {{"min-size", required_argument, NULL, MIN_SIZE},
     "blocks",
     "--min-size SIZE",
     "only blocks this large, as in 512KiB or 1.5GB"},
    {{"stacks", no_argument, NULL, STACKS}, "blocks", "--stacks", "each block's whole stack too"},
    {{"help", no_argument, NULL, 'h'}, NULL, "-h, --help", "print this"},
};

static bool applies(size_t flag, const ms_report *report)
{
    return !flags[flag].commands || strstr(flags[flag].commands, report->name);
}

static int print_help(const ms_report *report)
{
    printf("usage: memscope %s [RUN] [options]\n\nShows %s.\n"
           "RUN is a run's folder or one trace in it; left out, it is the newest run in this "
           "folder.\n\n",
           report->name, report->summary);
    for (size_t i = 0; i < MS_COUNT(flags); i++)
        if (applies(i, report))
            printf("  %-17s %s\n", flags[i].usage, flags[i].help);
    return 0;
}

static ms_status parse_number(const char *name, const char *text, int64_t *number, ms_error *err)
{
    char *end = NULL;
    *number = strtoll(text, &end, 10);
    if (end == text || *end || *number < 0 || *number > INT32_MAX)
        return ms_fail(err, MS_ERR_USAGE, "%s takes a whole number from 0, not '%s'", name, text);
    return MS_OK;
}

static ms_status take_flag(int flag, ms_report_options *options, ms_selection *selection,
                           ms_error *err)
{
    options->json |= flag == JSON;
    options->all |= flag == ALL;
    options->live |= flag == LIVE;
    options->stacks |= flag == STACKS;
    switch (flag) {
    case RANK:
        return parse_number("--rank", optarg, &selection->rank, err);
    case PID:
        return parse_number("--pid", optarg, &selection->pid, err);
    case MIN_SIZE:
        return ms_parse_size(optarg, &options->min_size_bytes, err);
    case DEVICE:
        selection->device = optarg;
        return MS_OK;
    default:
        return MS_OK;
    }
}

static int answer(const ms_report *report, const char *path, ms_selection selection,
                  const ms_report_options *options)
{
    ms_error err;
    ms_run *run = NULL;
    ms_status status = ms_run_open(path, selection, &run, &err);
    if (status == MS_OK && options->json && report->in_lines)
        ms_put_warnings(stderr, run, "memscope: warning: "); /* JSON Lines have no place for them */
    if (status == MS_OK)
        status = report->write(run, options, stdout, &err);
    ms_run_close(run);
    if (status != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    if (fflush(stdout) != 0 || ferror(stdout))
        return ms_complain(MS_EXIT_REFUSED, "cannot write the answer: %s", strerror(errno));
    return 0;
}

int ms_command_read(const ms_report *report, int argc, char **argv)
{
    struct option known[MS_COUNT(flags) + 1] = {0};
    for (size_t i = 0, count = 0; i < MS_COUNT(flags); i++)
        if (applies(i, report))
            known[count++] = flags[i].option;
    ms_report_options options = {0};
    ms_selection selection = {.rank = -1, .pid = -1};
    const char *path = NULL;
    for (int flag; (flag = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        ms_error err;
        if (flag == 'h')
            return print_help(report);
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        if (take_flag(flag, &options, &selection, &err) != MS_OK)
            return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    }
    if (optind < argc)
        path = argv[optind++];
    if (optind < argc)
        return ms_complain(
            MS_EXIT_REFUSED,
            "`%s` reads one run, and '%s' is a second; name their folder to read several traces",
            report->name, argv[optind]);
    return answer(report, path, selection, &options);
}
