/*
 * The functions that the recorder intercepts.
 *
 * When it is preloaded, it exports the same names, and the loader finds those first. When
 * memscope.record() loads it late, it writes its hooks into the other objects' global offset
 * tables.
 */
#pragma once

#include "base/attributes.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    const char *name;
    const char *library; /* that defines it, if that may be outside the global scope */
    void *ours;
    void *_Atomic real;
} ms_hook;

/** Tables of hooks; each ends with a row that has no name. */
extern ms_hook ms_c10_hooks[], ms_process_hooks[], ms_signal_hooks[];
extern ms_hook ms_hal_hooks[], ms_acl_hooks[], ms_launch_hooks[]; /* Ascend's */
extern ms_hook ms_workspace_hooks[];
/** These find their real function by themselves, when they are called. */
extern ms_hook ms_cuda_hooks[], ms_cuda_driver_hooks[], ms_dlsym_hooks[];

/** Find the real function by name, and last of all among `caller`'s libraries. NULL if absent. */
void *ms_resolve(ms_hook *hook, const void *caller);

/** The real function for the hook `function`, whose row is `hook`. */
#define MS_REAL(hook, function)                                                                    \
    ((__typeof__(&(function)))ms_real(&(hook), __builtin_return_address(0)))

MS_INLINE void *ms_real(ms_hook *hook, const void *caller)
{
    void *real = atomic_load_explicit(&hook->real, memory_order_relaxed);
    return MS_LIKELY(real) ? real : ms_resolve(hook, caller);
}

/** Give the hook `function` the name `symbol`, while our own uses of it stay bound to it. */
#define MS_INTERPOSE(function, symbol)                                                             \
    MS_EXPORT extern __typeof__(function) function##_exported __asm__(symbol)                      \
        __attribute__((alias(#function)))

/** Find libc's functions for signals, if no constructor has yet. Calls the loader. */
void ms_resolve_signal_hooks(void);
/** libc's sigaction(), bypassing our hook. */
int ms_real_sigaction(int number, const struct sigaction *action, struct sigaction *earlier);

/** Point every loaded object at our hooks. False if PyTorch's CPU allocator is not among them. */
bool ms_patch_loaded_objects(void);
/** Point one loaded library at `hooks`, which need not be exported. False if it uses none. */
bool ms_patch_library(const char *library, const ms_hook *hooks);
/** Point every slot that holds one of these hooks' real functions at the hook. */
void ms_replace_real_functions(const ms_hook *hooks);
/** Patch all objects if PyTorch has bypassed the preload, as it does under RTLD_DEEPBIND. */
void ms_patch_if_deeply_bound(void);
/**
 * With PyTorch loaded, do now all that its hooks would need the loader for. A hook that waits for
 * the loader's lock deadlocks with a library whose constructor waits for the hook's thread.
 */
void ms_prepare_hooks(void);
