/* Tagging the gradients of each backward pass: see memscope/hooks/gradients.py. */
#pragma once

#include <stddef.h>

/** How many storages the gradients of the latest backward pass have. */
size_t ms_latest_gradient_count(void);
