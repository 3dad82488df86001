#include "report/fit/wording.h"

#include "base/size.h"
#include "base/slice.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"

#include <inttypes.h>
#include <stdlib.h>

#define say(words, ...) ms_format(&(words)->list, __VA_ARGS__)

enum { NAMED_MODULES = 3, FAR_FACTOR = 16, MAX_WORDS = 512 };

static const ms_fit_changes no_changes;

static const char *join(ms_fit_words *words, const char *start, const char *joint, const char *more)
{
    return say(words, "%s%s%s", start, *start && *more ? joint : "", more);
}

static const char *describe_modules(ms_fit_words *words, const ms_fit_changes *changes)
{
    size_t count = changes->checkpoint_count;
    if (count > NAMED_MODULES)
        return say(words, "checkpointing %zu modules (%s ... %s)", count, changes->checkpoints[0],
                   changes->checkpoints[count - 1]);
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = join(words, text, i + 1 < count ? ", " : " and ", changes->checkpoints[i]);
    return say(words, "checkpointing %s", text);
}

const char *ms_describe_changes(ms_fit_words *words, const ms_fit_changes *changes,
                                const ms_fit_changes *base)
{
    const char *text = "";
    base = base ? base : &no_changes;
    if (changes->value != base->value)
        text = say(words, "%s %" PRIu64, words->fits->question->vary.name, changes->value);
    if (changes->checkpoint_count != base->checkpoint_count)
        text = join(words, text, ", ", describe_modules(words, changes));
    if (changes->adam != base->adam)
        text = join(words, text, ", ",
                    say(words, "%s Adam",
                        changes->adam == MS_ADAM_SINGLE ? "single-tensor"
                                                        : ms_adam_form_name(changes->adam)));
    if (changes->shards != base->shards)
        text = join(words, text, ", ",
                    say(words, "optimizer state sharded over %" PRIu64 " rank%s", changes->shards,
                        ms_plural(changes->shards)));
    if (changes->allocator != base->allocator)
        text = join(words, text, ", ",
                    *changes->allocator ? changes->allocator : "the allocator's defaults");
    return text;
}

/* As in "the budget of 24,576 MiB". */
static const char *describe_budget(ms_fit_words *words, const ms_fit *fit)
{
    ms_short_text size = ms_show_size(fit->budget_bytes);
    if (fit->budget_source == MS_BUDGET_HOST)
        return say(words, "the %s that the host has for tensors", size.text);
    if (fit->budget_source == MS_BUDGET_DEVICE)
        return say(words, "the device's %s", size.text);
    return say(words, "%s of %s", ms_has_allocator(fit) ? "a device" : "the budget", size.text);
}

const char *ms_headline_of(ms_fit_words *words, const ms_fit *fit)
{
    const ms_prediction *peak = &fit->asked;
    const char *name = words->fits->question->vary.name, *budget = describe_budget(words, fit);
    const char *size =
        say(words, "%s%s on %s", ms_is_lower_bound(fit) ? "at least " : "",
            ms_show_size(peak->live_bytes).text, ms_name_pool(fit->pool, false).text);
    if (words->fits->count > 1 || fit->process->rank >= 0)
        size = say(words, "%s (%s)", size, ms_name_process(fit->process).text);
    ms_fit_changes value_alone = {.value = fit->has_largest ? peak->changes.value : 0};
    const char *changes = ms_describe_changes(words, &peak->changes, &value_alone);
    const char *start = *changes ? say(words, "with %s, ", changes) : "";
    if (fit->has_largest && !fit->largest)
        return say(words, "%sno %s fits %s: even at 1, the peak is %s", start, name, budget, size);
    if (fit->has_largest)
        return say(words, "%sthe largest %s that fits %s is %s%" PRIu64 ", with a peak of %s",
                   start, name, budget, ms_is_lower_bound(fit) ? "at most " : "", fit->largest,
                   size);
    start = say(words, "%sthe peak is %s", *start ? start : "with no change, ", size);
    if (!fit->budget_bytes)
        return start;
    return say(words, "%s, which %s %s%s", start, peak->fits ? "fits" : "does not fit", budget,
               peak->fits && ms_is_lower_bound(fit) ? " as far as the run went" : "");
}

static const char *describe_part(ms_fit_words *words, uint64_t bytes, const ms_prediction *peak)
{
    return say(words, "%s (%.1f%%)", ms_show_size(bytes).text,
               100 * (double)bytes / (double)MS_MAX(peak->live_bytes, (uint64_t)1));
}

