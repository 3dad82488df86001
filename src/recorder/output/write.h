/* Writing files without harming the job. Safe in a signal handler. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/** open() with O_CLOEXEC, for writing. The descriptor gets a high number. If another thread closes
 * it, the job's next file takes a low number, so our write fails and cannot damage that file. */
int ms_open_for_writing(const char *path, int flags);
/** Grow the table of descriptors to that number. With a second thread, that waits some 10 ms. */
void ms_prepare_descriptors(void);
/** Write to any file, raising no signal at the size limit. Returns 0 or an errno. */
int ms_write_at(int fd, const void *bytes, size_t count, uint64_t offset);
/** The same for up to MS_CHUNK_MAX_BYTES zeros. */
int ms_write_zeros(int fd, size_t count, uint64_t offset);
