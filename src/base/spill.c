#include "base/spill.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUFFER_BYTES = 1 << 20 };

ms_status ms_temporary_file_failed(ms_error *err)
{
    return ms_fail(err, MS_ERR_IO,
                   "cannot use a temporary file: %s; set TMPDIR to a folder with room",
                   strerror(errno));
}

ms_status ms_temporary_file(FILE **file, ms_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/memscope-XXXXXX",
             *ms_variable("TMPDIR") ? ms_variable("TMPDIR") : "/tmp");
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return ms_temporary_file_failed(err);
    unlink(path);
    if ((*file = fdopen(fd, "w+")))
        return MS_OK;
    close(fd);
    return ms_out_of_memory(err);
}

static int seek(ms_spill *spill, uint64_t buffer)
{
    return fseeko(spill->file, (off_t)(buffer * BUFFER_BYTES), SEEK_SET);
}

ms_status ms_spill_push(ms_spill *spill, const void *record, ms_error *err)
{
    if (!spill->buffer && !(spill->buffer = calloc(1, BUFFER_BYTES)))
        return ms_out_of_memory(err);
    if (spill->count == BUFFER_BYTES / spill->record_bytes) {
        if (!spill->file)
            MS_TRY(ms_temporary_file(&spill->file, err));
        if (seek(spill, spill->stored_buffers++) ||
            fwrite(spill->buffer, BUFFER_BYTES, 1, spill->file) != 1)
            return ms_temporary_file_failed(err);
        spill->count = 0;
    }
    memcpy(spill->buffer + spill->count++ * spill->record_bytes, record, spill->record_bytes);
    return MS_OK;
}

ms_status ms_spill_pop(ms_spill *spill, const void **record, ms_error *err)
{
    if (!spill->count && spill->stored_buffers) {
        if (seek(spill, --spill->stored_buffers) ||
            fread(spill->buffer, BUFFER_BYTES, 1, spill->file) != 1)
            return ms_temporary_file_failed(err);
        spill->count = BUFFER_BYTES / spill->record_bytes;
    }
    *record = spill->count ? spill->buffer + --spill->count * spill->record_bytes : NULL;
    return MS_OK;
}

void ms_spill_clear(ms_spill *spill)
{
    if (spill->file)
        fclose(spill->file);
    free(spill->buffer);
    *spill = (ms_spill){.record_bytes = spill->record_bytes};
}