const char *ms_describe_support(ms_fit_words *words, const ms_fit *fit, const ms_prediction *peak)
{
    const char *text = "no part of the peak is unmatched, since all its sizes are recorded ones";
    if (words->fits->run_count > 1 && !peak->unmatched_bytes && !peak->inexact_bytes)
        text = "all of the peak was matched between the runs, and grows by exact laws";
    else if (words->fits->run_count > 1)
        text = say(
            words,
            "of the peak, %s could not be matched between the runs, and %s follows no exact law",
            describe_part(words, peak->unmatched_bytes, peak),
            describe_part(words, peak->inexact_bytes, peak));
    if (words->fits->run_count > 1 && peak->changes.value / fit->recorded->value > FAR_FACTOR)
        text = say(words,
                   "%s; but this is %s times the largest recorded %s, and kernels may change with "
                   "the size",
                   text, ms_show_count(peak->changes.value / fit->recorded->value).text,
                   words->fits->question->vary.name);
    if (fit->has_check)
        text = say(words, "%s; the two smaller runs predict the largest with an error of %+.2f%%",
                   text, 100 * fit->check_error);
    if (ms_is_reproduced(&fit->allocator))
        text = say(words,
                   "%s; under the recorded settings, the model of the allocator gives the recorded "
                   "segments",
                   text);
    return text;
}

typedef struct {
    char text[sizeof(ms_command_line)];
    const char *words[MAX_WORDS];
    size_t count;
} command_line;

/* It has no words if it was cut short, has a secret or several lines, or is not that of a whole
 * job. */
static void split_command(const ms_process *process, command_line *command)
{
    while (process->parent && process->parent->trace.identified)
        process = process->parent;
    command->count = 0;
    size_t length = strnlen(process->trace.header.command, sizeof command->text);
    if (process->trace.source || !process->trace.identified || length + 1 >= sizeof command->text ||
        ms_process_has(process, MS_FLAG_WINDOW) || process->rank >= 0)
        return;
    memcpy(command->text, process->trace.header.command, length + 1);
    ms_command_line masked = ms_command_of(process);
    for (size_t i = 0; i <= length; i++)
        if ((masked.text[i] != command->text[i] && command->text[i] != MS_ARGUMENT_SEPARATOR) ||
            command->text[i] == '\n')
            return;
    for (char *at = command->text; at; at = strchr(at, MS_ARGUMENT_SEPARATOR)) {
        if (command->count == MAX_WORDS) {
            command->count = 0;
            return;
        }
        if (command->count)
            *at++ = '\0';
        command->words[command->count++] = at;
    }
}

/* The word with each `recorded` number replaced. */
static const char *replace_number(ms_fit_words *words, const char *word, uint64_t recorded,
                                  uint64_t value)
{
    const char *text = "";
    while (*word) {
        size_t digits = strspn(word, "0123456789"),
               length = digits ? digits : strcspn(word, "0123456789");
        uint64_t number = 0;
        text = digits && ms_slice_number((ms_slice){word, digits}, &number) && number == recorded
                   ? say(words, "%s%" PRIu64, text, value)
                   : say(words, "%s%.*s", text, (int)length, word);
        word += length;
    }
    return text;
}

static const char *quote_words(ms_fit_words *words, const command_line *command)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    for (size_t i = 0; out && i < command->count; i++) {
        fputs(i ? " " : "", out);
        /* It would take an option for a file's name, and put "./" in front. */
        const char *rest = command->words[i] + strspn(command->words[i], "-");
        fwrite(command->words[i], 1, (size_t)(rest - command->words[i]), out);
        if (*rest || rest == command->words[i])
            ms_put_shell_word(out, rest);
    }
    const char *line =
        out && fclose(out) == 0 ? say(words, "%s", text) : ms_checked(&words->list, NULL);
    free(text);
    return line;
}

/* The recorded command, with the value in the words that tell the runs apart. NULL if none does. */
static const char *command_for(ms_fit_words *words, const ms_fit *fit, uint64_t value)
{
    command_line large, small;
    split_command(fit->recorded[0].process, &large);
    if (!value)
        return large.count ? quote_words(words, &large) : NULL;
    split_command(fit->recorded[1].process, &small);
    bool has_value = false;
    for (size_t i = 0; large.count == small.count && i < large.count; i++) {
        uint64_t recorded = fit->recorded[0].value;
        if (strcmp(large.words[i], small.words[i]) == 0 ||
            strcmp(replace_number(words, large.words[i], recorded, fit->recorded[1].value),
                   small.words[i]) != 0)
            continue;
        large.words[i] = replace_number(words, large.words[i], recorded, value);
        has_value = true;
    }
    return has_value ? quote_words(words, &large) : NULL;
}

