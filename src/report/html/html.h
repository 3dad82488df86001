/* A run as one page that needs no network. web/ draws it; web/types.d.ts describes its data. */
#pragma once

#include "report/html/options.h"

/** Add to `options->steps`. Fails if there is no room. */
MS_MUST_USE ms_status ms_html_add_step(ms_html_options *options, int64_t step, ms_error *err);

/** What fails leaves no half-written file. */
MS_MUST_USE ms_status ms_write_html(ms_run *run, const ms_html_options *options, const char *path,
                                    ms_error *err);
