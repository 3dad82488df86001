/* memscope attach: record a job that is running already, leave it, and say what was found. */
#include "analysis/leaks/leaks.h"
#include "analysis/peak/peak.h"
#include "base/installed.h"
#include "cli/attach/processes.h"
#include "cli/attach/rights.h"
#include "cli/attach/target.h"
#include "cli/cli.h"
#include "cli/terminal/display.h"
#include "commands/open.h"
#include "commands/request_holders.h"
#include "trace/folder.h"
#include "trace/options.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MILLISECOND UINT64_C(1000000)

enum { BUSY_POLL_MS = 5, POLL_MS = 50, SCAN_MS = 1000, LEAVE_MS = 30000 };

typedef struct {
    ms_target target;
    uint64_t start_ticks;
    bool is_late; /* it was started after we had attached */
    bool is_reported, has_recorded;
} member;

typedef struct {
    const ms_request *request;
    pid_t pid;
    uint64_t timeout_ms;
    ms_folder folder;
    ms_attachment offer;
    MS_VECTOR(member *) members;
    uint64_t started_ns; /* when the latest of the first members began to record; or 0 */
} session;

static volatile sig_atomic_t interruptions;

static void note_interruption(int number)
{
    (void)number;
    interruptions++;
}

static uint64_t ms_since(uint64_t earlier_ns)
{
    return (ms_clock_ns(CLOCK_MONOTONIC) - earlier_ns) / MILLISECOND;
}

static void sleep_ms(uint64_t duration_ms)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)(duration_ms * MILLISECOND)}, NULL);
}

static bool is_member(const session *self, pid_t pid, uint64_t start_ticks)
{
    for (size_t i = 0; i < self->members.count; i++)
        if (self->members.items[i]->target.tracee.pid == pid &&
            self->members.items[i]->start_ticks == start_ticks)
            return true;
    return false;
}

static bool has_attached_ancestor(const session *self, pid_t pid)
{
    for (ms_process_status status; pid > 1 && ms_process_status_of((uint32_t)pid, &status);) {
        pid = (pid_t)status.parent;
        for (size_t i = 0; i < self->members.count; i++)
            if (self->members.items[i]->target.tracee.pid == pid &&
                self->members.items[i]->has_recorded)
                return true;
    }
    return false;
}

/* Returns the new member, or NULL if that process is not to be recorded. */
static member *admit(session *self, pid_t pid, bool is_late)
{
    ms_process_status status = {0};
    ms_process_status_of((uint32_t)pid, &status);
    if (is_member(self, pid, status.start_ticks))
        return NULL;
    member *one = calloc(1, sizeof *one);
    if (!one || !MS_PUSH(self->members, one)) {
        free(one);
        ms_complain(0, "out of memory");
        return NULL;
    }
    *one = (member){.start_ticks = status.start_ticks, .is_late = is_late};
    ms_error err;
    ms_status opened = ms_target_open(&one->target, pid, &err);
    /* A fork of a process that records does so too. */
    bool is_inheritor =
        is_late && one->target.image.has_recorder && has_attached_ancestor(self, pid);
    if (opened == MS_OK && !is_inheritor)
        return one;
    bool is_no_python = opened == MS_ERR_FORMAT && self->request->job.children;
    bool is_over = pid != self->pid && !ms_process_is_alive((uint64_t)pid, status.start_ticks);
    if (!is_inheritor && !is_no_python && !is_over)
        ms_complain(0, "process %d %s", pid, err.text);
    one->is_reported = true;
    ms_target_close(&one->target);
    return NULL;
}

/* A job that root attaches to must be able to write its traces. */
static ms_status claim_folder(session *self, pid_t pid, ms_error *err)
{
    ms_folder_request request = {
        .path = self->request->output, .advice = "pass another -o", .append_advice = ""};
    MS_TRY(ms_folder_claim(&request, &self->folder, err));
    memcpy(self->offer.options.folder, self->folder.absolute, PATH_MAX);
    char status[MS_STATUS_BYTES];
    if (self->folder.created && geteuid() == 0 && ms_read_proc_status(pid, status))
        (void)!lchown(self->folder.absolute,
                      (uid_t)strtoul(ms_status_field(status, "Uid"), NULL, 10),
                      (gid_t)strtoul(ms_status_field(status, "Gid"), NULL, 10));
    return MS_OK;
}

