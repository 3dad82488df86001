#include "model/run.h"

#include "base/parallel.h"
#include "base/read_progress.h"
#include "model/resident_parts.h"
#include "trace/folder.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { SILENCE_S = 120 };

uint64_t ms_wall_ns(const ms_process *process, uint64_t time_ns)
{
    return process->trace.header.wall_ns + (time_ns - process->trace.header.monotonic_ns);
}

bool ms_process_is_complete(const ms_process *process)
{
    return process->ended == MS_ENDED_EXIT && !process->totals.damage.bytes &&
           !process->trace.words[MS_WORD_LOST] && !process->trace.words[MS_WORD_STOPPED];
}

const char *ms_gap_in(const ms_process *process)
{
    if (process->trace.words[MS_WORD_STOPPED])
        return "recording stopped before the end";
    if (process->totals.damage.bytes || process->trace.words[MS_WORD_LOST])
        return "events are lost or damaged";
    return ms_process_has(process, MS_FLAG_BLOCKS_UNSEEN) ? "some memory could not be recorded"
                                                          : NULL;
}

bool ms_run_shows_missing(const ms_run *run, const ms_missing *missing)
{
    const ms_selection *wanted = &run->selection;
    /* One pid's trace is there or not, whatever else is missing. */
    return (wanted->rank < 0 || missing->rank < 0 || wanted->rank == missing->rank) &&
           (wanted->pid < 0 || wanted->pid == missing->pid);
}

bool ms_run_shows_process(const ms_run *run, const ms_process *process)
{
    const ms_selection *wanted = &run->selection;
    return (wanted->rank < 0 || wanted->rank == process->rank) &&
           (wanted->pid < 0 || wanted->pid == process->pid);
}

bool ms_run_shows_pool(const ms_run *run, const ms_pool *pool)
{
    return (pool->peak_block || pool->frees) && !pool->is_hidden &&
           ms_run_shows_device(run, pool->device);
}

static bool does_work(const ms_process *process)
{
    const ms_replay_totals *totals = &process->totals;
    return totals->last_block || totals->steps || totals->failures;
}

bool ms_has_only_heap(const ms_process *process)
{
    return process->totals.samples && !does_work(process);
}

bool ms_is_bystander(const ms_run *run, const ms_process *process)
{
    if (!ms_has_only_heap(process))
        return false;
    for (size_t i = 0; i < run->selected.count; i++)
        if (does_work(run->selected.items[i]))
            return true;
    return false;
}

bool ms_run_shows_device(const ms_run *run, const char *device)
{
    const char *wanted = run->selection.device;
    size_t length = wanted ? strlen(wanted) : 0;
    return !wanted ||
           (strncmp(device, wanted, length) == 0 && (!device[length] || device[length] == ':'));
}

/* "<host>-<pid>-<counter>.mstrace" is all there is when the disk was full from the start. */
static int64_t pid_in_name(const char *path)
{
    const char *counter = strrchr(path, '-');
    const char *pid = counter ? memrchr(path, '-', (size_t)(counter - path)) : NULL;
    char *end = NULL;
    long number = pid ? strtol(pid + 1, &end, 10) : 0;
    return number > 0 && end == counter && !strchr(counter, '/') ? number : -1;
}

void ms_identify(ms_process *process, const ms_names *names)
{
    const ms_trace *trace = &process->trace;
    process->pid = trace->identified ? (int64_t)(trace->header.self.pid & INT32_MAX)
                                     : pid_in_name(trace->path);
    process->pid = trace->source && !process->pid ? -1 : process->pid;
    process->rank = names->rank < 0 && trace->identified ? trace->header.rank : names->rank;
    process->torch_version = names->torch_version;
    process->is_worker = names->in_loader_worker;
    process->is_pool_worker = names->in_pool_worker;
    process->step_source = ms_step_source_of(trace);
    uint64_t loop = ms_step_key_of(trace) >> MS_STEP_LOOP_SHIFT;
    process->step_loop =
        loop && loop < names->loops.count ? names->loops.items[loop] : (ms_step_loop){0};
}

