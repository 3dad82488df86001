/* Lines whose blocks are held earlier or longer than they are used. */
#include "base/size.h"
#include "report/common/process_groups.h"
#include "report/findings/findings.h"

enum { TOP_IN_TEXT = 5, TOP_ON_PAGE = 3 };

static const struct {
    const char *label, *advice;
} words[MS_WASTE_KINDS] = {
    [MS_WASTE_NEVER_USED] = {"Never used", "nothing reads this tensor, so do not create it"},
    [MS_WASTE_LATE] = {"Freed late", "`del` the tensor after its last use"},
    [MS_WASTE_EARLY] = {"Allocated early", "create the tensor just before its first use"},
    [MS_WASTE_IDLE] = {"Idle", "free the tensor and recompute it (checkpointing), or move it off "
                               "the device, after its use"},
};

static bool agree(const void *first, const void *other)
{
    const ms_waste_finding *a = first, *b = other;
    return a->kind == b->kind && ms_same_place(a->place, b->place) &&
           ms_is_close(a->peak_saving_bytes, b->peak_saving_bytes, 20) &&
           ms_pools_group_together(a->process, a->pool, b->process, b->pool);
}

static void add_waste(ms_findings *list, const ms_process_group *group, bool on_page)
{
    const ms_waste_finding *waste = group->first;
    uint64_t saved = waste->peak_saving_bytes;
    const char *amount = saved ? ms_format(list, "%s (%.0f%%)", ms_show_size(saved).text,
                                           100 * (double)saved / (double)waste->pool->peak_bytes)
                               : "nothing";
    ms_finding finding = {
        .tone = MS_TONE_DOUBT,
        .label = words[waste->kind].label,
        .title = ms_format(list, "%s off the peak on %s%s", amount,
                           ms_name_pool(waste->pool, group->count > 1).text,
                           ms_format_group(list, group, "")),
        .detail = ms_format(list, "blocks of up to %s", ms_show_size(waste->bytes).text),
        .advice = words[waste->kind].advice,
        .not_on_page = !on_page,
        .process = waste->process,
        .pool = waste->pool,
        .place = &waste->place};
    if (waste->use.site)
        finding.advice =
            ms_format(list, "%s at %s", finding.advice, ms_format_location(list, waste->use.site));
    ms_add_finding(list, &finding);
}

ms_status ms_add_waste_findings(ms_findings *list)
{
    const ms_waste *waste = &list->waste;
    bool judged = ms_has_accesses(list->run);
    MS_TRY(ms_analyse(list, judged ? MS_WASTE : 0));
    if (list->focus && !(waste->count && waste->findings->peak_saving_bytes))
        ms_add_finding(list,
                       &(ms_finding){.tone = judged ? MS_TONE_GOOD : MS_TONE_DOUBT,
                                     .label = judged ? "No waste at the peak" : "Waste not judged",
                                     .detail = judged ? NULL : "record with `--events access`",
                                     .not_in_text = true});
    ms_process_group *groups = NULL;
    ms_grouping rules = {waste->findings,
                         waste->count,
                         sizeof(ms_waste_finding),
                         offsetof(ms_waste_finding, process),
                         agree,
                         offsetof(ms_waste_finding, place)};
    MS_TRY(ms_group_processes(list->run, rules, &groups, list->err));
    size_t count = 0, hidden = 0;
    for (const ms_process_group *group = groups; group; group = group->next, count++)
        if (list->all ||
            (count < TOP_IN_TEXT && ((const ms_waste_finding *)group->first)->peak_saving_bytes))
            add_waste(list, group, count < TOP_ON_PAGE);
        else
            hidden++;
    ms_add_left_out(list, hidden, "smaller finding", "waste", false);
    return MS_OK;
}
