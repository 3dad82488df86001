#include "cli/terminal/screen.h"

#include "base/library.h"
#include "text/sparkline.h"
#include "text/typeset.h"

#include <locale.h>
#include <stdlib.h>

#define FUNCTIONS(X)                                                                               \
    X(void *, newterm, (const char *, FILE *, FILE *))                                             \
    X(int, endwin, (void))                                                                         \
    X(int, cbreak, (void))                                                                         \
    X(int, noecho, (void))                                                                         \
    X(int, curs_set, (int))                                                                        \
    X(int, set_escdelay, (int))                                                                    \
    X(char *, tigetstr, (const char *))                                                            \
    X(int, keypad, (void *, bool))                                                                 \
    X(void, wtimeout, (void *, int))                                                               \
    X(int, wgetch, (void *))                                                                       \
    X(int, werase, (void *))                                                                       \
    X(int, getmaxx, (const void *))                                                                \
    X(int, getmaxy, (const void *))                                                                \
    X(int, wattrset, (void *, int))                                                                \
    X(int, mvwhline, (void *, int, int, unsigned, int))                                            \
    X(int, mvwaddnstr, (void *, int, int, const char *, int))

#define DECLARE(result, name, parameters) result(*name) parameters; /* NOLINT */
static struct {
    FUNCTIONS(DECLARE)
    void **window;
} curses;

enum { ESCAPE_DELAY_MS = 100 };

static bool load(void)
{
#define SYMBOL(result, name, parameters) {#name, (void *)&curses.name},
    const ms_library_symbol symbols[] = {{"stdscr", (void *)&curses.window}, FUNCTIONS(SYMBOL){0}};
    return ms_load_library("libncursesw.so.6", symbols) ||
           ms_load_library("libncursesw.so.5", symbols);
}

ms_status ms_screen_open(ms_error *err)
{
    if (!load())
        return ms_fail(err, MS_ERR_IO,
                       "the full screen needs ncurses; install libncursesw6 (or ncurses-libs)");
    if (!setlocale(LC_CTYPE, "") && ms_shows_unicode())
        setlocale(LC_CTYPE, "C.UTF-8");
    unsetenv("COLUMNS"); /* ncurses would keep to these two, whatever the terminal says */
    unsetenv("LINES");
    bool known = curses.newterm(NULL, stdout, stdin);
    if (!known || !curses.tigetstr("cup")) {
        if (known)
            curses.endwin();
        return ms_fail(err, MS_ERR_IO,
                       "the full screen cannot be drawn on a terminal of type '%s'; try TERM=xterm",
                       getenv("TERM"));
    }
    curses.cbreak();
    curses.noecho();
    curses.curs_set(0);
    curses.set_escdelay(ESCAPE_DELAY_MS);
    curses.keypad(*curses.window, true);
    return MS_OK;
}

void ms_screen_close(void)
{
    curses.endwin();
}

void ms_screen_begin(size_t *rows, size_t *columns)
{
    curses.werase(*curses.window);
    *rows = (size_t)curses.getmaxy(*curses.window);
    *columns = (size_t)curses.getmaxx(*curses.window);
}

void ms_screen_put(size_t row, const char *text, ms_style style)
{
    void *window = *curses.window;
    int columns = curses.getmaxx(window);
    curses.wattrset(window, (int)style);
    curses.mvwhline(window, (int)row, 0, ' ' | (style & MS_REVERSE), columns);
    curses.mvwaddnstr(window, (int)row, 0, text, (int)ms_bytes_within(text, (size_t)columns));
}

int ms_screen_wait(int milliseconds)
{
    curses.wtimeout(*curses.window, milliseconds);
    return curses.wgetch(*curses.window);
}
