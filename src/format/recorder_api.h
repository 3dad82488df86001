/*
 * What the recorder offers to the Python extension. The two are separate libraries, and the
 * preloaded recorder may come from another installation, so they meet through this table.
 *
 * Every function may be called from any thread, keeps errno, and does nothing outside a recording.
 */
#ifndef MS_FORMAT_RECORDER_API_H
#define MS_FORMAT_RECORDER_API_H

#include "format/layout.h"
#include "format/records.h"

#define MS_RECORDER_API_SYMBOL "ms_recorder_api_table"
#define MS_RECORDER_LIBRARY "libmemscope_recorder.so"

enum { MS_RECORDER_API_VERSION = 1 };

/** What a thread is doing, as far as its allocations are concerned. */
typedef struct {
    ms_setting setting;
    ms_phase phase;
    const void *python_thread; /* its PyThreadState while that is sure to live, or NULL */
} ms_context;

typedef struct {
    uint32_t version;
    const _Atomic uint32_t *recording; /* nonzero while anything is recorded */
    /** Also record into `folder` (absolute), from now on. Returns 0 or an errno; EBUSY if a window
        is open, ENOSYS if PyTorch's allocator cannot be hooked. */
    int (*open_window)(const char *folder);
    void (*close_window)(void);
    /** Tell the window of a block that is older than it. */
    void (*adopt)(uint64_t address, uint64_t size_bytes, uint32_t flags);

    /** Ids are equal for equal content, are 0 on failure, and do not survive a fork. */
    uint32_t (*define_text)(const char *text, size_t length);
    uint32_t (*define)(ms_definition kind, const uint64_t *fields, unsigned count);
    void (*add_facts)(uint32_t facts);

    /** The calling thread's own, never NULL. It lasts until the thread ends or forks. */
    ms_context *(*context)(void);
    void (*step)(ms_step_source source);
    void (*tag)(uint64_t address, ms_category category, uint64_t offset, uint64_t size_bytes);
    void (*held)(ms_category category, uint64_t count);
    void (*label)(uint64_t address, uint64_t level, uint32_t text);
    void (*snapshot)(uint32_t name);
    /** The interpreter is about to free other threads' frames: stop reading them. */
    void (*finalizing)(void);
} ms_recorder_api;

#endif
