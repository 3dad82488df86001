/* Queries to the kernel. Raw system calls only, so the recorder may use these inside a hook. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum { MS_BOOT_ID_BYTES = 40, MS_HOST_BYTES = 72 };

typedef struct {
    uint32_t parent;
    uint64_t start_ticks; /* since boot: with the pid, this names one process for good */
    uint64_t cpu_ticks, minor_faults;
    uint64_t stack_address; /* of its first thread; 0 for another user's process */
    bool dead;              /* a zombie: ended, but not yet waited for */
    bool stopped;
    bool is_forked; /* and has run no other program since */
} ms_process_status;

static inline uint64_t ms_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/** An environment variable, or "". */
const char *ms_variable(const char *name);
/** read(2) as a raw system call, which ms_bytes_read_by_others leaves out. */
long ms_read_own(long fd, void *buffer, size_t capacity);
/** How much the process has read from files and pipes, from an arbitrary start; or 0. */
uint64_t ms_bytes_read_by_others(void);
/** Read the start of a file as terminated text. Returns its length: 0 on failure. */
size_t ms_read_small_file(const char *path, char *text, size_t capacity);
/** The number that follows `key` in text such as /proc/meminfo, or 0. */
uint64_t ms_number_after(const char *text, const char *key);
bool ms_process_status_of(uint32_t pid, ms_process_status *status);
/** Whether the process that started at `start_ticks` still runs. */
bool ms_process_is_alive(uint64_t pid, uint64_t start_ticks);
void ms_boot_id(char id[MS_BOOT_ID_BYTES]);
/** The host's name as part of a file's: a slash becomes `_`. Returns `host`. */
const char *ms_host_name(char host[MS_HOST_BYTES]);
/** Which pid namespace the caller is in, or 0. */
uint64_t ms_pid_namespace(void);
/** A new file in memory, closed on exec; or -1 and errno. Older C libraries lack this call. */
int ms_memory_file(void);
/** The caller's resident memory, or 0. */
uint64_t ms_resident_bytes(void);

/** Text built in a fixed buffer, without stdio. What does not fit is dropped. */
typedef struct {
    char *text;
    size_t capacity, length;
} ms_builder;

void ms_build_text(ms_builder *builder, const char *text);
void ms_build_number(ms_builder *builder, uint64_t number, unsigned base);
