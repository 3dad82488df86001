#include "commands/table.h"

#include "base/size.h"
#include "base/slice.h"
#include "commands/fit.h"
#include "commands/formats.h"
#include "commands/gate.h"
#include "commands/request_holders.h"
#include "report/findings/kinds.h"

#include <stdlib.h>
#include <string.h>

static ms_status parse_size(const ms_option *option, const char *text, void *bytes, ms_error *err)
{
    (void)option;
    return ms_parse_size(text, bytes, err);
}

static ms_status parse_limit(const ms_option *option, const char *text, void *bytes, ms_error *err)
{
    MS_TRY(ms_parse_size(text, bytes, err));
    return *(uint64_t *)bytes
               ? MS_OK
               : ms_fail(err, MS_ERR_USAGE, "--%s is 0; give a size, as in 24GiB", option->name);
}

static ms_status parse_steps(const ms_option *option, const char *text, void *steps, ms_error *err)
{
    if (*(uint64_t *)steps)
        return ms_fail(err, MS_ERR_USAGE, "--%s is given twice; give the larger", option->name);
    if (!ms_slice_number(ms_slice_of(text), steps) || !*(uint64_t *)steps)
        return ms_fail(err, MS_ERR_USAGE, "--%s takes a whole number of steps from 1, not '%s'",
                       option->name, text);
    return MS_OK;
}

static ms_status parse_path(const ms_option *option, const char *text, void *path, ms_error *err)
{
    *(const char **)path = text;
    return *text ? MS_OK : ms_fail(err, MS_ERR_USAGE, "--%s is empty; name a file", option->name);
}

static ms_status parse_step(const ms_option *option, const char *text, void *page, ms_error *err)
{
    char *end = NULL;
    long long step = strtoll(text, &end, 10);
    if (end == text || *end)
        return ms_fail(err, MS_ERR_USAGE, "--%s takes a whole number from 1, not '%s'",
                       option->name, text);
    return ms_html_add_step(page, step, err);
}

static ms_status parse_duration(const ms_option *option, const char *text, void *duration_ms,
                                ms_error *err)
{
    char *end = NULL;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.001 && seconds <= 1e9))
        return ms_fail(err, MS_ERR_USAGE, "--%s takes a number from 0.001, as in 60, not '%s'",
                       option->name, text);
    *(uint64_t *)duration_ms = (uint64_t)(seconds * 1000);
    return MS_OK;
}

#define SETS(member) .offset = offsetof(ms_request, member)
#define OPTIONS(...)                                                                               \
    .options = (const ms_option[])                                                                 \
    {                                                                                              \
        __VA_ARGS__, {0}                                                                           \
    }
#define JSON {"json", NULL, "print JSON, for scripts", SETS(report.json)}
#define ALL {"all", NULL, "leave no row out", SETS(report.all)}
#define LIMIT                                                                                      \
    {"limit", "SIZE", "assume this much memory in place of the recorded limits",                   \
     SETS(report.limit_bytes), .parse = parse_limit}
/* The first value would be dropped, and a gate must not drop a rule. */
#define ONE_RULE .if_repeated = "check once for each"
#define ONE_LIST .if_repeated = "write one list, joined by commas"

static const ms_option report_options[] = {JSON, ALL, {0}};

static const ms_option run_options[] = {
    {"output", "DIR", "the run's folder, new or empty (default: memscope-<date>-<time>)",
     SETS(output), .letter = 'o'},
    {"append", NULL, "add to an existing run: other hosts, restarts", SETS(job.append)},
    {"events", "LIST",
     "also record launch (operators, kernels), access (reads and writes),\ncalls (Python), driver "
     "(what NCCL, cuBLAS and the like allocate)",
     SETS(job.events), ONE_LIST},
    {"steps", "LIST", "record those only in these steps, as in 3,10-12", SETS(job.steps), ONE_LIST},
    {"native", NULL, "record C and C++ frames too", SETS(job.native)},
    {"no-heap", NULL, "record only tensors, not NumPy, Python objects or malloc",
     SETS(job.no_heap)},
    {"holders", NULL, "search for what keeps memory alive even if it does not grow",
     SETS(job.holders)},
    {"no-holders", NULL, "never pause the job for that search", SETS(job.no_holders)},
    {"watch", "SPEC",
     "START[:OUTPUT],END[,full-content]: follow the contents of one operator's\noutputs until "
     "another operator ends; `memscope watch` lists the changes",
     SETS(job.watch),
     .if_repeated = "to follow more tensors, call memscope.watch(tensor) in the job"},
    {"max-size", "SIZE",
     "cap each process's disk (default 2GiB, at least 16MiB): old events are\ndropped; totals, the "
     "peak, live blocks and the leak verdict stay",
     SETS(job.max_size)},
    {"on-forecast", "COMMAND",
     "run this shell command whenever memory is foreseen to run out, with\nthe JSON of `memscope "
     "forecast` on its standard input",
     SETS(job.on_forecast), .if_repeated = "join the commands with `;`"},
    {"quiet", NULL, "print no forecast during the job, and no summary when it ends",
     SETS(job.quiet), .letter = 'q'},
    {0},
};

