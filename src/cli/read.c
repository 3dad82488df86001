/* The commands that read a run. They differ only in their report and in a few options. */
#include "base/size.h"
#include "cli/cli.h"
#include "cli/selection.h"
#include "cli/terminal/capabilities.h"
#include "commands/open.h"
#include "commands/request_holders.h"
#include "report/common/warnings.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { JSON = 1, ALL, LIVE, MIN_SIZE, STACKS, TIMEOUT };

static const struct {
    struct option option;
    const char *commands; /* NULL for all */
    const char *usage, *help;
} flags[] = {
    {{"json", no_argument, NULL, JSON}, NULL, "--json", "print JSON, for scripts"},
    {{"all", no_argument, NULL, ALL},
     "leaks holders peak oom waste watch compare summary",
     "--all",
     "leave no row out"},
    {{"live", no_argument, NULL, LIVE}, "blocks", "--live", "only blocks that were never freed"},
    {{"min-size", required_argument, NULL, MIN_SIZE},
     "blocks",
     "--min-size SIZE",
     "only blocks this large, as in 512KiB or 1.5GB"},
    {{"stacks", no_argument, NULL, STACKS}, "blocks", "--stacks", "each block's whole stack too"},
    {{"timeout", required_argument, NULL, TIMEOUT},
     "holders",
     "--timeout SECONDS",
     "how long to wait for the job's answer (default: 15)"},
    {{"help", no_argument, NULL, 'h'}, NULL, "-h, --help", "print this"},
};

static bool applies(size_t flag, const ms_report *report)
{
    return !flags[flag].commands || strstr(flags[flag].commands, report->name);
}

static int print_help(const ms_report *report)
{
    printf(
        "usage: memscope %s %s [options]\n\nShows %s.\n"
        "RUN is a run's folder, one trace in it, an msMemScope dump or output folder, a PyTorch\n"
        "memory snapshot or a torch.profiler trace. Left out, it is the newest run in this "
        "folder.\n\n",
        report->name, ms_report_arguments(report), report->summary);
    fputs(MS_SELECTION_HELP, stdout);
    for (size_t i = 0; i < MS_COUNT(flags); i++)
        if (applies(i, report))
            printf("  %-17s %s\n", flags[i].usage, flags[i].help);
    for (size_t i = 0; i < MS_COUNT(report->examples) && report->examples[i]; i++)
        printf("%s  memscope %s %s\n", i ? "" : "\n", report->name, report->examples[i]);
    return 0;
}

static ms_status take_flag(int flag, ms_report_options *options, ms_selection *selection,
                           ms_error *err)
{
    options->json |= flag == JSON;
    options->all |= flag == ALL;
    options->live |= flag == LIVE;
    options->stacks |= flag == STACKS;
    if (flag == TIMEOUT)
        return ms_parse_timeout(optarg, &options->timeout_ms, err);
    return flag == MIN_SIZE ? ms_parse_size(optarg, &options->min_size_bytes, err)
                            : ms_take_selection(flag, selection, err);
}

static int answer(const ms_report *report, const char *const paths[2], ms_selection selection,
                  ms_report_options *options)
{
    ms_error err;
    ms_run *run = NULL;
    ms_status status = ms_run_open(paths[0], selection, &run, &err);
    if (status == MS_OK && paths[1])
        status = ms_run_open(paths[1], selection, &options->other, &err);
    if (status == MS_OK && options->json && report->in_lines)
        ms_log_warnings(stderr, run); /* JSON Lines have no place for them */
    if (status == MS_OK)
        status = report->write(run, options, stdout, &err);
    ms_run_close(run);
    ms_run_close(options->other);
    if (status != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    if (fflush(stdout) != 0 || ferror(stdout))
        return ms_complain(MS_EXIT_REFUSED, "cannot write the answer: %s", strerror(errno));
    return 0;
}

int ms_command_read(const ms_report *report, int argc, char **argv)
{
    static const struct option common[] = {MS_SELECTION_OPTIONS};
    struct option known[MS_COUNT(common) + MS_COUNT(flags) + 1] = {MS_SELECTION_OPTIONS};
    for (size_t i = 0, count = MS_COUNT(common); i < MS_COUNT(flags); i++)
        if (applies(i, report))
            known[count++] = flags[i].option;
    ms_report_options options = {.columns = ms_terminal_columns(STDOUT_FILENO)};
    ms_selection selection = {.rank = -1, .pid = -1};
    const char *paths[2] = {0};
    for (int flag; (flag = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        ms_error err;
        if (flag == 'h')
            return print_help(report);
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        if (take_flag(flag, &options, &selection, &err) != MS_OK)
            return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    }
    for (size_t i = 0; optind < argc && i < (report->second == MS_ONE_RUN ? 1 : 2); i++)
        paths[i] = argv[optind++];
    if (optind < argc)
        return ms_complain(MS_EXIT_REFUSED,
                           paths[1] ? "`%s` reads two runs, and '%s' is a third; leave it out"
                                    : "`%s` reads one run, and '%s' is a second; name their folder "
                                      "to read several traces",
                           report->name, argv[optind]);
    if (report->second == MS_TWO_RUNS && !paths[1])
        return ms_complain(MS_EXIT_REFUSED, "`%s` needs two runs, as in `memscope %s before after`",
                           report->name, report->name);
    paths[0] = ms_choose_run(paths[0]);
    return answer(report, paths, selection, &options);
}
