/* Which storages an operator reads and writes. Call both between ms_enter and ms_leave. */
#pragma once

#include "recorder/core/thread.h"

/** False if some tensor has no storage of its own, so that only inner operators can tell. */
bool ms_note_inputs(ms_thread *self, ms_op_level *level);
void ms_record_accesses(ms_thread *self, const ms_op_level *level);
