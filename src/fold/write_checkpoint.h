/* Writing what a fold keeps as the events of a checkpoint: see model/checkpoint.h. */
#pragma once

#include "fold/checkpoint_buffer.h"
#include "fold/kept_blocks.h"

/** At the end of the replay that gathered `kept`. False if memory runs out. */
MS_MUST_USE bool ms_write_checkpoint(const ms_kept_blocks *kept, const ms_replay *replay,
                                     ms_checkpoint_buffer *buffer);
