#include "cli/terminal/display.h"

#include "base/vector.h"

#include "cli/terminal/progress.h"
#include "text/table.h"
#include "text/typeset.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { USUAL_COLUMNS = 80, MAX_COLUMNS = 10000, MAX_HELD_ROWS = 256 };

typedef struct {
    FILE *out;
    size_t columns; /* 0 if bytes pass as they are */
    bool colour, started;
    MS_VECTOR(char) text; /* rows of a table that may go on, then the line that is coming */
    size_t rows, line_at;
} filter;

static filter filters[2];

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

static void release_rows(filter *self)
{
    if (self->rows)
        ms_typeset_table(self->out, self->text.items, self->rows, self->columns, self->colour);
    self->rows = self->line_at = self->text.count = 0;
}

static void end_line(filter *self)
{
    const char *line = self->text.items + self->line_at;
    bool is_row = self == filters && ms_is_table_row(line);
    self->line_at = self->text.count;
    self->rows += is_row;
    if (!is_row || self->rows == MAX_HELD_ROWS)
        release_rows(self);
    if (!is_row)
        ms_typeset(self->out, line, self->columns, self->colour);
}

static ssize_t pass_on(void *state, const char *bytes, size_t count)
{
    filter *self = state;
    ms_progress_stop();
    if (!self->started && (*bytes == '{' || *bytes == '<'))
        self->columns = 0;
    self->started = true;
    if (!self->columns)
        return fwrite(bytes, 1, count, self->out) == count && fflush(self->out) == 0
                   ? (ssize_t)count
                   : 0;
    for (size_t i = 0; i < count; i++) {
        if (!MS_PUSH(self->text, (char)(bytes[i] == '\n' ? '\0' : bytes[i])))
            return 0;
        if (bytes[i] == '\n')
            end_line(self);
    }
    return ferror(self->out) ? 0 : (ssize_t)count;
}

static FILE *in_front_of(FILE *out, filter *self)
{
    int fd = fileno(out);
    struct stat file;
    bool to_pager = isatty(STDERR_FILENO) && fstat(fd, &file) == 0 && S_ISFIFO(file.st_mode);
    *self = (filter){.out = out, .columns = ms_terminal_columns(fd), .colour = ms_takes_colour(fd)};
    FILE *display = self->columns || to_pager
                        ? fopencookie(self, "w", (cookie_io_functions_t){.write = pass_on})
                        : NULL;
    if (display && self->columns)
        setvbuf(display, NULL, _IOLBF, 0);
    return display ? display : out;
}

void ms_open_display(void)
{
    stdout = in_front_of(stdout, &filters[0]);
    stderr = in_front_of(stderr, &filters[1]);
}

void ms_close_display(void)
{
    ms_progress_stop();
    release_rows(filters);
}
