#include "report/common/warnings.h"

#include "base/size.h"
#include "base/slice.h"
#include "model/helper_endings.h"
#include "report/common/process_groups.h"
#include "text/text.h"
#include "text/writer.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

/* Describes one kind of gap in the recording of a process, or returns NULL if it has none. */
typedef const char *gap_finder(const ms_process *process, ms_arena *arena);

const char *ms_why_stopped(uint64_t word)
{
    int error = (int)(word & 0xFFFF);
    if (error == MS_STOP_OUTGROWN)
        return "the live blocks and their stacks no longer fit in the trace's size limit; raise "
               "--max-size";
    if (error == MS_STOP_NOT_FOLDED)
        return "the trace reached its size limit, and " MS_FOLD_PROGRAM
               " could not shrink it; raise --max-size";
    if (error == ENODEV)
        return "its file system cannot map files; pass -o with a folder on a local disk";
    if (error == MS_STOP_CROWDING)
        return "a run may take only an eighth of the free space on its disk; choose an output path "
               "on a larger disk";
    if (error == MS_STOP_CUT)
        return "one of its files was shortened while it was written, or its disk is full; to "
               "limit a trace, use --max-size";
    return strerror(error);
}

static const char *stopped(const ms_process *process, ms_arena *arena)
{
    int error = (int)(process->trace.words[MS_WORD_STOPPED] & 0xFFFF);
    if (!error)
        return NULL;
    const char *cause = error == EFBIG ? "the file-size limit was reached; raise `ulimit -f`"
                        : error == ENOSPC || error == EDQUOT
                            ? "the disk is full; free some space or pass another -o"
                            : ms_why_stopped((uint64_t)error);
    return ms_arena_printf(arena, "recording stopped in step %s and %s later events are lost: %s",
                           ms_show_count(process->totals.steps + 1).text,
                           ms_show_count(process->trace.words[MS_WORD_LOST]).text, cause);
}

static const char *lost(const ms_process *process, ms_arena *arena)
{
    const uint64_t *words = process->trace.words;
    if (!words[MS_WORD_LOST] || words[MS_WORD_STOPPED] || process->trace.source)
        return NULL; /* an importer reports its own losses, as notices */
    return ms_arena_printf(arena, "%s events could not be recorded, so live memory may be off",
                           ms_show_count(words[MS_WORD_LOST]).text);
}

static const char *damaged(const ms_process *process, ms_arena *arena)
{
    const ms_damage *damage = &process->totals.damage;
    const char *path = process->trace.path;
    if (!damage->bytes)
        return NULL;
    if (process->trace.size_bytes < sizeof(ms_file_header))
        return ms_arena_printf(arena,
                               "%s holds no events: it was cut short, or the disk or the file-size "
                               "limit left no space",
                               path);
    if (damage->from_ns == UINT64_MAX)
        return ms_arena_printf(
            arena,
            "%s has %s damaged bytes; its events are whole, but names or steps may be missing",
            path, ms_show_count(damage->bytes).text);
    return ms_arena_printf(
        arena, "%s is %s: %s bytes are missing, and figures from step %s on may be wrong", path,
        damage->cut ? "cut short" : "damaged", ms_show_count(damage->bytes).text,
        ms_show_count(process->totals.intact_steps + 1).text);
}

static const char *folded(const ms_process *process, ms_arena *arena)
{
    const ms_replay_totals *totals = &process->totals;
    if (!totals->folded.until_ns)
        return NULL;
    return ms_arena_printf(
        arena,
        "full detail starts in step %s, %.1f s into the run: older events were dropped to stay "
        "within --max-size or the free disk space; totals, the peak, live blocks, leaks and "
        "failures still cover the whole run",
        ms_show_count(totals->folded.steps + 1).text,
        (double)(int64_t)(totals->folded.until_ns - process->trace.header.monotonic_ns) / 1e9);
}

static const char *unfinished(const ms_process *process, ms_arena *arena)
{
    if (process->ended != MS_ENDED_KILLED || !process->trace.identified)
        return NULL;
    return ms_arena_printf(
        arena, "killed%s in step %s%s", ms_killed_for_memory(process) ? " for lack of memory" : "",
        ms_show_count(process->totals.steps + 1).text,
        ms_lacks_events(process) ? "" : "; the trace holds every event up to then");
}

static const char *running(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return process->ended == MS_ENDED_RUNNING ? "still running; this is the recording so far"
                                              : NULL;
}

/* Whether something other than a missing installation has kept the Python hooks out. */
static bool hooks_unsupported(const ms_process *process)
{
    return !ms_process_has(process, MS_FLAG_PYTHON_LAYER) &&
           (ms_process_has(process, MS_FLAG_HOOK_FAILED) ||
            ms_process_has(process, MS_FLAG_UNKNOWN_PYTHON));
}

