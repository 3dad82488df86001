/* The table of format/recorder_api.h, and the windows of memscope.record(). */
#include "recorder/core/backward.h"
#include "recorder/core/details.h"
#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/core/host.h"
#include "recorder/core/levels.h"
#include "recorder/core/marks.h"
#include "recorder/core/pools.h"
#include "recorder/core/schedule.h"
#include "recorder/heap/heap.h"
#include "recorder/heap/python.h"
#include "recorder/hooks/ascend/ascend.h"
#include "recorder/hooks/caching_allocator.h"
#include "recorder/hooks/cuda/calls.h"
#include "recorder/hooks/cuda/cupti.h"
#include "recorder/hooks/cuda/driver.h"
#include "recorder/hooks/cuda/nvtx.h"
#include "recorder/hooks/cuda/reservations.h"
#include "recorder/hooks/errors.h"
#include "recorder/hooks/hooks.h"
#include "recorder/hooks/private_pools.h"
#include "recorder/loops/steps.h"
#include "recorder/operators/operators.h"
#include "recorder/operators/torch_abi.h"
#include "recorder/output/file.h"
#include "recorder/output/trace_header.h"
#include "recorder/stacks/inlined.h"
#include "recorder/stacks/unwind.h"
#include "recorder/usage/usage.h"
#include "recorder/watch/watch.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

static void end_window(void)
{
    ms_config.active &= ~(1U << MS_SLOT_WINDOW);
    ms_file_close(&ms_self->files[MS_SLOT_WINDOW]);
    munmap(ms_config.window_open, sizeof *ms_config.window_open);
    ms_config.window_open = NULL;
}

static pid_t window_owner;

