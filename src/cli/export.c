/* memscope export: a run in another tool's format. */
#include "cli/cli.h"
#include "cli/selection.h"
#include "commands/formats.h"
#include "commands/open.h"
#include "report/common/warnings.h"

static int print_help(void)
{
    fputs("usage: memscope export [RUN] --to FORMAT -o PATH [options]\n\n"
          "Writes a run for another tool. The formats:\n\n",
          stdout);
    for (const ms_format *format = ms_formats; format->name; format++)
        printf("  %-17s %s\n", format->name, format->summary);
    fputs("\n" MS_SELECTION_HELP "  -h, --help        print this\n\n"
          "  memscope export runs/a --to perfetto -o a.pftrace\n",
          stdout);
    return 0;
}

static int write_run(const char *input, ms_selection selection, const char *format,
                     const char *path)
{
    ms_error err;
    ms_run *run = NULL;
    ms_status status = ms_find_format(format, &(const ms_format *){NULL}, &err);
    if (status == MS_OK)
        status = ms_run_open(input, selection, &run, &err);
    if (status == MS_OK) {
        ms_log_warnings(stderr, run);
        status = ms_export(run, format, path, &err);
    }
    ms_run_close(run);
    return status == MS_OK ? 0 : ms_complain(MS_EXIT_REFUSED, "%s", err.text);
}

int ms_command_export(int argc, char **argv)
{
    static const struct option known[] = {{"to", required_argument, NULL, 't'},
                                          {"output", required_argument, NULL, 'o'},
                                          {"help", no_argument, NULL, 'h'},
                                          MS_SELECTION_OPTIONS,
                                          {0}};
    ms_selection selection = {.rank = -1, .pid = -1};
    const char *format = NULL, *path = NULL;
    for (int flag; (flag = getopt_long(argc, argv, ":o:h", known, NULL)) != -1;) {
        ms_error err;
        if (flag == 'h')
            return print_help();
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        if (ms_take_selection(flag, &selection, &err) != MS_OK)
            return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
        format = flag == 't' ? optarg : format;
        path = flag == 'o' ? optarg : path;
    }
    if (!format || !path || !*path || optind + 1 < argc)
        return ms_complain(
            MS_EXIT_REFUSED,
            "`export` takes one run, --to FORMAT and -o PATH; see `memscope export --help`");
    return write_run(ms_choose_run(argv[optind]), selection, format, path);
}
