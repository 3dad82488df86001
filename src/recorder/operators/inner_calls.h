/*
 * Sparing PyTorch the work for operators that are not recorded.
 *
 * Most calls are inside another operator, and PyTorch would copy the arguments and results of each
 * for our callbacks. So we stand behind the function that tells it which callbacks a call has, and
 * where ours is the only one and would ignore the call, the answer becomes "none". Other observers,
 * such as torch.profiler, still see every call.
 */
#pragma once

#include <stdbool.h>

/**
 * `start` is our callback for functions, and must be registered now. Does nothing if the answer has
 * an unknown layout, or on another CPU than x86-64. Calls the loader.
 */
void ms_skip_ignored_calls(void (*start)(void), bool (*is_ignored)(void));
