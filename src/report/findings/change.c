/* How the peak differs from the baseline's. */
#include "base/size.h"
#include "report/common/process_groups.h"
#include "report/findings/findings.h"

ms_status ms_add_change_findings(ms_findings *list)
{
    const ms_peak_pair *pair = list->comparison.pairs;
    if (!list->comparison.pair_count)
        return MS_OK;
    if (!ms_delta(pair->bytes)) {
        ms_add_finding(
            list, &(ms_finding){.tone = MS_TONE_GOOD, .label = "The same peak as the baseline"});
        return MS_OK;
    }
    const ms_pool *pool = pair->peaks[pair->peaks[1] != NULL]->pool;
    ms_finding finding = {
        .tone = MS_TONE_DOUBT,
        .label = "Against the baseline",
        .title = ms_format(list, "%s at the peak on %s", ms_show_change(ms_delta(pair->bytes)).text,
                           ms_name_pool(pool, false).text),
        .detail = ms_format(list, "from %s to %s", ms_show_size(pair->bytes[0]).text,
                            ms_show_size(pair->bytes[1]).text),
        .process = pair->processes[1],
        .pool = pool};
    if (pair->sites.count) {
        const ms_peak_delta *line = pair->sites.items;
        finding.detail = ms_format(list, "%s; this line changed most, by %s", finding.detail,
                                   ms_show_change(ms_delta(line->bytes)).text);
        finding.place = &line->places[line->bytes[1] != 0];
        finding.place_process = pair->processes[line->bytes[1] != 0];
    }
    ms_add_finding(list, &finding);
    return MS_OK;
}
