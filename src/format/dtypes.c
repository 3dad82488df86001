#include "format/dtypes.h"

#include "base/attributes.h"

#include <stddef.h>

const char *ms_dtype_name(uint64_t scalar_type)
{
    static const char *const dtypes[] = {"uint8",
                                         "int8",
                                         "int16",
                                         "int32",
                                         "int64",
                                         "float16",
                                         "float32",
                                         "float64",
                                         "complex32",
                                         "complex64",
                                         "complex128",
                                         "bool",
                                         "qint8",
                                         "quint8",
                                         "qint32",
                                         "bfloat16",
                                         "quint4x2",
                                         "quint2x4",
                                         "bits1x8",
                                         "bits2x4",
                                         "bits4x2",
                                         "bits8",
                                         "bits16",
                                         "float8_e5m2",
                                         "float8_e4m3fn",
                                         "float8_e5m2fnuz",
                                         "float8_e4m3fnuz",
                                         "uint16",
                                         "uint32",
                                         "uint64",
                                         "uint1",
                                         "uint2",
                                         "uint3",
                                         "uint4",
                                         "uint5",
                                         "uint6",
                                         "uint7",
                                         "int1",
                                         "int2",
                                         "int3",
                                         "int4",
                                         "int5",
                                         "int6",
                                         "int7",
                                         "float8_e8m0fnu",
                                         "float4_e2m1fn_x2",
                                         "bcomplex32"};
    return scalar_type < MS_COUNT(dtypes) ? dtypes[scalar_type] : NULL;
}

uint8_t ms_dtype_bytes(uint64_t scalar_type)
{
    static const uint8_t sizes[] = {1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 1, 1, 4, 2,
                                    1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1,  2, 4, 8, 1, 1,
                                    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1, 1, 1, 4};
    return scalar_type < MS_COUNT(sizes) ? sizes[scalar_type] : 0;
}
