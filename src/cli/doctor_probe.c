#include "cli/doctor_probe.h"

#include "base/cleanup.h"
#include "launcher/environment.h"
#include "trace/folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROBE_LIMIT_S = 120, POLL_NS = 10 * 1000 * 1000 };

/* It imports nothing of ours, since the question is whether that is installed. */
static const char job[] =
    "import sys\n"
    "def say(key, value): print('\\n@' + key, ' '.join(str(value).split())[:300], flush=True)\n"
    "say('python', sys.version.split()[0])\n"
    "try: import torch\n"
    "except Exception as error: sys.exit(say('broken', error))\n"
    "say('torch', torch.__version__)\n"
    "torch.nn.Linear(4, 4)(torch.ones(4))\n"
    "for kind in 'cuda', 'xpu', 'npu':\n"
    "    try:\n"
    "        if hasattr(torch, kind) and getattr(torch, kind).is_available():\n"
    "            say('device', kind)\n"
    "            torch.empty(1024, device=kind)\n"
    "        elif kind == 'cuda' and torch.backends.cuda.is_built(): say('idle', kind)\n"
    "    except Exception as error: say('failed', f'{kind}: {error}')\n"
    "say('done', '')\n";

static void be_job(const char *folder, const char *python, const char *recorder,
                   const sigset_t *blocked, FILE *output)
{
    ms_error err;
    setpgid(0, 0);
    sigprocmask(SIG_UNBLOCK, blocked, NULL);
    dup2(fileno(output), STDOUT_FILENO);
    dup2(fileno(output), STDERR_FILENO);
    alarm(PROBE_LIMIT_S);
    if (ms_set_job_environment(recorder, folder, &(ms_job_options){.events = "launch,driver"},
                               &err) == MS_OK)
        execl(python, python, "-c", job, (char *)NULL);
    _exit(1);
}

/* A fatal signal kills the job and its children, whose recorders would create the folder again.
 * The signal is left pending, and so ends this process once the folder has been removed. */
static void wait_for_job(pid_t child, const sigset_t *blocked)
{
    setpgid(child, child);
    while (waitpid(child, NULL, WNOHANG) == 0) {
        int number = sigtimedwait(blocked, NULL, &(struct timespec){.tv_nsec = POLL_NS});
        if (number > 0) {
            kill(-child, SIGKILL);
            waitpid(child, NULL, 0);
            raise(number);
        }
    }
}

static ms_status record_job(ms_doctor_probe *probe, const char *path, const char *python,
                            const char *recorder, const sigset_t *blocked, ms_error *err)
{
    ms_folder folder;
    MS_TRY(
        ms_folder_claim(&(ms_folder_request){.path = path, .advice = "set TMPDIR"}, &folder, err));
    FILE *output = tmpfile();
    if (!output)
        return ms_fail(err, MS_ERR_IO, "cannot open a temporary file: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0)
        be_job(path, python, recorder, blocked, output);
    if (child > 0)
        wait_for_job(child, blocked);
    char line[512];
    ms_builder facts = {.text = probe->output, .capacity = sizeof probe->output};
    for (fseek(output, 0, SEEK_SET); fgets(line, sizeof line, output);)
        ms_build_text(&facts, *line == '@' ? line : "");
    fclose(output);
    MS_TRY(ms_run_open_traces(path, MS_SELECT_ALL, &probe->run, err));
    for (size_t i = 0; i < probe->run->selected.count; i++) {
        const ms_process *process = probe->run->selected.items[i];
        if (!probe->process || process->totals.last_block > probe->process->totals.last_block)
            probe->process = process;
    }
    return MS_OK;
}

ms_status ms_run_doctor_probe(ms_doctor_probe *probe, const char *python, const char *recorder,
                              ms_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/memscope-doctor-XXXXXX",
             *ms_variable("TMPDIR") == '/' ? ms_variable("TMPDIR") : "/tmp");
    sigset_t blocked = ms_fatal_signals();
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    ms_status status = MS_OK;
    if (mkdtemp(path)) {
        status = record_job(probe, path, python, recorder, &blocked, err);
        ms_remove_tree(path);
    } else {
        status = ms_fail(err, MS_ERR_IO, "%s: %s; set TMPDIR", path, strerror(errno));
    }
    sigprocmask(SIG_UNBLOCK, &blocked, NULL);
    return status;
}

const char *ms_doctor_probe_answer(const ms_doctor_probe *probe, const char *key, unsigned index)
{
    size_t length = strlen(key);
    for (const char *line = probe->output; *line; line += *line == '\n') {
        const char *start = line;
        line += strcspn(line, "\n");
        if (strncmp(start + 1, key, length) == 0 && start[length + 1] == ' ' && !index--)
            return ms_arena_text(&probe->run->store.arena, start + length + 2,
                                 (size_t)(line - start) - length - 2);
    }
    return NULL;
}

void ms_end_doctor_probe(ms_doctor_probe *probe)
{
    ms_run_close(probe->run);
}
