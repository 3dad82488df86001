/*
 * Two ranks of a training job on NPUs of 256 MiB, each a forked child. Rank 1 leaks. Each prints
 * its allocator's own counters as a note (tests/helpers/support.py), and exits with 1 if a call
 * misbehaves.
 */
#include "cann.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 2, STEPS = 30, THREADS = 4, ROUNDS = 500, PINNED = 0x10000000, MAPPED = 2 };

#define CHECK(condition) check(condition, #condition)

static void check(int holds, const char *text)
{
    if (!holds) {
        fprintf(stderr, "failed: %s\n", text);
        exit(1);
    }
}

static int rank;
static void *const stream = (void *)0x5700;

static void launch_one_of_each(void)
{
    static char stub, binary, data;
    static const char *entries[] = {"Cast", "Softmax"};
    void *add = NULL, *softmax = NULL;
    CHECK(!rtFunctionRegister(&binary, &stub, "MatMul", NULL, 0));
    CHECK(!aclrtBinaryGetFunction(&binary, "Add", &add));
    CHECK(!aclrtBinaryGetFunctionByEntry((void *)entries, 1, &softmax));
    CHECK(!rtKernelLaunch(&stub, 8, &data, 1, NULL, stream));
    CHECK(rtKernelLaunch(&stub, 8, &data, 1, NULL, NULL)); /* refused, so no launch */
    CHECK(!rtKernelLaunchWithHandleV2(&binary, 7, 8, &data, NULL, stream, &data));
    CHECK(!rtKernelLaunchWithFlagV2(&stub, 8, &data, NULL, stream, 0, &data));
    CHECK(!rtAicpuKernelLaunchExWithArgs(2, "Unique", 8, &data, NULL, stream, 8));
    CHECK(!rtLaunchKernelByFuncHandle(add, 8, &data, stream));
    CHECK(!rtLaunchKernelByFuncHandleV2(add, 8, &data, stream, &data));
    CHECK(!aclrtLaunchKernelImpl(softmax, 8, &data, 1, stream));
    CHECK(!aclrtLaunchKernelV2Impl(softmax, 8, &data, 1, &data, stream));
    CHECK(!aclrtLaunchKernelWithConfig(add, 8, stream, NULL, &data, &data));
    CHECK(!aclrtLaunchKernelWithHostArgs(softmax, 8, stream, NULL, &data, 1, &data, 8));
}

static void use_the_driver(void)
{
    static char pages[8192];
    void *block = NULL;
    CHECK(!rtMalloc(&block, 8 * MIB, POLICY_HUGE_FIRST, MODULE_HCCL)); /* kept */
    CHECK(!rtMalloc(&block, 3 * MIB, POLICY_GIANT, 200) && !aclrtFree(block));
    CHECK(!aclrtMallocPhysical(&block, 4 * MIB, NULL, 0) && !aclrtFreePhysical(block));
    CHECK(!aclrtHostRegisterV2(pages, sizeof pages, PINNED) && !aclrtHostUnregister(pages));
    CHECK(!aclrtMallocHost(&block, 5000) && !aclrtFreeHost(block));
    CHECK(!aclrtMallocHost(&block, 6000)); /* kept, though it is mapped and unmapped */
    CHECK(!aclrtHostRegisterV2(block, 6000, MAPPED) && !aclrtHostUnregister(block));
}

/* ATB registers each heap, frees by handle, and reports only to a tool that it knows. */
static void use_atb(char *memory)
{
    uint64_t tool = 0;
    mstxGetToolId(&tool);
    if (tool != 0x1003)
        return;
    void *atb = mstxDomainCreateA("atb"), *handles[2] = {0};
    mstx_range heaps[] = {{rank, memory, MIB}, {rank, memory + MIB, MIB / 2}},
               regions[] = {{rank, memory, 1000}, {rank, memory + 1024, 3000}};
    void *first = mstxMemHeapRegister(atb, &(mstx_heap){.extent = &heaps[0]}),
         *second = mstxMemHeapRegister(atb, &(mstx_heap){.extent = &heaps[1]});
    mstxMemRegionsRegister(atb, &(mstx_new_regions){first, 0, 2, regions, handles});
    mstxMemRegionsUnregister(atb, &(mstx_old_regions){1, &(mstx_reference){1, handles[0]}});
    mstxMemHeapUnregister(atb, second);
}

