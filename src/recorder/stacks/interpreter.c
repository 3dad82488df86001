#include "recorder/stacks/interpreter.h"

#include "base/attributes.h"

#include <dlfcn.h>
#include <stdlib.h>

/* The same in every release below. */
enum {
    OBJECT_LENGTH = 16,
    TYPE_NAME = 24,
    TYPE_SIZE = 32,
    BYTES_DATA = 32,
    DICT_VERSION = 24,
    THREAD_PREVIOUS = 0,
    THREAD_NEXT = 8,
    UNICODE_STATE = 32,
    UNICODE_COMPACT = 0x20,
    UNICODE_ASCII = 0x40,
    OWNED_BY_GENERATOR = 1,
};

/* From offsetof() on each release's own headers; tests/recording/test_interpreters.py checks the
 * result. */
static const ms_python_layout layouts[] = {
    /* clang-format off */
    /*   thread  frame                      code                              str */
    {10, 24, -1, 24, 32, 96,  0, 48, 352,   176, 104, 112, 40, 120,   0, 28,  48, 72},
    {11, 56,  8, 48, 32, 56, 69,  8,  72,   184, 112, 120, 72, 136, 168, 80,  48, 72},
    {12, 56,  0,  8,  0, 56, 70, 24,  72,   192, 112, 120, 68, 136, 176, 80,  40, 56},
    {13, 72, -1,  8,  0, 56, 70, 24,  72,   200, 112, 120, 68, 136, 184, 80,  40, 56},
    {14, 72, -1,  8,  0, 56, 74, 24,  80,   208, 112, 120, 68, 136, 192, 80,  40, 56},
    /* clang-format on */
};

/* Free-threaded and reference-tracing builds have a larger object header, and fail this. */
static bool layout_fits(const ms_python_layout *layout, const char *code_type)
{
    return ms_int_at(code_type, TYPE_SIZE) == layout->code_size &&
           strcmp(ms_pointer_at(code_type, TYPE_NAME), "code") == 0;
}

ms_python_support ms_find_interpreter(ms_interpreter *python)
{
    const char *(*version)(void) = (const char *(*)(void))dlsym(RTLD_DEFAULT, "Py_GetVersion");
    if (!version)
        return MS_PYTHON_ABSENT;
    void *is_finalizing = dlsym(RTLD_DEFAULT, "Py_IsFinalizing");
    python->is_finalizing =
        (int (*)(void))(is_finalizing ? is_finalizing : dlsym(RTLD_DEFAULT, "_Py_IsFinalizing"));
    python->this_thread = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    python->code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
    const char *text = version();
    if (!python->is_finalizing || !python->this_thread || !python->code_type ||
        strncmp(text, "3.", 2) != 0)
        return MS_PYTHON_UNKNOWN;
    for (size_t i = 0; i < MS_COUNT(layouts); i++)
        if (layouts[i].minor == strtol(text + 2, NULL, 10) &&
            layout_fits(&layouts[i], python->code_type)) {
            python->layout = layouts[i];
            return MS_PYTHON_READABLE;
        }
    return MS_PYTHON_UNKNOWN;
}

/* Short tables get `spare`, so that they do not push the long ones' bookmarks out. */
static ms_line_bookmark *bookmark_for(ms_line_bookmarks *marks, const char *code, ms_cursor table,
                                      ms_line_bookmark *spare)
{
    enum { SHORT_TABLE_BYTES = 2048 };
    if (table.end - table.at <= SHORT_TABLE_BYTES)
        return spare;
    size_t slot = 0;
    while (slot < MS_LINE_BOOKMARKS && marks->codes[slot] != code)
        slot++;
    if (slot == MS_LINE_BOOKMARKS) {
        slot = marks->added++ % MS_LINE_BOOKMARKS;
        marks->codes[slot] = code;
        marks->marks[slot] = *spare;
    }
    return &marks->marks[slot];
}

ms_cursor ms_line_table_of(const ms_interpreter *python, const char *code)
{
    const char *lines = ms_pointer_at(code, python->layout.code_lines);
    const uint8_t *start = (const uint8_t *)lines + BYTES_DATA;
    return (ms_cursor){.at = start, .end = start + ms_int_at(lines, OBJECT_LENGTH)};
}

static uint32_t line_from(const ms_interpreter *python, const char *code, int32_t index,
                          ms_line_bookmark *mark)
{
    return (python->layout.minor == 10 ? ms_line_in_310 : ms_line_in_311)(
        ms_line_table_of(python, code), ms_int_at(code, python->layout.code_first_line), index,
        mark);
}

uint32_t ms_line_of(const ms_interpreter *python, const char *code, int32_t index)
{
    return line_from(python, code, index, &(ms_line_bookmark){0});
}

