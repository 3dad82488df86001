/* memscope check: a gate for CI. */
#include "base/output.h"
#include "cli/cli.h"
#include "cli/selection.h"
#include "commands/gate.h"
#include "report/common/inputs.h"

#include <errno.h>
#include <string.h>

enum { EXIT_FAILED = 1 };
enum { TEXT, JSON, MARKDOWN, JUNIT, FORMS };

static const struct {
    const char *name;
    ms_gate_writer *write;
    ms_output_kind kind;
} forms[FORMS] = {{"text", ms_gate_text, MS_OUTPUT_OWN},
                  {"json", ms_gate_json, MS_OUTPUT_OWN},
                  {"markdown", ms_gate_markdown, MS_OUTPUT_MARKDOWN},
                  {"junit", ms_gate_junit, MS_OUTPUT_JUNIT}};

typedef struct {
    size_t printed;
    const char *files[FORMS];
} outputs;

static const char help[] =
    "usage: memscope check [RUN] RULE... [options]\n\n"
    "Judges each rank and device, and names the lines responsible. Exits with 1 if a rule is\n"
    "broken, a verdict is inconclusive or the recording has gaps.\n\n"
    "  --max-peak SIZE       no peak is higher, as in 512MiB or 1.5GB\n"
    "  --no-leaks            no line keeps growing\n"
    "  --baseline RUN|FILE   no peak has outgrown this run's, or this saved baseline's\n"
    "  --max-growth LIMIT    by more than this, as in 2% or 64MiB (default: 5%)\n"
    "  --save-baseline FILE  if the check passes, write the run's peaks as JSON to commit\n"
    "  --allow-incomplete    let gaps and inconclusive verdicts pass; they are still shown\n\n"
    "  --format NAME     print text, json, markdown or junit\n"
    "  --json            the same as --format json\n"
    "  --markdown FILE   also write Markdown there; a job summary is added to\n"
    "  --junit FILE      also write JUnit XML there\n"
    "  --all             leave no row out\n" MS_SELECTION_HELP "  -h, --help        print this\n\n"
    "  memscope check runs/main --save-baseline memory.json\n"
    "  memscope check runs/pr --no-leaks --baseline memory.json --max-growth 2%\n";

static ms_status take_format(const char *name, outputs *wanted, ms_error *err)
{
    for (wanted->printed = 0; wanted->printed < FORMS; wanted->printed++)
        if (strcmp(name, forms[wanted->printed].name) == 0)
            return MS_OK;
    return ms_fail(err, MS_ERR_USAGE, "--format takes text, json, markdown or junit, not '%s'",
                   name);
}

static ms_status take_flag(int flag, ms_gate_request *request, outputs *wanted, ms_error *err)
{
    const struct {
        int flag;
        const char *name, **value;
    } texts[] = {{'p', "max-peak", &request->max_peak},
                 {'b', "baseline", &request->baseline},
                 {'g', "max-growth", &request->max_growth},
                 {'s', "save-baseline", &request->save_baseline},
                 {'m', "markdown", &wanted->files[MARKDOWN]},
                 {'u', "junit", &wanted->files[JUNIT]}};
    for (size_t i = 0; i < MS_COUNT(texts); i++) {
        if (flag != texts[i].flag)
            continue;
        if (*texts[i].value) /* the first would be dropped, and a gate must not drop a rule */
            return ms_fail(err, MS_ERR_USAGE, "--%s is given twice; check once for each",
                           texts[i].name);
        *texts[i].value = optarg;
    }
    request->no_leaks |= flag == 'l';
    request->allow_incomplete |= flag == 'i';
    request->all |= flag == 'a';
    if (flag == 'f' || flag == 'j')
        return take_format(flag == 'j' ? "json" : optarg, wanted, err);
    return ms_take_selection(flag, &request->selection, err);
}

/* Before anything is judged or written. */
static ms_status check_paths(const ms_gate_request *request, const outputs *wanted, ms_error *err)
{
    ms_output_target target;
    if (request->save_baseline && *request->save_baseline)
        MS_TRY(ms_output_find_target(request->save_baseline, MS_OUTPUT_BASELINE, &target, err));
    MS_TRY(ms_output_check_distinct(wanted->files[MARKDOWN], wanted->files[JUNIT], err));
    for (size_t form = 0; form < FORMS; form++)
        MS_TRY(ms_output_check_distinct(request->save_baseline, wanted->files[form], err));
    return MS_OK;
}

static ms_status write_file(const ms_gate *gate, size_t form, const char *path, ms_error *err)
{
    ms_output output;
    MS_TRY(ms_check_not_input(gate->run, path, err));
    MS_TRY(ms_check_not_input(gate->baseline_run, path, err));
    if (gate->request.baseline && ms_is_same_file(gate->request.baseline, path))
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: this is the baseline, which would be lost; choose another path", path);
    MS_TRY(ms_output_open_as(&output, path, forms[form].kind, err));
    if (form == MARKDOWN && output.is_appended) /* the last line there may lack its end */
        fputc('\n', output.file);
    ms_status status = forms[form].write(gate, output.file) ? MS_OK : ms_out_of_memory(err);
    return ms_output_close(&output, status, err);
}

static ms_status answer(ms_gate *gate, const outputs *wanted, ms_error *err)
{
    MS_TRY(check_paths(&gate->request, wanted, err));
    MS_TRY(ms_gate_judge(gate, err));
    if (!forms[wanted->printed].write(gate, stdout))
        return ms_out_of_memory(err);
    if (fflush(stdout) != 0 || ferror(stdout))
        return ms_fail(err, MS_ERR_IO, "cannot write the answer: %s", strerror(errno));
    for (size_t form = 0; form < FORMS; form++)
        if (wanted->files[form])
            MS_TRY(write_file(gate, form, wanted->files[form], err));
    return MS_OK;
}

int ms_command_check(int argc, char **argv)
{
    static const struct option known[] = {{"max-peak", required_argument, NULL, 'p'},
                                          {"no-leaks", no_argument, NULL, 'l'},
                                          {"baseline", required_argument, NULL, 'b'},
                                          {"max-growth", required_argument, NULL, 'g'},
                                          {"save-baseline", required_argument, NULL, 's'},
                                          {"allow-incomplete", no_argument, NULL, 'i'},
                                          {"format", required_argument, NULL, 'f'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"markdown", required_argument, NULL, 'm'},
                                          {"junit", required_argument, NULL, 'u'},
                                          {"all", no_argument, NULL, 'a'},
                                          {"help", no_argument, NULL, 'h'},
                                          MS_SELECTION_OPTIONS,
                                          {0}};
    ms_gate gate = {.request.selection = {.rank = -1, .pid = -1}};
    outputs wanted = {0};
    ms_error err;
    for (int flag; (flag = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (flag == 'h')
            return fputs(help, stdout) < 0;
        if (flag == ':' || flag == '?')
            return ms_complain_of_option(flag, argv);
        if (take_flag(flag, &gate.request, &wanted, &err) != MS_OK)
            return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    }
    if (optind + 1 < argc)
        return ms_complain(MS_EXIT_REFUSED,
                           "`check` reads one run, and '%s' is a second; is --baseline missing?",
                           argv[optind + 1]);
    gate.request.run = ms_choose_run(argv[optind]);
    ms_output_group files;
    ms_output_begin_group(&files);
    ms_status status = ms_output_end_group(&files, answer(&gate, &wanted, &err), &err);
    ms_gate_close(&gate);
    if (status != MS_OK)
        return ms_complain(MS_EXIT_REFUSED, "%s", err.text);
    return gate.passed ? 0 : EXIT_FAILED;
}
