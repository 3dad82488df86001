/*
 * What a command is. Its row in commands/table.c holds its options, and the command line, the help
 * and the Python binding all read that row.
 */
#pragma once

#include "report/check.h"
#include "report/html/html.h"
#include "report/report.h"

/** One call of a command: what the user asked for, and the outcome. Texts are borrowed. */
typedef struct {
    const char
        *runs[MS_FIT_MAX_RUNS]; /* a first of NULL means the newest run in the current folder */
    ms_selection selection;
    FILE *out;
    FILE *warnings; /* for answers that have no place for them; NULL drops them */

    const char *output, *format, *baseline, *markdown, *junit, *python, *listen;
    bool once;
    ms_report_options report;
    ms_gate_request gate;
    ms_html_options page;
    ms_fit_question fit;
    const char *fit_page;
    uint64_t job_steps; /* how many `fit` records */
    struct {
        const char *events, *steps, *watch, *max_size, *on_forecast;
        bool append, native, no_heap, holders, no_holders, quiet;
        bool children;        /* for `attach` */
        uint64_t duration_ms; /* for `attach`; 0 means until Ctrl-C */
    } job;

    bool failed;              /* set by `check` */
    const char *written_page; /* set by `report` and `fit` */
} ms_request;

typedef struct ms_option ms_option;
/** Check `text`, which is NULL for a switch, and set `member` from it. */
typedef ms_status ms_option_parser(const ms_option *option, const char *text, void *member,
                                   ms_error *err);

struct ms_option {
    const char *name;
    const char *value; /* what help calls its value, or NULL for a switch */
    const char *help;
    size_t offset;           /* of its member in ms_request */
    ms_option_parser *parse; /* NULL sets a switch's bool, or keeps the value as text */
    const char *if_repeated; /* advice; with it, a text option given twice is an error */
    char letter;
    bool is_required; /* a text option only */
};

typedef enum {
    MS_TAKES_RUN,
    MS_TAKES_ONE_OR_TWO_RUNS,
    MS_TAKES_RUNS_OR_PROGRAM, /* up to three; or a program, after `--` */
    MS_TAKES_TWO_RUNS,        /* the last that reads a run */
    MS_TAKES_NOTHING,
    MS_TAKES_SHELL,
    MS_TAKES_PROGRAM,
    MS_TAKES_PID,
} ms_operands;

enum { MS_MAX_OPTIONS = 20 };

/** It has `write` or `answer`; with neither, it needs a terminal or a job, and cli/ runs it. */
typedef struct {
    const char *name, *summary;
    const char *description; /* for its help; NULL for one made from the summary */
    const char *examples[2]; /* what follows the name; either may be NULL */
    ms_operands arguments;
    bool in_lines;            /* its JSON is one object a line */
    const ms_option *options; /* ends with a row that has no name; may be NULL */
    ms_reporter *write;       /* answers from the opened runs, as text or JSON */
    ms_analyses analyses;     /* that `write` always needs of each run, so they can start early */
    ms_status (*answer)(ms_request *request, ms_error *err);
    void (*put_choices)(FILE *out); /* a list that its help shows above the options */
} ms_command;

/** Option `index`, or NULL past the last. A command that reads a run has --rank and the like. */
const ms_option *ms_option_at(const ms_command *command, size_t index);
const ms_option *ms_option_named(const ms_command *command, const char *name);
/** `text` is NULL for a switch. */
MS_MUST_USE ms_status ms_take_option(const ms_option *option, const char *text, ms_request *request,
                                     ms_error *err);
/** Fails if the command needs a second run or an option that the request lacks. */
MS_MUST_USE ms_status ms_validate_request(const ms_command *command, const ms_request *request,
                                          ms_error *err);
/** Open the runs and answer. Errors in writing to `request->out` stay there, for the caller. */
MS_MUST_USE ms_status ms_answer(const ms_command *command, ms_request *request, ms_error *err);
/** Write what `run` lacks to `request->warnings`. */
void ms_warn_of_gaps(const ms_request *request, ms_run *run);
