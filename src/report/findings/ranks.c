/* The rank that is unlike the others. */
#include "base/size.h"
#include "report/common/process_groups.h"
#include "report/findings/findings.h"

ms_status ms_add_ranks_findings(ms_findings *list)
{
    MS_TRY(ms_analyse(list, MS_RANKS));
    const ms_ranks *ranks = &list->ranks;
    const ms_peak *odd = ranks->odd;
    if (!odd) {
        ms_add_finding(list, &(ms_finding){.label = ranks->count ? "No rank stands out"
                                                                 : "There are no ranks to compare",
                                           .not_on_page = true});
        return MS_OK;
    }
    uint64_t bytes = odd->pool->peak_bytes;
    ms_finding finding = {
        .tone = MS_TONE_DOUBT,
        .label = "Odd one out",
        .title = ms_format(list, "%s peaks at %s on %s", ms_name_process(odd->process).text,
                           ms_show_size(bytes).text, ms_name_pool(odd->pool, false).text),
        .detail = ms_format(list, "that is %s against the median of %s",
                            ms_show_change((int64_t)(bytes - ranks->median_bytes)).text,
                            ms_show_size(ranks->median_bytes).text),
        .advice = ranks->leaking
                      ? "it leaks, and most ranks do not; `memscope leaks` names the line"
                      : "compare its lines with those of another rank",
        .not_on_page = ranks->leaking, /* the leak's own card names the rank */
        .process = odd->process,
        .pool = odd->pool,
        .sites = odd->sites,
        .site_count = odd->site_count};
    ms_add_finding(list, &finding);
    return MS_OK;
}
