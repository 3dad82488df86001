/* Rows of the Python trace: calls of Python functions, of modules and of built-in functions. */
#include "msmemscope/write/writer.h"

#include <inttypes.h>

/* start(), stop() and the tracer's switch call nothing of the job's. */
static bool is_session(const ms_frame *frame)
{
    ms_slice file = ms_slice_of(frame->file);
    return ms_slice_ends(file, "/msmemscope/_session.py") ||
           ms_slice_ends(file, "/msmemscope/_tracing.py");
}

static bool is_in_dispatch(const ms_names *names, uint32_t stack)
{
    for (const ms_name *row = ms_name_of(names, stack); row->depth && row->frame;
         row = ms_name_of(names, row->caller))
        if (strcmp(row->frame->function, "__torch_dispatch__") == 0 || is_session(row->frame))
            return true;
    return false;
}

static bool is_ours(const ms_frame *frame)
{
    const char *inside = ms_within_packages(frame->file);
    return inside && (ms_slice_starts(ms_slice_of(inside), "memscope/") ||
                      ms_slice_starts(ms_slice_of(inside), "msmemscope/"));
}

ms_status ms_dump_end_call(ms_dump_writer *self, const ms_span *span)
{
    const ms_names *names = &self->replay->names;
    if (!self->is_recording || !self->is_tracing ||
        (!span->end_ns && span->start_ns < self->tracing_since_ns) ||
        is_in_dispatch(names, span->stack))
        return MS_OK;
    const ms_frame *frame = ms_name_of(names, span->stack)->frame;
    const ms_module *module = &ms_name_of(names, span->definition)->module;
    ms_dump_name name;
    if (span->kind == MS_SPAN_MODULE)
        snprintf(name.text, sizeof name.text, "nn.Module: %s",
                 module->type && *module->type ? module->type : ms_span_title(names, span));
    else if (frame && !is_ours(frame))
        snprintf(name.text, sizeof name.text, "%s(%" PRIu64 "): %s", frame->file, frame->line,
                 frame->function);
    else
        return MS_OK;
    return ms_dump_put_call(self, name.text, span->start_ns, span->end_ns, span->tid);
}

ms_status ms_dump_begin_builtin(ms_dump_writer *self, const ms_detail *call)
{
    ms_dump_thread *thread = ms_dump_this_thread(self);
    ms_dump_builtin open = {.call = *call, .start_ns = self->replay->now.time_ns};
    return thread && (!call->text || MS_PUSH(thread->builtins, open)) ? MS_OK
                                                                      : ms_out_of_memory(self->err);
}

static ms_status put_builtin(ms_dump_writer *self, ms_dump_builtin open)
{
    const ms_names *names = &self->replay->names;
    const ms_frame *caller = ms_name_of(names, open.call.stack)->frame;
    if (!self->is_recording || !self->is_tracing || open.start_ns < self->tracing_since_ns ||
        (caller && is_ours(caller)) || is_in_dispatch(names, open.call.stack))
        return MS_OK;
    ms_dump_name name;
    if (open.call.object)
        snprintf(name.text, sizeof name.text, "<%s at 0x%" PRIx64 ">", open.call.text,
                 open.call.object);
    else
        snprintf(name.text, sizeof name.text, "<%s>", open.call.text);
    return ms_dump_put_call(self, name.text, open.start_ns, self->replay->now.time_ns,
                            self->replay->tid);
}

/* The tracer may have been switched on or off inside a call, so either event can be missing. */
ms_status ms_dump_end_builtin(ms_dump_writer *self, const ms_detail *call)
{
    ms_dump_thread *thread = ms_dump_this_thread(self);
    if (!thread)
        return ms_out_of_memory(self->err);
    for (size_t i = thread->builtins.count; call->text && i-- > 0;)
        if (strcmp(thread->builtins.items[i].call.text, call->text) == 0) {
            thread->builtins.count = i;
            return put_builtin(self, thread->builtins.items[i]);
        }
    return MS_OK;
}
