/* The `frames` lists of a memory snapshot, as stacks. They also show optimizer steps
 * and torch_npu. */
#pragma once

#include "codec/unpickler.h"
#include "import/writer.h"

typedef struct {
    uint32_t stack;
    uint32_t optimizer; /* the stack of the outermost optimizer step() in it, or 0 */
    bool has_python;
} ms_snapshot_stack;

/** Set the first two and zero the rest. */
typedef struct {
    const ms_unpickled *data;
    ms_writer *writer;
    bool shows_torch_npu;
    MS_VECTOR(uint32_t) seen; /* by identity: a list's or a frame's index in `cached`, plus one */
    MS_VECTOR(ms_snapshot_stack) cached;
    ms_map numbers; /* the same, by a hash of a list's items */
} ms_snapshot_frames;

/** Of the `frames` in the dictionary `owner`. A failure is kept in the conversion. */
ms_snapshot_stack ms_snapshot_stack_of(ms_snapshot_frames *frames, ms_value owner);
void ms_snapshot_frames_clear(ms_snapshot_frames *frames);