static void use_pool(const char *name, char *memory)
{
    void *pool = mstxDomainCreateA(name);
    mstx_range heap = {rank, memory, 2 * MIB}, region = {rank, memory, 7000};
    mstxMemHeapRegister(pool, &(mstx_heap){.extent = &heap});
    mstxMemRegionsRegister(pool, &(mstx_new_regions){.count = 1, .ranges = &region});
    mstxMemRegionsUnregister(pool, &(mstx_old_regions){1, &(mstx_reference){0, memory}});
    mstxDomainDestroy(pool);
}

static void use_other_pools(void)
{
    void *memory = NULL;
    CHECK(!aclrtMallocAlign32(&memory, 2 * MIB, POLICY_HUGE_FIRST));
    use_pool("mindsporeMemPool", memory);
    use_pool("nobody's", memory);
    CHECK(!aclrtMallocAlign32(&memory, 2 * MIB, POLICY_HUGE_FIRST));
    use_atb(memory);
}

static void *churn(void *first_seed)
{
    unsigned seed = (unsigned)(uintptr_t)first_seed;
    void *held[8] = {0};
    CHECK(!npu_start(rank));
    for (int i = 0; i < ROUNDS + 8; i++) {
        if (held[i % 8])
            npu_free(held[i % 8]);
        if (i < ROUNDS)
            CHECK((held[i % 8] = npu_alloc((size_t)rand_r(&seed) % (3 * MIB / 2))) != NULL);
        if (i % 50 == 0)
            npu_empty_cache();
    }
    return NULL;
}

static void churn_on_threads(void)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, churn, (void *)i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void train(void)
{
    void *layers = mstxDomainCreateA("layers");
    for (int step = 1; step <= STEPS; step++) {
        uint64_t whole = mstxRangeStartA("step start", NULL);
        uint64_t forward = mstxDomainRangeStartA(layers, "forward", stream);
        void *activation = npu_alloc(3 * MIB);
        npu_use_workspace(step < 3 ? MIB : 3 * MIB);
        launch_one_of_each();
        mstxDomainRangeEnd(layers, forward);
        if (rank == 1)
            npu_alloc(MIB / 2);
        npu_free(activation);
        mstxMarkA("loss", NULL);
        mstxRangeEnd(whole);
    }
    mstxDomainMarkA(layers, "trained", NULL);
}

/* The second request fits once the cache is emptied. Rank 1's third never does. */
static void run_short(void)
{
    npu_free(npu_alloc(120 * MIB));
    CHECK(npu_alloc(130 * MIB) != NULL);
    if (rank == 1)
        CHECK(!npu_alloc(150 * MIB));
}

static void run_rank(void)
{
    setenv("RANK", rank ? "1" : "0", 1);
    CHECK(!npu_start(rank));
    use_the_driver();
    use_other_pools();
    churn_on_threads();
    npu_alloc(12 * MIB); /* the weights */
    train();
    run_short();
    const npu_counters *own = npu_stats();
    printf("note {\"%d\": {\"pid\": %d, \"allocs\": %" PRIu64 ", \"frees\": %" PRIu64
           ", \"live_bytes\": %" PRIu64 ", \"peak_bytes\": %" PRIu64
           ", \"reserved_bytes\": %" PRIu64 ", \"peak_reserved_bytes\": %" PRIu64
           ", \"retries\": %" PRIu64 ", \"failures\": %" PRIu64 "}}\n",
           rank, getpid(), own->allocs, own->frees, own->live_bytes, own->peak_bytes,
           own->reserved_bytes, own->peak_reserved_bytes, own->retries, own->failures);
    CHECK(!aclFinalize());
}

int main(void)
{
    setenv("STAND_IN_NPU_MIB", "256", 1);
    for (rank = 0; rank < RANKS; rank++)
        if (fork() == 0) {
            run_rank();
            return 0;
        }
    for (int status = 0; wait(&status) > 0;)
        CHECK(status == 0);
    return 0;
}
