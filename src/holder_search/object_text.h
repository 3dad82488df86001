/* Python's names and values as short text, without calling any of their methods. */
#ifndef MS_HOLDER_SEARCH_OBJECT_TEXT_H
#define MS_HOLDER_SEARCH_OBJECT_TEXT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "trace/searches.h"

/** Zeroed, it is empty. What does not fit is dropped, a piece at a time. */
typedef struct {
    char text[MS_LINK_MAX_BYTES];
    size_t length;
} ms_words;

void ms_say(ms_words *words, const char *format, ...) MS_PRINTF(2, 3);
/** A str, without quotes. */
void ms_say_name(ms_words *words, PyObject *name);
/** As it would be written, if it is a number, a text or a tuple of those; else "<Type>". */
void ms_say_value(ms_words *words, PyObject *value);
void ms_say_type(ms_words *words, PyObject *object);

#endif
