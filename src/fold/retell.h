/* Writing what outlasts a fold as the events of a checkpoint: see model/checkpoint.h. */
#ifndef MS_FOLD_RETELL_H
#define MS_FOLD_RETELL_H

#include "fold/image.h"
#include "fold/survivors.h"

/** At the end of the replay that gathered `kept`. False if memory runs out. */
MS_MUST_USE bool ms_retell(const ms_survivors *kept, const ms_replay *replay, ms_image *image);

#endif
