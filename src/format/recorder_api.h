/*
 * What the recorder offers to the Python extension. The two are separate libraries, and the
 * preloaded recorder may come from another installation, so they meet through this table.
 *
 * A window is the recording that memscope.record() makes; it can be open beside the launcher's.
 * Every function may be called from any thread, keeps errno, and does nothing outside a recording.
 */
#pragma once

#include "format/activity.h"
#include "format/inlined_frames.h"
#include "format/layout.h"
#include "format/recording_options.h"
#include "format/records.h"

#define MS_RECORDER_API_SYMBOL "ms_recorder_api_table"
#define MS_RECORDER_LIBRARY "libmemscope_recorder.so"
#define MS_NVTX_VARIABLE "NVTX_INJECTION64_PATH"
/** Lets a program built with AddressSanitizer start: see recorder/hooks/sanitizer.c. */
#define MS_ASAN_OPTION "verify_asan_link_order=0"
/** Such marks are meant for torch_npu's stream sanitizer, and are never recorded. */
#define MS_SANITIZER_MARK "sanitizer-op:"

enum { MS_RECORDER_API_VERSION = 3 };

/** What a thread is doing, as far as its allocations are concerned. */
typedef struct {
    ms_alloc_context setting;
    ms_phase phase;
    const void *python_thread; /* its PyThreadState while that is sure to live, or NULL */
    bool is_autograd; /* one of the threads on which autograd runs a device's backward pass */
} ms_context;

/** An int16 tensor of MS_PROBE_SIZES, as Python knows it. */
typedef struct {
    const char *tensor, *storage; /* its TensorImpl and StorageImpl */
    uint64_t address;
} ms_probe;

#define MS_PROBE_SIZES 3, 5, 7

/** Offsets in a TensorImpl and a StorageImpl. Each user checks them on a tensor that it knows. */
enum { MS_TENSOR_STORAGE_AT = 16, MS_STORAGE_DATA_AT = 16 };

typedef struct {
    const char *tensor;           /* a TensorImpl; else NULL, and */
    uint64_t address, size_bytes; /* this memory */
    const char *name;             /* NULL to have it numbered */
    bool full_contents;
    uint64_t checks; /* it ends after this many readings before or after an operator */
} ms_watch_request;

/** What a process holds. Each counts from an arbitrary start, so only its changes have meaning. */
typedef enum {
    MS_LEVEL_BLOCKS, /* of all exact pools but the drivers', on every device */
    MS_LEVEL_BYTES,  /* of the larger of those blocks */
    MS_LEVEL_SAMPLES,
    MS_LEVEL_NUMPY, /* this and the next two are the bytes that the samples stand for */
    MS_LEVEL_PYTHON,
    MS_LEVEL_NATIVE,
    MS_LEVELS,
} ms_level_kind;

