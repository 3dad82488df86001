/*
 * memscope-fold TRACE MAX_BYTES EARLIER_TRACES: keeps one trace under its cap for as long as it is
 * written.
 *
 * The recorder starts it, with all signals blocked, once a trace has used a quarter of its cap. It
 * prints nothing: what it has to say goes into the trace's header.
 */
#include "fold/fold.h"
#include "fold/page_cache.h"
#include "format/room.h"
#include "trace/parts.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

enum { NAP_NS = 200 * 1000 * 1000, WATCH_US = 50 * 1000, FEWEST_PARTS = 3 };

/* A job that has run out of room waits for one fold, so that is kept short. */
#define BATCH_BYTES (UINT64_C(64) << 20)

static ms_file_header *header; /* the job's own, mapped */

static bool has_ended(void)
{
    if (ms_word_value(header->words[MS_WORD_ENDED]))
        return true;
    if (!header->self.start_ticks) /* there is no /proc */
        return kill((pid_t)header->self.pid, 0) != 0;
    return !ms_process_is_alive(header->self.pid, header->self.start_ticks);
}

/* Nothing may change a run once its job is over, since people then copy or remove it. */
static void leave_if_ended(int number)
{
    (void)number;
    if (has_ended())
        _exit(0);
}

/* Somebody has emptied the trace. The default action would leave a core file. */
static void leave(int number)
{
    (void)number;
    _exit(0);
}

static void leave_at_bus_error(void)
{
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = leave}, NULL);
    sigprocmask(SIG_UNBLOCK, &bus, NULL);
}

static void watch_job(bool on)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    struct timeval every = {.tv_usec = on ? WATCH_US : 0};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = leave_if_ended, .sa_flags = SA_RESTART},
              NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){every, every}, NULL);
    sigprocmask(on ? SIG_UNBLOCK : SIG_BLOCK, &alarm, NULL);
}

static void set_flag(uint64_t flag, bool on)
{
    _Atomic uint64_t *word = &header->words[MS_WORD_FLAGS];
    for (uint64_t old = *word; !atomic_compare_exchange_weak(
             word, &old,
             ms_word_pack(on ? ms_word_value(old) | flag : ms_word_value(old) & ~flag));) {
    }
}

typedef struct {
    const char *path;
    uint64_t max_bytes, cap_bytes; /* as given, and as the disk's room allows now */
    ms_room room;
    uint64_t folded_part, closed_part, newest_part;
    uint64_t written_bytes; /* by the job, roughly */
    ms_disk use;
    ms_cache_eviction cache;
} keeper;

static void survey(keeper *self)
{
    uint64_t words[MS_PART_WORDS], oldest = self->folded_part + 1,
                                   newest_before = self->newest_part;
    for (uint64_t part = MS_MAX(self->closed_part, self->folded_part) + 1;; part++) {
        if (!ms_part_words(self->path, part, words))
            break;
        self->newest_part = part;
        self->closed_part = words[MS_PART_STATE] & MS_PART_CLOSED ? part : self->closed_part;
    }
    char path[PATH_MAX];
    self->written_bytes += (self->newest_part - newest_before) * ms_part_bytes(self->cap_bytes);
    ms_room_update(&self->room, self->path, self->max_bytes, self->written_bytes);
    self->cap_bytes = ms_room_for_trace(&self->room, self->max_bytes);
    self->use = ms_disk_use(path, self->path, &oldest, self->newest_part, self->cap_bytes);
}

/* Returns the status flag that says why folding has to end, or 0. */
static uint64_t fold_through(keeper *self, uint64_t last_part)
{
    ms_error err;
    ms_checkpoint_buffer buffer = {0};
    /* Under a cap that has shrunk, any checkpoint that is smaller than what it replaces helps. */
    uint64_t most_bytes =
        MS_MIN(ms_checkpoint_max_bytes(self->max_bytes),
               ms_checkpoint_max_bytes(MS_MAX(self->cap_bytes, self->use.all_bytes)));
    watch_job(true);
    ms_status status = ms_fold_trace(self->path, last_part, most_bytes, &buffer, &err);
    watch_job(false);
    survey(self);
    bool is_too_large =
        buffer.is_too_large || self->use.all_bytes + buffer.bytes.count > self->max_bytes;
    set_flag(MS_FLAG_COMMITTING, true);
    if (status == MS_OK && !is_too_large && !has_ended() &&
        (status = ms_commit_fold(self->path, last_part, &buffer, &err)) == MS_OK)
        self->folded_part = last_part;
    set_flag(MS_FLAG_COMMITTING, false);
    free(buffer.bytes.items);
    return is_too_large ? MS_FLAG_OUTGROWN : status != MS_OK ? MS_FLAG_FOLD_FAILED : 0;
}

