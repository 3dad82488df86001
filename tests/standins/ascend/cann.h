/* What the stand-ins for Ascend's libraries offer to each other. None of this is shipped. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MIB ((size_t)1 << 20)

enum { CARDS = 8, HAL_NO_MEMORY = 6, ACL_NO_CONTEXT = 107002, ACL_NO_MEMORY = 207001 };
enum { MODULE_HCCL = 3, MODULE_RUNTIME = 7, MODULE_APP = 33 };

/* hal.c */

typedef struct {
    uint32_t side, card, module, page_type, memory_type;
    uint64_t reserved;
} hal_properties;

int halMemAlloc(void **block, uint64_t size_bytes, uint64_t flag);
int halMemFree(void *block);
int halMemCreate(void **handle, size_t size_bytes, const hal_properties *wanted, uint64_t flag);
int halMemRelease(void *handle);
void stand_in_card_memory(int card, size_t *free_bytes, size_t *total_bytes);

/* runtime.c */

enum { POLICY_HUGE_FIRST = 0, POLICY_NORMAL = 2, POLICY_GIANT = 6 };

int rtGetVisibleDeviceIdByLogicDeviceId(int32_t device, int32_t *card);
int rtSetDevice(int32_t device);
int rtGetDevice(int32_t *device);
int rtMalloc(void **block, uint64_t size_bytes, int policy, int module);
int rtFunctionRegister(void *binary, const void *stub, const char *name, const void *details,
                       uint32_t mode);
int rtKernelLaunch(const void *stub, uint32_t blocks, void *arguments, uint32_t size_bytes,
                   void *shared, void *stream);
int rtKernelLaunchWithHandleV2(void *binary, uint64_t key, uint32_t blocks, void *arguments,
                               void *shared, void *stream, void *settings);
int rtKernelLaunchWithFlagV2(const void *stub, uint32_t blocks, void *arguments, void *shared,
                             void *stream, uint32_t flags, void *settings);
int rtAicpuKernelLaunchExWithArgs(uint32_t type, const char *name, uint32_t blocks, void *arguments,
                                  void *shared, void *stream, uint32_t flags);
int rtLaunchKernelByFuncHandle(void *function, uint32_t blocks, void *arguments, void *stream);
int rtLaunchKernelByFuncHandleV2(void *function, uint32_t blocks, void *arguments, void *stream,
                                 void *settings);
/** The card of the calling thread's device. */
int stand_in_card(void);

/* acl.c */

typedef struct {
    int handle_type, allocation_type, attribute;
    uint32_t device;
    int location;
    uint64_t reserved;
} acl_properties;

int aclInit(const char *settings);
int aclFinalize(void);
int aclrtSetDevice(int32_t device);
int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total_bytes);
int aclrtMallocAlign32(void **block, size_t size_bytes, int policy);
int aclrtFree(void *block);
int aclrtMallocHost(void **block, size_t size_bytes);
int aclrtFreeHost(void *block);
int aclrtMallocPhysical(void **handle, size_t size_bytes, const acl_properties *wanted,
                        uint64_t flags);
int aclrtFreePhysical(void *handle);
int aclrtHostRegisterV2(void *block, uint64_t size_bytes, uint32_t flag);
int aclrtHostUnregister(void *block);
int aclrtBinaryGetFunction(void *binary, const char *name, void **function);
int aclrtBinaryGetFunctionByEntry(void *binary, uint64_t entry, void **function);
int aclrtLaunchKernelImpl(void *function, uint32_t blocks, void *arguments, size_t size_bytes,
                          void *stream);
int aclrtLaunchKernelV2Impl(void *function, uint32_t blocks, void *arguments, size_t size_bytes,
                            void *settings, void *stream);
int aclrtLaunchKernelWithConfig(void *function, uint32_t blocks, void *stream, void *settings,
                                void *arguments, void *reserved);
int aclrtLaunchKernelWithHostArgs(void *function, uint32_t blocks, void *stream, void *settings,
                                  void *arguments, size_t size_bytes, void *places, size_t count);

/* mstx.c */

typedef struct {
    uint32_t device;
    const void *start;
    uint64_t size_bytes;
} mstx_range;

typedef struct {
    int usage, type;
    const mstx_range *extent;
} mstx_heap;

typedef struct {
    void *heap;
    int type;
    size_t count;
    const mstx_range *ranges;
    void **handles;
} mstx_new_regions;

typedef struct {
    int is_handle;
    const void *region;
} mstx_reference;

typedef struct {
    size_t count;
    const mstx_reference *references;
} mstx_old_regions;

void mstxMarkA(const char *text, void *stream);
uint64_t mstxRangeStartA(const char *text, void *stream);
void mstxRangeEnd(uint64_t id);
void mstxGetToolId(uint64_t *id);
void *mstxDomainCreateA(const char *name);
void mstxDomainDestroy(void *domain);
void mstxDomainMarkA(void *domain, const char *text, void *stream);
uint64_t mstxDomainRangeStartA(void *domain, const char *text, void *stream);
void mstxDomainRangeEnd(void *domain, uint64_t id);
void *mstxMemHeapRegister(void *domain, const mstx_heap *heap);
void mstxMemHeapUnregister(void *domain, void *heap);
void mstxMemRegionsRegister(void *domain, const mstx_new_regions *batch);
void mstxMemRegionsUnregister(void *domain, const mstx_old_regions *batch);

/* torch_npu.c */

typedef struct {
    uint64_t allocs, frees, live_bytes, peak_bytes, reserved_bytes, peak_reserved_bytes;
    uint64_t retries, failures;
} npu_counters;

/** Every thread that allocates calls this first, with the process's one device. */
int npu_start(int device);
/** NULL if the device is full, even after the cache has been emptied. */
void *npu_alloc(size_t size_bytes);
void npu_free(void *start);
void npu_empty_cache(void);
/** Take the stream's workspace, grown if need be, and give it back. */
void npu_use_workspace(size_t size_bytes);
const npu_counters *npu_stats(void);
