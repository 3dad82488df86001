#include "recorder/parts.h"

#include "recorder/file.h"
#include "recorder/folding.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* The hooks have no fence, so a `busy` just stored needs a moment to show. */
    SETTLE_NS = 1000 * 1000,
    POLL_NS = 1000 * 1000,
    POLLS_TO_RESTART = 250,
    MAX_IDLE_S = 10,
    MAX_WAIT_S = 60,
};

static char path[PATH_MAX]; /* under the lock */

int ms_set_part_word(int fd, ms_part_word word, uint64_t value)
{
    return ms_write_at(fd, &(uint64_t){ms_word_pack(value)}, sizeof(uint64_t),
                       offsetof(ms_part_header, words) + word * sizeof(uint64_t));
}

static int set_state(const ms_file *file, uint64_t part, uint64_t state)
{
    int fd = (int)syscall(SYS_openat, AT_FDCWD, ms_part_path(path, file->path, part),
                          O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    struct stat status;
    int error = fstat(fd, &status) == 0 && status.st_size < MS_ALIGN_BYTES
                    ? MS_STOP_CUT
                    : ms_set_part_word(fd, MS_PART_STATE, state);
    syscall(SYS_close, fd);
    return error;
}

/* One that is at our lock, or outside the recorder, will see the new generation before it writes.
 */
static bool may_be_writing(const ms_thread *thread)
{
    return thread != ms_this_thread && thread->busy && !thread->at_lock;
}

void ms_close_parts(ms_file *file)
{
    if (file->closed_part + 1 >= file->part)
        return;
    uint64_t last = file->part - 1;
    last -= ms_clock_ns(CLOCK_MONOTONIC) - file->part_started_ns < SETTLE_NS;
    for (ms_thread *thread = ms_self->threads; thread; thread = thread->next) {
        ms_stream *stream = &thread->sinks[file - ms_self->files].stream;
        if (!stream->chunk || stream->generation < file->first_generation || stream->is_released ||
            stream->part > last)
            continue;
        /* An idle thread's mapping would keep the whole of a removed part on the disk. */
        if (may_be_writing(thread) ||
            mmap(stream->chunk, stream->size_bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
            last = MS_MAX(stream->part, 1) - 1;
        else
            stream->is_released = true;
    }
    if (last <= file->closed_part)
        return;
    int error = set_state(file, last, MS_PART_CONTINUED | MS_PART_CLOSED);
    if (error == MS_STOP_CUT) {
        ms_file_stop(file, error);
    } else if (!error) {
        file->closed_part = last;
        ms_wake_folding(file);
    }
}

typedef struct {
    uint64_t since_ns, worked_ns, effort;
} patience;

static bool is_worth_waiting(const ms_file *file, patience *self)
{
    uint64_t now_ns = ms_clock_ns(CLOCK_MONOTONIC), effort = ms_folding_effort(file);
    if (!self->since_ns)
        *self = (patience){now_ns, now_ns, effort};
    if (effort != self->effort)
        *self = (patience){self->since_ns, now_ns, effort};
    return (now_ns - self->worked_ns) / 1000000000 < MAX_IDLE_S &&
           (now_ns - self->since_ns) / 1000000000 < MAX_WAIT_S;
}

int ms_await_room(ms_file *file, uint64_t bytes)
{
    uint64_t max_bytes = file->max_bytes;
    patience waiting = {0};
    if (!file->part && file->length_bytes + bytes <= ms_first_file_bytes(max_bytes))
        return 0;
    for (unsigned polls = 0;; polls++) {
        uint64_t wanted =
            ms_disk_use(path, file->path, &file->oldest_part, file->part, max_bytes).all_bytes +
            bytes;
        uint64_t facts = ms_file_get(file, MS_WORD_FACTS);
        if (file->state != MS_FILE_OPEN) /* reading the header has shown that it is gone */
            return MS_STOP_CUT;
        bool is_final = facts & (MS_FACT_OUTGROWN | MS_FACT_FOLD_FAILED);
        if (!is_final && wanted > max_bytes / 4 && polls % POLLS_TO_RESTART == 0)
            ms_keep_folding(file);
        if (wanted <= max_bytes - (is_final ? 0 : ms_checkpoint_max_bytes(max_bytes)))
            return 0;
        if (is_final || !is_worth_waiting(file, &waiting) || ms_file_get(file, MS_WORD_ENDED))
            return facts & MS_FACT_OUTGROWN ? MS_STOP_OUTGROWN : MS_STOP_NOT_FOLDED;
        ms_close_parts(file);
        ms_wake_folding(file);
        /* Not nanosleep(), at which the thread could be cancelled with our lock. */
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
}

static int create_part(ms_file *file, uint64_t part, uint64_t length_bytes)
{
    int fd = (int)syscall(SYS_openat, AT_FDCWD, ms_part_path(path, file->path, part),
                          O_RDWR | O_CLOEXEC | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        return errno;
    ms_part_header header = ms_part_header_of(file->crc, part, length_bytes, 0);
    struct stat status;
    int error = fstat(fd, &status) ? errno : ms_write_zeros(fd, length_bytes, 0);
    if (!error && !(error = ms_write_at(fd, &header, sizeof header, 0)))
        file->part_inode = status.st_ino;
    syscall(SYS_close, fd);
    return error;
}

int ms_start_part(ms_file *file)
{
    int error = ms_await_room(file, ms_part_bytes(file->max_bytes));
    if (error)
        return error;
    /* Events of the old part were stamped before this, and those of the new one will be after. */
    file->generation = ++ms_config.counter;
    uint64_t length_bytes = file->first_chunk_at;
    if ((error = create_part(file, file->part + 1, length_bytes)) ||
        (file->part && (error = set_state(file, file->part, MS_PART_CONTINUED))))
        return error;
    ms_file_add_facts(file, MS_FACT_CONTINUED);
    file->part++;
    file->part_length_bytes = length_bytes;
    file->part_started_ns = ms_clock_ns(CLOCK_MONOTONIC);
    return 0;
}