static void nap(void)
{
    syscall(SYS_futex, &header->words[MS_WORD_ENDED], FUTEX_WAIT, 0,
            &(struct timespec){.tv_nsec = NAP_NS}, NULL, 0);
}

/* From three quarters of the room that parts may take, down to half of it. */
static uint64_t keep_under_cap(keeper *self)
{
    uint64_t flag = 0;
    for (bool is_folding = false; !flag && !has_ended();) {
        survey(self);
        uint64_t part_bytes = ms_part_bytes(self->cap_bytes),
                 taken = self->use.all_bytes - self->use.parts_bytes +
                         ms_checkpoint_max_bytes(self->cap_bytes),
                 room = self->cap_bytes - MS_MIN(taken, self->cap_bytes),
                 wanted = self->use.parts_bytes + part_bytes;
        bool has_parts = self->closed_part > self->folded_part;
        if (room <= FEWEST_PARTS * part_bytes || self->cap_bytes < MS_LEAST_FOLDED_BYTES) {
            if (has_parts && self->cap_bytes < self->max_bytes)
                fold_through(self, self->closed_part); /* the job needs the room */
            return MS_FLAG_OUTGROWN;
        }
        is_folding = has_parts && wanted > (is_folding ? room / 2 + part_bytes : room / 4 * 3);
        uint64_t bytes =
            MS_MIN(wanted - room / 2, MS_MAX(BATCH_BYTES, 4 * self->use.checkpoint_bytes));
        if (is_folding) {
            flag = fold_through(
                self, MS_MIN(self->folded_part + MS_MAX(bytes / part_bytes, 1), self->closed_part));
        } else {
            ms_evict_cache(&self->cache, self->path, self->folded_part + 1, self->closed_part);
            nap();
        }
    }
    return flag;
}

/* A job that replaces its checkpoint fills the disk for only a while. */
static bool await_more_room(keeper *self)
{
    uint64_t wanted_bytes =
        MS_MIN(MS_MAX(self->cap_bytes / 2 * 3, MS_LEAST_FOLDED_BYTES), self->max_bytes);
    if (self->cap_bytes == self->max_bytes)
        return false;
    while (!has_ended() && !ms_word_value(header->words[MS_WORD_STOPPED])) {
        if (self->cap_bytes >= wanted_bytes)
            return true;
        nap();
        survey(self);
    }
    return false;
}

int main(int argc, char **argv)
{
    keeper self = {.path = argc == 4 ? argv[1] : "",
                   .max_bytes = argc == 4 ? strtoull(argv[2], NULL, 10) : 0,
                   .room = {.earlier_traces = argc == 4 ? strtoull(argv[3], NULL, 10) : 0,
                            .has_counted_traces = true}};
    int fd = self.max_bytes >= MS_LEAST_MAX_BYTES && ms_file_bytes(self.path) >= sizeof *header
                 ? open(self.path, O_RDWR | O_CLOEXEC)
                 : -1;
    leave_at_bus_error();
    header = mmap(NULL, sizeof *header, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (header == MAP_FAILED || header->crc != ms_file_header_crc(header)) {
        if (argc != 4)
            fputs(MS_FOLD_PROGRAM " is started by memscope's recorder: see --max-size in `memscope "
                                  "run --help`\n",
                  stderr);
        return 2;
    }
    close(fd);
    self.folded_part = ms_tidy_fold(self.path);
    set_flag(MS_FLAG_COMMITTING, false);
    for (;;) {
        uint64_t flag = keep_under_cap(&self);
        set_flag(flag, true);
        if (!await_more_room(&self))
            return 0;
        set_flag(flag, false);
    }
}
