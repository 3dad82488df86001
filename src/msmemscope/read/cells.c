/* How msMemScope spells stacks, operators, tensors and owners. */
#include "msmemscope/read/events.h"

#include "format/dtypes.h"

#include <stdlib.h>

typedef MS_VECTOR(uint32_t) frame_list;

/* `lib.so(symbol+0x118) [0xaddress]` */
static uint32_t native_frame(ms_writer *writer, ms_slice line)
{
    const char *close = memrchr(line.at, ')', line.length),
               *open = close ? memchr(line.at, '(', (size_t)(close - line.at)) : NULL;
    return open ? ms_write_native_frame(writer, ms_slice_between(line.at, open),
                                        ms_slice_between(open + 1, close), 0)
                : ms_write_native_frame(writer, ms_slice_of("?"), line, 0);
}

static bool add_native_frames(ms_writer *writer, ms_slice text, frame_list *frames)
{
    while (text.length) {
        ms_slice line = ms_slice_trim(ms_slice_take(&text, '\n'));
        if (line.length > strlen("N/A") && !MS_PUSH(*frames, native_frame(writer, line)))
            return false;
    }
    return true;
}

static bool add_python_frame(ms_writer *writer, ms_slice text, frame_list *frames)
{
    text = ms_slice_trim(text);
    uint32_t frame = ms_write_spelt_frame(writer, text);
    return !frame || MS_PUSH(*frames, frame);
}

/*
 * A line that is no frame comes from a line break in a path or in a function's name. A frame then
 * starts at the first line that looks like a path, or else straight after the one before.
 */
static bool add_python_frames(ms_writer *writer, ms_slice text, frame_list *frames)
{
    const char *start = text.at, *end = NULL, *path = NULL; /* `end`: of the latest frame's line */
    while (text.length) {
        ms_slice line = ms_slice_take(&text, '\n');
        if (!path && (ms_slice_starts(line, "/") || ms_slice_starts(line, "<")))
            path = line.at;
        if (!ms_slice_find(line, "): "))
            continue;
        if (end && !add_python_frame(writer, ms_slice_between(start, path ? path : end), frames))
            return false;
        start = !end ? start : path ? path : end;
        end = text.at;
        path = NULL;
    }
    return !end || add_python_frame(writer, ms_slice_between(start, path ? path : text.at), frames);
}

uint32_t ms_dump_stack(ms_writer *writer, ms_slice python, ms_slice native)
{
    frame_list frames = {0};
    ms_conversion_check(writer->conversion, add_native_frames(writer, native, &frames) &&
                                                add_python_frames(writer, python, &frames));
    uint32_t stack = 0;
    while (frames.count--)
        stack = MS_WRITE_DEFINITION(writer, MS_DEFINE_STACK, stack, frames.items[frames.count]);
    free(frames.items);
    return stack;
}

/* `torch._ops.aten.add.Tensor` is the overload `Tensor` of `aten::add`. */
uint32_t ms_dump_define_operator(ms_writer *writer, ms_slice name)
{
    char joined[256];
    ms_slice overload = {0};
    if (ms_slice_starts(name, "torch._ops.") && name.length < sizeof joined) {
        overload = ms_slice_after(name, strlen("torch._ops."));
        ms_slice space = ms_slice_take(&overload, '.'), base = ms_slice_take(&overload, '.');
        snprintf(joined, sizeof joined, "%.*s%s%.*s", (int)space.length, space.at,
                 base.length ? "::" : "", (int)base.length, base.at);
        name = ms_slice_of(joined);
        overload.length *= !ms_slice_is(overload, "default");
    }
    uint32_t text = ms_write_text(writer, name);
    return MS_WRITE_DEFINITION(writer, MS_DEFINE_OPERATOR, text, ms_write_text(writer, overload));
}

/* `torch.float32`, and `torch.Size([2, 3])` or `[2,3,]`. */
uint32_t ms_dump_view(ms_writer *writer, ms_slice dtype, ms_slice shape)
{
    if (!shape.length)
        return 0;
    dtype = ms_slice_starts(dtype, "torch.") ? ms_slice_after(dtype, strlen("torch.")) : dtype;
    uint64_t fields[MS_DEFINITION_MAX_FIELDS] = {0}, *count = &fields[1];
    while (ms_dtype_name(*fields) && !ms_slice_is(dtype, ms_dtype_name(*fields)))
        ++*fields;
    *fields = ms_dtype_name(*fields) ? *fields : UINT8_MAX;
    for (size_t at = 0; at < shape.length && *count < MS_VIEW_MAX_DIMENSIONS; at++) {
        size_t start = at;
        while (at < shape.length && ms_is_digit(shape.at[at]))
            at++;
        *count += ms_slice_number((ms_slice){shape.at + start, at - start}, &fields[2 + *count]);
    }
    return ms_write_definition(writer, MS_DEFINE_VIEW, fields, 2 + *count);
}

/* Empty levels are left out of an owner, so only the allocator's, the first, is certain. */
ms_dump_traits ms_dump_owner(ms_writer *writer, ms_slice owner)
{
    static const char *const roles[MS_CATEGORY_OTHER] = {[MS_CATEGORY_WEIGHT] = "weight",
                                                         [MS_CATEGORY_GRADIENT] = "gradient",
                                                         [MS_CATEGORY_OPTIMIZER_STATE] =
                                                             "optimizer_state",
                                                         [MS_CATEGORY_ACTIVATION] = "activation"};
    ms_dump_traits traits = {.category = MS_CATEGORY_OTHER};
    uint64_t levels[MS_LABEL_LEVELS] = {0};
    for (size_t level = 0; owner.length && level < MS_LABEL_LEVELS; level++) {
        ms_slice label = level + 1 < MS_LABEL_LEVELS ? ms_slice_take(&owner, '@') : owner;
        levels[level] = ms_write_text(writer, label);
        for (ms_category role = 0; role < traits.category; role++)
            if (roles[role] && ms_slice_is(label, roles[role]))
                traits.category = role;
    }
    if (levels[0] || levels[1])
        traits.labels = ms_write_definition(writer, MS_DEFINE_LABELS, levels, MS_LABEL_LEVELS);
    return traits;
}
