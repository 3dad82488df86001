#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/warnings.h"
#include "report/findings/layout.h"

static void write_json(ms_run *run, const ms_waste *waste, FILE *out)
{
    static const char *const kinds[MS_WASTE_KINDS] = {"never_used", "late_deallocation",
                                                      "early_allocation", "temporary_idleness"};
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_open(&json, "findings", '[');
    for (const ms_waste_finding *finding = waste->findings;
         finding < waste->findings + waste->count; finding++) {
        ms_json_open(&json, NULL, '{');
        ms_json_text(&json, "kind", kinds[finding->kind]);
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

ms_status ms_report_waste(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    ms_findings list = {.run = run, .err = err, .all = options->all};
    MS_TRY(ms_analyse(&list, MS_WASTE));
    if (options->json) {
        write_json(run, &list.waste, out);
        return MS_OK;
    }
    MS_TRY(ms_collect_findings(&list, "waste"));
    if (list.waste.count && list.waste.findings->peak_saving_bytes)
        fputs("Each saving below is for that one fix alone, so the savings may not add up.\n", out);
    else
        ms_put_title(
            out, MS_TONE_GOOD, "No waste",
            ": no single line would lower the peak by allocating later or freeing sooner.\n");
    ms_put_warnings(out, run, "Warning: ");
    ms_put_findings(out, &list, options, true, NULL);
    if (list.waste.unjudged_bytes)
        fprintf(
            out,
            "\nBlocks that NumPy, a raw pointer or a sparse tensor can reach are not judged; the "
            "largest is %s.\n",
            ms_show_size(list.waste.unjudged_bytes).text);
    return MS_OK;
}
