#include "cli/terminal/capabilities.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { USUAL_COLUMNS = 80, MAX_COLUMNS = 10000 };

bool ms_is_smart_terminal(int fd)
{
    const char *terminal = getenv("TERM");
    return isatty(fd) && terminal && *terminal && strcmp(terminal, "dumb") != 0;
}

bool ms_takes_colour(int fd)
{
    const char *refused = getenv("NO_COLOR");
    return ms_is_smart_terminal(fd) && !(refused && *refused);
}

size_t ms_terminal_columns(int fd)
{
    struct winsize size = {0};
    if (!isatty(fd))
        return 0;
    if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col)
        return size.ws_col;
    const char *given = getenv("COLUMNS");
    size_t columns = given ? strtoul(given, NULL, 10) : 0;
    return columns && columns < MAX_COLUMNS ? columns : USUAL_COLUMNS;
}