static const char *no_python_layer(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    bool known =
        process->trace.identified && !process->trace.source && !process->totals.damage.bytes;
    return !known || !ms_process_has_tensors(process) ||
                   (process->step_source != MS_STEPS_NONE &&
                    process->step_source != MS_STEPS_LOOP) ||
                   ms_process_has(process, MS_FLAG_PYTHON_LAYER) || hooks_unsupported(process)
               ? NULL
               : "recorded without steps, modules or categories, because memscope is not installed "
                 "in its Python; `pip install` it there";
}

static const char *unknown_python(const ms_process *process, ms_arena *arena)
{
    if (!ms_process_has(process, MS_FLAG_UNKNOWN_PYTHON))
        return NULL;
    return ms_arena_printf(
        arena,
        "recorded without Python stacks%s, which need a default build of CPython 3.10 to 3.14",
        hooks_unsupported(process) ? ", steps or categories" : "");
}

static const char *hook_failed(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    if (ms_process_has(process, MS_FLAG_HOOK_FAILED) && hooks_unsupported(process))
        return "recorded without modules or categories, because memscope does not support its "
               "version of PyTorch; docs/reference/supported-versions.md lists the supported ones";
    return ms_process_has(process, MS_FLAG_HOOK_FAILED)
               ? "a hook into PyTorch failed, so steps or categories may be missing; "
                 "MEMSCOPE_DEBUG=1 shows why"
               : NULL;
}

static const char *no_extras(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    bool has_python = ms_process_has(process, MS_FLAG_PYTHON_LAYER);
    if (!has_python && (process->totals.kernels || process->trace.source))
        return NULL; /* a program without Python has nothing else to show */
    if (!has_python && !ms_process_has_tensors(process) && !hooks_unsupported(process))
        return ms_process_asked_for(process, MS_EXTRA_CALLS)
                   ? "Python calls may be missing, because their hook comes with `import torch`"
                   : NULL;
    if (!has_python && (ms_process_asked_for(process, MS_EXTRA_LAUNCH) ||
                        ms_process_asked_for(process, MS_EXTRA_CALLS)))
        return hooks_unsupported(process)
                   ? "--events recorded nothing, because it needs the Python hooks"
                   : "--events recorded nothing, because it needs memscope installed in the job's "
                     "Python";
    if (ms_process_asked_for(process, MS_EXTRA_LAUNCH) &&
        !ms_process_has(process, MS_FLAG_SEES_OPERATORS))
        return "recorded without operators, because this PyTorch's operator callbacks failed "
               "memscope's self-test";
    return NULL;
}

static const char *calls_missed(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return ms_process_has(process, MS_FLAG_CALLS_MISSED) &&
                   ms_process_asked_for(process, MS_EXTRA_CALLS)
               ? "some Python calls are missing, because another profiler held Python's profile "
                 "hook"
               : NULL;
}

static const char *no_unwinder(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return ms_process_has(process, MS_FLAG_NO_UNWINDER)
               ? "recorded without native frames; install libgcc-s1"
               : NULL;
}

static const char *not_utf8(const ms_process *process, ms_arena *arena)
{
    char word[PATH_MAX * 4] = "";
    FILE *out = process->trace.not_utf8 ? fmemopen(word, sizeof word - 1, "w") : NULL;
    if (!out)
        return NULL;
    ms_put_shell_word(out, process->trace.not_utf8);
    fclose(out);
    return ms_arena_printf(
        arena,
        "some names are not UTF-8, and are shown as escapes; if the dump is CSV in GBK, convert it "
        "(for another encoding, change -f): iconv -f GBK -t UTF-8 %s > utf8.csv",
        word);
}

static const char *copied(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return process->trace.copy_warning;
}

/* Contexts, loaded code and a desktop take a GiB or two, which is less than this share of
 * a card. */
static const char *unexplained(const ms_process *process, ms_arena *arena)
{
    enum { LARGE_SHARE = 5 };
    const ms_pool *pools = process->totals.pools, *worst = NULL;
    for (const ms_pool *pool = pools; pool < pools + process->totals.pool_count; pool++)
        if (!ms_same_device(pool, &pools[MS_POOL_CPU]) && pool->allocs + pool->earlier_bytes &&
            pool->most_unexplained_bytes > pool->capacity.total_bytes / LARGE_SHARE &&
            (!worst || pool->most_unexplained_bytes > worst->most_unexplained_bytes))
            worst = pool;
    if (!worst || process->trace.source)
        return NULL;
    bool can_see_more =
        ms_starts_with(worst->device, "cuda") && !ms_process_asked_for(process, MS_EXTRA_DRIVER);
    return ms_arena_printf(arena,
                           "up to %s of the %s on %s was in use outside this process's recorded "
                           "blocks, by other processes or by calls that are not recorded%s",
                           ms_show_size(worst->most_unexplained_bytes).text,
                           ms_show_size(worst->capacity.total_bytes).text, worst->device,
                           can_see_more ? "; `memscope run --events driver` records more of those"
                                        : "");
}

static bool has_notice(const ms_process *process, const char *text)
{
    for (size_t i = 0; i < process->notice_count; i++)
        if (process->notices[i] == text)
            return true;
    return false;
}

