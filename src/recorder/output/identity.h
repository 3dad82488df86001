/* Who this process is. */
#pragma once

#include "format/layout.h"

/** Fill in the header of a new, empty trace. */
void ms_describe_process(ms_file_header *header, uint32_t flags);