uint32_t ms_last_line_in(const ms_interpreter *python, const char *code, int32_t first,
                         int32_t last)
{
    ms_line_bookmark mark = {0};
    uint32_t highest = 0;
    for (int32_t index = first; index <= last; index++) {
        uint32_t line = line_from(python, code, index, &mark);
        highest = MS_MAX(highest, line);
    }
    return highest;
}

bool ms_read_frame(const ms_interpreter *python, const char *frame, ms_line_bookmarks *marks,
                   ms_python_frame *out)
{
    const ms_python_layout *layout = &python->layout;
    const char *code = ms_code_of_frame(python, frame);
    if (!code)
        return false;
    int32_t index = ms_instruction_of(python, frame, code);
    if (layout->minor > 10 && index < ms_int_at(code, layout->code_first_traceable) &&
        frame[layout->frame_owner] != OWNED_BY_GENERATOR)
        return false;
    out->line = line_from(
        python, code, index,
        bookmark_for(marks, code, ms_line_table_of(python, code), &(ms_line_bookmark){0}));
    out->code = code;
    out->file = ms_pointer_at(code, layout->code_file);
    out->name = ms_pointer_at(code, layout->code_name);
    return true;
}

/* Each run of the evaluation loop keeps a record on the C stack: a _PyCFrame, or from 3.12
 * a shim. */
void ms_locate_frames(const ms_interpreter *python, const char *const *frames, uint32_t count,
                      uintptr_t *places)
{
    enum {
        THREAD_CFRAME_310 = 48,
        CFRAME_PREVIOUS_310 = 8,
        CFRAME_PREVIOUS_311 = 16,
        FRAME_IS_ENTRY_311 = 68
    };
    const ms_python_layout *layout = &python->layout;
    if (layout->minor >= 12) {
        for (uintptr_t shim = UINTPTR_MAX; count-- > 0; places[count] = shim)
            shim = frames[count][layout->frame_owner] >= MS_FIRST_SHIM_OWNER
                       ? (uintptr_t)frames[count]
                       : shim;
        return;
    }
    bool is_310 = layout->minor == 10;
    const char *run =
        ms_pointer_at(python->this_thread(), is_310 ? THREAD_CFRAME_310 : layout->thread_frame);
    for (uint32_t i = 0; i < count; i++) {
        places[i] = (uintptr_t)run;
        if (run && (is_310 || frames[i][FRAME_IS_ENTRY_311]))
            run = ms_pointer_at(run, is_310 ? CFRAME_PREVIOUS_310 : CFRAME_PREVIOUS_311);
    }
}

uint64_t ms_version_of_globals(const ms_interpreter *python, const char *frame)
{
    const char *globals = ms_pointer_at(frame, python->layout.frame_globals);
    return (uintptr_t)ms_pointer_at(globals, DICT_VERSION);
}

bool ms_is_only_python_thread(const ms_interpreter *python)
{
    const char *thread = python->this_thread();
    return thread && !ms_pointer_at(thread, THREAD_PREVIOUS) && !ms_pointer_at(thread, THREAD_NEXT);
}

static size_t put_utf8(uint32_t point, char *out)
{
    static const uint8_t lead[] = {0, 0xC0, 0xE0, 0xF0};
    if (point >= 0xDC80 && point <= 0xDCFF) {
        out[0] = (char)(point & 0xFF);
        return 1;
    }
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    out[0] = (char)(lead[more] | point >> 6 * more);
    for (unsigned i = 1; i <= more; i++)
        out[i] = (char)(0x80 | (point >> 6 * (more - i) & 0x3F));
    return more + 1;
}

size_t ms_read_text(const ms_interpreter *python, const char *object, char *out, size_t capacity)
{
    int32_t state = ms_int_at(object, UNICODE_STATE);
    size_t width = (size_t)(state >> 2 & 7), count = (size_t)ms_int_at(object, OBJECT_LENGTH);
    const char *data =
        object + (state & UNICODE_ASCII ? python->layout.ascii_size : python->layout.unicode_size);
    if (!(state & UNICODE_COMPACT)) /* an instance of a subclass of str */
        data = ms_pointer_at(object, python->layout.unicode_size);
    size_t length = 0;
    for (size_t i = 0; data && width <= 4 && i < count && length + 4 < capacity; i++) {
        uint32_t point = 0;
        memcpy(&point, data + i * width, width);
        length += put_utf8(point, out + length);
    }
    out[length] = '\0';
    return length;
}

bool ms_text_is(const ms_interpreter *python, const char *object, const char *text)
{
    enum { PLAIN = UNICODE_COMPACT | UNICODE_ASCII };
    return (ms_int_at(object, UNICODE_STATE) & PLAIN) == PLAIN &&
           object[python->layout.ascii_size] == *text &&
           strcmp(object + python->layout.ascii_size, text) == 0;
}
