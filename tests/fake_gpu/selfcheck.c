// Checks the fake GPU's own semantics, and exits with 0 if they hold. It chooses its own settings.
// Link it with -lcudart (or -lcudart_static), -lcuda and -lnvidia-ml.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fake_cuda.h"

#define MIB ((size_t)1 << 20)
#define CAPACITY (256 * MIB)
#define TAKEN_BY_OTHERS (56 * MIB)
#define CHUNK (2 * MIB)
enum { OTHER_PID = 4242, VERSION = 12000, PER_THREAD = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM };

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check((call) == 0, #call, __LINE__)

static void check(int holds, const char *text, int line) {
    if (holds) return;
    fprintf(stderr, "selfcheck.c:%d: failed: %s\n", line, text);
    exit(1);
}

// Device 0 is card 2, which has another process on it. Device 1 is card 0.
static void choose_settings(void) {
    setenv("FAKE_GPU_MB", "256", 1);
    setenv("FAKE_GPU_COUNT", "3", 1);
    setenv("FAKE_GPU_OTHERS", "4242:56:2,7:1:1", 1);
    setenv("CUDA_VISIBLE_DEVICES", "2,0,9,1", 1);
    unsetenv("FAKE_GPU_CONTEXT_MB");
    unsetenv("FAKE_GPU_DRIVER");
}

// What this process holds on device 0. NVML needs no context to tell.
static size_t held(void) {
    nvmlDevice_t card;
    nvmlMemory_t memory;
    OK(nvmlDeviceGetHandleByIndex_v2(2, &card));
    OK(nvmlDeviceGetMemoryInfo(card, &memory));
    return memory.used - TAKEN_BY_OTHERS;
}

static void *look_up(const char *name, int version, uint64_t flags) {
    void *function;
    OK(cuGetProcAddress_v2(name, &function, version, flags, NULL));
    return function;
}

static void check_lookups(void) {
    CHECK(look_up("cuMemAlloc", VERSION, PER_THREAD) == look_up("cuMemAlloc", 3020, 0));
    CHECK(look_up("cuMemAllocAsync", VERSION, PER_THREAD) != look_up("cuMemAllocAsync", VERSION, 0));
    CHECK(look_up("cuDevicePrimaryCtxReset", 7000, 0) != look_up("cuDevicePrimaryCtxReset", 11000, 0));
    CHECK(look_up("cuGetProcAddress", 11030, 0) != look_up("cuGetProcAddress", VERSION, 0));
    void *function;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress_v2("", &function, 0, 0, &status));
    CHECK(!function && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    OK(cuGetProcAddress_v2("cuMemCreate", &function, 9000, 0, &status));
    CHECK(!function && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    __typeof__(cuGetProcAddress) *older = look_up("cuGetProcAddress", 11030, 0);
    CHECK(older("cuMemFree", &function, 11030, 0) == CUDA_SUCCESS && function);
    CHECK(older("cuMemFree_v2", &function, 11030, 0) == CUDA_ERROR_NOT_FOUND);
}

static void check_devices(void) {
    int count;
    CHECK(cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    CHECK(cuDeviceGetCount(&count) == CUDA_SUCCESS && count == 2);
    size_t total;
    CHECK(cuDeviceTotalMem_v2(&total, 1) == CUDA_SUCCESS && total == CAPACITY);
    CHECK(cuDeviceTotalMem_v2(&total, 2) == CUDA_ERROR_INVALID_DEVICE);
    char text[64];
    nvmlDevice_t by_bus, by_uuid;
    unsigned index;
    OK(cuDeviceGetPCIBusId(text, sizeof text, 0));
    OK(nvmlDeviceGetHandleByPciBusId_v2(text, &by_bus));
    CHECK(nvmlDeviceGetIndex(by_bus, &index) == NVML_SUCCESS && index == 2);
    CUuuid uuid;
    CHECK(cuDeviceGetUuid_v2(&uuid, 0) == CUDA_SUCCESS && uuid.bytes[15] == 2);
    OK(nvmlDeviceGetHandleByUUID("GPU-face0002-0000-0000-0000-000000000002", &by_uuid));
    CHECK(by_uuid == by_bus);
}

static void check_device_memory(void) {
    CUdeviceptr plain, pitched, managed, excess;
    size_t pitch, free_bytes, total;
    OK(cuMemAlloc_v2(&plain, MIB));
    OK(cuMemAllocPitch_v2(&pitched, &pitch, 1000, 1024, 4));
    OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    CHECK(pitch == 1024 && held() == 3 * MIB);
    OK(cuMemGetInfo_v2(&free_bytes, &total));
    CHECK(total == CAPACITY && free_bytes == CAPACITY - TAKEN_BY_OTHERS - 3 * MIB);
    CHECK(cuMemAlloc_v2(&excess, free_bytes + 1) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuMemAlloc_v2(&excess, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFree_v2(plain + 1) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree_v2(plain) || cuMemFree_v2(pitched) || cuMemFree_v2(managed));
    CHECK(cuMemFree_v2(plain) == CUDA_ERROR_INVALID_VALUE && held() == 0);
}

static void check_host_memory(void) {
    static char buffer[8192];
    void *first, *second;
    unsigned type;
    OK(cuMemHostAlloc(&first, MIB, 0) || cuMemAllocHost_v2(&second, MIB));
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)first + 1));
    CHECK(type == CU_MEMORYTYPE_HOST && held() == 0);
    CHECK(cuMemFree_v2((CUdeviceptr)first) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFreeHost(first) || cuMemFreeHost(second));
    OK(cuMemHostRegister_v2(buffer, sizeof buffer, 0));
    CHECK(cuMemHostRegister_v2(buffer + 1, 1, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemHostUnregister(buffer));
    CHECK(cuMemHostUnregister(buffer) == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

static void check_arrays(void) {
    CUarray flat, solid;
    CUmipmappedArray mipmapped;
    OK(cuArrayCreate_v2(&flat, &(CUDA_ARRAY_DESCRIPTOR){256, 256, CU_AD_FORMAT_FLOAT, 4}));
    OK(cuArray3DCreate_v2(&solid, &(CUDA_ARRAY3D_DESCRIPTOR){64, 64, 128, CU_AD_FORMAT_HALF, 1, 0}));
    OK(cuMipmappedArrayCreate(&mipmapped, &(CUDA_ARRAY3D_DESCRIPTOR){4, 4, 0, CU_AD_FORMAT_SIGNED_INT8, 1, 0}, 9));
    CHECK(held() == 2 * MIB + 16 + 4 + 1);
    OK(cuArrayDestroy(flat) || cuArrayDestroy(solid) || cuMipmappedArrayDestroy(mipmapped));
    CHECK(cuArrayDestroy(flat) == CUDA_ERROR_INVALID_HANDLE && held() == 0);
}

static const CUmemAllocationProp on_device_0 = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

static void check_virtual_memory(void) {
    CUdeviceptr base;
    CUmemGenericAllocationHandle twice_mapped, once_mapped, retained;
    OK(cuMemAddressReserve(&base, 4 * CHUNK, 0, 0, 0));
    CHECK(cuMemCreate(&once_mapped, MIB, &on_device_0, 0) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemCreate(&twice_mapped, CHUNK, &on_device_0, 0) || cuMemCreate(&once_mapped, CHUNK, &on_device_0, 0));
    OK(cuMemMap(base, CHUNK, 0, twice_mapped, 0) || cuMemMap(base + CHUNK, CHUNK, 0, once_mapped, 0));
    OK(cuMemMap(base + 2 * CHUNK, CHUNK, 0, twice_mapped, 0));
    CHECK(cuMemMap(base, CHUNK, 0, once_mapped, 0) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemRelease(twice_mapped) || cuMemRelease(once_mapped));
    CHECK(cuMemRelease(once_mapped) == CUDA_ERROR_INVALID_VALUE && held() == 2 * CHUNK);
    CHECK(cuMemUnmap(base, 4 * CHUNK) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemUnmap(base, 2 * CHUNK));
    CHECK(held() == CHUNK);
    OK(cuMemRetainAllocationHandle(&retained, (char *)base + 2 * CHUNK + 1));
    OK(cuMemUnmap(base + 2 * CHUNK, CHUNK));
    CHECK(retained == twice_mapped && held() == CHUNK);
    OK(cuMemRelease(retained) || cuMemAddressFree(base, 4 * CHUNK));
    CHECK(held() == 0);
}

static void check_pools(void) {
    CUdeviceptr first, second, elsewhere;
    CUmemoryPool other_pool;
    int device;
    OK(cuMemAllocAsync(&first, MIB, NULL) || cuMemAllocAsync_ptsz(&second, MIB, NULL));
    OK(cuDeviceGetDefaultMemPool(&other_pool, 1) || cuMemAllocFromPoolAsync(&elsewhere, MIB, other_pool, NULL));
    OK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, elsewhere));
    CHECK(device == 1 && held() == 2 * MIB);
    OK(cuMemFree_v2(first) || cuMemFreeAsync_ptsz(second, NULL) || cuMemFreeAsync(elsewhere, NULL));
    CHECK(held() == 0);
}

static void check_capture(void) {
    CUdeviceptr kept, temporary;
    CUstreamCaptureStatus status;
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture_v2(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    OK(cuStreamBeginCapture_v2(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamIsCapturing_ptsz(NULL, &status) == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CHECK(cuStreamIsCapturing(NULL, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    OK(cuMemAllocAsync_ptsz(&kept, MIB, NULL) || cuMemAllocAsync_ptsz(&temporary, MIB, NULL));
    OK(cuMemFreeAsync_ptsz(temporary, NULL) || cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
    CHECK(held() == 0);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0) || cuGraphDestroy(graph));
    OK(cuGraphLaunch(executable, NULL) || cuGraphExecDestroy(executable));
    CHECK(held() == MIB);
    CHECK(cuMemFree_v2(kept) == CUDA_SUCCESS && held() == 0);
}

static void check_teardown(void) {
    CUcontext context, of_stream;
    CUstream stream;
    CUdeviceptr plain, pooled;
    CUmemGenericAllocationHandle handle;
    void *pinned;
    OK(cuCtxCreate_v2(&context, 0, 0) || cuStreamCreate(&stream, 0) || cuStreamGetCtx(stream, &of_stream));
    CHECK(of_stream == context);
    OK(cuMemAlloc_v2(&plain, 8 * MIB) || cuMemHostAlloc(&pinned, MIB, 0));
    OK(cuMemAllocAsync(&pooled, MIB, stream) || cuMemCreate(&handle, CHUNK, &on_device_0, 0));
    OK(cuStreamDestroy_v2(stream) || cuCtxDestroy_v2(context));
    CHECK(held() == MIB + CHUNK && cuMemFreeHost(pinned) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemAlloc_v2(&plain, MIB) == CUDA_ERROR_INVALID_CONTEXT);
    OK(cuMemFree_v2(pooled) || cuMemRelease(handle));
}

static void check_primary_context(void) {
    CUcontext context;
    CUdeviceptr address;
    unsigned flags;
    int active;
    OK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuMemAlloc_v2(&address, MIB));
    OK(cuDevicePrimaryCtxReset_v2(0) || cuDevicePrimaryCtxGetState(0, &flags, &active));
    CHECK(!active && held() == 0 && cuMemAlloc_v2(&address, MIB) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cuDevicePrimaryCtxRetain(&context, 0) || cuMemAlloc_v2(&address, MIB));
    CHECK(cuDevicePrimaryCtxRelease(0) == CUDA_SUCCESS && held() == MIB);
    CHECK(cuDevicePrimaryCtxRelease_v2(0) == CUDA_SUCCESS && held() == 0);
    CHECK(cuDevicePrimaryCtxRelease_v2(0) == CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxSetCurrent(NULL));
}

static void check_runtime(void) {
    void *pointer, *excess;
    CHECK(cudaMalloc(&excess, CAPACITY) == cudaErrorMemoryAllocation);
    OK(cudaMalloc(&pointer, MIB));
    CHECK(cudaPeekAtLastError() == cudaErrorMemoryAllocation && cudaGetLastError() == cudaErrorMemoryAllocation);
    CHECK(cudaGetLastError() == cudaSuccess && held() == MIB);
    CHECK(cudaDeviceReset() == cudaSuccess && held() == 0);
    OK(cudaSetDevice(1) || cudaMalloc(&pointer, MIB));
    CHECK(held() == 0);
    OK(cudaSetDevice(0) || cudaFree(pointer) || cudaMalloc(&pointer, MIB));
}

// Follows check_runtime, which leaves 1 MiB allocated.
static void check_processes(void) {
    nvmlDevice_t card;
    nvmlProcessInfo_t list[2];
    unsigned count = 0;
    char name[256];
    OK(nvmlDeviceGetHandleByIndex_v2(2, &card));
    CHECK(nvmlDeviceGetComputeRunningProcesses_v3(card, &count, NULL) == NVML_ERROR_INSUFFICIENT_SIZE && count == 2);
    OK(nvmlDeviceGetComputeRunningProcesses_v2(card, &count, list));
    CHECK(list[0].pid == OTHER_PID && list[0].usedGpuMemory == TAKEN_BY_OTHERS);
    CHECK(list[1].pid == (unsigned)getpid() && list[1].usedGpuMemory == MIB);
    CHECK(nvmlSystemGetProcessName(getpid(), name, sizeof name) == NVML_SUCCESS && strlen(name) > 0);
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    CHECK(nvmlDeviceGetMemoryInfo_v2(card, &memory) == NVML_SUCCESS && memory.used == TAKEN_BY_OTHERS + MIB);
}

int main(void) {
    choose_settings();
    OK(nvmlInit_v2());
    check_lookups();
    check_devices();

    CUcontext context;
    OK(cuCtxCreate_v2(&context, 0, 0));
    check_device_memory();
    check_host_memory();
    check_arrays();
    check_virtual_memory();
    check_pools();
    check_capture();
    OK(cuCtxDestroy(context));

    check_teardown();
    check_primary_context();
    check_runtime();
    check_processes();
    OK(nvmlShutdown());
    puts("fake GPU: all checks passed");
    return 0;
}