/* All are listed and checked first, so that none of them is a fork of one that records. */
static ms_status ask_newcomers(session *self, bool is_late, ms_error *err)
{
    ms_pids family = {0};
    MS_VECTOR(member *) admitted = {0};
    bool ok = self->request->job.children ? ms_list_family(self->pid, &family)
                                          : MS_PUSH(family, self->pid);
    uint64_t listed_ns = ms_clock_ns(CLOCK_MONOTONIC);
    for (size_t i = 0; ok && i < family.count; i++) {
        /* The leases must be renewed soon, and the next scan comes back to these. */
        if (is_late &&
            (ms_since(listed_ns) > SCAN_MS / 2 || ms_may_still_be_loading(family.items[i])))
            continue;
        member *one = admit(self, family.items[i], is_late);
        ok = !one || MS_PUSH(admitted, one);
    }
    ms_status status = ok ? MS_OK : ms_out_of_memory(err);
    if (status == MS_OK && admitted.count && !is_late)
        status = claim_folder(self, admitted.items[0]->target.tracee.pid, err);
    for (size_t i = 0; status == MS_OK && i < admitted.count; i++)
        ms_target_ask(&admitted.items[i]->target, &self->offer);
    free(family.items);
    free((void *)admitted.items);
    return status;
}

static void announce(const session *self, pid_t pid)
{
    if (self->started_ns)
        ms_complain(0, "recording process %d too", pid);
    else if (self->request->job.duration_ms)
        ms_complain(0, "recording process %d into %s for %g s; Ctrl-C ends that sooner", pid,
                    self->folder.name, (double)self->request->job.duration_ms / 1000);
    else
        ms_complain(0, "recording process %d into %s until Ctrl-C", pid, self->folder.name);
}

static void report_failure(const session *self, const member *one)
{
    const ms_target *target = &one->target;
    pid_t pid = target->tracee.pid;
    if (target->is_gone && pid != self->pid)
        return;
    if (*target->failure->text)
        ms_complain(0, "process %d %s", pid, target->failure->text);
    else if (!self->started_ns && !interruptions)
        ms_complain(0,
                    "process %d did not answer within %g s, and nothing will run in it later: its "
                    "main thread is blocked, in one long call, or importing or compiling; try "
                    "again, or wait longer with --timeout",
                    pid, (double)self->timeout_ms / 1000);
    else if (self->started_ns &&
             target->image.has_pytorch) /* others are multiprocessing's helpers */
        ms_complain(0, "process %d is not recorded, because its main thread was blocked or busy",
                    pid);
}

typedef struct {
    size_t starting, recording;
    bool awaits_pytorch, records_pytorch;
} tally;

static tally poll_members(session *self, bool is_wanted)
{
    tally all = {0};
    for (size_t i = 0; i < self->members.count; i++) {
        member *one = self->members.items[i];
        ms_target *target = &one->target;
        if (one->is_reported)
            continue;
        bool is_overdue =
            target->phase == MS_TARGET_ASKED && ms_since(target->asked_ns) >= self->timeout_ms;
        ms_target_poll(target, is_wanted && !is_overdue);
        ms_target_phase phase = target->phase;
        if (!one->has_recorded && (phase == MS_TARGET_RECORDING || phase == MS_TARGET_LEFT)) {
            one->has_recorded = true;
            announce(self, target->tracee.pid);
            if (!one->is_late || !self->started_ns)
                self->started_ns = ms_clock_ns(CLOCK_MONOTONIC);
        }
        all.starting += phase < MS_TARGET_RECORDING;
        all.recording += phase == MS_TARGET_RECORDING;
        all.awaits_pytorch |= phase < MS_TARGET_RECORDING && target->image.has_pytorch;
        all.records_pytorch |= one->has_recorded && target->image.has_pytorch;
        if (phase == MS_TARGET_FAILED)
            report_failure(self, one);
        else if (phase == MS_TARGET_LEFT && is_wanted && target->tracee.pid == self->pid)
            ms_complain(0, "process %d has ended the recording, or has itself ended", self->pid);
        if ((one->is_reported = phase >= MS_TARGET_LEFT))
            ms_target_close(target);
    }
    return all;
}

/* A launcher answers at once, and its ranks may be in the middle of a long call. */
static bool is_time_up(const session *self, tally all)
{
    uint64_t duration_ms = self->request->job.duration_ms;
    return duration_ms && self->started_ns && ms_since(self->started_ns) >= duration_ms &&
           (all.records_pytorch || !all.awaits_pytorch);
}

static void record(session *self)
{
    uint64_t scanned_ns = ms_clock_ns(CLOCK_MONOTONIC);
    for (tally all; !interruptions; sleep_ms(all.starting ? BUSY_POLL_MS : POLL_MS)) {
        all = poll_members(self, true);
        if (!(all.starting + all.recording) || is_time_up(self, all))
            break;
        ms_error err;
        if (self->request->job.children && ms_since(scanned_ns) >= SCAN_MS) {
            if (ask_newcomers(self, true, &err) != MS_OK)
                ms_complain(0, "%s", err.text);
            scanned_ns = ms_clock_ns(CLOCK_MONOTONIC);
        }
    }
}

