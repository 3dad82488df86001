/* PyTorch's element types. */
#pragma once

#include <stdint.h>

/** Of a c10::ScalarType, as in "float32". NULL past the last one that we know. */
const char *ms_dtype_name(uint64_t scalar_type);
/** The size of one element; 0 likewise. */
uint8_t ms_dtype_bytes(uint64_t scalar_type);
