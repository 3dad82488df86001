/* A fingerprint of each line of the user's code, so that runs compare even after the file is
 * edited. */
#pragma once

#include <stdint.h>

/** Define it for a frame that is new, if its file is the user's. Needs the process's lock. */
void ms_define_source(uint32_t frame, const char *path, uint64_t line);
