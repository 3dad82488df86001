/*
 * torch_npu reports its blocks only under two conditions (format/ascend.h). The launcher meets the
 * first. The second can only be judged here, since the job may set up CANN's environment itself.
 * Whatever still goes unrecorded is named in a notice.
 */
#include "format/ascend.h"
#include "format/mstx.h"
#include "recorder/core/marks.h"
#include "recorder/hooks/ascend/ascend.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define TORCH_NPU "libtorch_npu.so"
#define NO_TENSORS "NPU tensors are not recorded, because "

enum { EXPLAINED = 8 }; /* beside the ms_sighting bits: a notice says why there are no tensors */

static _Atomic unsigned sightings;

static bool is_loaded(const char *library)
{
    void *handle = dlopen(library, RTLD_NOLOAD | RTLD_LAZY);
    if (handle)
        dlclose(handle);
    return handle != NULL;
}

static bool is_preloaded(void)
{
    return ms_config.preloaded || ms_config.active & 1U << MS_SLOT_RUN;
}

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

/* As torch_npu tests it. */
static bool has_marker(void)
{
    for (const char *at = ms_variable("LD_PRELOAD"); *at; at += *at == ':') {
        char entry[PATH_MAX] = "", path[PATH_MAX];
        size_t length = strcspn(at, ":");
        memcpy(entry, at, MS_MIN(length, sizeof entry - 1));
        if (realpath(entry, path) && ends_with(path, MS_ASCEND_HOOK_SUFFIX))
            return true;
        at += length;
    }
    return false;
}

static bool has_own_mstx(void)
{
    char path[PATH_MAX];
    ms_builder text = {.text = path, .capacity = sizeof path};
    ms_build_text(&text, ms_variable(MS_CANN_VARIABLE));
    ms_build_text(&text, MS_MSTX_IN_CANN);
    return access(path, F_OK) == 0;
}

static char shim[PATH_MAX];

static bool find_shim(void)
{
    Dl_info recorder;
    if (!dladdr(shim, &recorder) || !realpath(recorder.dli_fname, shim))
        return false;
    size_t length = (size_t)(strrchr(shim, '/') + 1 - shim);
    ms_build_text(&(ms_builder){.text = shim, .capacity = sizeof shim, .length = length},
                  MS_MSTX_SHIM);
    return true;
}

static char *resolve_for_torch_npu(const char *path, char *resolved)
{
    return realpath(ends_with(path, MS_MSTX_IN_CANN) ? shim : path, resolved);
}

/* What realpath() becomes under _FORTIFY_SOURCE. */
static char *resolve_checked(const char *path, char *resolved, size_t capacity)
{
    return capacity >= PATH_MAX ? resolve_for_torch_npu(path, resolved) : NULL;
}

/*
 * torch_npu asks realpath() whether the file exists, and then opens it by its bare name. So it
 * alone gets another answer, and the loader a library of that name: CANN's folder stays as it is.
 */
static bool supply_mstx(void)
{
    static ms_hook hooks[] = {{.name = "realpath", .ours = (void *)resolve_for_torch_npu},
                              {.name = "__realpath_chk", .ours = (void *)resolve_checked},
                              {0}};
    return find_shim() && (dlopen(MS_MSTX_LIBRARY, RTLD_LAZY) || dlopen(shim, RTLD_NOW)) &&
           ms_patch_library(TORCH_NPU, hooks);
}

/* MSTX falls back on us if the library cannot be opened. */
static bool has_other_tool(void)
{
    const char *tool = ms_variable(MS_INJECTION_VARIABLE);
    return *tool && !strstr(tool, MS_RECORDER_LIBRARY) &&
           (!strchr(tool, '/') || access(tool, R_OK) == 0);
}

/* Returns what stands in the way, or NULL. */
static const char *meet_conditions(void)
{
    if (!is_preloaded())
        return NO_TENSORS
            "torch_npu reports them only to a preloaded tool; start the job with "
            "`memscope run`, or for msmemscope's API first run `source msmemscope --load-api-env`";
    if (has_other_tool())
        return "NPU tensors, pools and MSTX marks are not recorded, because " MS_INJECTION_VARIABLE
               " names another tool; unset it";
    if (!is_loaded(TORCH_NPU))
        return NULL;
    if (!has_marker())
        return NO_TENSORS MS_ASCEND_MARKER
            " is not in LD_PRELOAD; let the job keep that variable, and install memscope under a "
            "path without spaces";
    if (!getenv(MS_CANN_VARIABLE))
        return NO_TENSORS MS_CANN_VARIABLE " is not set; source CANN's set_env.sh";
    if (!has_own_mstx() && !supply_mstx())
        return NO_TENSORS "$" MS_CANN_VARIABLE MS_MSTX_IN_CANN
                          " is missing; install CANN's toolkit package";
    return NULL;
}

void ms_ascend_starting(void)
{
    static atomic_bool started;
    if (!(ms_config.active || ms_config.preloaded) || atomic_exchange(&started, true))
        return;
    int saved_errno = errno;
    const char *obstacle = meet_conditions();
    dlerror();
    if (obstacle) {
        sightings |= EXPLAINED;
        ms_record_unseen_blocks(obstacle);
    }
    errno = saved_errno;
}

bool ms_ascend_sees_tensors(void)
{
    return is_preloaded() && !(sightings & EXPLAINED);
}

void ms_ascend_check_window(void)
{
    int saved_errno = errno;
    if ((!is_preloaded() || sightings & EXPLAINED) && is_loaded(TORCH_NPU))
        ms_record_unseen_blocks(meet_conditions());
    dlerror();
    errno = saved_errno;
}

void ms_ascend_ending(void)
{
    int saved_errno = errno;
    if ((sightings & (MS_SAW_JOBS_SEGMENT | MS_SAW_TENSOR | EXPLAINED)) == MS_SAW_JOBS_SEGMENT &&
        is_preloaded() && is_loaded(TORCH_NPU))
        ms_record_unseen_blocks(NO_TENSORS
                                "torch_npu reported none; it does so from its release 7.0 "
                                "on, with a CANN whose MSTX has the memory functions");
    dlerror();
    errno = saved_errno;
}

void ms_ascend_saw(ms_sighting sighting)
{
    if (MS_LIKELY(atomic_load_explicit(&sightings, memory_order_relaxed) & sighting))
        return;
    /* A tensor lies in a segment, so the driver's hooks must have had a call by now. */
    if (!(atomic_fetch_or(&sightings, sighting) & MS_SAW_DRIVER) && sighting == MS_SAW_TENSOR)
        ms_record_notice("the NPU's driver memory and its out-of-memory failures are not "
                         "recorded, because this CANN did not allocate through halMemAlloc or "
                         "halMemCreate");
}

int ms_ascend_lacks(const ms_hook *hook, int status)
{
    char notice[256];
    ms_builder text = {.text = notice, .capacity = sizeof notice};
    ms_build_text(&text, hook->name);
    ms_build_text(&text, " is not recorded, and the job was told that it is not supported, because "
                         "no loaded ");
    ms_build_text(&text, hook->library);
    ms_build_text(&text, " has it; check the installation of CANN and the driver");
    ms_record_notice(notice);
    return status;
}
