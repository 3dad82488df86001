#include "cli/terminal/display.h"

#include "cli/terminal/progress.h"
#include "text/writer.h"

#include <sys/stat.h>
#include <unistd.h>

/* A pipe to a pager is wrapped too, only so that the progress bar is wiped before the answer. */
static FILE *wrap(FILE *out)
{
    int fd = fileno(out);
    struct stat file;
    bool to_pager = isatty(STDERR_FILENO) && fstat(fd, &file) == 0 && S_ISFIFO(file.st_mode);
    if (!isatty(fd) && !to_pager)
        return out;
    return ms_open_typesetter(out, ms_terminal_columns(fd), ms_takes_colour(fd), ms_progress_stop);
}

void ms_open_display(void)
{
    stdout = wrap(stdout);
    stderr = wrap(stderr);
}

void ms_close_display(void)
{
    ms_progress_stop();
    ms_stop_typesetting(stdout);
}
