#include "recorder/output/identity.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int32_t rank_from_environment(void)
{
    const char *text = getenv("RANK");
    char *end = NULL;
    long rank = text ? strtol(text, &end, 10) : -1;
    return rank < 0 || rank > INT32_MAX || end == text || *end ? -1 : (int32_t)rank;
}

/* Several generations, because a forkserver or a shell in between leaves no trace of its own. */
static void describe_family(ms_file_header *header)
{
    ms_process_status status = {.parent = (uint32_t)getppid()};
    header->self.pid = (uint64_t)getpid();
    if (ms_process_status_of((uint32_t)header->self.pid, &status))
        header->self.start_ticks = status.start_ticks;
    for (unsigned i = 0; i < MS_ANCESTORS && status.parent; i++) {
        header->ancestors[i].pid = status.parent;
        if (!ms_process_status_of(status.parent, &status))
            break;
        header->ancestors[i].start_ticks = status.start_ticks;
    }
}

void ms_describe_process(ms_file_header *header, uint32_t flags)
{
    memset(header, 0, sizeof *header);
    memcpy(header->magic, MS_TRACE_MAGIC, sizeof header->magic);
    header->version = MS_TRACE_VERSION;
    for (ms_word word = 0; word < MS_WORDS; word++)
        header->words[word] = ms_word_pack(0);
    header->words[MS_WORD_LENGTH] = ms_word_pack(sizeof *header);
    header->words[MS_WORD_FLAGS] = ms_word_pack(flags);
    describe_family(header);
    header->pid_namespace = ms_pid_namespace();
    header->wall_ns = ms_clock_ns(CLOCK_REALTIME);
    header->monotonic_ns = ms_clock_ns(CLOCK_MONOTONIC);
    header->rank = rank_from_environment();
    header->first_chunk_at = (uint32_t)getpagesize();
    ms_boot_id(header->boot_id);
    gethostname(header->host, sizeof header->host - 1);
    size_t length =
        ms_read_small_file("/proc/self/cmdline", header->command, sizeof header->command);
    for (size_t i = 0; i + 1 < length; i++)
        if (!header->command[i])
            header->command[i] = MS_ARGUMENT_SEPARATOR;
    header->crc = ms_file_header_crc(header);
}
