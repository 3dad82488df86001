/* Predictions in words, for the text, the JSON and the page. The texts last as long as the run. */
#pragma once

#include "analysis/fit/fit.h"
#include "report/findings/findings.h"

/** Set both, with `list.run` as the first of the runs. `list.out_of_memory` tells of a failure. */
typedef struct {
    ms_findings list;
    const ms_fits *fits;
} ms_fit_words;

/** As in "batch 32, fused Adam". Changes that `base` has too are left out; it may be NULL. */
const char *ms_describe_changes(ms_fit_words *words, const ms_fit_changes *changes,
                                const ms_fit_changes *base);
/** The answer in one sentence. */
const char *ms_headline_of(ms_fit_words *words, const ms_fit *fit);
/** How much of the peak was matched, and the error on the largest of three runs. */
const char *ms_describe_support(ms_fit_words *words, const ms_fit *fit, const ms_prediction *peak);
/** The run that would show whether a prediction is right. */
const char *ms_confirming_run(ms_fit_words *words, const ms_fit *fit,
                              const ms_fit_changes *changes);

enum { MS_MAX_HOW_LINES = 7 };

/** The line of code or the variable for each change that `base` lacks. Returns how many. */
size_t ms_how_to_change(ms_fit_words *words, const ms_fit *fit, const ms_fit_changes *changes,
                        const ms_fit_changes *base, const char *lines[MS_MAX_HOW_LINES]);
