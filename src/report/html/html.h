/* A run as one page that needs no network. web/ draws it; web/types.d.ts describes its data. */
#ifndef MS_REPORT_HTML_HTML_H
#define MS_REPORT_HTML_HTML_H

#include "model/run.h"

enum { MS_HTML_MAX_STEPS = 16 };

typedef struct {
    ms_run *baseline; /* or NULL */
    bool no_source;
    uint64_t steps[MS_HTML_MAX_STEPS]; /* whose blocks are wanted besides the usual ones */
    size_t step_count;
} ms_html_options;

/** Add to `options->steps`. Fails if there is no room. */
MS_MUST_USE ms_status ms_html_add_step(ms_html_options *options, int64_t step, ms_error *err);

/** What fails leaves no half-written file. */
MS_MUST_USE ms_status ms_write_html(ms_run *run, const ms_html_options *options, const char *path,
                                    ms_error *err);

#endif
