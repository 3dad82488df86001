/* Another of our commands, run beside a screen that must not wait for it. */
#ifndef MS_CLI_TOP_BACKGROUND_COMMAND_H
#define MS_CLI_TOP_BACKGROUND_COMMAND_H

#include <stdbool.h>
#include <sys/types.h>

/** Zeroed, there is none. */
typedef struct {
    pid_t child; /* 0 once it has ended */
    int fd;
    size_t length;
    char output[16384]; /* standard output and error, as much as fits */
} ms_errand;

void ms_errand_start(ms_errand *errand, char *const *arguments);
void ms_errand_collect(ms_errand *errand);
/** End it if need be, and forget its output. */
void ms_errand_clear(ms_errand *errand);

#endif
