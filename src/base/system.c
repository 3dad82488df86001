#include "base/system.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *ms_variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static _Atomic uint64_t own_read_bytes;

long ms_read_own(long fd, void *buffer, size_t capacity)
{
    long length = syscall(SYS_read, fd, buffer, capacity);
    own_read_bytes += length > 0 ? (uint64_t)length : 0;
    return length;
}

uint64_t ms_bytes_read_by_others(void)
{
    char text[64];
    uint64_t own_bytes = own_read_bytes;
    ms_read_small_file("/proc/self/io", text, sizeof text);
    return *text ? ms_number_after(text, "rchar:") - own_bytes : 0;
}

size_t ms_read_small_file(const char *path, char *text, size_t capacity)
{
    long length = 0, fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = ms_read_own(fd, text, capacity - 1);
        syscall(SYS_close, fd);
    }
    length = length < 0 ? 0 : length;
    text[length] = '\0';
    return (size_t)length;
}

uint64_t ms_number_after(const char *text, const char *key)
{
    const char *at = strstr(text, key);
    return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

/* The number that follows `spaces` spaces. */
static uint64_t field(const char *text, unsigned spaces)
{
    for (; *text && spaces; text++)
        spaces -= *text == ' ';
    return strtoull(text, NULL, 10);
}

bool ms_process_status_of(uint32_t pid, ms_process_status *status)
{
    char path[32], text[512];
    ms_builder builder = {.text = path, .capacity = sizeof path};
    ms_build_text(&builder, "/proc/");
    ms_build_number(&builder, pid, 10);
    ms_build_text(&builder, "/stat");
    ms_read_small_file(path, text, sizeof text);
    const char *rest = strrchr(text, ')'); /* the name before it may hold anything */
    if (!rest || !rest[1])
        return false;
    status->dead = rest[2] == 'Z' || rest[2] == 'X';
    status->stopped = rest[2] == 'T';
    status->parent = (uint32_t)field(rest, 2);
    enum { FORKED_WITHOUT_EXEC = 0x40 }; /* PF_FORKNOEXEC */
    status->is_forked = field(rest, 7) & FORKED_WITHOUT_EXEC;
    status->minor_faults = field(rest, 8);
    status->cpu_ticks = field(rest, 12) + field(rest, 13);
    status->start_ticks = field(rest, 20);
    status->stack_address = field(rest, 26);
    return true;
}

bool ms_process_is_alive(uint64_t pid, uint64_t start_ticks)
{
    ms_process_status status;
    return ms_process_status_of((uint32_t)pid, &status) && !status.dead &&
           status.start_ticks == start_ticks;
}

void ms_boot_id(char id[MS_BOOT_ID_BYTES])
{
    memset(id, 0, MS_BOOT_ID_BYTES);
    ms_read_small_file("/proc/sys/kernel/random/boot_id", id, 37);
}

const char *ms_host_name(char host[MS_HOST_BYTES])
{
    memset(host, 0, MS_HOST_BYTES);
    gethostname(host, MS_HOST_BYTES - 1);
    for (char *slash = host; (slash = strchr(slash, '/'));)
        *slash = '_';
    return host;
}

uint64_t ms_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

int ms_memory_file(void)
{
    enum { CLOSE_ON_EXEC = 1 };
    return (int)syscall(SYS_memfd_create, "memscope", CLOSE_ON_EXEC);
}

uint64_t ms_resident_bytes(void)
{
    char text[128];
    ms_read_small_file("/proc/self/statm", text, sizeof text);
    return field(text, 1) * (uint64_t)getpagesize();
}

void ms_build_text(ms_builder *builder, const char *text)
{
    while (*text && builder->length + 1 < builder->capacity)
        builder->text[builder->length++] = *text++;
    builder->text[builder->length] = '\0';
}

void ms_build_number(ms_builder *builder, uint64_t number, unsigned base)
{
    char digits[24] = {0}, *at = digits + sizeof digits - 1;
    do
        *--at = "0123456789abcdef"[number % base];
    while (number /= base);
    ms_build_text(builder, at);
}
