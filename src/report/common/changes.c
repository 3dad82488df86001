#include "report/common/changes.h"

#include "analysis/compare/compare.h"
#include "base/size.h"
#include "text/writer.h"

void ms_json_change(ms_json *json, const uint64_t bytes[2])
{
    ms_json_number(json, "base_bytes", bytes[0]);
    ms_json_number(json, "other_bytes", bytes[1]);
    ms_json_signed(json, "delta_bytes", ms_delta(bytes));
}

void ms_put_change(FILE *out, const uint64_t bytes[2], uint64_t largest_bytes)
{
    ms_put_cell(out, MS_CHANGE_COLUMNS, ms_show_table_change(ms_delta(bytes), largest_bytes).text);
    fprintf(out, "%11s -> ", ms_show_table_size(bytes[0], largest_bytes).text);
    ms_put_cell(out, 11, ms_show_table_size(bytes[1], largest_bytes).text);
}
