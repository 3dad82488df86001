/* The gap explained: from a peak's own blocks out to the resident memory, or the whole device. */
#ifndef MS_REPORT_COMMON_LAYERS_H
#define MS_REPORT_COMMON_LAYERS_H

#include "analysis/peak/peak.h"
#include "codec/json.h"

void ms_json_layers(ms_json *json, const ms_peak *peak);
void ms_put_layers(FILE *out, const ms_peak *peak);

#endif
