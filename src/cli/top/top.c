/* memscope top: a live view. Where no screen can be drawn, it prints the same tables. */
#include "report/top.h"
#include "cli/cli.h"
#include "cli/selection.h"
#include "cli/terminal/display.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/screen.h"
#include "cli/top/top_screen.h"
#include "commands/open.h"
#include "report/common/warnings.h"
#include "text/text.h"
#include "text/writer.h"

#include <unistd.h>

enum { REPRINT_S = 2, PRINTED_LINES = 5, PIPE_COLUMNS = 120 };

static const char help[] =
    "usage: memscope top [RUN] [options]\n\n"
    "Shows each rank and device of a running or finished job, and the top lines of one.\n"
    "Up and down choose a row, h asks the job what holds its growth, and q "
    "quits.\n\n" MS_SELECTION_HELP
    "  --once            print the tables and end, as it does without a terminal\n"
    "  --json            the same as JSON, for scripts\n"
    "  -h, --help        print this\n\n"
    "  memscope top runs/a\n"
    "  memscope top runs/a --device cuda --once\n";

static void print_tables(const ms_live_run *live)
{
    size_t columns = isatty(STDOUT_FILENO) ? ms_terminal_columns(STDOUT_FILENO) : PIPE_COLUMNS;
    const ms_live_row *fullest = NULL;
    for (size_t i = 0; i < live->rows.count; i++)
        if (!fullest || live->rows.items[i].pool->peak_bytes > fullest->pool->peak_bytes)
            fullest = &live->rows.items[i];
    ms_put_top_title(stdout, live);
    if (!fullest)
        return;
    ms_put_top_rows(stdout, live, 0, live->rows.count, columns);
    putchar('\n');
    ms_put_top_lines(stdout, fullest, PRINTED_LINES, columns);
}

static ms_status print(ms_live_run *live, bool json, bool once, ms_error *err)
{
    for (const ms_warning *one = json ? NULL : ms_missing_warnings_of(live->run); one;
         one = one->next) {
        ms_put_title(stdout, MS_TONE_DOUBT, "Warning:", " ");
        ms_put_text(stdout, one->text, 0);
        putchar('\n');
    }
    for (;; sleep(REPRINT_S)) {
        do
            MS_TRY(ms_live_run_update(live, UINT64_MAX, err));
        while (!live->caught_up);
        if (json)
            ms_put_top_json(stdout, live);
        else
            print_tables(live);
        if (once || !live->running || puts("") < 0)
            return ms_check_output(stdout, err);
    }
}

static ms_status show(ms_live_run *live, bool json, bool once, ms_error *err)
{
    if (!once && ms_is_smart_terminal(STDOUT_FILENO) && isatty(STDIN_FILENO)) {
        if (ms_screen_open(err) == MS_OK) {
            ms_status status = ms_show_top(live, err);
            ms_screen_close();
            return status;
        }
        ms_complain(0, "%s", err->text);
    }
    ms_open_display();
    ms_progress_start();
    return print(live, json, once, err);
}

int ms_command_top(int argc, char **argv)
{
    static const struct option known[] = {{"json", no_argument, NULL, 'j'},
                                          {"once", no_argument, NULL, '1'},
                                          {"help", no_argument, NULL, 'h'},
                                          MS_SELECTION_OPTIONS,
                                          {0}};
    ms_selection selection = {.rank = -1, .pid = -1};
    bool json = false, once = !isatty(STDOUT_FILENO);
    ms_error err;
    for (int flag; (flag = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (flag == 'h') {
            ms_open_display();
            return fputs(help, stdout) < 0;
        }
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        if (ms_take_selection(flag, &selection, &err) != MS_OK)
            return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
        json |= flag == 'j';
        once |= flag == 'j' || flag == '1';
    }
    if (optind + 1 < argc)
        return ms_complain(MS_EXIT_REFUSED, "`top` shows one run, and '%s' is a second",
                           argv[optind + 1]);
    ms_live_run live = {0};
    ms_status status = ms_run_find(ms_choose_run(argv[optind]), &live.run, &err);
    if (status == MS_OK) {
        live.run->selection = selection;
        status = show(&live, json, once, &err);
    }
    ms_live_run_clear(&live);
    ms_run_close(live.run);
    return status == MS_OK ? 0 : ms_complain(MS_EXIT_REFUSED, "%s", err.text);
}
