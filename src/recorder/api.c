/* The table of format/recorder_api.h, and the windows of memscope.record(). */
#include "recorder/dictionary.h"
#include "recorder/events.h"
#include "recorder/file.h"
#include "recorder/hooks/hooks.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

static void end_window(void)
{
    ms_config.active &= ~(1U << MS_SINK_WINDOW);
    ms_file_close(&ms_self->files[MS_SINK_WINDOW]);
    munmap(ms_config.window_open, sizeof *ms_config.window_open);
    ms_config.window_open = NULL;
}

static pid_t window_owner;

static int begin_window(const char *folder)
{
    if (ms_config.active & 1U << MS_SINK_WINDOW)
        return EBUSY;
    void *flag =
        mmap(NULL, sizeof(atomic_bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (flag == MAP_FAILED)
        return errno;
    ms_config.window_open = flag;
    *ms_config.window_open = true;
    window_owner = ms_self->pid;
    memcpy(ms_config.folders[MS_SINK_WINDOW], folder, strlen(folder) + 1);
    ms_forget_tags();
    ms_open_with_definitions(MS_SINK_WINDOW);
    const ms_file *file = &ms_self->files[MS_SINK_WINDOW];
    if (file->state == MS_FILE_STOPPED) {
        end_window();
        return file->error;
    }
    ms_config.active |= 1U << MS_SINK_WINDOW;
    return 0;
}

static int open_window(const char *folder)
{
    if (strlen(folder) >= PATH_MAX)
        return ENAMETOOLONG;
    if (!ms_thread_state())
        return ENOMEM;
    if (!ms_patch_loaded_objects())
        return ENOSYS;
    int saved_errno = ms_lock();
    int error = begin_window(folder);
    ms_unlock(saved_errno);
    return error;
}

static void close_window(void)
{
    if (!(ms_config.active & 1U << MS_SINK_WINDOW) || !ms_thread_state())
        return;
    ms_record_resident();
    int saved_errno = ms_lock();
    if (ms_config.active & 1U << MS_SINK_WINDOW) {
        if (window_owner == ms_self->pid)
            *ms_config.window_open = false;
        end_window();
    }
    ms_unlock(saved_errno);
}

static uint32_t define_text(const char *text, size_t length)
{
    ms_thread *self = ms_enter();
    if (!self)
        return 0;
    int saved_errno = ms_lock();
    uint32_t id = ms_define_text(text, length);
    ms_unlock(saved_errno);
    ms_leave(self);
    return id;
}

static ms_context *context(void)
{
    static ms_context unused;
    ms_thread *self = ms_thread_state();
    return self ? &self->context : &unused;
}

static void finalizing(void)
{
    ms_record_finalizing();
    ms_stop_reading_other_threads();
}

MS_EXPORT const ms_recorder_api ms_recorder_api_table = {
    .version = MS_RECORDER_API_VERSION,
    .recording = &ms_config.active,
    .open_window = open_window,
    .close_window = close_window,
    .adopt = ms_record_earlier_block,
    .define_text = define_text,
    .define = ms_record_definition,
    .add_facts = ms_record_facts,
    .context = context,
    .step = ms_record_step,
    .tag = ms_record_tag,
    .held = ms_record_held,
    .label = ms_record_label,
    .snapshot = ms_record_snapshot,
    .finalizing = finalizing,
};