static int begin_window(const char *folder, const ms_extras *extras)
{
    if (ms_config.active & 1U << MS_SLOT_WINDOW)
        return EBUSY;
    void *flag =
        mmap(NULL, sizeof(atomic_bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (flag == MAP_FAILED)
        return errno;
    ms_config.heap_traces &= ~(1U << MS_SLOT_WINDOW);
    ms_config.window_open = flag;
    *ms_config.window_open = true;
    window_owner = ms_self->pid;
    memcpy(ms_config.folders[MS_SLOT_WINDOW], folder, strlen(folder) + 1);
    ms_config.extras[MS_SLOT_WINDOW] = *extras;
    for (ms_step_source source = 0; source <= MS_STEPS_EXPLICIT; source++)
        ms_self->steps[MS_SLOT_WINDOW][source] = 0;
    ms_forget_loops(MS_SLOT_WINDOW);
    ms_forget_heights();
    ms_forget_tags();
    ms_forget_reserved();
    ms_cuda_forget_reserved();
    ms_open_with_definitions(MS_SLOT_WINDOW);
    const ms_file *file = &ms_self->files[MS_SLOT_WINDOW];
    if (file->state == MS_FILE_STOPPED) {
        end_window();
        return file->error;
    }
    ms_config.active |= 1U << MS_SLOT_WINDOW;
    return 0;
}

static int open_window(const char *folder, const ms_extras *extras)
{
    if (strlen(folder) >= PATH_MAX)
        return ENAMETOOLONG;
    if (!ms_thread_state())
        return ENOMEM;
    if (!ms_patch_loaded_objects() && !ms_config.preloaded && !extras->lacks_torch)
        return ENOSYS;
    if (extras->kinds & 1U << MS_EXTRA_NATIVE)
        ms_find_unwinder(); /* before another thread's malloc can need it */
    int saved_errno = ms_lock();
    int error = begin_window(folder, extras);
    ms_unlock(saved_errno);
    ms_schedule_update();
    ms_sync_operator_callbacks();
    ms_ascend_check_window();
    ms_prepare_hooks();
    if (!error && !(ms_config.active & 1U << MS_SLOT_RUN))
        ms_note_npus_in_use();
    return error;
}

static void close_window(void)
{
    if (!(ms_config.active & 1U << MS_SLOT_WINDOW) || !ms_thread_state())
        return;
    ms_watch_close_window();
    ms_ascend_check_window(); /* it may have imported torch_npu since */
    ms_cuda_sample_device(true);
    ms_record_resident();
    ms_record_usage(MS_READING_LANDMARK);
    int saved_errno = ms_lock();
    if (ms_config.active & 1U << MS_SLOT_WINDOW) {
        if (window_owner == ms_self->pid)
            *ms_config.window_open = false;
        end_window();
    }
    ms_unlock(saved_errno);
    ms_schedule_update();
    ms_sync_operator_callbacks();
    ms_cupti_stop();
}

static void set_extras(bool window, uint32_t kinds)
{
    ms_trace_slot slot = window ? MS_SLOT_WINDOW : MS_SLOT_RUN;
    if (!(ms_config.active & 1U << slot) || !ms_thread_state())
        return;
    ms_config.extras[slot].kinds = kinds;
    ms_config.extras[slot].range_count = 0;
    ms_file_add_flags(&ms_self->files[slot], (kinds & MS_NAMED_EXTRAS) << MS_FLAG_EXTRAS_SHIFT);
    ms_schedule_update();
    ms_sync_operator_callbacks();
}

static void torch_loaded(void)
{
    int saved_errno = errno;
    ms_prepare_hooks();
    if (ms_config.preloaded)
        ms_patch_if_deeply_bound();
    else if (ms_config.active && !ms_patch_loaded_objects())
        ms_record_unseen_blocks(
            "tensors are not recorded, because the job replaced LD_PRELOAD and "
            "this PyTorch cannot be hooked later; keep memscope's entries in it");
    errno = saved_errno;
}

static void cuda_started(void)
{
    ms_cuda_find_driver();
    ms_nvtx_check_injection();
    ms_cupti_start();
    ms_watch_errors();
}

static void adopt(uint64_t address, uint64_t size_bytes, uint32_t flags)
{
    uint32_t pool = (uint8_t)(flags >> MS_BLOCK_POOL_SHIFT);
    ms_record_earlier_block(address, size_bytes, flags);
    if (pool != MS_POOL_CPU && pool == ms_pool_on_same_device(pool, MS_LAYER_DRIVER))
        ms_cuda_adopt_segment(pool, address, size_bytes);
}

static uint32_t define_text(const char *text, size_t length)
{
    ms_thread *self = ms_enter();
    if (!self)
        return 0;
    int saved_errno = ms_lock();
    ms_count_names_as(MS_NAMES_LABELS);
    uint32_t id = ms_define_text(text, length);
    ms_unlock(saved_errno);
    ms_leave(self);
    return id;
}

static uint32_t define(ms_definition kind, const uint64_t *fields, unsigned count)
{
    ms_thread *self = ms_enter();
    if (!self)
        return 0;
    int saved_errno = ms_lock();
    ms_count_names_as(MS_NAMES_LABELS);
    uint32_t id = ms_define(kind, fields, count);
    ms_unlock(saved_errno);
    if (kind == MS_DEFINE_LABELS)
        ms_note_own_labels(self, fields);
    ms_leave(self);
    return id;
}

static ms_context *context(void)
{
    static ms_context unused;
    ms_thread *self = ms_thread_state();
    if (self)
        ms_settle_role(self);
    return self ? &self->context : &unused;
}

static void step(ms_step_source source)
{
    if (MS_UNLIKELY(ms_is_watching()))
        ms_watch_read_all(false);
    ms_cuda_sample_device(false);
    bool is_inside_step = source == MS_STEPS_MODULE && !ms_traces_without_marks();
    ms_record_usage(is_inside_step ? MS_READING_CALL : MS_READING_PYTHON_STEP);
    ms_record_step(source);
    ms_sync_operator_callbacks();
}

static void activity(ms_activity what)
{
    ms_record_event((ms_event){.kind = MS_EVENT_ACTIVITY, .fields = {what}});
}

static uint32_t begin_backward(void)
{
    ms_thread *self = ms_enter();
    if (self && ms_is_in_jobs_loop(self))
        ms_sight_loops(self, (ms_loop_sighting){MS_LOOP_TRAINS, .is_sure = true}, ms_emit);
    if (self)
        ms_leave(self);
    return ms_begin_backward();
}

static uint32_t extras_asked_for(void)
{
    uint32_t kinds = 0;
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        kinds |= ms_config.active & 1U << slot ? ms_config.extras[slot].kinds : 0;
    return kinds;
}

static void mute(bool muted)
{
    ms_thread *self = ms_thread_state();
    if (self)
        self->muted = muted;
}

static uint32_t begin_span(ms_span_kind kind, uint32_t definition)
{
    uint32_t traces = ms_traces_wanting(MS_EXTRA_CALLS);
    ms_thread *self = traces ? ms_enter() : NULL;
    if (!self)
        return 0;
    ms_emit_begin(self, traces, kind, definition,
                  ms_capture_stack(&self->stacks, self->context.python_thread));
    ms_leave(self);
    return traces;
}

static void end_span(uint32_t traces, ms_span_kind kind)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    ms_emit_end(self, traces, kind,
                kind == MS_SPAN_CALL ? ms_capture_stack(&self->stacks, self->context.python_thread)
                                     : 0);
    ms_leave(self);
}

static void redirect(const char *library, const char *symbol, void *function)
{
    ms_patch_library(library, (const ms_hook[]){{.name = symbol, .ours = function}, {0}});
}

static void expose(uint64_t address)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    uint32_t traces = 0; /* in every step, since a later one may be chosen */
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        traces |= (ms_config.extras[slot].kinds >> MS_EXTRA_ACCESS & 1) << slot;
    ms_emit(self, traces, (ms_event){.kind = MS_EVENT_EXPOSE, .fields = {address}});
    ms_leave(self);
}

static const char *watch(const ms_watch_request *request)
{
    const char *refusal = ms_config.flags & MS_FLAG_SEES_OPERATORS
                              ? ms_watch_start(request)
                              : "this PyTorch's operator callbacks failed their check";
    ms_sync_operator_callbacks();
    return refusal;
}

