#include "analysis/watch/watch_history.h"
#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/report.h"
#include "text/text.h"
#include "text/writer.h"

#include <inttypes.h>

enum { SHOWN_TENSORS = 10, SHOWN_CHANGES = 30, NAME_CHARACTERS = 80, INDENT = 4 };

/* A run, with what was found in it. */
typedef struct {
    ms_run *run;
    const ms_watch_history *changes;
} side;

static const ms_watched *watched_of(side in, const ms_version *version)
{
    return in.changes->tensors.items[version->tensor].what;
}

static bool contents_of(side in, const ms_version *version, char path[PATH_MAX])
{
    return ms_contents_path(&version->process->trace, watched_of(in, version), version->content,
                            path);
}

static const char *argument_name(const ms_version *version)
{
    unsigned flags = version->call.op ? version->content.flags : 0;
    return flags & MS_CONTENT_WRITTEN ? "written" : flags & MS_CONTENT_ARGUMENT ? "read" : NULL;
}

static void json_version(ms_json *json, const char *key, side in, const ms_version *version)
{
    if (!version) {
        ms_json_null(json, key);
        return;
    }
    char checksum[17], path[PATH_MAX];
    snprintf(checksum, sizeof checksum, "%016" PRIx64, version->content.checksum);
    ms_json_open(json, key, '{');
    ms_json_text(json, "tensor", watched_of(in, version)->name);
    ms_json_text(json, "op", version->call.op);
    ms_json_place(json, version->call.place);
    ms_json_frame(json, "forward_site", version->forward_site);
    ms_json_number(json, "step", version->step);
    ms_json_number(json, "time_ns", version->wall_ns);
    ms_json_process(json, version->process);
    ms_json_text(json, "run", in.run->path);
    ms_json_bool(json, "initial", version->is_first);
    ms_json_text(json, "argument", argument_name(version));
    ms_json_text(json, "previous_op", version->previous.op);
    ms_json_frame(json, "previous_site", version->previous.place.site);
    ms_json_text(json, "next_op", version->next_op);
    ms_json_text(json, "checksum", checksum);
    ms_json_number(json, "nans", version->content.nans);
    ms_json_number(json, "infinities", version->content.infinities);
    ms_json_text(json, "contents", contents_of(in, version, path) ? path : NULL);
    ms_json_close(json, '}');
}

static void json_versions(ms_json *json, const char *key, side in, bool first)
{
    ms_json_open(json, key, '[');
    for (size_t i = 0; i < in.changes->versions.count; i++)
        if (in.changes->versions.items[i].is_first == first)
            json_version(json, NULL, in, &in.changes->versions.items[i]);
    ms_json_close(json, ']');
}