const char *ms_confirming_run(ms_fit_words *words, const ms_fit *fit, const ms_fit_changes *changes)
{
    const char *command = command_for(words, fit, changes->value);
    const char *rest = ms_describe_changes(
        words, changes, &(ms_fit_changes){.value = command ? changes->value : 0});
    const char *text =
        command ? say(words, "`memscope run %s`", command) : "record the job with `memscope run`";
    if (*rest)
        text = say(words, "%s, with %s", text, rest);
    if (ms_has_allocator(fit) && fit->budget_bytes != fit->pool->capacity.total_bytes &&
        fit->budget_bytes)
        text = say(words, "%s, on %s", text, describe_budget(words, fit));
    return text;
}

static const char *python_string(ms_fit_words *words, const char *text)
{
    const char *quoted = "";
    for (size_t plain = 0; text[plain = strcspn(text, "\"\\")]; text += plain + 1)
        quoted = say(words, "%s%.*s\\%c", quoted, (int)plain, text, text[plain]);
    return say(words, "\"%s%s\"", quoted, text);
}

/* The parent's path, if these are its first children by index; else NULL. */
static const char *list_behind(ms_fit_words *words, const ms_fit_changes *changes)
{
    ms_slice first = ms_slice_of(changes->paths[0]);
    if (changes->path_count < 2 || !ms_slice_ends(first, ".0"))
        return NULL;
    const char *parent = say(words, "%.*s", (int)first.length - 2, first.at);
    for (size_t i = 1; i < changes->path_count; i++)
        if (strcmp(changes->paths[i], say(words, "%s.%zu", parent, i)) != 0)
            return NULL;
    return parent;
}

static const char *loop_over_modules(ms_fit_words *words, const ms_fit_changes *changes)
{
    const char *parent = list_behind(words, changes), *modules = NULL;
    if (parent) {
        modules = say(words, "list(model.get_submodule(%s).children())[:%zu]",
                      python_string(words, parent), changes->path_count);
    } else {
        char *names = NULL;
        size_t length = 0;
        FILE *out = open_memstream(&names, &length);
        for (size_t i = 0; out && i < changes->path_count; i++)
            fprintf(out, "%s%s", i ? ", " : "", python_string(words, changes->paths[i]));
        modules = say(words, "map(model.get_submodule, [%s])",
                      ms_checked(&words->list, out && fclose(out) == 0 ? names : NULL));
        free(names);
    }
    return say(words, "for m in %s:", modules);
}

size_t ms_how_to_change(ms_fit_words *words, const ms_fit *fit, const ms_fit_changes *changes,
                        const ms_fit_changes *base, const char *lines[MS_MAX_HOW_LINES])
{
    static const char *const arguments[] = {[MS_ADAM_FUSED] = "fused=True",
                                            [MS_ADAM_SINGLE] = "foreach=False",
                                            [MS_ADAM_FOREACH] = "foreach=True"};
    size_t count = 0;
    base = base ? base : &no_changes;
    if (changes->path_count > base->path_count) {
        lines[count++] =
            "from functools import partial; from torch.utils.checkpoint import checkpoint";
        if (fit->uses_transformers)
            lines[count++] = "model.config.use_cache = False";
        lines[count++] = loop_over_modules(words, changes);
        lines[count++] = "    m.forward = partial(checkpoint, m.forward, use_reentrant=False)";
    }
    if (changes->adam != base->adam)
        lines[count++] =
            say(words, "torch.optim.AdamW(..., %s)  # or Adam", arguments[changes->adam]);
    if (changes->shards != base->shards)
        lines[count++] = say(words,
                             "torch.distributed.optim.ZeroRedundancyOptimizer(model.parameters(), "
                             "optimizer_class=%s, ...)",
                             fit->adam ? "torch.optim.AdamW" : "type(optimizer)");
    if (changes->allocator != base->allocator) {
        command_line value = {.words = {changes->allocator}, .count = 1};
        lines[count++] = say(words, "export PYTORCH_%s_ALLOC_CONF=%s",
                             fit->allocator.setup.kind == MS_ALLOCATOR_NPU ? "NPU" : "CUDA",
                             quote_words(words, &value));
    }
    return count;
}
