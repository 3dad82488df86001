#include "msmemscope/session/results.h"

#include "format/room.h"
#include "msmemscope/rules/step_leaks.h"
#include "report/common/source.h"
#include "report/common/warnings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    ms_run *run;
    const ms_process *process;
    const char *traces;
    ms_compat_settings used;   /* the union of its settings */
    ms_compat_settings latest; /* what its config.json says */
    ms_process_folder folder;
    bool has_folder, has_rows;
} subject;

static void look_up(subject *self, const ms_compat_settings *settings)
{
    const ms_file_header *header = &self->process->trace.header;
    self->used = *settings;
    bool is_own = ms_process_record_find_settings(self->traces, header->self, &self->used),
         found = is_own;
    for (unsigned up = 0; up < MS_ANCESTORS && !found; up++)
        found = ms_process_record_find_settings(self->traces, header->ancestors[up], &self->used);
    char path[PATH_MAX + sizeof "/config.json"];
    self->has_folder = ms_process_record_find_folder(self->traces, header->self, &self->folder);
    snprintf(path, sizeof path, "%s/config.json", self->has_folder ? self->folder.path : "");
    if (!self->has_folder || ms_settings_read(path, &self->latest, &(ms_error){0}) != MS_OK)
        self->latest = self->used;
    else if (!is_own)
        self->used = self->latest;
    self->used.dump.deferred |= self->latest.dump.deferred;
}

/* A launcher or a helper that touched no chosen device gets no folder. */
static ms_status look_for_rows(subject *self, ms_error *err)
{
    const ms_replay_totals *totals = &self->process->totals;
    ms_dump_options options = ms_settings_options(&self->used);
    ms_dump_place places[MS_MAX_POOLS];
    MS_TRY(ms_dump_place_pools(self->run, self->process, &options, places, err));
    self->has_rows = totals->snapshots;
    for (size_t i = 0; i < totals->pool_count; i++)
        self->has_rows |=
            places[i].is_shown && (totals->pools[i].peak_block || (i && totals->kernels));
    return MS_OK;
}

/* After an exec a process has a second trace, "<host>-<pid>-1.mstrace", and so a second dump. */
static void stamp_of(const subject *self, char stamp[24])
{
    const char *counter = strrchr(self->process->trace.path, '-');
    snprintf(stamp, 24, "%llu",
             strtoull(self->folder.stamp, NULL, 10) +
                 (counter ? strtoull(counter + 1, NULL, 10) : 0));
}

static ms_status write_dumps(subject *self, ms_error *err)
{
    const ms_file_header *header = &self->process->trace.header;
    MS_TRY(ms_process_record_claim_folder(self->traces, header->self, header->wall_ns,
                                          &self->latest, &self->folder, err));
    char stamp[24];
    stamp_of(self, stamp);
    ms_dump_options used = ms_settings_options(&self->used),
                    latest = ms_settings_options(&self->latest);
    /* A job that is still running needs the disk for its checkpoints, so its dumps take less. */
    used.room_parts = self->process->ended == MS_ENDED_RUNNING ? MS_RUN_FRACTION : 2;
    MS_TRY(ms_dump_write_process(self->run, self->process, &used, self->folder.path, stamp, err));
    return ms_dump_write_config(&latest, self->folder.path, err);
}

ms_status ms_flush_results(const char *traces, const ms_compat_settings *settings, ms_error *err)
{
    ms_process_id own = ms_own_id();
    ms_run *run = NULL;
    ms_status status =
        ms_run_open_traces(traces, (ms_selection){.rank = -1, .pid = (int64_t)own.pid}, &run, err);
    for (size_t i = 0; status == MS_OK && i < run->selected.count; i++) {
        subject self = {.run = run, .process = run->selected.items[i], .traces = traces};
        if (self.process->trace.header.self.start_ticks != own.start_ticks)
            continue;
        look_up(&self, settings);
        status = write_dumps(&self, err);
    }
    ms_run_close(run);
    return status;
}

static ms_status analyse(const subject *self, FILE *out, ms_error *err)
{
    ms_log log;
    MS_TRY(ms_log_open(&log, &self->folder, (ms_log_level)self->used.dump.log_level, err));
    MS_LOG(&log, DEBUG, "Process %" PRId64 " ran: %s", self->process->pid,
           ms_command_of(self->process).text);
    for (size_t i = 0; i < self->process->notice_count; i++)
        MS_LOG(&log, WARNING, "%s", self->process->notices[i]);
    if (!ms_process_is_complete(self->process))
        MS_LOG(&log, WARNING,
               "The process was killed, or events were lost; its dumps have the rest.");
    ms_dump_options options = ms_settings_options(&self->used);
    ms_status status =
        ms_find_step_leaks(self->run, self->process, &options, &log, out ? out : log.file, err);
    return ms_log_close(&log, status, err);
}

static ms_status finish(subject *self, ms_process_ids *running, FILE *out, ms_error *err)
{
    MS_TRY(look_for_rows(self, err));
    bool is_shown = self->has_folder || self->has_rows;
    if (is_shown)
        MS_TRY(write_dumps(self, err));
    if (self->process->ended == MS_ENDED_RUNNING)
        return MS_PUSH(*running, self->process->trace.header.self) ? MS_OK : ms_out_of_memory(err);
    return is_shown ? analyse(self, out, err) : MS_OK;
}

static ms_status finish_all(ms_run *run, const ms_compat_settings *settings,
                            ms_process_ids *running, FILE *out, FILE *warnings, ms_error *err)
{
    ms_status status = MS_OK;
    bool has_any = false, has_cpu = false;
    for (size_t i = 0; i < run->selected.count; i++) {
        subject self = {.run = run, .process = run->selected.items[i], .traces = run->path};
        look_up(&self, settings);
        ms_status result = finish(&self, running, out, status == MS_OK ? err : &(ms_error){0});
        status = status == MS_OK ? result : status;
        has_any |= self.has_rows;
        has_cpu |= self.process->totals.pools[MS_POOL_CPU].peak_block != 0;
    }
    if (warnings && settings->dump.log_level <= MS_LOG_WARNING) {
        ms_put_warnings(warnings, run, "[msmemscope] Warning: ");
        if (has_cpu && !has_any)
            fputs("[msmemscope] Warning: the job used none of the chosen devices; to dump its CPU "
                  "tensors, put 'cpu' in the list.\n",
                  warnings);
    }
    for (size_t i = 0; status == MS_OK && i < run->selected.count; i++)
        if (run->selected.items[i]->ended != MS_ENDED_RUNNING)
            unlink(run->selected.items[i]->trace.path);
    return status;
}

ms_status ms_finish_results(const char *traces, const ms_compat_settings *settings,
                            ms_process_ids *running, FILE *out, FILE *warnings, ms_error *err)
{
    ms_run *run = NULL;
    ms_status status = ms_run_open_traces(traces, MS_SELECT_ALL, &run, err);
    if (status == MS_OK)
        status = finish_all(run, settings, running, out, warnings, err);
    ms_run_close(run);
    return status;
}