static ms_status identify(ms_run *run, ms_process *process, ms_error *err)
{
    const ms_trace *trace = &process->trace;
    ms_damage ignored = {0}; /* the replay counts it */
    ms_reader *reader = NULL;
    ms_names names = {0};
    MS_TRY(ms_reader_open(trace, &ignored, &reader, err));
    ms_status status = ms_names_read(&names, reader, &run->store, err);
    ms_identify(process, &names);
    process->omission = names.omission;
    process->notice_count = names.notices.count;
    process->notices =
        (const char **)ms_arena_copy(&run->store.arena, (const void *)names.notices.items,
                                     names.notices.count, sizeof(const char *));
    if (status == MS_OK && !process->notices)
        status = ms_out_of_memory(err);
    for (size_t i = 0; i < names.rows.count; i++) {
        const ms_name *row = &names.rows.items[i];
        if (status == MS_OK && row->fingerprint &&
            !ms_map_put(&process->fingerprints, (uintptr_t)row->frame, row->fingerprint))
            status = ms_out_of_memory(err);
    }
    ms_names_clear(&names);
    ms_reader_close(reader);
    return status;
}

static ms_status add_process(ms_run *run, const char *path, ms_error *err)
{
    ms_process *process = MS_APPEND(run->all);
    if (!process)
        return ms_out_of_memory(err);
    MS_TRY(ms_trace_open(&process->trace, path, false, err));
    return identify(run, process, err);
}

typedef struct {
    ms_run *run;
    ms_paths paths;
} listing;

static ms_status open_listed(void *state, size_t index, ms_error *err)
{
    const listing *self = state;
    ms_process *process = &self->run->all.items[index];
    MS_TRY(ms_trace_open(&process->trace, self->paths.items[index], true, err));
    return identify(self->run, process, err);
}

static ms_status add_imported(ms_run *run, ms_error *err)
{
    for (size_t i = 0; i < run->imported.traces.count; i++) {
        ms_process *process = MS_APPEND(run->all);
        if (!process)
            return ms_out_of_memory(err);
        process->trace = run->imported.traces.items[i];
        run->imported.traces.items[i] = (ms_trace){0};
        MS_TRY(identify(run, process, err));
    }
    return MS_OK;
}

static ms_status add_processes(ms_run *run, ms_error *err)
{
    if (run->imported.file)
        return add_imported(run, err);
    struct stat file;
    if (stat(run->path, &file) != 0 || !S_ISDIR(file.st_mode))
        return add_process(run, run->path, err);
    listing folder = {.run = run};
    ms_status status = ms_folder_list(run->path, &run->store.arena, &folder.paths, err);
    if (status == MS_OK)
        status = MS_EXTEND(run->all, folder.paths.count)
                     ? ms_in_parallel(folder.paths.count, open_listed, &folder, err)
                     : ms_out_of_memory(err);
    free((void *)folder.paths.items);
    return status;
}

static int by_start(const void *left, const void *right)
{
    const ms_trace *a = &((const ms_process *)left)->trace,
                   *b = &((const ms_process *)right)->trace;
    if (a->header.wall_ns != b->header.wall_ns)
        return MS_ORDER(a->header.wall_ns, b->header.wall_ns);
    int order = strcmp(a->path, b->path);
    return order ? order : MS_ORDER(a->header.self.pid, b->header.self.pid);
}

static bool is_same_recording(const ms_trace *a, const ms_trace *b)
{
    return !a->source && a->identified && b->identified &&
           memcmp(&a->header.self, &b->header.self, sizeof a->header.self) == 0 &&
           a->header.wall_ns == b->header.wall_ns &&
           a->header.monotonic_ns == b->header.monotonic_ns;
}

/* A copy may have been taken while the job ran. A fold makes a trace shorter, but further on. */
static bool is_further_on(const ms_trace *a, const ms_trace *b)
{
    uint64_t bytes[2] = {0};
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < (side ? b : a)->chunks.count; i++)
            bytes[side] += (side ? b : a)->chunks.items[i].used_bytes;
    int order = MS_ORDER(a->folded_part, b->folded_part);
    order = order ? order : MS_ORDER(bytes[0], bytes[1]);
    order = order ? order : MS_ORDER(a->words[MS_WORD_ENDED], b->words[MS_WORD_ENDED]);
    return order ? order > 0 : strlen(a->path) < strlen(b->path);
}