static bool unwatch(const ms_watch_request *request)
{
    bool found = ms_watch_stop(request);
    ms_sync_operator_callbacks();
    return found;
}

static void set_watch(bool window, const ms_watch_spec *spec)
{
    ms_trace_slot slot = window ? MS_SLOT_WINDOW : MS_SLOT_RUN;
    if (!(ms_config.active & 1U << slot) || !ms_thread_state())
        return;
    ms_watch_set_spec(slot, spec);
    ms_config.flags |= spec->is_given && !window ? MS_FLAG_WATCH_SPEC : 0;
    ms_file_add_flags(&ms_self->files[slot], spec->is_given ? MS_FLAG_WATCH_SPEC : 0);
    ms_schedule_update();
    ms_sync_operator_callbacks();
}

static void finalizing(void)
{
    ms_watch_read_all(true);
    ms_cuda_sample_device(true);
    ms_record_usage(MS_READING_LANDMARK);
    ms_record_finalizing();
    ms_stop_reading_other_threads();
}

/* NULL unless that trace is being written. */
static ms_file_header *open_header(ms_trace_slot slot)
{
    return ms_config.active & 1U << slot && ms_self->files[slot].state == MS_FILE_OPEN
               ? ms_self->files[slot].header
               : NULL;
}

static bool is_asked(void)
{
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        if (open_header(slot) && ms_file_get(&ms_self->files[slot], MS_WORD_FLAGS) & MS_FLAG_ASKED)
            return true;
    return false;
}

static void has_answered(void)
{
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        if (open_header(slot))
            ms_file_clear_asked(&ms_self->files[slot]);
}

static const char *trace_path(bool window)
{
    ms_trace_slot slot = window ? MS_SLOT_WINDOW : MS_SLOT_RUN;
    return open_header(slot) ? ms_self->files[slot].path : NULL;
}

MS_EXPORT const ms_recorder_api ms_recorder_api_table = {
    .version = MS_RECORDER_API_VERSION,
    .recording = &ms_config.active,
    .open_window = open_window,
    .close_window = close_window,
    .set_extras = set_extras,
    .mark = ms_record_mark,
    .begin_range = ms_begin_range,
    .end_range = ms_end_range,
    .current_npu = ms_current_npu,
    .hear_sanitizer_marks = ms_hear_sanitizer_marks,
    .adopt = adopt,
    .pool = ms_pool_number,
    .reserved = ms_record_reserved,
    .capacity = ms_record_capacity,
    .limit = ms_record_limit,
    .notice = ms_record_notice,
    .cuda_started = cuda_started,
    .npu_started = ms_watch_errors,
    .cuda_reserved_earlier = ms_cuda_check_reserved,
    .define_text = define_text,
    .define = define,
    .add_flags = ms_record_flags,
    .context = context,
    .step = step,
    .begin_backward = begin_backward,
    .end_backward = ms_end_backward,
    .backward_pass = ms_backward_pass,
    .tag = ms_record_tag,
    .held = ms_record_held,
    .activity = activity,
    .add_inlined_frames = ms_add_inlined_frames,
    .remove_inlined_frames = ms_remove_inlined_frames,
    .label = ms_cuda_label_storage,
    .is_mapped_by_hand = ms_cuda_is_mapped_by_hand,
    .snapshot = ms_record_snapshot,
    .expose = expose,
    .redirect = redirect,
    .npu_refused = ms_record_npu_refusal,
    .extras = extras_asked_for,
    .mute = mute,
    .begin_probe = ms_begin_operator_probe,
    .end_probe = ms_end_operator_probe,
    .wants_calls = &ms_config.wanted[MS_EXTRA_CALLS],
    .begin_span = begin_span,
    .end_span = end_span,
    .watch = watch,
    .unwatch = unwatch,
    .set_watch = set_watch,
    .spec_traces = &ms_config.spec_traces,
    .finalizing = finalizing,
    .is_asked = is_asked,
    .has_answered = has_answered,
    .trace_path = trace_path,
    .levels = ms_read_levels,
    .list_samples = ms_list_samples,
    .sampled_objects = &ms_sampled_objects,
    .hear_iterations = ms_hear_iterations,
    .hear_failures = ms_hear_failures,
    .spare_bytes = ms_spare_host_bytes,
    .torch_loaded = torch_loaded,
    .track_allocator = ms_track_caching_allocator,
    .allocator_event = ms_record_allocator_event,
    .adopt_request = ms_record_earlier_request,
    .describe_segment = ms_describe_earlier_segment,
    .wants_builtins = &ms_config.wanted[MS_EXTRA_BUILTINS],
    .builtin = ms_record_builtin,
    .borrowed_bytes = ms_borrowed_bytes,
    .borrow = ms_record_borrow,
    .give_back = ms_record_give_back,
    .route_requests = ms_route_requests,
    .note_pool_of_segment = ms_note_pool_of_segment,
};
