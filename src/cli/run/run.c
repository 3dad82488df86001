/* memscope run: start the job under the recorder, then say what it found. */
#include "analysis/leaks/leaks.h"
#include "analysis/peak/peak.h"
#include "cli/cli.h"
#include "cli/run/early_warning.h"
#include "cli/run/oom_kill_evidence.h"
#include "cli/run/preflight.h"
#include "cli/terminal/display.h"
#include "launcher/environment.h"
#include "launcher/job.h"
#include "launcher/program.h"
#include "text/text.h"
#include "text/writer.h"
#include "trace/folder.h"
#include "trace/launch.h"
#include "trace/options.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VERDICT_LIMIT_S = 5 };

static void write_verdict(const char *folder)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out)
        out = ms_open_typesetter(out, ms_terminal_columns(STDERR_FILENO),
                                 ms_takes_colour(STDERR_FILENO), NULL);
    ms_error err = {"out of memory"};
    ms_run *run = NULL;
    if (out &&
        ms_run_open_traces_for(folder, MS_ANALYSES(&ms_peak_analysis, &ms_leak_analysis), &run,
                               &err) == MS_OK &&
        ms_report_verdict(run, NULL, out, &err) == MS_OK && fflush(out) == 0) {
        alarm(0);
        fputs(text ? text : "", stderr); /* NULL if nothing was written */
    } else {
        ms_complain(0, "%s", err.text);
    }
}

/* In a child, so that a crash or a timeout cannot change the job's exit status. */
static void give_verdict(const char *folder)
{
    pid_t child = fork();
    if (child == 0) {
        sigset_t none;
        sigemptyset(&none);
        signal(SIGALRM, SIG_DFL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        alarm(VERDICT_LIMIT_S);
        write_verdict(folder);
        _exit(0);
    }
    int status = 0;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status))
        return;
    fputs("memscope: the run is recorded; for the verdict: memscope leaks ", stderr);
    ms_put_shell_word(stderr, folder);
    fputc('\n', stderr);
}

static int record(ms_folder_request request, const ms_job_options *options, bool quiet,
                  const char *on_forecast, char **command, char **own_arguments)
{
    char program[PATH_MAX], recorder[PATH_MAX];
    int status = ms_find_command(&command, program);
    if (status)
        return status;
    ms_error err;
    ms_folder folder;
    if (ms_find_recorder(recorder, &err) != MS_OK ||
        ms_folder_claim(&request, &folder, &err) != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    bool is_first = ms_find_launch().is_first_task, speaks = !quiet && is_first;
    ms_kill_counter kills = ms_read_kill_counter();
    /* Before the environment is set, so that the user's command is not recorded. */
    pid_t follower = ms_start_early_warning(&(ms_warning_setup){
        folder.absolute, speaks, is_first ? on_forecast : NULL, kills.limit_bytes});
    if (ms_set_job_environment(recorder, folder.absolute, options, &err) != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    if (speaks)
        ms_print_preflight_notes(program, folder.name);
    ms_job_setup setup = {.folder = folder.absolute, .launch = options->launch};
    status = ms_run_job(program, command, own_arguments, &setup);
    int error = errno;
    ms_stop_early_warning(follower);
    if (status < 0) {
        ms_folder_abandon(&folder);
        return ms_complain_of_start(*command, error);
    }
    ms_note_kills(folder.absolute, &kills, status != 0);
    if (speaks)
        give_verdict(folder.name);
    ms_die_if_interrupted(&setup);
    return status;
}

int ms_command_run(const ms_request *request, char **words, char **argv)
{
    size_t count = 0;
    while (words[count])
        count++;
    if (!count || (count == 1 && strcmp(*words, "-m") == 0))
        return ms_complain(MS_EXIT_REFUSED,
                           "`run` needs a program, as in `memscope run python train.py`");
    if (request->job.append && !request->output)
        return ms_complain(MS_EXIT_REFUSED, "--append needs the run to add to; name it with -o");
    if (request->job.holders && request->job.no_holders)
        return ms_complain(MS_EXIT_REFUSED,
                           "--holders and --no-holders contradict each other; give one");
    if (request->job.on_forecast && !*request->job.on_forecast)
        return ms_complain(MS_EXIT_REFUSED, "--on-forecast is empty; give a shell command");
    ms_folder_request folder = {.path = request->output,
                                .append = request->job.append,
                                .advice = "pass another -o",
                                .append_advice = ", or --append to add to it"};
    ms_job_options options = {.events = request->job.events,
                              .steps = request->job.steps,
                              .watch = request->job.watch,
                              .native = request->job.native,
                              .no_heap = request->job.no_heap,
                              .holders = request->job.holders,
                              .no_holders = request->job.no_holders,
                              .launch = ms_new_launch_id()};
    ms_error err;
    if (ms_read_extras(options.events, options.steps, options.native, &(ms_extras){0}, &err) !=
            MS_OK ||
        ms_read_watch(options.watch, &(ms_extras){0}, &err) != MS_OK ||
        ms_read_max_size(request->job.max_size, &options.max_bytes, &err) != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    /* With a spare place in front, for an interpreter. */
    char **command = (char **)calloc(count + 2, sizeof(char *));
    if (!command)
        return ms_complain(MS_EXIT_REFUSED, "out of memory");
    memcpy((void *)(command + 1), (void *)words, count * sizeof(char *));
    int status =
        record(folder, &options, request->job.quiet, request->job.on_forecast, command + 1, argv);
    free((void *)command);
    return status;
}
