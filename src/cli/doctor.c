/* memscope doctor: what can be recorded in this environment, and what to do about the rest. */
#include "base/library.h"
#include "base/size.h"
#include "cli/cli.h"
#include "cli/doctor_probe.h"
#include "cli/run/oom_kill_evidence.h"
#include "cli/run/preflight.h"
#include "codec/json.h"
#include "launcher/ascend.h"
#include "launcher/environment.h"
#include "launcher/program.h"
#include "text/text.h"
#include "text/writer.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

typedef enum { WORKS, ABSENT, LIMITED, BROKEN } health;

typedef struct {
    ms_json *json; /* NULL for text */
    ms_doctor_probe probe;
} doctor;

/* `advice` may be NULL. */
MS_PRINTF(5, 6)
static void say(doctor *self, const char *name, health state, const char *advice,
                const char *format, ...)
{
    static const char *const states[] = {"ok", "absent", "limited", "broken"};
    static const ms_tone tones[] = {MS_TONE_GOOD, MS_TONE_PLAIN, MS_TONE_DOUBT, MS_TONE_BAD};
    char detail[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    if (self->json) {
        ms_json_open(self->json, NULL, '{');
        ms_json_text(self->json, "name", name);
        ms_json_text(self->json, "status", states[state]);
        ms_json_text(self->json, "detail", detail);
        ms_json_text(self->json, "advice", advice);
        ms_json_close(self->json, '}');
        return;
    }
    ms_put_title(stdout, tones[state], states[state], "%*s", 9 - (int)strlen(states[state]), "");
    ms_put_cell(stdout, -13, name);
    ms_put_text(stdout, detail, 0);
    if (advice)
        printf("\n%24s-> %s", "", advice);
    putchar('\n');
}

static const ms_pool *find_pool(const doctor *self, const char *device, ms_layer layer)
{
    const ms_replay_totals *totals = self->probe.process ? &self->probe.process->totals : NULL;
    for (size_t i = 0; totals && i < totals->pool_count; i++)
        if (totals->pools[i].kind == layer && totals->pools[i].allocs &&
            strncmp(totals->pools[i].device, device, strlen(device)) == 0)
            return &totals->pools[i];
    return NULL;
}

static void examine_feature(doctor *self, const char *name, bool works, const char *what,
                            const char *advice)
{
    say(self, name, works ? WORKS : BROKEN, works ? NULL : advice, "%s%s",
        works ? "" : "not recorded: ", what);
}

static void examine_hooks(doctor *self)
{
    const ms_process *process = self->probe.process;
    examine_feature(
        self, "cpu", find_pool(self, "cpu", MS_LAYER_TENSOR), "tensors on the CPU",
        "memscope needs a dynamically linked Python that keeps LD_PRELOAD, and a PyTorch "
        "with libc10.so");
    if (!process)
        return;
    examine_feature(self, "stacks", !ms_process_has(process, MS_FLAG_UNKNOWN_PYTHON),
                    "Python stacks", "use a default build of CPython 3.10 to 3.14");
    bool installed = ms_process_has(process, MS_FLAG_PYTHON_LAYER);
    examine_feature(
        self, "steps", process->totals.steps && !ms_process_has(process, MS_FLAG_HOOK_FAILED),
        "steps, modules and categories",
        installed || ms_process_has(process, MS_FLAG_HOOK_FAILED)
            ? "run a job with MEMSCOPE_DEBUG=1 to see which hook fails"
            : "`pip install` memscope into this Python, with its headers (python3-dev) present");
    if (installed)
        examine_feature(self, "operators", process->totals.spans[MS_SPAN_OPERATOR],
                        "operators and accesses, with --events",
                        "use PyTorch 2.6 or newer, built with libstdc++");
}

static void examine_device(doctor *self, const char *kind)
{
    const ms_pool *tensors = find_pool(self, kind, MS_LAYER_TENSOR),
                  *driver = find_pool(self, kind, MS_LAYER_DRIVER);
    if (tensors && driver)
        say(self, kind, WORKS, NULL, "tensors and the driver's blocks on %s", tensors->device);
    else if (tensors)
        say(self, kind, LIMITED, NULL,
            "tensors on %s, but not the driver's blocks, so `oom` cannot tell the largest free "
            "block",
            tensors->device);
    else
        say(self, kind, driver ? LIMITED : BROKEN,
            "use PyTorch's default caching allocator, and see any notice below",
            "its tensors were not recorded%s", driver ? ", only the driver's blocks" : "");
}

static void examine_devices(doctor *self)
{
    const ms_doctor_probe *probe = &self->probe;
    const char *text = NULL;
    for (unsigned i = 0; (text = ms_doctor_probe_answer(probe, "device", i)); i++)
        examine_device(self, text);
    for (unsigned i = 0; (text = ms_doctor_probe_answer(probe, "failed", i)); i++)
        say(self, "device", BROKEN, "see whether PyTorch alone can use it", "%s", text);
    if (ms_doctor_probe_answer(probe, "idle", 0))
        say(self, "cuda", ABSENT, "check the driver, and CUDA_VISIBLE_DEVICES",
            "this PyTorch is built for GPUs, but finds none");
    else if (!ms_doctor_probe_answer(probe, "device", 0))
        say(self, "devices", ABSENT, NULL, "this PyTorch has no GPU or NPU to record");
    for (size_t i = 0; probe->process && i < probe->process->notice_count; i++)
        say(self, "notice", LIMITED, NULL, "%s", probe->process->notices[i]);
}

static void examine_job(doctor *self, const char *python)
{
    const char *release = ms_doctor_probe_answer(&self->probe, "python", 0),
               *torch = ms_doctor_probe_answer(&self->probe, "torch", 0),
               *fault = ms_doctor_probe_answer(&self->probe, "broken", 0);
    if (!release) {
        say(self, "python", BROKEN, "name the job's interpreter with --python",
            "%s does not run as Python", python);
        return;
    }
    say(self, "python", WORKS, NULL, "%s, at %s", release, python);
    if (!torch) {
        say(self, "pytorch", BROKEN,
            "install PyTorch there, or name the job's interpreter with --python",
            "cannot be imported: %s", fault ? fault : "the interpreter died");
        return;
    }
    if (ms_doctor_probe_answer(&self->probe, "done", 0))
        say(self, "pytorch", WORKS, NULL, "%s", torch);
    else
        say(self, "pytorch", BROKEN, "see whether a job runs without memscope",
            "%s, but the trial job died or hung", torch);
    examine_hooks(self);
    examine_devices(self);
}

static void examine_ascend(doctor *self, const char *recorder)
{
    ms_ascend_setup setup = ms_examine_ascend(recorder);
    if (setup.cann && setup.obstacle)
        say(self, "cann", LIMITED, NULL, "%s", setup.obstacle);
    else if (setup.cann)
        say(self, "cann", setup.has_driver ? WORKS : ABSENT,
            setup.has_driver ? NULL : "install Ascend's driver", "%s%s", setup.cann,
            setup.has_driver ? "" : ", but no driver");
}

static bool has_library(const char *name)
{
    return ms_load_library(name, &(ms_library_symbol){0});
}

static void examine_native(doctor *self)
{
    if (!has_library("libgcc_s.so.1"))
        say(self, "native", BROKEN, "install libgcc-s1", "--native cannot walk C and C++ frames");
    else if (!has_library("libdw.so.1"))
        say(self, "native", LIMITED, "install libdw1", "C and C++ frames have names, but no lines");
    else
        say(self, "native", WORKS, NULL, "C and C++ frames, with --native");
}

static void examine_disk(doctor *self)
{
    static const char advice[] = MS_LOCAL_DISK_ADVICE;
    struct statfs disk;
    if (access(".", W_OK) != 0 || statfs(".", &disk) != 0) {
        say(self, "disk", BROKEN, advice, "the current folder cannot be written");
        return;
    }
    uint64_t bytes = (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize;
    const char *caution = ms_disk_warning(".");
    if (caution)
        say(self, "disk", LIMITED, advice, "the current folder %s", caution);
    else
        say(self, "disk", bytes >> 30 ? WORKS : LIMITED, bytes >> 30 ? NULL : "free some space",
            "%s free in the current folder", ms_show_size(bytes).text);
}

static void examine_kills(doctor *self)
{
    ms_kill_counter counter = ms_read_kill_counter();
    if (counter.known)
        say(self, "kills", WORKS, NULL, "a kill for lack of memory is recognised; the limit is %s",
            ms_show_size(counter.limit_bytes).text);
    else
        say(self, "kills", LIMITED, "after a kill, look in `dmesg`",
            "the kernel's count of kills cannot be read");
}

static void examine(doctor *self, const char *given)
{
    char recorder[PATH_MAX] = "", python[PATH_MAX];
    ms_error err;
    if (!ms_find_python_program(given, python))
        say(self, "python", BROKEN, "name the job's interpreter with --python", "%s was not found",
            given ? given : "python");
    else if (ms_find_recorder(recorder, &err) != MS_OK ||
             ms_run_doctor_probe(&self->probe, python, recorder, &err) != MS_OK)
        say(self, "recorder", BROKEN, NULL, "%s", err.text);
    else
        examine_job(self, python);
    if (*recorder)
        examine_ascend(self, recorder);
    ms_end_doctor_probe(&self->probe);
    examine_native(self);
    examine_disk(self);
    examine_kills(self);
}

int ms_command_doctor(const ms_request *request, char **words, char **argv)
{
    (void)words, (void)argv;
    ms_json json = {.out = stdout};
    doctor self = {.json = request->report.json ? &json : NULL};
    if (self.json) {
        ms_json_open(&json, NULL, '{');
        ms_json_number(&json, "schema", 1);
        ms_json_open(&json, "checks", '[');
    }
    examine(&self, request->python);
    if (self.json) {
        ms_json_close(&json, ']');
        ms_json_close(&json, '}');
    }
    return 0;
}
