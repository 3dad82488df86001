#include "report/gaps.h"

#include "base/size.h"
#include "codec/text.h"
#include "report/crowd.h"

#include <errno.h>
#include <string.h>

/* Each says what is missing from one process, or gives NULL. */
typedef const char *gap_finder(const ms_process *process, ms_arena *arena);

static const char *stopped(const ms_process *process, ms_arena *arena)
{
    int error = (int)(process->trace.words[MS_WORD_STOPPED] & 0xFFFF);
    if (!error)
        return NULL;
    const char *cause = error == EFBIG ? "the file-size limit was reached; raise `ulimit -f`"
                        : error == ENOSPC || error == EDQUOT
                            ? "the disk is full; free some room or pass another -o"
                            : strerror(error);
    return ms_arena_printf(arena, "recording stopped in step %s and %s later events are lost: %s",
                           ms_show_count(process->totals.steps + 1).text,
                           ms_show_count(process->trace.words[MS_WORD_LOST]).text, cause);
}

static const char *lost(const ms_process *process, ms_arena *arena)
{
    const uint64_t *words = process->trace.words;
    if (!words[MS_WORD_LOST] || words[MS_WORD_STOPPED])
        return NULL;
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
        return ms_arena_printf(
            arena,
            "%s holds no events: it was cut short, or the disk or the file-size limit left no room",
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

static const char *unfinished(const ms_process *process, ms_arena *arena)
{
    if (process->ended != MS_ENDED_KILLED || !process->trace.identified)
        return NULL;
    return ms_arena_printf(arena, "killed in step %s%s",
                           ms_show_count(process->totals.steps + 1).text,
                           process->totals.damage.bytes || process->trace.words[MS_WORD_LOST]
                               ? ""
                               : "; the trace holds every event up to then");
}

static const char *running(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return process->ended == MS_ENDED_RUNNING ? "still running; this is the recording so far"
                                              : NULL;
}

static const char *no_python_layer(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    bool known = process->trace.identified && !process->totals.damage.bytes;
    return !known || ms_process_has(process, MS_FACT_PYTHON_LAYER)
               ? NULL
               : "recorded without steps, modules or categories, because memscope is not installed "
                 "in its Python; `pip install` it there";
}

static const char *unknown_python(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return ms_process_has(process, MS_FACT_UNKNOWN_PYTHON)
               ? "recorded without Python stacks, which need a default build of CPython 3.10 to "
                 "3.14"
               : NULL;
}

static const char *hook_failed(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return ms_process_has(process, MS_FACT_HOOK_FAILED)
               ? "a hook into PyTorch failed, so steps or categories may be missing; "
                 "MEMSCOPE_DEBUG=1 shows why"
               : NULL;
}

static const char *no_extras(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    bool has_python = ms_process_has(process, MS_FACT_PYTHON_LAYER);
    if (!has_python && (ms_process_asked_for(process, MS_EXTRA_LAUNCH) ||
                        ms_process_asked_for(process, MS_EXTRA_CALLS)))
        return "--events recorded nothing, because it needs memscope installed in the job's Python";
    if (ms_process_asked_for(process, MS_EXTRA_LAUNCH) &&
        !ms_process_has(process, MS_FACT_SEES_OPERATORS))
        return "recorded without operators, because this PyTorch's operator callbacks failed their "
               "check";
    return NULL;
}

static const char *calls_missed(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return ms_process_has(process, MS_FACT_CALLS_MISSED) &&
                   ms_process_asked_for(process, MS_EXTRA_CALLS)
               ? "some Python calls are missing, because another profiler held Python's profile "
                 "hook"
               : NULL;
}

static const char *no_unwinder(const ms_process *process, ms_arena *arena)
{
    (void)arena;
    return ms_process_has(process, MS_FACT_NO_UNWINDER)
               ? "recorded without native frames; install libgcc-s1"
               : NULL;
}

static const char *describe(ms_run *run, gap_finder *find)
{
    ms_arena *arena = &run->store.arena;
    const char *first = NULL;
    ms_crowd_name who = {0};
    size_t others = 0;
    for (size_t i = 0; i < run->selected.count; i++) {
        const char *text = find(run->selected.items[i], arena);
        others += text && first;
        if (text && !first) {
            first = text;
            who = ms_name_process(run->selected.items[i]);
        }
    }
    if (others)
        return ms_arena_printf(arena, "%s (and %zu more): %s", who.text, others, first);
    return first ? ms_arena_printf(arena, "%s: %s", who.text, first) : NULL;
}

const ms_warning *ms_warnings_of(ms_run *run)
{
    static gap_finder *const finders[] = {
        stopped,        lost,        damaged,   unfinished,   running,    no_python_layer,
        unknown_python, hook_failed, no_extras, calls_missed, no_unwinder};
    static const ms_warning nothing = {
        .text = "nothing was recorded: no process allocated a CPU tensor through PyTorch, "
                "or the job dropped LD_PRELOAD, or its program is static or setuid"};
    const ms_warning *warnings = run->all.count ? NULL : &nothing;
    for (size_t i = MS_COUNT(finders); i-- > 0;) {
        ms_warning warning = {.text = describe(run, finders[i]), .next = warnings};
        const ms_warning *copy =
            warning.text ? ms_arena_copy(&run->store.arena, &warning, 1, sizeof warning) : NULL;
        warnings = copy ? copy : warnings;
    }
    return warnings;
}

bool ms_put_warnings(FILE *out, ms_run *run, const char *prefix)
{
    const ms_warning *first = ms_warnings_of(run);
    for (const ms_warning *warning = first; warning; warning = warning->next) {
        fputs(prefix, out);
        ms_put_text(out, warning->text, 0);
        fputc('\n', out);
    }
    return first != NULL;
}
