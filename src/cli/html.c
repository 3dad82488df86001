/* memscope report: a run as one page. */
#include "report/html/html.h"
#include "cli/cli.h"
#include "cli/selection.h"
#include "commands/open.h"
#include "report/common/warnings.h"

#include <stdlib.h>

#define DEFAULT_PATH "memscope-report.html"

static int print_help(void)
{
    fputs("usage: memscope report [RUN] [-o FILE.html] [options]\n\n"
          "Writes the findings, the timeline and the peak as one page that needs no network.\n\n"
          "  -o, --output FILE where to; by default " DEFAULT_PATH "\n"
          "  --baseline RUN    compare the peak with that run's\n"
          "  --step N          show this step's blocks too; it may be repeated\n"
          "  --no-source       leave out source text, the command line and the job's "
          "data\n" MS_SELECTION_HELP "  -h, --help        print this\n\n"
          "  memscope report runs/a -o a.html\n"
          "  memscope report runs/b --baseline runs/a --no-source -o to-share.html\n",
          stdout);
    return 0;
}

static ms_status take_step(ms_html_options *options, ms_error *err)
{
    char *end = NULL;
    long long step = strtoll(optarg, &end, 10);
    return end == optarg || *end
               ? ms_fail(err, MS_ERR_USAGE, "--step takes a whole number from 1, not '%s'", optarg)
               : ms_html_add_step(options, step, err);
}

static int write_page(const char *input, const char *baseline, ms_selection selection,
                      ms_html_options *options, const char *path)
{
    ms_error err;
    ms_run *run = NULL;
    ms_status status = ms_run_open(input, selection, &run, &err);
    selection.pid = -1; /* it means nothing in another run */
    if (status == MS_OK && baseline)
        status = ms_run_open(baseline, selection, &options->baseline, &err);
    if (status == MS_OK) {
        ms_log_warnings(stderr, run);
        status = ms_write_html(run, options, path, &err);
    }
    ms_run_close(run);
    ms_run_close(options->baseline);
    return status == MS_OK ? ms_complain(0, "wrote %s; open it in a browser", path)
                           : ms_complain(MS_EXIT_REFUSED, "%s", err.text);
}

int ms_command_html(int argc, char **argv)
{
    static const struct option known[] = {{"output", required_argument, NULL, 'o'},
                                          {"baseline", required_argument, NULL, 'b'},
                                          {"step", required_argument, NULL, 's'},
                                          {"no-source", no_argument, NULL, 'n'},
                                          {"help", no_argument, NULL, 'h'},
                                          MS_SELECTION_OPTIONS,
                                          {0}};
    ms_selection selection = {.rank = -1, .pid = -1};
    ms_html_options options = {0};
    const char *path = DEFAULT_PATH, *baseline = NULL;
    for (int flag; (flag = getopt_long(argc, argv, ":o:h", known, NULL)) != -1;) {
        ms_error err;
        if (flag == 'h')
            return print_help();
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        if ((flag == 's' ? take_step(&options, &err) : ms_take_selection(flag, &selection, &err)) !=
            MS_OK)
            return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
        options.no_source |= flag == 'n';
        baseline = flag == 'b' ? optarg : baseline;
        path = flag == 'o' ? optarg : path;
    }
    if (!*path || optind + 1 < argc)
        return ms_complain(MS_EXIT_REFUSED,
                           "`report` takes one run and -o FILE.html; a second run goes after "
                           "--baseline");
    return write_page(ms_choose_run(argv[optind]), baseline, selection, &options, path);
}
