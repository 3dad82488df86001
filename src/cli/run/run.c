/* memscope run: start the job under the recorder, then say what it found. */
#include "cli/cli.h"
#include "cli/run/environment.h"
#include "cli/run/job.h"
#include "cli/run/oom_kill_evidence.h"
#include "cli/run/preflight.h"
#include "cli/run/program.h"
#include "cli/terminal/display.h"
#include "text/text.h"
#include "text/writer.h"
#include "trace/folder.h"
#include "trace/launch.h"
#include "trace/options.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VERDICT_LIMIT_S = 5 };

static const char help[] =
    "usage: memscope run [options] [--] PROGRAM [ARGS...]\n\n"
    "Records every tensor in every process of a job, then prints its peak, any leak,\nand why any "
    "allocation failed.\n"
    "PROGRAM is any command, or a .py file or `-m module` for the first python on PATH.\n\n"
    "  -o DIR           the run's folder, new or empty (default: memscope-<date>-<time>)\n"
    "  --append         add to an existing run: other hosts, restarts\n"
    "  --events LIST    also record launch (operators, kernels), access (reads and writes),\n"
    "                   calls (Python), driver (what NCCL, cuBLAS and the like allocate)\n"
    "  --steps LIST     record those only in these steps, as in 3,10-12\n"
    "  --native         C and C++ frames too\n"
    "  --holders        find out what keeps growing memory alive\n"
    "  --watch SPEC     START[:OUTPUT],END[,full-content]: follow the contents of one operator's\n"
    "                   outputs until another operator ends; `memscope watch` lists the changes\n"
    "  --max-size SIZE  cap each process's disk (default 2GiB, at least 16MiB): old detail goes;\n"
    "                   totals, the peak, live blocks and the verdict stay\n"
    "  -q               print no verdict\n"
    "  -h, --help       print this\n\n"
    "  memscope run python train.py --epochs 3\n"
    "  memscope run -o runs/ddp torchrun --nproc-per-node 2 train.py\n";

/* Composed in memory, so that it appears whole or not at all, however slow the terminal is. */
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
    if (out && ms_run_open_traces(folder, MS_SELECT_ALL, &run, &err) == MS_OK &&
        ms_report_verdict(run, NULL, out, &err) == MS_OK && fflush(out) == 0) {
        alarm(0);
        fputs(text, stderr);
    } else {
        ms_complain(0, "%s", err.text);
    }
}

/* In a child, so that nothing that befalls it can change the job's exit status. */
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
                  char **command, char **own_arguments)
{
    char program[PATH_MAX], recorder[PATH_MAX];
    int status = ms_find_command(&command, program);
    if (status)
        return status;
    ms_error err;
    ms_folder folder;
    if (ms_find_recorder(recorder, &err) != MS_OK ||
        ms_folder_claim(&request, &folder, &err) != MS_OK ||
        ms_set_job_environment(recorder, folder.absolute, options, &err) != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    bool speaks = !quiet && ms_find_launch().is_first_task;
    if (speaks)
        ms_print_preflight_notes(program, folder.name);
    ms_kill_counter kills = ms_read_kill_counter();
    ms_job_setup setup = {.folder = folder.absolute, .launch = options->launch};
    status = ms_run_job(program, command, own_arguments, &setup);
    if (status < 0) {
        int error = errno;
        ms_folder_abandon(&folder);
        return ms_complain_of_start(*command, error);
    }
    ms_note_kills(folder.absolute, &kills);
    if (speaks)
        give_verdict(folder.name);
    ms_die_if_interrupted(&setup);
    return status;
}

int ms_command_run(int argc, char **argv)
{
    static const struct option known[] = {{"output", required_argument, NULL, 'o'},
                                          {"append", no_argument, NULL, 'a'},
                                          {"events", required_argument, NULL, 'e'},
                                          {"steps", required_argument, NULL, 's'},
                                          {"native", no_argument, NULL, 'n'},
                                          {"quiet", no_argument, NULL, 'q'},
                                          {"holders", no_argument, NULL, 'H'},
                                          {"watch", required_argument, NULL, 'w'},
                                          {"max-size", required_argument, NULL, 'z'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    ms_folder_request request = {.advice = "pass another -o",
                                 .append_advice = ", or --append to add to it"};
    ms_job_options options = {.launch = ms_new_launch_id()};
    const char *max_size = NULL;
    bool quiet = false;
    while (optind < argc && strncmp(argv[optind], "-m", 2) != 0) {
        int flag = getopt_long(argc, argv, "+:o:qh", known, NULL);
        if (flag == -1)
            break;
        if (flag == 'h') {
            ms_open_display();
            return fputs(help, stdout) < 0;
        }
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        request.path = flag == 'o' ? optarg : request.path;
        request.append |= flag == 'a';
        if ((flag == 'e' && options.events) || (flag == 's' && options.steps))
            return ms_complain(MS_EXIT_REFUSED,
                               "--%s is given twice; write one list, joined by commas",
                               flag == 'e' ? "events" : "steps");
        options.events = flag == 'e' ? optarg : options.events;
        options.steps = flag == 's' ? optarg : options.steps;
        if (flag == 'w' && options.watch)
            return ms_complain(MS_EXIT_REFUSED, "--watch is given twice; to follow more tensors, "
                                                "call memscope.watch(tensor) in the job");
        options.watch = flag == 'w' ? optarg : options.watch;
        max_size = flag == 'z' ? optarg : max_size;
        options.native |= flag == 'n';
        options.holders |= flag == 'H';
        quiet |= flag == 'q';
    }
    if (optind == argc || (optind + 1 == argc && strcmp(argv[optind], "-m") == 0))
        return ms_complain(MS_EXIT_REFUSED,
                           "`run` needs a program, as in `memscope run python train.py`");
    if (request.append && !request.path)
        return ms_complain(MS_EXIT_REFUSED, "--append needs the run to add to; name it with -o");
    ms_error err;
    if (ms_read_extras(options.events, options.steps, options.native, &(ms_extras){0}, &err) !=
            MS_OK ||
        ms_read_watch(options.watch, &(ms_extras){0}, &err) != MS_OK ||
        ms_read_max_size(max_size, &options.max_bytes, &err) != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    /* With a spare place in front, for an interpreter. */
    char **command = (char **)calloc((size_t)(argc - optind) + 2, sizeof(char *));
    if (!command)
        return ms_complain(MS_EXIT_REFUSED, "out of memory");
    memcpy((void *)(command + 1), (void *)(argv + optind),
           (size_t)(argc - optind) * sizeof(char *));
    int status = record(request, &options, quiet, command + 1, argv - 1);
    free((void *)command);
    return status;
}
