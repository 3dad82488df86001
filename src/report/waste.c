#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/findings/findings.h"
#include "report/report.h"

enum { TOP_FINDINGS = 5, INDENT = 4 };

const ms_waste_words ms_waste_kinds[MS_WASTE_KINDS] = {
    [MS_WASTE_NEVER_USED] = {"never_used", "Never used", "nothing reads it: do not make it"},
    [MS_WASTE_LATE] = {"late_deallocation", "Freed late", "`del` it after its last use"},
    [MS_WASTE_EARLY] = {"early_allocation", "Allocated early", "make it just before its first use"},
    [MS_WASTE_IDLE] =
        {"temporary_idleness", "Idle",
         "free it and make it again (checkpointing), or move it off the device, after its use"},
};

static void write_json(ms_run *run, const ms_waste *waste, FILE *out)
{
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_open(&json, "findings", '[');
    for (const ms_waste_finding *finding = waste->findings;
         finding < waste->findings + waste->count; finding++) {
        ms_json_open(&json, NULL, '{');
        ms_json_text(&json, "kind", ms_waste_kinds[finding->kind].name);
        ms_json_process(&json, finding->process);
        ms_json_pool(&json, finding->pool);
        ms_json_place(&json, finding->place);
        ms_json_frame(&json, "use_site", finding->use.site);
        ms_json_number(&json, "bytes", finding->bytes);
        ms_json_number(&json, "blocks", finding->blocks);
        ms_json_number(&json, "peak_saving_bytes", finding->peak_saving_bytes);
        ms_json_close(&json, '}');
    }
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
}

static const ms_process *process_of(const void *item)
{
    return ((const ms_waste_finding *)item)->process;
}

static bool agree(const void *first, const void *other)
{
    const ms_waste_finding *a = first, *b = other;
    return a->kind == b->kind && ms_same_place(a->place, b->place) &&
           ms_is_close(a->peak_saving_bytes, b->peak_saving_bytes, 20) &&
           ms_pools_group_together(a->process, a->pool, b->process, b->pool);
}

static ms_place place_of(const void *item)
{
    return ((const ms_waste_finding *)item)->place;
}

ms_status ms_group_waste(ms_run *run, const ms_waste *waste, ms_process_group **groups,
                         ms_error *err)
{
    return ms_group_processes(run,
                              (ms_grouping){waste->findings, waste->count, sizeof(ms_waste_finding),
                                            process_of, agree, place_of},
                              groups, err);
}

static void put_finding(FILE *out, const ms_run *run, const ms_process_group *group)
{
    const ms_waste_finding *finding = group->first;
    fprintf(out, "\n%s: ", ms_waste_kinds[finding->kind].title);
    if (finding->peak_saving_bytes)
        fprintf(out, "%s (%.0f%%) off the peak", ms_show_size(finding->peak_saving_bytes).text,
                100 * (double)finding->peak_saving_bytes / (double)finding->pool->peak_bytes);
    else
        fputs("nothing off the peak", out);
    fprintf(out, " on %s; blocks of up to %s", ms_name_pool(finding->pool, group->count > 1).text,
            ms_show_size(finding->bytes).text);
    if (run->all.count > 1)
        fprintf(out, " (%s)", ms_name_group(group).text);
    fprintf(out, "\n%*s", INDENT, "");
    ms_put_place(out, finding->process, finding->place, INDENT);
    fprintf(out, "%*sFix: %s", INDENT, "", ms_waste_kinds[finding->kind].fix);
    if (finding->use.site) {
        fputs(" at ", out);
        ms_put_location(out, finding->use.site);
    }
    fputs(".\n", out);
}

static ms_status write_text(ms_run *run, const ms_waste *waste, bool all, FILE *out, ms_error *err)
{
    size_t saving = 0, shown = 0, hidden = 0;
    while (saving < waste->count && waste->findings[saving].peak_saving_bytes)
        saving++;
    ms_process_group *groups = NULL;
    MS_TRY(ms_group_waste(run, waste, &groups, err));
    fputs(saving ? "What each fix alone would take off the peak; the savings need not add up.\n"
                 : "No waste: no one line's blocks could be made later or freed sooner to lower "
                   "the peak.\n",
          out);
    ms_put_warnings(out, run, "Warning: ");
    for (const ms_process_group *group = groups; group; group = group->next) {
        if (all ||
            (shown++ < TOP_FINDINGS && ((const ms_waste_finding *)group->first)->peak_saving_bytes))
            put_finding(out, run, group);
        else
            hidden++;
    }
    if (hidden)
        fprintf(out, "\n%zu more would save %s (--all lists them).\n", hidden,
                saving ? "less" : "nothing alone");
    if (waste->unjudged_bytes)
        fprintf(
            out,
            "\nBlocks that NumPy, a raw pointer or a sparse tensor can reach are not judged; the "
            "largest is %s.\n",
            ms_show_size(waste->unjudged_bytes).text);
    return MS_OK;
}

ms_status ms_report_waste(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    ms_waste waste;
    MS_TRY(ms_find_waste(run, &waste, err));
    if (!options->json)
        return write_text(run, &waste, options->all, out, err);
    write_json(run, &waste, out);
    return MS_OK;
}
