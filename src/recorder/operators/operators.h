/* Operators and autograd nodes, from PyTorch's RecordFunction callbacks. No Python runs
 * for them. */
#pragma once

#include "format/recorder_api.h"

/** See ms_recorder_api. */
bool ms_begin_operator_probe(const ms_probe *probe);
bool ms_end_operator_probe(void);
/** Put the callbacks in or take them out, as the schedule now asks. Hold no lock. */
void ms_sync_operator_callbacks(void);