typedef struct {
    uint32_t version;
    const _Atomic uint32_t *recording; /* nonzero while anything is recorded */
    /** Also record into `folder` (absolute), from now on. Returns 0 or an errno; EBUSY if a window
        is open, ENOSYS if PyTorch's allocator cannot be hooked. */
    int (*open_window)(const char *folder, const ms_extras *extras);
    void (*close_window)(void);
    /** Change the ms_extra bits of the window, or of the launcher's recording, for all steps. */
    void (*set_extras)(bool window, uint32_t kinds);
    /** As MSTX's: see recorder/core/marks.h. */
    void (*mark)(const char *text);
    uint64_t (*begin_range)(const char *text);
    void (*end_range)(uint64_t id);
    /** The calling thread's NPU, or -1. */
    int (*current_npu)(void);
    /** Give `listener` the marks that start with MS_SANITIZER_MARK, on the thread that
     * makes them. */
    void (*hear_sanitizer_marks)(void (*listener)(const char *text));
    /** Record a block that was allocated before the window opened. */
    void (*adopt)(uint64_t address, uint64_t size_bytes, uint32_t flags);
    /** See recorder/core/pools.h and marks.h. */
    uint32_t (*pool)(int type, int index, ms_layer layer);
    void (*reserved)(uint32_t pool, uint64_t bytes);
    void (*capacity)(uint32_t pool, uint64_t free_bytes, uint64_t total_bytes);
    void (*limit)(uint32_t pool, uint64_t bytes);
    void (*notice)(const char *text);
    /** The job has started CUDA, so CUPTI may be started too. */
    void (*cuda_started)(void);
    void (*npu_started)(void);
    /** What PyTorch had reserved on a CUDA device when the window opened. */
    void (*cuda_reserved_earlier)(int device, uint64_t bytes);

    /** Ids are equal for equal content, are 0 on failure, and do not survive a fork. */
    uint32_t (*define_text)(const char *text, size_t length);
    uint32_t (*define)(ms_definition kind, const uint64_t *fields, unsigned count);
    void (*add_flags)(uint32_t flags);

    /** The calling thread's own, never NULL. It lasts until the thread ends or forks. */
    ms_context *(*context)(void);
    void (*step)(ms_step_source source);
    /** Let autograd's own threads inherit this thread's stack and labels, until end_backward. */
    uint32_t (*begin_backward)(void);
    void (*end_backward)(uint32_t inherited);
    /** On autograd's own threads, the number of the latest backward pass. On others, 0. */
    uint32_t (*backward_pass)(void);
    void (*tag)(uint64_t address, ms_category category, uint64_t offset, uint64_t size_bytes);
    void (*held)(ms_category category, uint64_t count);
    /** The size counts only if the storage is mapped by hand: see hooks/cuda/reservations.h. */
    void (*label)(uint64_t address, uint64_t size_bytes, uint64_t level, uint32_t text);
    bool (*is_mapped_by_hand)(uint64_t address);
    void (*snapshot)(uint32_t name);
    void (*expose)(uint64_t address);
    /** Make the loaded library with this base name call `function` in place of `symbol`. */
    void (*redirect)(const char *library, const char *symbol, void *function);
    /** torch_npu is about to raise. `allowed_bytes` is its limit, else the whole device. */
    void (*npu_refused)(int device, uint64_t requested_bytes, uint64_t allowed_bytes);
    /** The ms_extra bits that some recording has asked for, in any step. */
    uint32_t (*extras)(void);
    /** Record none of this thread's allocations, or do so again. */
    void (*mute)(bool muted);
    /** Between these two, run cat([tensor], 0) with gradients enabled. If both give true,
        operators are recorded from then on whenever they are asked for. Hold the GIL. */
    bool (*begin_probe)(const ms_probe *probe);
    bool (*end_probe)(void);
    const _Atomic uint32_t *wants_calls; /* nonzero while calls are recorded */
    /** Returns what end_span needs: the traces that got it. A Python call has no definition. */
    uint32_t (*begin_span)(ms_span_kind kind, uint32_t definition);
    void (*end_span)(uint32_t traces, ms_span_kind kind);

    /** Returns NULL, or why it cannot be watched. Probe first, and hold the GIL for both. */
    const char *(*watch)(const ms_watch_request *request);
    /** By its tensor or address. False if it was not watched. */
    bool (*unwatch)(const ms_watch_request *request);
    /** Switch a --watch on or off, for the window or for the launcher's recording. */
    void (*set_watch)(bool window, const ms_watch_spec *spec);
    const _Atomic uint32_t *spec_traces; /* nonzero while a --watch needs operators */

    /** The interpreter is about to free other threads' frames: stop reading them. */
    void (*finalizing)(void);

    /** Whether any of this process's traces has MS_FLAG_ASKED. It costs two loads a trace. */
    bool (*is_asked)(void);
    void (*has_answered)(void);
    /** The trace that the window, or the launcher's recording, is writing now; or NULL. */
    const char *(*trace_path)(bool window);
    /** Takes no lock, and makes no system call. */
    void (*levels)(int64_t levels[MS_LEVELS]);
    /** Copy up to `capacity` addresses of the heap's live samples, without those of imports.
        Returns how many there are. */
    size_t (*list_samples)(uint64_t *addresses, size_t capacity);
    /** Call `listener` when an allocation fails, on its thread and perhaps under its allocator's
        lock. A driver's failures are left out, since a caching allocator recovers from them. */
    void (*hear_failures)(void (*listener)(void));
    /** Call `listener` at each iteration of the main loop, until the job marks its steps. It
        runs inside an allocation, on any thread, and perhaps without the GIL. */
    void (*hear_iterations)(void (*listener)(bool is_chosen));
    /** How many of Python's small objects have been sampled. */
    const _Atomic uint64_t *sampled_objects;
    /** How much more host memory the process could take under its tightest limit. */
    uint64_t (*spare_bytes)(void);

    /** Call once PyTorch's libraries are loaded, holding no lock that their hooks run under. */
    void (*torch_loaded)(void);

    /** See recorder/hooks/caching_allocator.h. */
    bool (*track_allocator)(bool has_private_pools);
    void (*allocator_event)(ms_allocator_event_kind kind, uint32_t pool, uint64_t first,
                            uint64_t second, bool is_earlier);
    void (*adopt_request)(uint32_t pool, uint64_t address, uint64_t size_bytes,
                          const ms_block_request *request);
    void (*describe_segment)(uint32_t pool, const ms_block_request *request);
    /** See recorder/hooks/private_pools.h. */
    void (*route_requests)(int device, uint64_t private_pool);
    void (*note_pool_of_segment)(uint64_t address, uint64_t size_bytes, uint64_t private_pool);

    void (*activity)(ms_activity activity);
    /** See recorder/stacks/inlined.h. These two work outside a recording as well. */
    void (*add_inlined_frames)(ms_inlined_frames *table);
    void (*remove_inlined_frames)(ms_inlined_frames *table);

    /* The events of format/details.h. */
    const _Atomic uint32_t *wants_builtins;
    void (*builtin)(const char *text, uint64_t object, bool returns);
    /** The size of a TensorImpl's storage, if that is on the CPU and does not own its memory. Else
        0, as it is before the probe. */
    uint64_t (*borrowed_bytes)(const char *tensor);
    void (*borrow)(uint64_t address, uint64_t size_bytes);
    void (*give_back)(uint64_t address);
} ms_recorder_api;
