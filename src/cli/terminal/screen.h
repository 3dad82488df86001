/* Full-screen drawing through ncurses, which is loaded at run time. */
#pragma once

#include "base/error.h"

#include <stddef.h>

/* These values are ncurses' own, so that building needs none of its headers. */
enum {
    MS_KEY_NONE = -1,
    MS_KEY_ESCAPE = 27,
    MS_KEY_DOWN = 0402,
    MS_KEY_UP = 0403,
    MS_KEY_HOME = 0406,
    MS_KEY_PAGE_DOWN = 0522,
    MS_KEY_PAGE_UP = 0523,
    MS_KEY_END = 0550
};

typedef enum { MS_PLAIN = 0, MS_REVERSE = 1 << 18, MS_DIM = 1 << 20, MS_BOLD = 1 << 21 } ms_style;

MS_MUST_USE ms_status ms_screen_open(ms_error *err);
void ms_screen_close(void);
/** Start a blank frame, and give its size. */
void ms_screen_begin(size_t *rows, size_t *columns);
/** Draw one row, cut to the screen's width. `text` has no control characters. */
void ms_screen_put(size_t row, const char *text, ms_style style);
/** Show the frame, and wait for a key. A resize counts as one. */
int ms_screen_wait(int milliseconds);
