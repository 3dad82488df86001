/* Who this process is. */
#ifndef MS_RECORDER_OUTPUT_IDENTITY_H
#define MS_RECORDER_OUTPUT_IDENTITY_H

#include "format/layout.h"

/** Fill in the header of a new, empty trace. */
void ms_describe_process(ms_file_header *header, uint32_t flags);

#endif
