/*
 * A request for a search is one bit in the header of a process's trace, which the job has mapped
 * and looks at after each step. So it needs no port and no signal, and only the file's owner can
 * set it.
 */
#include "commands/request_holders.h"

#include "analysis/leaks/leaks.h"
#include "commands/open.h"
#include "report/common/process_groups.h"
#include "report/leaks.h"
#include "trace/searches.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { POLL_MS = 20, STOPPED_MS = 1000, OTHERS_MS = 2000 };

typedef enum {
    WAITING,
    ANSWERED,
    ENDED,
    STOPPED,
    SILENT,
    ELSEWHERE,
    FORBIDDEN,
    UNHOOKED,
    UNWRITTEN,
    UNASKED
} outcome;

typedef struct {
    const ms_process *process;
    struct stat searches; /* the file of search results, before the request */
    outcome outcome;
    bool leaks, is_sent, was_cleared;
    uint64_t running_ms; /* when it was last seen not to be stopped */
} question;

ms_status ms_parse_timeout(const ms_option *option, const char *text, void *timeout_ms,
                           ms_error *err)
{
    (void)option;
    char *end = NULL;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.001 && seconds <= 86400))
        return ms_fail(err, MS_ERR_USAGE,
                       "'%s' is not a timeout; give seconds from 0.001 to 86400, as in 60", text);
    *(uint64_t *)timeout_ms = (uint64_t)(seconds * 1000);
    return MS_OK;
}

static struct stat look_at_searches(const ms_process *process)
{
    char real[PATH_MAX], path[PATH_MAX];
    struct stat file;
    return realpath(process->trace.path, real) && ms_searches_path(real, path) &&
                   stat(path, &file) == 0
               ? file
               : (struct stat){0};
}

