/* Pieces of the peak and leak reports that the verdict after a job repeats. */
#ifndef MS_REPORT_FINDINGS_FINDINGS_H
#define MS_REPORT_FINDINGS_FINDINGS_H

#include "analysis/leaks/leaks.h"
#include "analysis/peak/peak.h"
#include "analysis/waste/waste.h"
#include "report/common/process_groups.h"

#include <stdio.h>

/** Each crowd's `first` is an ms_peak. Those of drivers come last, since they repeat the others. */
MS_MUST_USE ms_status ms_group_peaks(ms_run *run, const ms_peaks *peaks, ms_process_group **groups,
                                     ms_error *err);
/** "12.0 MiB on cpu in step 3 (ranks 0-1)". */
void ms_put_peak_title(FILE *out, const ms_run *run, const ms_process_group *group);
/** The categories that have any bytes, largest first. Returns how many. */
size_t ms_rank_categories(const uint64_t bytes[MS_CATEGORIES], ms_category order[MS_CATEGORIES]);
const char *ms_category_title(ms_category category);

/** Each crowd's `first` is an ms_growth. */
MS_MUST_USE ms_status ms_group_growths(ms_run *run, const ms_leaks *leaks,
                                       ms_process_group **groups, ms_error *err);
const char *ms_growth_title(ms_growth_kind kind);
/** "0.125 MiB a step on cpu (rank 1)". */
void ms_put_growth_title(FILE *out, const ms_run *run, const ms_process_group *group);
/** A line, after `prefix`, if resident memory climbs outside tensors in some process. */
void ms_put_other_growth(FILE *out, const ms_run *run, const ms_leaks *leaks, const char *prefix);

/** Each crowd's `first` is an ms_waste_finding. */
MS_MUST_USE ms_status ms_group_waste(ms_run *run, const ms_waste *waste, ms_process_group **groups,
                                     ms_error *err);

typedef struct {
    const char *name; /* as in JSON */
    const char *title, *fix;
} ms_waste_words;

extern const ms_waste_words ms_waste_kinds[MS_WASTE_KINDS];

#endif