/* Sorted by their start, copies of one trace are neighbours. */
static ms_status drop_copies(ms_run *run, ms_error *err)
{
    size_t kept = 0;
    bool ok = true;
    for (size_t i = 0; i < run->all.count; i++) {
        ms_process next = run->all.items[i], *last = kept ? &run->all.items[kept - 1] : NULL;
        if (!last || !is_same_recording(&last->trace, &next.trace)) {
            run->all.items[kept++] = next;
            continue;
        }
        ms_process copy = next;
        if (is_further_on(&next.trace, &last->trace)) {
            copy = *last;
            *last = next;
        }
        const char *warning =
            ms_arena_printf(&run->store.arena, "%s is a copy of %s, and is left out",
                            copy.trace.path, last->trace.path);
        free(last->trace.copy_warning);
        last->trace.copy_warning = warning ? strdup(warning) : NULL;
        ok &= last->trace.copy_warning != NULL;
        ms_trace_close(&copy.trace);
        ms_map_clear(&copy.fingerprints);
    }
    run->all.count = kept;
    return ok ? MS_OK : ms_out_of_memory(err);
}

/* A pid means something only on one boot of one host, in one namespace. */
static uint64_t family_key(const ms_file_header *header, ms_process_id id)
{
    uint64_t parts[] = {ms_hash_bytes(header->boot_id, sizeof header->boot_id),
                        header->pid_namespace, id.pid, id.start_ticks};
    return ms_hash_bytes(parts, sizeof parts);
}

static ms_status find_parents(ms_run *run, ms_error *err)
{
    ms_map numbers = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < run->all.count; i++) {
        const ms_file_header *header = &run->all.items[i].trace.header;
        ok = !header->self.pid ||
             ms_map_put(&numbers, family_key(header, header->self), (uint32_t)i + 1);
    }
    for (size_t i = 0; i < run->all.count; i++) {
        ms_process *process = &run->all.items[i];
        const ms_file_header *header = &process->trace.header;
        for (unsigned up = 0; up < MS_ANCESTORS && !process->parent; up++) {
            uint32_t number = ms_map_get(&numbers, family_key(header, header->ancestors[up]));
            process->parent = number && number - 1 != i ? &run->all.items[number - 1] : NULL;
        }
        if (process->is_worker && process->parent)
            process->rank = process->parent->rank;
    }
    ms_map_clear(&numbers);
    return ok ? MS_OK : ms_out_of_memory(err);
}

ms_ending ms_ending_of(const ms_process *process)
{
    const ms_file_header *header = &process->trace.header;
    bool dismissed = (process->is_worker || process->is_pool_worker) &&
                     process->trace.words[MS_WORD_DISMISSED] == MS_DISMISSED;
    if (process->trace.words[MS_WORD_ENDED] || dismissed)
        return MS_ENDED_EXIT;
    char boot_id[MS_BOOT_ID_BYTES];
    ms_boot_id(boot_id);
    bool running = false;
    if (strcmp(boot_id, header->boot_id) == 0 && header->pid_namespace == ms_pid_namespace()) {
        running = ms_process_is_alive(header->self.pid, header->self.start_ticks);
    } else if (process->trace.identified && process->totals.time_ns) { /* out of our sight */
        running = ms_wall_ns(process, process->totals.time_ns) / 1000000000 + SILENCE_S >
                  (uint64_t)time(NULL);
    }
    return running ? MS_ENDED_RUNNING : MS_ENDED_KILLED;
}

/* A worker's module calls are its transforms, which say nothing of the job's pace. */
const ms_process *ms_pacer_of(const ms_process *process)
{
    for (unsigned up = 0; process && up <= MS_ANCESTORS; up++, process = process->parent)
        if (process->step_source > (process->is_worker ? MS_STEPS_MODULE : MS_STEPS_NONE))
            return process;
    return NULL;
}

uint64_t ms_mean_step_ns(const ms_process *process, uint64_t skipped)
{
    const ms_process *pacer = ms_pacer_of(process);
    const ms_step_times *steps = &(pacer ? pacer : process)->step_times;
    size_t count = steps->times_ns.count, first = count ? skipped / steps->stride : 0;
    if (first + 1 >= count)
        return 0;
    return (steps->times_ns.items[count - 1] - steps->times_ns.items[first]) /
           ((count - 1 - first) * steps->stride);
}

