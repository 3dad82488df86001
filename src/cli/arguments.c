#include "cli/arguments.h"

#include <assert.h>
#include <getopt.h>
#include <string.h>

enum { FIRST_LONG = 256 }; /* getopt's code for option i is its letter, or else FIRST_LONG + i */

static ms_status refuse_option(int code, char *const *argv, ms_error *err)
{
    const char *given = argv[optind - 1], letter[] = {'-', (char)optopt, '\0'};
    if (code == ':')
        return ms_fail(err, MS_ERR_USAGE, "%s needs a value; see `memscope %s --help`", given,
                       argv[0]);
    return ms_fail(err, MS_ERR_USAGE, "`%s` has no option %s; see `memscope %s --help`", argv[0],
                   optopt > ' ' && strncmp(given, "--", 2) != 0 ? letter : given, argv[0]);
}

static ms_status take_runs(const ms_command *command, char **words, ms_request *request,
                           ms_error *err)
{
    const char *name = command->name;
    if (command->arguments == MS_TAKES_NOTHING && *words)
        return ms_fail(err, MS_ERR_USAGE, "`%s` reads no run, so leave '%s' out", name, *words);
    if (command->arguments > MS_TAKES_TWO_RUNS)
        return MS_OK;
    size_t most = command->arguments == MS_TAKES_RUNS_OR_PROGRAM ? MS_FIT_MAX_RUNS
                  : command->arguments == MS_TAKES_RUN           ? 1
                                                                 : 2;
    for (size_t i = 0; *words && i < most; i++)
        request->runs[i] = *words++;
    if (!*words)
        return ms_validate_request(command, request, err);
    if (request->runs[2])
        return ms_fail(
            err, MS_ERR_USAGE,
            "`%s` reads up to three runs, and '%s' is a fourth; a program goes after `--`", name,
            *words);
    if (request->runs[1])
        return ms_fail(err, MS_ERR_USAGE, "`%s` reads two runs, and '%s' is a third; leave it out",
                       name, *words);
    return ms_fail(err, MS_ERR_USAGE, "`%s` reads one run, and '%s' is a second; %s", name, *words,
                   ms_option_named(command, "baseline")
                       ? "is --baseline missing?"
                       : "name their folder to read several traces");
}

ms_status ms_read_arguments(const ms_command *command, int argc, char **argv, ms_request *request,
                            char ***words, ms_error *err)
{
    /* The job's own options begin at its program, or at the `-m` that stands for one. */
    bool has_program = command->arguments == MS_TAKES_PROGRAM;
    struct option known[MS_MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * MS_MAX_OPTIONS + 4] = "", *end = stpcpy(letters, has_program ? "+:h" : ":h");
    const ms_option *option = NULL;
    for (int i = 0; (option = ms_option_at(command, (size_t)i)); i++) {
        assert(i < MS_MAX_OPTIONS);
        known[i + 1] = (struct option){option->name, option->value != NULL, NULL,
                                       option->letter ? option->letter : FIRST_LONG + i};
        if (option->letter)
            end = stpcpy(end, ((char[]){option->letter, option->value ? ':' : '\0', '\0'}));
    }
    int dashes = 1;
    while (dashes < argc && strcmp(argv[dashes], "--") != 0)
        dashes++;
    bool has_job = command->arguments == MS_TAKES_RUNS_OR_PROGRAM && dashes < argc;
    argc = has_job ? dashes : argc;
    opterr = 0;
    *words = NULL;
    while (!has_program || (optind < argc && strncmp(argv[optind], "-m", 2) != 0)) {
        int code = getopt_long(argc, argv, letters, known, NULL);
        if (code == -1)
            break;
        if (code == 'h')
            return MS_OK;
        if (code == ':' || code == '?')
            return refuse_option(code, argv, err);
        size_t index = 0;
        while (known[index + 1].val != code)
            index++;
        option = ms_option_at(command, index);
        MS_TRY(ms_take_option(option, option->value ? optarg : NULL, request, err));
    }
    if (has_job && (optind < dashes || !argv[dashes + 1]))
        return ms_fail(err, MS_ERR_USAGE, "`%s` takes either runs, or a program after `--`",
                       command->name);
    *words = argv + optind + has_job;
    if (has_job)
        return MS_OK;
    return take_runs(command, *words, request, err);
}
