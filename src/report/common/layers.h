/* Explains why resident memory, or a device's use, is higher than a peak's own blocks. */
#pragma once

#include "analysis/peak/peak.h"
#include "codec/json.h"

void ms_json_layers(ms_json *json, const ms_peak *peak);
void ms_put_layers(FILE *out, const ms_peak *peak);