uint64_t ms_length_of_step_ns(const ms_process *process, uint64_t step)
{
    const ms_step_times *steps = &process->step_times;
    size_t count = steps->times_ns.count,
           end = count ? MS_MIN((step - 1) / steps->stride, count) : 0;
    uint64_t from_ns = end ? steps->times_ns.items[end - 1] : process->trace.header.monotonic_ns;
    uint64_t until_ns = end < count ? steps->times_ns.items[end] : process->totals.last_alloc_ns;
    return until_ns - MS_MIN(from_ns, until_ns);
}

static ms_status note_reading(void *self, const ms_replay *replay)
{
    ms_process *process = self;
    uint64_t bytes = ms_read_resident_bytes(&replay->now);
    process->readings++;
    if (bytes > process->highest_reading.bytes)
        process->highest_reading =
            (ms_numbered_reading){process->readings, bytes, replay->now.time_ns};
    ms_note_cgroup_reading(&process->cgroup, &replay->now);
    return ms_pacer_of(process) == process || ms_note_usage(&process->usage, &replay->now)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status note_step(void *self, const ms_replay *replay)
{
    ms_process *process = self;
    ms_step_times *steps = &process->step_times;
    steps->stride = MS_MAX(steps->stride, replay->now.folded.step_stride);
    bool has_figures = replay->now.usage[MS_USAGE_ANONYMOUS] ||
                       (replay->now.resident_bytes && !replay->in_checkpoint);
    if (has_figures && ms_pacer_of(process) == process &&
        !ms_note_usage(&process->usage, &replay->now))
        return ms_out_of_memory(replay->err);
    if (replay->now.steps % steps->stride || replay->now.steps > replay->now.intact_steps)
        return MS_OK;
    if (!MS_PUSH(steps->times_ns, replay->now.time_ns))
        return ms_out_of_memory(replay->err);

    if (steps->times_ns.count == MS_MAX_STEP_TIMES) {
        steps->times_ns.count /= 2;
        steps->stride *= 2;
        for (size_t i = 0; i < steps->times_ns.count; i++)
            steps->times_ns.items[i] = steps->times_ns.items[i * 2 + 1];
    }
    return MS_OK;
}

static ms_status keep_totals(void *self, const ms_replay *replay)
{
    ms_process *process = self;
    process->totals = replay->now;
    process->has_totals = true;
    if (process->ended == MS_ENDED_KILLED)
        process->ended = ms_ending_of(process);
    return MS_OK;
}

ms_status ms_count_process(ms_run *run, ms_process *process, const ms_listener *others,
                           size_t count, ms_error *err)
{
    static const ms_observer observer = {
        .on_usage = note_reading, .on_step = note_step, .on_end = keep_totals};
    ms_listener listeners[1 + MS_MAX_EARLY_LISTENERS] = {{&observer, .self = process}};
    assert(count <= MS_MAX_EARLY_LISTENERS);
    for (size_t i = 0; i < count; i++)
        listeners[1 + i] = others[i];
    process->step_times.stride = 1;
    process->cgroup = (ms_cgroup_readings){0};
    process->ended = ms_ending_of(process); /* first, while the header's snapshot is fresh */
    return ms_replay_all(&process->trace, &run->store, listeners, 1 + count, err);
}

static ms_status count_if_wanted(void *state, size_t index, ms_error *err)
{
    ms_run *run = state;
    ms_process *process = &run->all.items[index];
    return process->counted && !process->has_totals ? ms_count_process(run, process, NULL, 0, err)
                                                    : MS_OK;
}

ms_status ms_run_choose(ms_run *run, ms_selection selection, ms_error *err)
{
    run->selection = selection;
    uint64_t pass_bytes = 0;
    for (ms_process *process = run->all.items; process < run->all.items + run->all.count;
         process++) {
        if (!ms_run_shows_process(run, process))
            continue;
        if (!MS_PUSH(run->selected, process))
            return ms_out_of_memory(err);
        process->counted = true;
        if (process->parent && ms_pacer_of(process) != process)
            process->parent->counted = true;
        for (size_t i = 0; i < process->trace.chunks.count; i++)
            pass_bytes += process->trace.chunks.items[i].used_bytes;
    }
    ms_read_progress_begin(pass_bytes);
    return MS_OK;
}

ms_status ms_run_count(ms_run *run, ms_error *err)
{
    const ms_selection *wanted = &run->selection;
    bool has_device = !wanted->device;
    MS_TRY(ms_in_parallel(run->all.count, count_if_wanted, run, err));
    ms_find_cgroup_kills(run->all.items, run->all.count);
    for (size_t i = 0; i < run->selected.count; i++) {
        ms_process *process = run->selected.items[i];

        for (size_t pool = 0; pool < process->totals.pool_count; pool++)
            has_device |= pool ? ms_run_shows_device(run, process->totals.pools[pool].device)
                               : ms_run_shows_pool(run, process->totals.pools) ||
                                     (process->totals.failures && ms_run_shows_device(run, "cpu"));
    }
    if (!run->selected.count && (wanted->rank >= 0 || wanted->pid >= 0))
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: no process has %s %" PRId64 "%s; `memscope summary` lists them",
                       run->path, wanted->pid >= 0 ? "pid" : "rank",
                       wanted->pid >= 0 ? wanted->pid : wanted->rank,
                       wanted->pid >= 0 && wanted->rank >= 0 ? " and that rank" : "");
    if (!has_device)
        return ms_fail(
            err, MS_ERR_USAGE,
            "%s: nothing was recorded on device '%s'; `memscope summary` lists the devices",
            run->path, wanted->device);
    return MS_OK;
}

