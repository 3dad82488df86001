/* Compiled once for each property, which PROPERTY names. */
#include "../support/properties.h"

#ifndef PROPERTY
#define PROPERTY check_trace
#endif

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    PROPERTY(bytes, count);
    return 0;
}