static const ms_option attach_options[] = {
    {"output", "DIR", "the run's folder, new or empty (default: memscope-<date>-<time>)",
     SETS(output), .letter = 'o'},
    {"seconds", "N", "record for this long (default: until Ctrl-C, or the job's end)",
     SETS(job.duration_ms), .parse = parse_duration},
    {"children", NULL, "also the Pythons that it has started: ranks and workers",
     SETS(job.children)},
    {"timeout", "SECONDS", "how long to wait for the job's answer (default: 15)",
     SETS(report.timeout_ms), .parse = ms_parse_timeout},
    {"no-heap", NULL, "record only tensors, not NumPy, Python objects or malloc",
     SETS(job.no_heap)},
    {"holders", NULL, "search for what keeps memory alive even if it does not grow",
     SETS(job.holders)},
    {"no-holders", NULL, "never pause the job for that search", SETS(job.no_holders)},
    {"max-size", "SIZE", "cap each process's disk, as for `run`", SETS(job.max_size)},
    {0},
};

static const ms_option check_options[] = {
    {"max-peak", "SIZE", "no peak is higher, as in 512MiB or 1.5GB", SETS(gate.max_peak), ONE_RULE},
    {"no-leaks", NULL, "no line keeps growing", SETS(gate.no_leaks)},
    {"survives", "STEPS", "memory is not foreseen to run out within so many steps",
     SETS(gate.survives), .parse = parse_steps},
    {"limit", "SIZE", "for that, assume this much memory in place of the recorded limits",
     SETS(gate.limit_bytes), .parse = parse_limit},
    {"baseline", "RUN|FILE", "no peak has outgrown this run's, or this saved baseline's",
     SETS(gate.baseline), ONE_RULE},
    {"max-growth", "LIMIT", "by more than this, as in 2% or 64MiB (default: 5%)",
     SETS(gate.max_growth), ONE_RULE},
    {"save-baseline", "FILE", "if the check passes, write the run's peaks as JSON to commit",
     SETS(gate.save_baseline), ONE_RULE},
    {"allow-incomplete", NULL, "let gaps and inconclusive verdicts pass; they are still shown",
     SETS(gate.allow_incomplete)},
    {"format", "NAME", "print text, json, markdown or junit", SETS(format),
     .parse = ms_parse_check_format},
    {"json", NULL, "the same as --format json", SETS(format), .parse = ms_parse_check_format},
    {"markdown", "FILE", "also write Markdown there; a CI job's summary file is appended to",
     SETS(markdown), ONE_RULE},
    {"junit", "FILE", "also write JUnit XML there", SETS(junit), ONE_RULE},
    {"all", NULL, "leave no row out", SETS(gate.all)},
    {0},
};

static const ms_option fit_options[] = {
    {"vary", "NAME=LIST", "what differs between the runs, and its value in each, as in batch=2,4",
     SETS(fit.vary), .parse = ms_parse_vary},
    {"at", "N", "predict the peak at this value (default: find the largest that fits)",
     SETS(fit.at), .parse = ms_parse_count},
    {"budget", "SIZE", "what it has to fit, as in 24GiB (default: the recorded device)",
     SETS(fit.budget_bytes), .parse = ms_parse_room},
    {"checkpoint", "PATTERN", "checkpoint these modules, as in 'blocks.*' or a class's name",
     SETS(fit), .parse = ms_parse_pattern},
    {"optimizer", "FORM", "use this form of Adam or AdamW: foreach, single or fused",
     SETS(fit.adam), .parse = ms_parse_adam_form},
    {"shard-optimizer", "N", "shard the optimizer's state over N ranks", SETS(fit.shards),
     .parse = ms_parse_count},
    {"allocator", "SETTINGS", "use this PYTORCH_CUDA_ALLOC_CONF or PYTORCH_NPU_ALLOC_CONF",
     SETS(fit.allocator), ONE_LIST},
    {"capacity", "SIZE", "replay the allocator on a device of this size", SETS(fit.capacity_bytes),
     .parse = ms_parse_room},
    {"page", "FILE", "also write a page that draws the peak against the value", SETS(fit_page),
     .parse = parse_path},
    {"no-source", NULL, "leave source text and the command line out of it", SETS(page.no_source)},
    {"output", "DIR", "where a PROGRAM's runs go (default: memscope-fit-<date>-<time>)",
     SETS(output), .parse = parse_path, .letter = 'o'},
    {"steps", "N", "stop a PROGRAM after so many steps (default: 3)", SETS(job_steps),
     .parse = ms_parse_count},
    JSON,
    ALL,
    {0},
};