/* Adds a warning after `*last`, unless `text` is NULL, and returns the new end of the list. */
static ms_warning **append(ms_arena *arena, ms_warning **last, const char *text)
{
    *last = text ? ms_arena_copy(arena, &(ms_warning){.text = text}, 1, sizeof **last) : NULL;
    return *last ? &(*last)->next : last;
}

static ms_warning **add(ms_run *run, ms_warning **last, const ms_process *first, size_t others,
                        const char *text)
{
    ms_arena *arena = &run->store.arena;
    if (run->all.count == 1 && first->pid < 0 && first->rank < 0)
        return append(arena, last, text); /* an imported file's only process has no name */
    ms_group_name who = ms_name_process(first);
    return append(arena, last,
                  others ? ms_arena_printf(arena, "%s (and %zu more): %s", who.text, others, text)
                         : ms_arena_printf(arena, "%s: %s", who.text, text));
}

static ms_warning **add_gap(ms_run *run, ms_warning **last, gap_finder *find)
{
    const ms_process *first = NULL;
    const char *first_text = NULL;
    size_t others = 0;
    for (size_t i = 0; i < run->selected.count; i++) {
        const char *text = find(run->selected.items[i], &run->store.arena);
        if (text && (find == unfinished || find == running) &&
            ms_ending_is_routine(run, run->selected.items[i]))
            continue;
        others += text && first;
        if (text && !first) {
            first = run->selected.items[i];
            first_text = text;
        }
    }
    return first ? add(run, last, first, others, first_text) : last;
}

static void add_notices(ms_run *run, ms_warning **last)
{
    enum { MAX_NOTICES = 32 };
    const char *texts[MAX_NOTICES];
    ms_process reported = {.notices = texts};
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_process *process = run->selected.items[i];
        for (size_t n = 0; n < process->notice_count && reported.notice_count < MAX_NOTICES; n++) {
            const char *text = process->notices[n];
            if (has_notice(&reported, text))
                continue;
            size_t others = 0;
            for (size_t j = i + 1; j < run->selected.count; j++)
                others += has_notice(run->selected.items[j], text);
            last = add(run, last, process, others, texts[reported.notice_count++] = text);
        }
    }
}

/* One warning for each kind of loss. */
static ms_warning **add_missing(ms_run *run, ms_warning **last)
{
    ms_arena *arena = &run->store.arena;
    for (ms_roster_kind kind = 0; kind <= MS_ROSTER_KINDS; kind++) {
        const char *text = NULL;
        size_t count = 0;
        for (const ms_missing *one = run->missing.items;
             one < run->missing.items + run->missing.count; one++)
            if (one->kind == kind && ms_run_shows_missing(run, one) && !count++)
                text = one->text;
        if (count > 1 && kind != MS_ROSTER_REMOVED)
            text = ms_arena_printf(arena, "%s (the same goes for %zu more)", text, count - 1);
        last = append(arena, last, text);
    }
    return last;
}

const ms_warning *ms_missing_warnings_of(ms_run *run)
{
    ms_warning *warnings = NULL;
    add_missing(run, &warnings);
    return warnings;
}

static const ms_warning *warnings_of(ms_run *run, bool with_endings)
{
    static gap_finder *const finders[] = {
        stopped,         lost,           damaged,     unfinished, running,
        no_python_layer, unknown_python, hook_failed, no_extras,  calls_missed,
        no_unwinder,     folded,         not_utf8,    copied,     unexplained};
    static const ms_warning nothing = {
        .text = "nothing was recorded: no process allocated a tensor through PyTorch, "
                "or the job dropped LD_PRELOAD, or its program is static or setuid"};
    ms_warning *warnings = NULL, **last = add_missing(run, &warnings);
    if (!run->all.count && !warnings)
        return &nothing;
    for (size_t i = 0; i < MS_COUNT(finders); i++)
        if (with_endings || (finders[i] != unfinished && finders[i] != running))
            last = add_gap(run, last, finders[i]);
    add_notices(run, last);
    return warnings;
}

const ms_warning *ms_warnings_of(ms_run *run)
{
    return warnings_of(run, true);
}

const ms_warning *ms_warnings_but_endings(ms_run *run)
{
    return warnings_of(run, false);
}

static bool put_warnings(FILE *out, ms_run *run, const char *title, bool with_prefix)
{
    const ms_warning *first = ms_warnings_of(run);
    for (const ms_warning *warning = first; warning; warning = warning->next) {
        if (with_prefix)
            ms_put_prefix(out);
        ms_put_title(out, MS_TONE_DOUBT, title, "%s", "");
        ms_put_text(out, warning->text, 0);
        fputc('\n', out);
    }
    return first != NULL;
}

bool ms_put_warnings(FILE *out, ms_run *run, const char *title)
{
    return put_warnings(out, run, title, false);
}

void ms_log_warnings(FILE *out, ms_run *run)
{
    put_warnings(out, run, "warning: ", true);
}