/* Only this one store goes through a mapping, since a trace that is emptied would raise SIGBUS. */
static bool set_asked(const ms_process *process, bool is_asked)
{
    int fd = open(process->trace.path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    struct stat file;
    void *header = mmap(NULL, sizeof(ms_file_header), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    bool ok = header != MAP_FAILED && fstat(fd, &file) == 0 && file.st_uid == geteuid() &&
              (size_t)file.st_size >= sizeof(ms_file_header);
    if (ok)
        ms_set_asked(header, is_asked);
    if (header != MAP_FAILED)
        munmap(header, sizeof(ms_file_header));
    close(fd);
    return ok;
}

static bool read_header(const ms_process *process, ms_file_header *header)
{
    int fd = open(process->trace.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool whole = fd >= 0 && ms_read_settled(fd, header, sizeof *header, 0) == sizeof *header;
    if (fd >= 0)
        close(fd);
    return whole;
}

static outcome send_request(question *asked)
{
    const ms_process *process = asked->process;
    char boot_id[MS_BOOT_ID_BYTES];
    ms_boot_id(boot_id);
    if (process->ended != MS_ENDED_RUNNING || process->trace.source)
        return ENDED;
    if (strcmp(boot_id, process->trace.header.boot_id) != 0)
        return ELSEWHERE;
    if (!ms_process_has(process, MS_FLAG_PYTHON_LAYER | 1U << MS_STEPS_EXPLICIT))
        return UNHOOKED;
    if (process->trace.words[MS_WORD_STOPPED])
        return UNWRITTEN;
    asked->searches = look_at_searches(process);
    if (process->pid == getpid() && process->trace.header.pid_namespace == ms_pid_namespace())
        return asked->searches.st_size ? ANSWERED : UNWRITTEN; /* Run.holders() has just searched */
    return (asked->is_sent = set_asked(process, true)) ? WAITING : FORBIDDEN;
}

static outcome poll_once(question *asked, uint64_t waited_ms)
{
    ms_file_header *header = &(ms_file_header){0};
    if (!read_header(asked->process, header))
        return UNWRITTEN;
    if (!(header->words[MS_WORD_FLAGS] & MS_FLAG_ASKED)) {
        struct stat now = look_at_searches(asked->process);
        if (now.st_size != asked->searches.st_size || now.st_ino != asked->searches.st_ino)
            return ANSWERED;
        /* Another `memscope holders` has timed out and cleared the bit, or the job could
         * not write. */
        if (asked->was_cleared)
            return UNWRITTEN;
        asked->was_cleared = true;
        set_asked(asked->process, true);
    }
    if (ms_word_value(header->words[MS_WORD_ENDED]))
        return ENDED;
    if (header->pid_namespace != ms_pid_namespace())
        return WAITING;
    ms_process_status status;
    if (!ms_process_status_of((uint32_t)header->self.pid, &status) || status.dead)
        return ENDED;
    asked->running_ms = status.stopped ? asked->running_ms : waited_ms;
    return waited_ms - asked->running_ms >= STOPPED_MS ? STOPPED : WAITING;
}

static void wait_for_answers(question *all, size_t count, bool any_leaks, uint64_t timeout_ms)
{
    uint64_t start_ns = ms_clock_ns(CLOCK_MONOTONIC);
    uint64_t needed_ms = 0; /* until the answers that cannot be done without had come */
    for (bool waits = true; waits;) {
        uint64_t waited_ms = (ms_clock_ns(CLOCK_MONOTONIC) - start_ns) / 1000000;
        bool answered = false, waits_for_others = false;
        waits = false;
        for (question *asked = all; asked < all + count; asked++) {
            if (asked->outcome == WAITING)
                asked->outcome = poll_once(asked, waited_ms);
            waits |= asked->outcome == WAITING && asked->leaks == any_leaks;
            waits_for_others |= asked->outcome == WAITING &&
                                (asked->process->totals.steps || asked->process->totals.calls);
            answered |= asked->outcome == ANSWERED;
        }
        waits &= any_leaks || !answered;
        needed_ms = waits ? waited_ms : needed_ms;
        waits |= waits_for_others && waited_ms < needed_ms + OTHERS_MS;
        if ((waits &= waited_ms < timeout_ms))
            nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
    }
    for (question *asked = all; asked < all + count; asked++) {
        asked->outcome = asked->outcome == WAITING ? SILENT : asked->outcome;
        if (asked->is_sent && asked->outcome != ANSWERED)
            set_asked(asked->process, false);
    }
}

static const char *explain(ms_arena *arena, const question *asked, uint64_t timeout_ms)
{
    const ms_process *process = asked->process;
    if (asked->outcome == SILENT)
        return ms_arena_printf(
            arena,
            "did not answer within %g s: it answers after a step or a call of "
            "its model, and finished none; wait longer with --timeout, or record "
            "with --holders",
            (double)timeout_ms / 1000);
    if (asked->outcome == STOPPED)
        return ms_arena_printf(arena,
                               "is stopped and cannot answer; resume it with `kill -CONT %lld`",
                               (long long)process->pid);
    if (asked->outcome == ELSEWHERE)
        return ms_arena_printf(arena, "runs on another machine, %s; ask there",
                               process->trace.header.host);
    static const char *const reasons[] = {
        [ENDED] = "has ended, and only a running job can be asked; record it again with `memscope "
                  "run --holders`",
        [FORBIDDEN] = "can be asked only by the user who started it, who must be able to write to "
                      "its trace",
        [UNHOOKED] = "cannot answer, because memscope's hooks are not in its Python; install "
                     "memscope there and record again",
        [UNWRITTEN] =
            "cannot write its answer into the run's folder; free some space there, or record "
            "again",
    };
    return reasons[asked->outcome];
}

static bool add_notice(ms_run *fresh, const question *asked, uint64_t timeout_ms)
{
    ms_arena *arena = &fresh->store.arena;
    for (size_t i = 0; i < fresh->selected.count; i++) {
        ms_process *process = fresh->selected.items[i];
        if (strcmp(process->trace.path, asked->process->trace.path) != 0)
            continue;
        const char **notices =
            (const char **)ms_arena_alloc(arena, process->notice_count + 1, sizeof *notices);
        if (!notices || !(notices[process->notice_count] = explain(arena, asked, timeout_ms)))
            return false;
        memcpy((void *)notices, (const void *)process->notices,
               process->notice_count++ * sizeof *notices);
        process->notices = notices;
    }
    return true;
}

/* An earlier search will do for a process that has ended. */
static ms_status conclude(ms_run *run, const question *all, size_t count, bool any_leaks,
                          uint64_t timeout_ms, ms_run **fresh, ms_error *err)
{
    const question *worst = NULL;
    bool is_answered = false;
    for (const question *asked = all; asked < all + count; asked++) {
        if (asked->leaks != any_leaks || asked->outcome == UNASKED)
            continue;
        is_answered |= asked->outcome == ANSWERED ||
                       (asked->outcome == ENDED && look_at_searches(asked->process).st_size);
        worst = !worst || worst->outcome == ENDED ? asked : worst;
    }
    if (!worst)
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: no process has allocated a tensor yet; ask again later", run->path);
    if (!is_answered) {
        const char *reason = explain(&run->store.arena, worst, timeout_ms);
        return reason ? ms_fail(err, MS_ERR_USAGE, "%s: %s %s", run->path,
                                ms_name_process(worst->process).text, reason)
                      : ms_out_of_memory(err);
    }
    MS_TRY(ms_run_open(run->path, run->selection, fresh, err));
    for (const question *asked = all; asked < all + count; asked++)
        if (asked->leaks && asked->outcome > ENDED && !add_notice(*fresh, asked, timeout_ms))
            return ms_out_of_memory(err);
    return MS_OK;
}

/*
 * Ask the selected processes, and wait up to `timeout_ms` for those that leak; if none does, for
 * any one. `*fresh` is then the run opened anew, and its leaks have their holders; those of its
 * processes that stayed silent have a notice. Close it whatever the result.
 *
 * Fails with MS_ERR_USAGE, and says why, if none of those answers. One that has ended answers by
 * the searches that it has recorded.
 */
static ms_status ask_for_holders(ms_run *run, uint64_t timeout_ms, ms_run **fresh, ms_error *err)
{
    *fresh = NULL;
    size_t count = run->selected.count;
    if (count && run->selected.items[0]->trace.source)
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: %s cannot tell what holds memory; record the job with `memscope run "
                       "--holders`",
                       run->path, run->selected.items[0]->trace.source);
    ms_leaks leaks;
    MS_TRY(ms_find_leaks(run, &leaks, err));
    question *all = ms_arena_alloc(&run->store.arena, count, sizeof *all);
    if (!all)
        return ms_out_of_memory(err);
    bool any_leaks = leaks.verdict == MS_VERDICT_LEAK;
    for (size_t i = 0; i < count; i++) {
        const ms_process *process = all[i].process = run->selected.items[i];
        for (size_t j = 0; j < leaks.growth_count; j++)
            all[i].leaks |=
                leaks.growths[j].process == process && leaks.growths[j].kind == MS_GROWTH_LEAK;
        /* A search pauses the job, so a worker is asked only if it leaks. */
        bool matters = all[i].leaks || !process->is_worker || count == 1;
        all[i].outcome = matters ? send_request(&all[i]) : UNASKED;
    }
    wait_for_answers(all, count, any_leaks, timeout_ms);
    return conclude(run, all, count, any_leaks, timeout_ms, fresh, err);
}

static ms_status report(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    size_t count = run->selected.count;
    ms_largest_holders *largest = ms_arena_alloc(&run->store.arena, count, sizeof *largest);
    if (!largest)
        return ms_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        largest[i] = (ms_largest_holders){.process = run->selected.items[i]};
    MS_TRY(ms_find_largest_holders(run, largest, count, err));
    return ms_report_leaks_and_holders(run, options, largest, out, err);
}

ms_status ms_report_holders(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    ms_run *fresh = NULL;
    ms_status status = ask_for_holders(
        run, options->timeout_ms ? options->timeout_ms : MS_ASK_DEFAULT_MS, &fresh, err);
    if (status == MS_OK)
        status = ms_write_report(report, fresh, options, out, err);
    ms_run_close(fresh);
    return status;
}
