/* Compiler annotations, and small macros that are used everywhere. */
#pragma once

#include <stdint.h>

#define MS_MUST_USE __attribute__((warn_unused_result))
#define MS_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define MS_EXPORT __attribute__((visibility("default")))
#define MS_COLD __attribute__((noinline, cold))
/* The job's own work pushes ours out of the CPU's caches, so these gather it in few pages. */
#define MS_HOT __attribute__((section(".text.hot")))
#define MS_HOT_DATA __attribute__((section(".data.hot")))
#define MS_HIDDEN __attribute__((visibility("hidden")))
#define MS_INLINE static inline __attribute__((always_inline))
#define MS_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define MS_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define MS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define MS_MAX(a, b) ((a) > (b) ? (a) : (b))
/** -1, 0 or 1 as `a` is below, equal to or above `b`: for qsort. */
#define MS_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/** What is left of `amount`, or 0 if more is taken. */
static inline uint64_t ms_less(uint64_t amount, uint64_t taken)
{
    return amount - MS_MIN(amount, taken);
}