static void json_tensors(ms_json *json, side in)
{
    static const char *const endings[] = {NULL, "stopped", "freed"};
    ms_json_open(json, "tensors", '[');
    for (size_t i = 0; i < in.changes->tensors.count; i++) {
        const ms_watched_tensor *tensor = &in.changes->tensors.items[i];
        if (!ms_run_shows_device(in.run, tensor->what->device))
            continue;
        ms_json_open(json, NULL, '{');
        ms_json_text(json, "tensor", tensor->what->name);
        ms_json_process(json, tensor->process);
        ms_json_text(json, "device", tensor->what->device);
        ms_json_view(json, tensor->what->view);
        ms_json_number(json, "bytes", tensor->what->size_bytes);
        ms_json_number(json, "watches", tensor->watches);
        ms_json_maybe(json, "changes", tensor->was_read, tensor->changes);
        ms_json_text(json, "ended", endings[tensor->ending]);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static void write_json(const side sides[2], const ms_difference *difference, FILE *out)
{
    ms_json json = {.out = out};
    ms_json_begin_report(&json, sides[0].run);
    json_tensors(&json, sides[0]);
    json_versions(&json, "initial", sides[0], true);
    json_versions(&json, "changes", sides[0], false);
    json_version(&json, "first_nonfinite", sides[0], sides[0].changes->first_nonfinite);
    json_version(&json, "first_nan", sides[0], sides[0].changes->first_nan);
    int first = difference->side == 1;
    json_version(&json, "first_difference", sides[first], difference->sides[first]);
    json_version(&json, "counterpart", sides[!first], difference->sides[!first]);
    ms_json_close(&json, '}');
}

static void put_name(FILE *out, side in, const ms_process *process, const ms_watched *what)
{
    ms_put_text(out, what->name, NAME_CHARACTERS);
    if (in.run->selected.count > 1)
        fprintf(out, " (%s)", ms_name_process(process).text);
}

static void put_call(FILE *out, const char *words, const char *op, const ms_frame *site)
{
    fputs(words, out);
    ms_put_text(out, op ? op : "", NAME_CHARACTERS);
    if (site) {
        fputs(op ? " at " : "at ", out);
        ms_put_location(out, site);
    }
}

static void put_cause(FILE *out, const ms_version *version)
{
    const ms_frame *site = version->call.place.site;
    if (version->call.op) {
        put_call(out, version->is_first ? "as it came from " : "by ", version->call.op, site);
        if (version->forward_site)
            put_call(out, ", in the backward of the operator ", NULL, version->forward_site);
    } else if (version->is_first) {
        put_call(out, site ? "when it was first read, " : "when it was first read", NULL, site);
    } else if (version->previous.op && version->next_op) {
        put_call(out, "between operators ", version->previous.op, version->previous.place.site);
        put_call(out, " and ", version->next_op, site);
    } else if (version->next_op) {
        put_call(out, "before operator ", version->next_op, site);
    } else {
        put_call(out, version->previous.op ? "after operator " : "outside any operator",
                 version->previous.op, version->previous.place.site);
        put_call(out, site ? ", found " : "", NULL, site);
    }
}

static void put_nonfinite(FILE *out, ms_content content)
{
    if (content.nans)
        fprintf(out, "; %s NaN", ms_show_count(content.nans).text);
    if (content.infinities)
        fprintf(out, "; %s infinite", ms_show_count(content.infinities).text);
}

static const char *unexpected_write_hint(const ms_version *version)
{
    if (version->is_first || (version->call.op && version->content.flags & MS_CONTENT_WRITTEN))
        return NULL;
    if (!version->call.op)
        return "No operator did it: look for NumPy, a raw pointer, a compiled kernel, a collective "
               "or another process.";
    return version->content.flags & MS_CONTENT_ARGUMENT
               ? "That operator was given the tensor, but is not known to write it; another thread "
                 "may have."
               : "That operator was not given the tensor: it wrote out of bounds, or another "
                 "thread wrote meanwhile.";
}

static void put_version(FILE *out, side in, const ms_version *version)
{
    put_name(out, in, version->process, watched_of(in, version));
    fprintf(out, " in step %s, ", ms_show_count(version->step).text);
    put_cause(out, version);
    put_nonfinite(out, version->content);
    fputc('\n', out);
}

static void put_details(FILE *out, side in, const ms_version *version)
{
    char path[PATH_MAX];
    put_version(out, in, version);
    if (version->call.place.site) {
        fprintf(out, "%*s", INDENT, "");
        ms_put_place(out, version->process, version->call.place, INDENT);
    }
    if (unexpected_write_hint(version))
        fprintf(out, "%*s%s\n", INDENT, "", unexpected_write_hint(version));
    if (contents_of(in, version, path)) {
        fprintf(out, "%*sContents: ", INDENT, "");
        ms_put_shell_word(out, path);
        fputc('\n', out);
    }
}

static void put_tensor(FILE *out, side in, const ms_watched_tensor *tensor)
{
    const ms_tensor_shape *view = tensor->what->view;
    fputs("  ", out);
    put_name(out, in, tensor->process, tensor->what);
    fprintf(out, ": %s[", view && view->dtype ? view->dtype : "");
    for (size_t i = 0; view && i < view->dimensions; i++)
        fprintf(out, "%s%" PRIu64, i ? ", " : "", view->sizes[i]);
    fputs("] on ", out);
    ms_put_text(out, tensor->what->device, NAME_CHARACTERS);
    if (tensor->watches > 1)
        fprintf(out, ", watched %s times", ms_show_count(tensor->watches).text);
    if (tensor->was_read)
        fprintf(out, ", %s change%s", ms_show_count(tensor->changes).text,
                tensor->changes == 1 ? "" : "s");
    else
        fputs(", could never be read", out);
    if (tensor->ending == MS_WATCH_FREED && tensor->watches == 1)
        fprintf(out, ", freed in step %s", ms_show_count(tensor->end_step).text);
    fputc('\n', out);
}

static void put_hidden(FILE *out, size_t count, size_t limit)
{
    if (count > limit)
        fprintf(out, "  and %s more (--all lists them)\n", ms_show_count(count - limit).text);
}

static void put_lists(FILE *out, side in, bool all)
{
    const ms_watch_history *changes = in.changes;
    size_t count = 0, limit = all ? SIZE_MAX : SHOWN_TENSORS;
    ms_put_title(out, MS_TONE_NEUTRAL, "\nWatched", ":\n");
    for (size_t i = 0; i < changes->tensors.count; i++)
        if (ms_run_shows_device(in.run, changes->tensors.items[i].what->device) && count++ < limit)
            put_tensor(out, in, &changes->tensors.items[i]);
    put_hidden(out, count, limit);
    count = 0;
    limit = all ? SIZE_MAX : SHOWN_CHANGES;
    for (size_t i = 0; i < changes->versions.count; i++) {
        const ms_version *version = &changes->versions.items[i];
        if (version->is_first || count++ >= limit)
            continue;
        if (count == 1)
            ms_put_title(out, MS_TONE_NEUTRAL, "\nChanges", ":\n");
        fputs("  ", out);
        put_version(out, in, version);
        if (version->call.op && unexpected_write_hint(version))
            fprintf(out, "%*s%s\n", INDENT, "", unexpected_write_hint(version));
    }
    put_hidden(out, count, limit);
    if (!count)
        fputs("\nNo change was seen.\n", out);
}

static void write_changes(side in, bool all, FILE *out)
{
    const ms_watch_history *changes = in.changes;
    if (changes->first_nonfinite) {
        ms_put_title(out, MS_TONE_BAD, "First NaN or infinity", ": ");
        put_details(out, in, changes->first_nonfinite);
    } else {
        ms_put_title(out, MS_TONE_GOOD, "No NaN or infinity", " was seen in a watched tensor.\n");
    }
    if (changes->first_nan && changes->first_nan != changes->first_nonfinite) {
        ms_put_title(out, MS_TONE_BAD, "First NaN", ": ");
        put_details(out, in, changes->first_nan);
    }
    ms_put_warnings(out, in.run, "Warning: ");
    put_lists(out, in, all);
}

static void write_difference(const side sides[2], const ms_difference *difference, FILE *out)
{
    int first = difference->side;
    if (first < 0) {
        ms_put_title(out, MS_TONE_GOOD, "No difference",
                     ": the watched tensors went through the same %s versions.\n",
                     ms_show_count(difference->equal_versions).text);
    } else {
        ms_put_title(out, MS_TONE_BAD, "First difference", ", in ");
        ms_put_shell_word(out, sides[first].run->path);
        fputs(": ", out);
        put_details(out, sides[first], difference->sides[first]);
        fputs("In ", out);
        ms_put_shell_word(out, sides[!first].run->path);
        fputs(difference->sides[!first] ? " the tensor got different contents: "
                                        : " the tensor did not change again.\n",
              out);
        if (difference->sides[!first])
            put_details(out, sides[!first], difference->sides[!first]);
    }
    if (difference->unpaired)
        ms_put_title(out, MS_TONE_DOUBT, "Not compared",
                     ": %s tensor%s that only one run watched.\n",
                     ms_show_count(difference->unpaired).text, ms_plural(difference->unpaired));
    ms_put_warnings(out, sides[0].run, "Warning, first run: ");
    ms_put_warnings(out, sides[1].run, "Warning, second run: ");
}

ms_status ms_report_watch(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    ms_run *const runs[] = {run, options->other};
    ms_watch_history changes[2] = {0};
    const side sides[] = {{runs[0], &changes[0]}, {runs[1], &changes[1]}};
    ms_difference difference = {.side = -1};
    ms_status status = ms_find_watch_history(run, &changes[0], err);
    if (status == MS_OK && options->other)
        status = ms_find_watch_history(options->other, &changes[1], err);
    if (status == MS_OK && options->other)
        status = ms_find_difference(runs, changes, &difference, err);
    if (status == MS_OK && options->json)
        write_json(sides, &difference, out);
    else if (status == MS_OK && options->other)
        write_difference(sides, &difference, out);
    else if (status == MS_OK)
        write_changes(sides[0], options->all, out);
    ms_watch_history_clear(&changes[0]);
    ms_watch_history_clear(&changes[1]);
    return status;
}