static const ms_command commands[] = {
    {"run", "record a job, as in `memscope run python train.py`",
     "Records every tensor in every process of a job, then prints its peak, any leak,\nand why any "
     "allocation failed.\nPROGRAM is any command with its arguments, or a .py file or `-m module` "
     "for the first\npython on PATH. The options come before it.",
     .examples = {"python train.py --epochs 3", "-o runs/ddp torchrun --nproc-per-node 2 train.py"},
     .arguments = MS_TAKES_PROGRAM, .options = run_options},
    {"attach", "record a job that is running already, for a while",
     "Records a Python job that began without memscope, then leaves it running and prints "
     "its\npeak "
     "and any leak. It needs the right to trace the job, as a debugger does.",
     .examples = {"4242 -o runs/live --seconds 60", "--children \"$(pgrep -of torchrun)\""},
     .arguments = MS_TAKES_PID, .options = attach_options},
    {"check", "fail on a peak over budget, a leak or growth: a gate for CI",
     "Judges each rank and device by the rules that you give, and names the lines "
     "responsible.\nExits with 1 if a rule is broken, a verdict is inconclusive or the recording "
     "has gaps.",
     .examples = {"runs/main --save-baseline memory.json",
                  "runs/pr --no-leaks --baseline memory.json --max-growth 2%"},
     .options = check_options, .answer = ms_answer_check},
    {"fit", "predict what would fit: the largest batch, or what to change",
     "Predicts the peak at another batch size or length, from two or three small runs; or after\na "
     "change, from one. With one run and no change, it ranks the changes that would help.\nIn "
     "place "
     "of runs, give `-- PROGRAM`, with {NAME} where the value goes. It is then\nrecorded for a few "
     "steps with each value, and killed.",
     .examples = {"--vary batch=2,4 -- python train.py --batch {batch}", "runs/a --budget 24GiB"},
     .arguments = MS_TAKES_RUNS_OR_PROGRAM, .options = fit_options, .answer = ms_answer_fit},
    {"top", "a live view of a running or finished job",
     "Shows each rank and device of a running or finished job, and the top lines of one.\nUp and "
     "down choose a row, h asks the job what holds its growth, and q quits.\nRUN may be the pid of "
     "a job that is being recorded.",
     .examples = {"runs/a", "runs/a --device cuda --once"},
     OPTIONS({"once", NULL, "print the tables and end, as it does without a terminal", SETS(once)},
             {"json", NULL, "the same as JSON, for scripts", SETS(report.json)})},
    {"metrics", "a job's memory for Prometheus",
     "Prints the memory, the growth and the time to failure of each rank and device, in "
     "Prometheus's\ntext format.",
     .examples = {"runs/a -o /var/lib/node_exporter/job.prom", "runs/a --listen 9464"},
     OPTIONS({"output", "FILE", "keep this file up to date until the job ends", SETS(output),
              .parse = parse_path, .letter = 'o'},
             {"listen", "ADDRESS",
              "serve them at PORT on loopback, or at HOST:PORT, until interrupted", SETS(listen),
              .if_repeated = "give one address"},
             LIMIT)},
    {"report", "all the findings as one page, for a browser",
     "Writes the findings, the timeline and the peak as one page that needs no network.",
     .examples = {"runs/a -o a.html", "runs/b --baseline runs/a --no-source -o to-share.html"},
     OPTIONS({"output", "FILE", "the page (default: " MS_DEFAULT_PAGE ")", SETS(output),
              .parse = parse_path, .letter = 'o'},
             {"baseline", "RUN", "compare the peak with that run's", SETS(baseline)},
             {"step", "N", "show this step's blocks too; it may be repeated", SETS(page),
              .parse = parse_step},
             {"no-source", NULL, "leave out source text, the command line and the job's data",
              SETS(page.no_source)}),
     .answer = ms_answer_page},
    {"export", "write a run for another tool", "Writes a run for another tool. The formats:",
     .examples = {"runs/a --to perfetto -o a.pftrace"},
     OPTIONS({"to", "FORMAT", "one of those (required)", SETS(format), .is_required = true},
             {"output", "PATH", "the file or folder to write (required)", SETS(output),
              .parse = parse_path, .letter = 'o', .is_required = true}),
     .answer = ms_answer_export, .put_choices = ms_put_formats},
    {"doctor", "what can be recorded here, and what to do about the rest",
     "Records a tiny job, with one small tensor on each kind of device, and says what works.",
     .examples = {"--python envs/train/bin/python"}, .arguments = MS_TAKES_NOTHING,
     OPTIONS(JSON, {"python", "PROGRAM",
                    "the job's interpreter (default: the one beside memscope, else on PATH)",
                    SETS(python)})},
    {"completion", "a script for bash, zsh or fish",
     "Prints a script that completes commands and options, for bash, zsh or fish.\nPut one of "
     "these in your shell's start-up file:\n\n  eval \"$(memscope completion bash)\"\n  eval "
     "\"$(memscope completion zsh)\"\n  memscope completion fish | source",
     .arguments = MS_TAKES_SHELL},

    {"leaks", "what grows, how fast, and which line allocates it",
     .examples = {"runs/a", "runs/a --rank 1 --all"}, .options = report_options,
     .write = ms_report_leaks, .analyses = MS_ANALYSES(&ms_leak_analysis)},
    {"holders", "what holds the most memory, and what keeps a leak alive",
     .examples = {"runs/a", "runs/a --rank 1 --timeout 60"},
     OPTIONS(JSON, ALL,
             {"timeout", "SECONDS", "how long to wait for the job's answer (default: 15)",
              SETS(report.timeout_ms), .parse = ms_parse_timeout}),
     .write = ms_report_holders},
    {"forecast", "whether and when memory runs out",
     .examples = {"runs/a", "runs/a --device cuda --limit 24GiB"}, OPTIONS(JSON, ALL, LIMIT),
     .write = ms_report_forecast, .analyses = MS_ANALYSES(&ms_leak_analysis)},
    {"peak", "what filled memory at its highest",
     .examples = {"runs/a", "runs/a --device cuda --json"}, .options = report_options,
     .write = ms_report_peak, .analyses = MS_ANALYSES(&ms_peak_analysis)},
    {"resident", "what all of a process's RAM holds, tensors or not",
     .examples = {"runs/a", "runs/a --rank 0 --all"}, .options = report_options,
     .write = ms_report_resident},
    {"oom", "why an allocation failed, and what to do about it",
     .examples = {"runs/a", "snapshot.pickle"}, .options = report_options, .write = ms_report_oom},
    {"waste", "memory held earlier or longer than it is used",
     .examples = {"runs/a", "runs/a --all"}, .options = report_options, .write = ms_report_waste},
    {"watch", "which operator changed a watched tensor, and where two runs first differ",
     .examples = {"runs/a", "runs/good runs/bad"}, .arguments = MS_TAKES_ONE_OR_TWO_RUNS,
     .options = report_options, .write = ms_report_watch},
    {"compare", "what changed between two runs, by line and by operator",
     .examples = {"runs/before runs/after"}, .arguments = MS_TAKES_TWO_RUNS,
     .options = report_options, .write = ms_report_compare,
     .analyses = MS_ANALYSES(&ms_peak_analysis, &ms_leak_analysis)},
    {"summary", "what was recorded, and whether anything is missing", .examples = {"runs/a"},
     .options = report_options, .write = ms_report_summary},
    {"blocks", "every block of memory, with its line and its lifetime",
     .examples = {"runs/a --live --min-size 1MiB", "runs/a --json > blocks.jsonl"},
     OPTIONS(JSON, {"live", NULL, "only blocks that were never freed", SETS(report.live)},
             {"min-size", "SIZE", "only blocks this large, as in 512KiB or 1.5GB",
              SETS(report.min_size_bytes), .parse = parse_size},
             {"stacks", NULL, "each block's whole stack too", SETS(report.stacks)}),
     .write = ms_report_blocks, .in_lines = true},
    {"events", "marks, and the operators, kernels and calls of a run recorded with --events",
     .examples = {"runs/a --rank 0"}, OPTIONS(JSON), .write = ms_report_events, .in_lines = true},
};

bool ms_command_at(size_t index, ms_command *out)
{
    if (index < MS_COUNT(commands)) {
        *out = commands[index];
        return true;
    }
    size_t at = MS_COUNT(commands); /* then the kinds of findings that have no row above */
    for (const ms_finding_kind *kind = ms_finding_kinds; kind->name; kind++)
        if (kind->summary && at++ == index) {
            *out = (ms_command){kind->name, kind->summary, .examples = {"runs/a"},
                                .options = report_options, .write = ms_report_findings};
            return true;
        }
    return false;
}

bool ms_command_named(const char *name, ms_command *out)
{
    for (size_t i = 0; ms_command_at(i, out); i++)
        if (strcmp(out->name, name) == 0)
            return true;
    return false;
}