ms_status ms_run_select(ms_run *run, ms_selection selection, ms_error *err)
{
    MS_TRY(ms_run_choose(run, selection, err));
    return ms_run_count(run, err);
}

static ms_status find_missing(ms_run *run, const ms_roster *roster, ms_error *err)
{
    ms_present present = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < run->all.count; i++)
        ok = ms_present_add(&present, &run->all.items[i].trace, run->all.items[i].rank);
    ms_status status = ok ? ms_find_missing(roster, &present, &run->store.arena, &run->missing, err)
                          : ms_out_of_memory(err);
    ms_present_clear(&present);
    return status;
}

ms_status ms_run_create(const char *path, ms_run **out, ms_error *err)
{
    ms_run *run = *out = calloc(1, sizeof **out);
    return run && (run->path = ms_arena_text(&run->store.arena, path, strlen(path)))
               ? MS_OK
               : ms_out_of_memory(err);
}

ms_status ms_run_load(ms_run *run, ms_error *err)
{
    ms_roster roster = {0}; /* first, since a running job adds a trace and then its entry */
    ms_status status = ms_roster_read_all(run->path, &run->store.arena, &roster, err);
    if (status == MS_OK)
        status = add_processes(run, err);
    if (status == MS_OK)
        status = find_missing(run, &roster, err);
    free(roster.entries.items);
    MS_TRY(status);
    MS_SORT(run->all, by_start);
    MS_TRY(drop_copies(run, err));
    return find_parents(run, err);
}

ms_status ms_run_open_traces(const char *path, ms_selection selection, ms_run **out, ms_error *err)
{
    MS_TRY(ms_run_create(path, out, err));
    MS_TRY(ms_run_load(*out, err));
    return ms_run_select(*out, selection, err);
}

void ms_run_close(ms_run *run)
{
    if (!run)
        return;
    for (size_t i = 0; i < run->all.count; i++) {
        ms_trace_close(&run->all.items[i].trace);
        free(run->all.items[i].step_times.times_ns.items);
        free(run->all.items[i].usage.points.items);
        ms_map_clear(&run->all.items[i].fingerprints);
    }
    ms_run_close(run->whole);
    free(run->all.items);
    free(run->missing.items);
    free((void *)run->selected.items);
    for (size_t i = 0; i < run->imported.traces.count; i++)
        ms_trace_close(&run->imported.traces.items[i]);
    free(run->imported.traces.items);
    if (run->imported.file)
        fclose(run->imported.file);
    ms_store_clear(&run->store);
    free(run);
}
