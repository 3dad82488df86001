/* CPython's private structures, read without the GIL and without its headers. */
#pragma once

#include "recorder/stacks/lines.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/** Byte offsets in one release's default build. */
typedef struct {
    int minor;
    int16_t thread_frame;
    int16_t cframe_frame; /* -1 where the thread state points straight at the frame */
    int16_t frame_previous, frame_code, frame_position, frame_owner, frame_globals, frame_locals;
    int16_t code_size; /* from 3.11 the bytecode starts here */
    int16_t code_file, code_name, code_first_line, code_lines, code_first_traceable, code_locals;
    int16_t ascii_size, unicode_size;
} ms_python_layout;

typedef struct {
    ms_python_layout layout;
    void *(*this_thread)(void);
    int (*is_finalizing)(void);
    char *code_type;
} ms_interpreter;

typedef enum { MS_PYTHON_ABSENT, MS_PYTHON_UNKNOWN, MS_PYTHON_READABLE } ms_python_support;

/** Look for an interpreter in this process and check it. Calls the loader: hold no lock. */
ms_python_support ms_find_interpreter(ms_interpreter *python);

typedef struct {
    const char *code, *file, *name; /* Python objects */
    uint32_t line;
} ms_python_frame;

enum { MS_LINE_BOOKMARKS = 8, MS_FIRST_SHIM_OWNER = 3 };

/** For the long functions that were read last. Zero it when one of those may have been freed. */
typedef struct {
    const char *codes[MS_LINE_BOOKMARKS];
    ms_line_bookmark marks[MS_LINE_BOOKMARKS];
    size_t added;
} ms_line_bookmarks;

ms_cursor ms_line_table_of(const ms_interpreter *python, const char *code);
/** The line of an instruction, by its index in 2-byte units. */
uint32_t ms_line_of(const ms_interpreter *python, const char *code, int32_t index);
/** The highest line among these instructions. */
uint32_t ms_last_line_in(const ms_interpreter *python, const char *code, int32_t first,
                         int32_t last);
/** Read a frame of the calling thread. False for one that a traceback would leave out. */
bool ms_read_frame(const ms_interpreter *python, const char *frame, ms_line_bookmarks *marks,
                   ms_python_frame *out);
/** For each of the calling thread's frames, innermost first: where on the C stack it is
 * being run. */
void ms_locate_frames(const ms_interpreter *python, const char *const *frames, uint32_t count,
                      uintptr_t *places);
/** A number that changes with each store to a frame's globals. From 3.14 it stands still. */
uint64_t ms_version_of_globals(const ms_interpreter *python, const char *frame);
bool ms_is_only_python_thread(const ms_interpreter *python);
/** Copy a str as UTF-8, undoing surrogateescape. Returns the length; what does not fit is cut. */
size_t ms_read_text(const ms_interpreter *python, const char *object, char *out, size_t capacity);
/** Whether a str equals this ASCII text. */
bool ms_text_is(const ms_interpreter *python, const char *object, const char *text);

static inline const char *ms_pointer_at(const char *object, int offset)
{
    const char *pointer = NULL;
    memcpy((void *)&pointer, object + offset, sizeof pointer);
    return pointer;
}

static inline int32_t ms_int_at(const char *object, int offset)
{
    int32_t value = 0;
    memcpy(&value, object + offset, sizeof value);
    return value;
}

/** NULL for one of the interpreter's own frames, which runs no code object. */
static inline const char *ms_code_of_frame(const ms_interpreter *python, const char *frame)
{
    enum { OBJECT_TYPE = 8 };
    const ms_python_layout *layout = &python->layout;
    if (layout->minor > 10 && frame[layout->frame_owner] >= MS_FIRST_SHIM_OWNER)
        return NULL;
    const char *code = ms_pointer_at(frame, layout->frame_code);
    code -= (uintptr_t)code & 3; /* 3.14 tags its references */
    return code && ms_pointer_at(code, OBJECT_TYPE) == python->code_type ? code : NULL;
}

/** The index of the instruction that a frame is at, in 2-byte units. It runs `code`. */
static inline int32_t ms_instruction_of(const ms_interpreter *python, const char *frame,
                                        const char *code)
{
    const ms_python_layout *layout = &python->layout;
    if (layout->minor == 10)
        return ms_int_at(frame, layout->frame_position);
    return (int32_t)((ms_pointer_at(frame, layout->frame_position) - code - layout->code_size) / 2);
}
