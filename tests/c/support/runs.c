#include "runs.h"

#include "scratch.h"

ms_run *run_at(const char *path, ms_selection selection)
{
    ms_run *run = NULL;
    ms_error err;
    if (ms_run_open(path, selection, &run, &err) != MS_OK)
        requirement_failed(__FILE__, __LINE__, err.text);
    return run;
}

ms_run *run_of(builder *trace)
{
    scratch_empty();
    build_save(trace, scratch_path("only" MS_TRACE_SUFFIX));
    return run_at(scratch_folder(), EVERY_PROCESS);
}

char *report_of(ms_run *run, ms_reporter *write, ms_report_options options)
{
    capture output;
    ms_error err;
    scratch_confine(true);
    if (write(run, &options, capture_begin(&output), &err) != MS_OK)
        requirement_failed(__FILE__, __LINE__, err.text);
    scratch_confine(false);
    return capture_end(&output);
}
