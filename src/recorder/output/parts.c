#include "recorder/output/parts.h"

#include "recorder/output/folding.h"
#include "recorder/output/trace_header.h"
#include "recorder/output/write.h"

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
    LOOK_BYTES = 1024 * 1024, /* asking for the disk's room is slow over a network */
};

static char path[PATH_MAX]; /* under the lock */

int ms_set_part_word(int fd, ms_part_word word, uint64_t value)
{
    return ms_write_at(fd, &(uint64_t){ms_word_pack(value)}, sizeof(uint64_t),
                       offsetof(ms_part_header, words) + word * sizeof(uint64_t));
}

static int set_state(const ms_file *file, uint64_t part, uint64_t state)
{
    int fd = ms_open_for_writing(ms_part_path(path, file->path, part), O_WRONLY);
    if (fd < 0)
        return errno;
    struct stat status;
    int error = fstat(fd, &status) == 0 && status.st_size < MS_ALIGN_BYTES
                    ? MS_STOP_CUT
                    : ms_set_part_word(fd, MS_PART_STATE, state);
    syscall(SYS_close, fd);
    return error;
}

/* A thread that is waiting for the process's lock, or is outside the recorder, checks the file's
 * generation before its next write. So it cannot write to the old part. */
static bool may_be_writing(const ms_thread *thread)
{
    return thread != ms_this_thread && thread->busy && !thread->at_lock;
}

/* Hand over for folding the parts that no thread can write to any more. */
static void close_parts(ms_file *file)
{
    if (file->closed_part + 1 >= file->part)
        return;
    uint64_t last = file->part - 1;
    last -= ms_clock_ns(CLOCK_MONOTONIC) - file->part_started_ns < SETTLE_NS;
    for (ms_thread *thread = ms_self->threads; thread; thread = thread->next) {
        ms_stream *stream = &thread->traces[file - ms_self->files].stream;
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
    uint64_t since_ns, worked_ns, cpu_ticks;
} fold_wait;

static bool is_worth_waiting(const ms_file *file, fold_wait *self)
{
    uint64_t now_ns = ms_clock_ns(CLOCK_MONOTONIC), cpu_ticks = ms_folding_cpu_ticks(file);
    if (!self->since_ns)
        *self = (fold_wait){now_ns, now_ns, cpu_ticks};
    if (cpu_ticks != self->cpu_ticks)
        *self = (fold_wait){self->since_ns, now_ns, cpu_ticks};
    return (now_ns - self->worked_ns) / 1000000000 < MAX_IDLE_S &&
           (now_ns - self->since_ns) / 1000000000 < MAX_WAIT_S;
}

static int create_part(ms_file *file, uint64_t part, uint64_t length_bytes)
{
    int fd = ms_open_for_writing(ms_part_path(path, file->path, part), O_RDWR | O_CREAT | O_EXCL);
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

static int start_part(ms_file *file)
{
    int error = 0;
    /* Events of the old part were stamped before this, and those of the new one will be after. */
    file->generation = ++ms_config.counter;
    uint64_t length_bytes = file->first_chunk_at;
    if ((error = create_part(file, file->part + 1, length_bytes)) ||
        (file->part && (error = set_state(file, file->part, MS_PART_CONTINUED))))
        return error;
    ms_file_add_flags(file, MS_FLAG_CONTINUED);
    file->part++;
    file->part_length_bytes = length_bytes;
    file->part_started_ns = ms_clock_ns(CLOCK_MONOTONIC);
    return 0;
}

static void update_cap(ms_file *file)
{
    ms_room_update(&file->room, file->path, file->max_bytes, file->written_bytes);
    file->cap_bytes = ms_room_for_trace(&file->room, file->max_bytes);
    file->next_look_bytes =
        file->written_bytes + MS_MIN(file->cap_bytes / 64, (uint64_t)LOOK_BYTES);
}

static bool is_disk_short(const ms_file *file)
{
    return file->cap_bytes < file->max_bytes;
}

static bool can_fold(const ms_file *file)
{
    return file->max_bytes < MS_NO_MAX_BYTES && file->cap_bytes >= MS_LEAST_FOLDED_BYTES &&
           !file->room.is_short_of_files;
}

/* No fold shrinks the first file, and a share of the disk may yet become much smaller. */
static uint64_t first_file_bytes(const ms_file *file)
{
    return ms_first_file_bytes(file->cap_bytes) / (is_disk_short(file) ? 4 : 1);
}

static uint64_t used_bytes(ms_file *file)
{
    return file->part
               ? ms_disk_use(path, file->path, &file->oldest_part, file->part, file->cap_bytes)
                     .all_bytes
               : file->length_bytes;
}

static int await_fold(ms_file *file, uint64_t bytes)
{
    fold_wait waiting = {0};
    for (unsigned polls = 0;; polls++) {
        uint64_t cap_bytes = file->cap_bytes, wanted = used_bytes(file) + bytes;
        uint64_t flags = ms_file_get(file, MS_WORD_FLAGS);
        if (file->state != MS_FILE_OPEN) /* reading the header has shown that it is gone */
            return MS_STOP_CUT;
        bool is_final = flags & (MS_FLAG_OUTGROWN | MS_FLAG_FOLD_FAILED);
        if (!is_final && wanted > cap_bytes / 4 && polls % POLLS_TO_RESTART == 0)
            ms_keep_folding(file);
        if (wanted <= cap_bytes - (is_final ? 0 : ms_checkpoint_max_bytes(cap_bytes)))
            return 0;
        if (is_final || !is_worth_waiting(file, &waiting) || ms_file_get(file, MS_WORD_ENDED))
            return is_disk_short(file)        ? MS_STOP_CROWDING
                   : flags & MS_FLAG_OUTGROWN ? MS_STOP_OUTGROWN
                                              : MS_STOP_NOT_FOLDED;
        /* A part from the time of a larger cap must be closed, or no fold could make room. */
        int error =
            file->part && file->part_length_bytes > ms_part_bytes(cap_bytes) + file->first_chunk_at
                ? start_part(file)
                : 0;
        if (error)
            return error;
        close_parts(file);
        ms_wake_folding(file);
        /* Not nanosleep(), at which the thread could be cancelled with our lock. */
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = POLL_NS}, NULL);
        update_cap(file);
    }
}

bool ms_has_room_for_header(ms_file *file)
{
    memset(&file->room, 0, sizeof file->room);
    ms_room_update(&file->room, file->path, MS_NO_MAX_BYTES, MS_ALIGN_BYTES);
    bool fits = file->room.free.bytes >= file->room.run_bytes + 2 * (uint64_t)MS_ALIGN_BYTES;
    file->room.has_listed = false;
    return fits;
}

int ms_find_room(ms_file *file, bool for_definitions, uint64_t bytes)
{
    if ((file->written_bytes += bytes) >= file->next_look_bytes)
        update_cap(file);
    close_parts(file);
    if (!can_fold(file) && used_bytes(file) + bytes <= file->cap_bytes)
        return 0;
    if (!can_fold(file)) {
        if (file->closed_part)
            ms_keep_folding(file); /* to give back what it can */
        return MS_STOP_CROWDING;
    }
    if (!file->part && file->length_bytes + bytes <= first_file_bytes(file))
        return 0;
    if (for_definitions)
        return await_fold(file, bytes);
    if (file->part && file->part_length_bytes + bytes <= ms_part_bytes(file->cap_bytes))
        return 0;
    int error = await_fold(file, ms_part_bytes(file->cap_bytes));
    return error ? error : start_part(file);
}
