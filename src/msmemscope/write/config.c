/* msMemScope's defaults, and config.json. */
#include "base/output.h"
#include "codec/json.h"
#include "msmemscope/write/csv_and_db.h"

#include <inttypes.h>
#include <time.h>

ms_dump_options ms_dump_defaults(void)
{
    uint32_t events = MS_DUMP_ALLOC | MS_DUMP_FREE | MS_DUMP_LAUNCH;
    return (ms_dump_options){.levels = MS_DUMP_LEVEL_OP,
                             .analyses = MS_DUMP_LEAKS,
                             .written = events,
                             .collected = events,
                             .oom_top_k = 10,
                             .python_depth = 50,
                             .c_depth = 50,
                             .all_npus = true,
                             .log_level = 1,
                             .output_dir = "./memscopeDumpResults",
                             .watch.output_id = UINT32_MAX};
}

void ms_dump_stamp(uint64_t wall_ns, char stamp[MS_DUMP_STAMP_BYTES])
{
    time_t seconds = (time_t)(wall_ns / 1000000000);
    struct tm local = {0};
    localtime_r(&seconds, &local);
    strftime(stamp, MS_DUMP_STAMP_BYTES, "%Y%m%d%H%M%S", &local);
}

static void put_flag(FILE *out, const char *key, bool value)
{
    fprintf(out, "    \"%s\": %s,\n", key, value ? "true" : "false");
}

static void put_number(FILE *out, const char *key, uint32_t value)
{
    fprintf(out, "    \"%s\": %" PRIu32 ",\n", key, value);
}

static void put_text(FILE *out, const char *indent, const char *key, const char *value,
                     const char *ending)
{
    fputs(indent, out);
    ms_json_text(&(ms_json){.out = out}, key, value ? value : "");
    fputs(ending, out);
}

/* With its keys in the order of their bytes. */
static void put_config(FILE *out, const ms_dump_options *options)
{
    fprintf(out,
            "{\n    \"SelectedStepList\": {\n        \"stepCount\": %" PRIu32
            ",\n        \"stepIdList\": [\n",
            options->step_count);
    for (size_t i = 0; i < MS_DUMP_MAX_STEPS; i++)
        fprintf(out, "            %" PRIu32 "%s\n", i < options->step_count ? options->steps[i] : 0,
                i + 1 < MS_DUMP_MAX_STEPS ? "," : "");
    fputs("        ]\n    },\n", out);
    put_number(out, "analysisType", options->analyses);
    put_number(out, "cStackDepth", options->c_depth);
    put_flag(out, "collectAllNpu", options->all_npus);
    put_flag(out, "collectCpu", options->cpu);
    put_number(out, "collectMode", options->deferred);
    put_number(out, "dataFormat", options->format);
    put_number(out, "dumpEventType", options->written);
    put_flag(out, "enableCStack", options->has_c_stack);
    put_flag(out, "enableCompare", options->compare);
    put_flag(out, "enablePyStack", options->has_python_stack);
    put_number(out, "eventType", options->collected);
    put_flag(out, "isEffective", options->is_effective);
    put_number(out, "levelType", options->levels);
    put_number(out, "logLevel", options->log_level);
    put_number(out, "npuSlots", options->npu_slots);
    put_number(out, "oomTopK", options->oom_top_k);
    put_text(out, "    ", "outputDir", options->output_dir, ",\n");
    put_number(out, "pyStackDepth", options->python_depth);
    fputs("    \"watchConfig\": {\n", out);
    put_text(out, "        ", "end", options->watch.end, ",\n    ");
    put_flag(out, "fullContent", options->watch.full_content);
    fputs("    ", out);
    put_flag(out, "isWatched", options->watch.is_watched);
    fputs("    ", out);
    put_number(out, "outputId", options->watch.output_id);
    put_text(out, "        ", "start", options->watch.start, "\n    }\n}\n");
}

ms_status ms_dump_write_config(const ms_dump_options *options, const char *folder, ms_error *err)
{
    char path[PATH_MAX];
    ms_output output;
    MS_TRY(ms_dump_join(path, folder, "config.json", err));
    MS_TRY(ms_output_open(&output, path, MS_DUMP_FILE_MODE, err));
    put_config(output.file, options);
    return ms_output_close(&output, MS_OK, err);
}