/* A further Ctrl-C ends only our waiting. */
static void leave(session *self)
{
    uint64_t asked_ns = ms_clock_ns(CLOCK_MONOTONIC);
    for (sig_atomic_t before = interruptions;; sleep_ms(BUSY_POLL_MS)) {
        tally all = poll_members(self, false);
        if (!(all.starting + all.recording))
            return;
        if (interruptions != before || ms_since(asked_ns) >= LEAVE_MS)
            break;
    }
    ms_complain(0, "the job is too busy to end the recording now, and will end it by itself");
}

static void mention_children(const session *self)
{
    ms_pids family = {0};
    size_t pythons = 0;
    bool is_listed = !self->request->job.children && ms_list_family(self->pid, &family);
    for (size_t i = 1; is_listed && i < family.count; i++) {
        char path[PATH_MAX];
        struct stat ours, theirs;
        pythons += stat(ms_proc_path(path, self->pid, "exe"), &ours) == 0 &&
                   stat(ms_proc_path(path, family.items[i], "exe"), &theirs) == 0 &&
                   ours.st_ino == theirs.st_ino;
    }
    free(family.items);
    if (pythons)
        ms_complain(0, "process %d has started %zu other Python%s, which only --children records",
                    self->pid, pythons, pythons == 1 ? "" : "s");
}

static int give_verdict(const char *folder)
{
    ms_error err;
    ms_run *run = NULL;
    ms_status status = ms_run_open_for(
        folder, MS_SELECT_ALL, MS_ANALYSES(&ms_peak_analysis, &ms_leak_analysis), &run, &err);
    if (status == MS_OK)
        status = ms_report_verdict(run, NULL, stdout, &err);
    ms_run_close(run);
    return status == MS_OK ? 0 : ms_complain(MS_EXIT_REFUSED, "%s", err.text);
}

static ms_status prepare_offer(const ms_request *request, ms_attachment *offer, ms_error *err)
{
    if (request->job.holders && request->job.no_holders)
        return ms_fail(err, MS_ERR_USAGE,
                       "--holders and --no-holders contradict each other; give one");
    uint64_t max_bytes = 0;
    MS_TRY(ms_read_max_size(request->job.max_size, &max_bytes, err));
    offer->options = (ms_attachment_options){.holders = request->job.holders,
                                             .no_holders = request->job.no_holders,
                                             .no_heap = request->job.no_heap};
    if (request->job.max_size)
        snprintf(offer->options.max_size, sizeof offer->options.max_size, "%llu",
                 (unsigned long long)max_bytes);
    if (!ms_find_installed(MS_AGENT_LIBRARY, offer->agent))
        return ms_fail(err, MS_ERR_IO,
                       "cannot find " MS_AGENT_LIBRARY " from %.1000s; install memscope again, for "
                       "a CPython that has its headers",
                       offer->agent);
    char package[PATH_MAX];
    memcpy(package, offer->agent, sizeof package);
    *strrchr(package, '/') = '\0';
    return ms_check_protected(package, err);
}

static int attach(session *self)
{
    ms_error err;
    if (prepare_offer(self->request, &self->offer, &err) != MS_OK ||
        ask_newcomers(self, false, &err) != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    if (!*self->folder.absolute)
        return self->request->job.children
                   ? ms_complain(MS_EXIT_REFUSED,
                                 "neither process %d nor any that it has started is a Python that "
                                 "can be recorded",
                                 self->pid)
                   : MS_EXIT_REFUSED;
    mention_children(self);
    record(self);
    leave(self);
    if (self->started_ns)
        return 0;
    ms_folder_abandon(&self->folder);
    return interruptions ? ms_complain(MS_EXIT_SIGNAL + SIGINT, "nothing was recorded")
                         : MS_EXIT_REFUSED;
}

static void handle_interruptions(void (*handler)(int))
{
    sigaction(SIGINT, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

int ms_command_attach(const ms_request *request, char **words, char **argv)
{
    (void)argv;
    static session self;
    self = (session){.request = request,
                     .pid = *words ? ms_parse_pid(*words) : 0,
                     .timeout_ms = request->report.timeout_ms ? request->report.timeout_ms
                                                              : MS_ASK_DEFAULT_MS};
    if (!self.pid || words[1])
        return ms_complain(MS_EXIT_REFUSED,
                           "`attach` needs one process id, as in `memscope attach 4242`; "
                           "`pgrep -a python` lists them, and --children takes a job's ranks");
    handle_interruptions(note_interruption);
    signal(SIGCHLD, SIG_DFL);
    int status = attach(&self);
    handle_interruptions(SIG_DFL);
    for (size_t i = 0; i < self.members.count; i++) {
        ms_target_close(&self.members.items[i]->target);
        free(self.members.items[i]);
    }
    free((void *)self.members.items);
    ms_open_display();
    return status ? status : give_verdict(self.folder.name);
}
