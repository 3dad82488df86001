#include "import/snapshot_frames.h"

#include <stdlib.h>

static bool is_native(ms_slice file, uint64_t line)
{
    static const char *const endings[] = {".c",   ".cc", ".cpp", ".cxx", ".h",  ".hpp",
                                          ".tcc", ".cu", ".cuh", ".S",   ".so", "??"};
    for (size_t i = 0; i < MS_COUNT(endings); i++)
        if (ms_slice_ends(file, endings[i]))
            return true;
    return !file.length || (!line && !ms_slice_ends(file, ".py") && *file.at != '<') ||
           ms_slice_find(file, "/include/c++/");
}

/* For one frame, the result's `stack` is the frame's id, and its `optimizer` is a flag. */
static ms_snapshot_stack read_frame(ms_snapshot_frames *frames, ms_value frame)
{
    const ms_unpickled *data = frames->data;
    ms_slice file = ms_value_text(data, ms_value_get(data, frame, ms_slice_of("filename"))),
             name = ms_value_text(data, ms_value_get(data, frame, ms_slice_of("name")));
    uint64_t line = 0;
    ms_value_number(data, ms_value_get(data, frame, ms_slice_of("line")), &line);
    file.length = MS_MIN(file.length, (size_t)MS_TEXT_MAX_BYTES + 1);
    name.length = MS_MIN(name.length, (size_t)MS_TEXT_MAX_BYTES + 1);
    frames->shows_torch_npu |= ms_slice_find(file, "torch_npu") || ms_slice_find(name, "c10_npu::");
    if (is_native(file, line))
        return (ms_snapshot_stack){.stack =
                                       ms_write_native_frame(frames->writer, file, name, line)};
    return (ms_snapshot_stack){.stack = ms_write_frame(frames->writer, file, name, line),
                               .optimizer = ms_slice_is(name, "wrapper") &&
                                            (ms_slice_ends(file, "torch/optim/optimizer.py") ||
                                             ms_slice_ends(file, "torch\\optim\\optimizer.py")),
                               .has_python = true};
}

typedef ms_snapshot_stack value_reader(ms_snapshot_frames *frames, ms_value value);

/* Caches `read`. PyTorch shares frames but may give each entry its own list, so lists are also
 * looked up by their items.
 */
static ms_snapshot_stack read_once(ms_snapshot_frames *frames, ms_value value, value_reader *read)
{
    uint32_t *seen = &frames->seen.items[ms_value_identity(value)];
    ms_values items = *seen ? (ms_values){0} : ms_value_items(frames->data, value);
    uint64_t key =
        items.count
            ? ms_slice_hash((ms_slice){(const char *)items.items, items.count * sizeof value}, 0)
            : 0;
    if (*seen || (key && (*seen = ms_map_get(&frames->numbers, key))))
        return frames->cached.items[*seen - 1];
    ms_snapshot_stack result = read(frames, value);
    if (ms_conversion_check(frames->writer->conversion,
                            MS_PUSH(frames->cached, result) &&
                                (!key || ms_map_put(&frames->numbers, key,
                                                    (uint32_t)frames->cached.count))) == MS_OK)
        *seen = (uint32_t)frames->cached.count;
    return result;
}

static ms_snapshot_stack read_list(ms_snapshot_frames *frames, ms_value list)
{
    ms_values items = ms_value_items(frames->data, list);
    ms_snapshot_stack whole = {0};
    while (items.count--) {
        ms_value item = items.items[items.count];
        if (!ms_value_identity(item) || ms_value_is_list(frames->data, item))
            continue;
        ms_snapshot_stack frame = read_once(frames, item, read_frame);
        whole.stack =
            MS_WRITE_DEFINITION(frames->writer, MS_DEFINE_STACK, whole.stack, frame.stack);
        whole.optimizer = frame.optimizer && !whole.optimizer ? whole.stack : whole.optimizer;
        whole.has_python |= frame.has_python;
    }
    return whole;
}

ms_snapshot_stack ms_snapshot_stack_of(ms_snapshot_frames *frames, ms_value owner)
{
    ms_value list = ms_value_get(frames->data, owner, ms_slice_of("frames"));
    if (!ms_value_is_list(frames->data, list) ||
        ms_conversion_check(frames->writer->conversion,
                            MS_EXTEND(frames->seen, frames->data->objects.count)) != MS_OK)
        return (ms_snapshot_stack){0};
    return read_once(frames, list, read_list);
}

void ms_snapshot_frames_clear(ms_snapshot_frames *frames)
{
    free(frames->seen.items);
    free(frames->cached.items);
    ms_map_clear(&frames->numbers);
}
