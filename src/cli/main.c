#include "base/spelling.h"
#include "cli/cli.h"
#include "cli/terminal/display.h"
#include "cli/terminal/progress.h"
#include "text/text.h"
#include "text/writer.h"

#include <getopt.h>
#include <stdarg.h>
#include <string.h>

int ms_complain(int status, const char *format, ...)
{
    char text[2 * sizeof(ms_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ms_put_prefix(stderr);
    ms_put_text(stderr, text, 0);
    fputc('\n', stderr);
    return status;
}

int ms_complain_of_option(int result, char *const *argv)
{
    const char *given = argv[optind - 1], letter[] = {'-', (char)optopt, '\0'};
    if (result == ':')
        return ms_complain(MS_EXIT_REFUSED, "%s needs a value; see `memscope %s --help`", given,
                           argv[0]);
    return ms_complain(MS_EXIT_REFUSED, "`%s` has no option %s; see `memscope %s --help`", argv[0],
                       optopt > ' ' && strncmp(given, "--", 2) != 0 ? letter : given, argv[0]);
}

/* Those that are no report. */
static const struct {
    const char *name, *arguments, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"run", "PROGRAM", "record a job, as in `memscope run python train.py`", ms_command_run},
    {"check", "[RUN]", "fail on a peak over budget, a leak or growth: a gate for CI",
     ms_command_check},
    {"top", "[RUN]", "a live view of a running or finished job", ms_command_top},
    {"report", "[RUN]", "all the findings as one page, for a browser", ms_command_html},
    {"export", "[RUN]", "write a run for another tool", ms_command_export},
    {"doctor", "", "what can be recorded here, and what to do about the rest", ms_command_doctor},
    {"completion", "SHELL", "a script for bash, zsh or fish", ms_command_completion},
};

static void print_help(FILE *out)
{
    fputs("memscope records every tensor of a PyTorch job, and says what leaks, what filled the "
          "peak and why an allocation failed.\n\n",
          out);
    for (size_t i = 0; i < MS_COUNT(commands); i++)
        fprintf(out, "  memscope %-10s %-13s %s\n", commands[i].name, commands[i].arguments,
                commands[i].summary);
    fputs("\nRead (RUN is the newest run in this folder unless you name one):\n", out);
    for (const ms_report *report = ms_reports; report->name; report++)
        fprintf(out, "  memscope %-10s %-13s %s\n", report->name, ms_report_arguments(report),
                report->summary);
    fputs("\n`memscope COMMAND --help` lists a command's options, with examples.\n", out);
}

static int complain_of_command(const char *typed)
{
    ms_guess guess = {.typed = typed};
    for (const ms_report *report = ms_reports; report->name; report++)
        ms_guess_offer(&guess, report->name);
    for (size_t i = 0; i < MS_COUNT(commands); i++)
        ms_guess_offer(&guess, commands[i].name);
    const char *suffix = strrchr(typed, '.');
    if (strncmp(typed, "python", strlen("python")) == 0 || strcmp(typed, "torchrun") == 0 ||
        (suffix && strcmp(suffix, ".py") == 0))
        return ms_complain(MS_EXIT_REFUSED,
                           "'%s' is not a command; to record it: memscope run %s ...", typed,
                           typed);
    if (guess.best)
        return ms_complain(MS_EXIT_REFUSED, "'%s' is not a command; did you mean `memscope %s`?",
                           typed, guess.best);
    return ms_complain(MS_EXIT_REFUSED, "'%s' is not a command; `memscope --help` lists them",
                       typed);
}

static int dispatch(int argc, char **argv)
{
    const char *command = argv[0];
    const ms_report *report = ms_report_named(command);
    if (report)
        return ms_command_read(report, argc, argv);
    for (size_t i = 0; i < MS_COUNT(commands); i++)
        if (strcmp(command, commands[i].name) == 0)
            return commands[i].run(argc, argv);
    if (strcmp(command, "help") == 0 && argc == 2)
        return dispatch(2, (char *[]){argv[1], "--help", NULL});
    if (strcmp(command, "--version") == 0)
        puts("memscope " MS_VERSION);
    else if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0 ||
             strcmp(command, "help") == 0)
        print_help(stdout);
    else
        return complain_of_command(command);
    return 0;
}

int main(int argc, char **argv)
{
    setvbuf(stderr, NULL, _IOLBF, 0); /* whole lines, when many ranks share a terminal */
    opterr = 0;
    if (argc && strcmp(basename(argv[0]), "msmemscope") == 0)
        return ms_command_msmemscope(argc, argv);
    /* The terminal is the job's under `run`, and `top` draws on it by itself. */
    bool leaves_terminal = argc > 1 && (strcmp(argv[1], "run") == 0 || strcmp(argv[1], "top") == 0);
    if (!leaves_terminal) {
        ms_open_display();
        ms_progress_start();
    }
    int status = MS_EXIT_REFUSED;
    if (argc < 2)
        print_help(stderr);
    else
        status = dispatch(argc - 1, argv + 1);
    ms_close_display();
    return status;
}
