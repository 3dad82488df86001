/* Compiles only if what we assume of CUPTI and the driver is what NVIDIA's own headers say. */
#include "recorder/hooks/cuda/cupti_abi.h"

#include <cupti.h>

#define SAME(a, b) _Static_assert((long)(a) == (long)(b), #a " is not " #b);
#define SAME_ID(function, id, meaning) SAME(CUPTI_DRIVER_TRACE_CBID_##function, id)
#define SAME_FIELD(ours, theirs)                                                                   \
    SAME(offsetof(ms_cupti_data, ours), offsetof(CUpti_CallbackData, theirs))
#define WORD(function, field, word) SAME(offsetof(function##_params, field), 8 * (word))

MS_CUPTI_MEMORY_CALLS(SAME_ID)
MS_CUPTI_LAUNCH_CALLS(SAME_ID)
SAME(MS_CUPTI_DRIVER_DOMAIN, CUPTI_CB_DOMAIN_DRIVER_API)
SAME(MS_CUPTI_ON_ENTRY, CUPTI_API_ENTER)
SAME(MS_CUPTI_TAKEN, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)

SAME_FIELD(site, callbackSite)
SAME_FIELD(function, functionName)
SAME_FIELD(arguments, functionParams)
SAME_FIELD(result, functionReturnValue)
SAME_FIELD(symbol, symbolName)
SAME_FIELD(context, context)

WORD(cuLaunchKernel, hStream, MS_LAUNCH_PLAIN)
WORD(cuLaunchCooperativeKernel, hStream, MS_LAUNCH_PLAIN)
WORD(cuGraphLaunch, hStream, MS_LAUNCH_GRAPH)
WORD(cuLaunchKernelEx, config, 0)
SAME(offsetof(CUlaunchConfig, hStream), 8 * MS_LAUNCH_CONFIG)
WORD(cuMemAlloc_v2, bytesize, 1)
WORD(cuMemAllocFromPoolAsync, bytesize, 1)
WORD(cuMemAllocPitch_v2, Height, 3)
WORD(cuMemHostRegister_v2, bytesize, 1)
WORD(cuMemCreate, prop, 2)
WORD(cuMemMap, handle, 3)
SAME(offsetof(CUmemAllocationProp, location.type), 8)
SAME(offsetof(CUmemAllocationProp, location.id), 12)
SAME(CU_MEM_LOCATION_TYPE_DEVICE, 1)
SAME(CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation)
