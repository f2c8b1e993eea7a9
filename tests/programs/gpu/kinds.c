// usage: kinds linked|dlsym|lookup|lookup-v2|per-thread memory|lifetimes|errors
//
// Takes and returns each kind of memory by one route to the driver. Needs two cards.
#include <dlfcn.h>
#include <string.h>

#include "check.h"

static const char *route;

static void *find(void *linked, const char *base, const char *symbol, int version) {
    if (!strcmp(route, "linked")) return linked;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = NULL;
    if (!strcmp(route, "dlsym")) return dlsym(driver, symbol);
    if (!strcmp(route, "lookup")) {
        __typeof__(cuGetProcAddress) *look_up = dlsym(driver, "cuGetProcAddress");
        OK(look_up(base, &found, version, 0));
        return found;
    }
    __typeof__(cuGetProcAddress_v2) *look_up = dlsym(driver, "cuGetProcAddress_v2");
    CUdriverProcAddressQueryResult status;
    OK(look_up("cuGetProcAddress", (void **)&look_up, 12000, 0, &status));
    OK(look_up(base, &found, version, !strcmp(route, "per-thread") ? 2 : 0, &status));
    EXPECT(status == CU_GET_PROC_ADDRESS_SUCCESS);
    return found;
}

#define FIND(base, symbol) ((__typeof__(symbol) *)find(symbol, #base, #symbol, 11080))
#define V1(name) FIND(name, name)
#define V2(name) FIND(name, name##_v2)

static const CUmemAllocationProp on_second = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 1}};

static void memory(void) {
    CUdeviceptr plain, pitched, managed, ordered, pooled;
    size_t pitch;
    OK(V2(cuMemAlloc)(&plain, MIB));
    holds("plain", 1, 0, 0);
    OK(V2(cuMemAllocPitch)(&pitched, &pitch, 1000, 2048, 4));
    EXPECT(pitch == 1024);
    holds("pitched", 3, 0, 0);
    OK(V1(cuMemAllocManaged)(&managed, 4 * MIB, CU_MEM_ATTACH_GLOBAL));
    holds("managed", 7, 0, 0);
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 1));
    OK(V1(cuMemAllocAsync)(&ordered, 8 * MIB, NULL));
    OK(V1(cuMemAllocFromPoolAsync)(&pooled, 16 * MIB, pool, NULL));
    CUmemoryPool on_host;
    CUdeviceptr hosted;
    OK(cuMemPoolCreate(&on_host, &(CUmemPoolProps){.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}}));
    OK(V1(cuMemAllocFromPoolAsync)(&hosted, 32 * MIB, on_host, NULL));
    holds("ordered", 15, 16, 32);
    OK(V1(cuMemFreeAsync)(hosted, NULL));
    OK(V1(cuMemFreeAsync)(ordered, NULL));
    OK(V2(cuMemFree)(pooled));
    OK(V2(cuMemFree)(plain));
    OK(V2(cuMemFree)(pitched));
    OK(V2(cuMemFree)(managed));
    holds("freed", 0, 0, 0);

    CUarray flat, cube;
    CUmipmappedArray levels;
    CUDA_ARRAY_DESCRIPTOR square = {512, 512, CU_AD_FORMAT_FLOAT, 1};
    CUDA_ARRAY3D_DESCRIPTOR box = {128, 128, 32, CU_AD_FORMAT_HALF, 2};
    CUDA_ARRAY3D_DESCRIPTOR image = {1024, 1024, 0, CU_AD_FORMAT_FLOAT, 1};
    OK(V2(cuArrayCreate)(&flat, &square));
    OK(V2(cuArray3DCreate)(&cube, &box));
    OK(V1(cuMipmappedArrayCreate)(&levels, &image, 2));
    holds("arrays", 8, 0, 0);
    OK(V1(cuArrayDestroy)(flat));
    OK(V1(cuArrayDestroy)(cube));
    OK(V1(cuMipmappedArrayDestroy)(levels));

    void *first, *second, *own = aligned_alloc(4096, 4 * MIB);
    OK(V1(cuMemHostAlloc)(&first, MIB, 0));
    OK(V2(cuMemAllocHost)(&second, 2 * MIB));
    OK(V2(cuMemHostRegister)(own, 4 * MIB, 0));
    holds("pinned", 0, 0, 7);
    OK(V1(cuMemFreeHost)(first));
    OK(V1(cuMemFreeHost)(second));
    OK(V1(cuMemHostUnregister)(own));
    holds("unpinned", 0, 0, 0);
}

static void lifetimes(CUcontext primary) {
    CUmemGenericAllocationHandle handle, again;
    CUdeviceptr range, address, ordered;
    OK(V1(cuMemCreate)(&handle, 2 * MIB, &on_second, 0));
    OK(cuMemAddressReserve(&range, 4 * MIB, 0, 0, 0));
    OK(V1(cuMemMap)(range, 2 * MIB, 0, handle, 0));
    OK(V1(cuMemMap)(range + 2 * MIB, 2 * MIB, 0, handle, 0));
    OK(V1(cuMemRelease)(handle));
    holds("mapped-twice", 0, 2, 0);
    OK(V1(cuMemUnmap)(range + 2 * MIB, 2 * MIB));
    holds("mapped-once", 0, 2, 0);
    OK(V1(cuMemRetainAllocationHandle)(&again, (void *)range));
    OK(V1(cuMemUnmap)(range, 2 * MIB));
    holds("retained", 0, 2, 0);
    OK(V1(cuMemRelease)(again));
    holds("released", 0, 0, 0);

    CUstream stream;
    CUgraph graph;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(V1(cuMemAllocAsync)(&address, MIB, stream));
    holds("captured", 0, 0, 0);
    OK(V1(cuMemFreeAsync)(address, stream));
    OK(cuStreamEndCapture(stream, &graph));

    CUcontext context;
    OK(V2(cuMemAlloc)(&address, MIB));
    OK(V1(cuMemAllocAsync)(&ordered, 2 * MIB, NULL));
    OK(cuCtxCreate_v2(&context, 0, 1));
    OK(V2(cuMemAlloc)(&address, 4 * MIB));
    holds("two-contexts", 3, 4, 0);
    OK(V2(cuCtxDestroy)(context));
    holds("destroyed", 3, 0, 0);
    OK(V1(cuDevicePrimaryCtxRetain)(&primary, 0));
    OK(V2(cuDevicePrimaryCtxRelease)(0));
    holds("still-retained", 3, 0, 0);
    OK(V2(cuDevicePrimaryCtxRelease)(0));
    holds("pool-survives", 2, 0, 0);
    OK(V1(cuDevicePrimaryCtxRetain)(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    OK(V2(cuMemAlloc)(&address, 8 * MIB));
    OK(V2(cuDevicePrimaryCtxReset)(0));
    holds("reset", 2, 0, 0);
}

static void errors(void) {
    CUdeviceptr address, refused;
    OK(V2(cuMemAlloc)(&address, MIB));
    EXPECT(V2(cuMemAlloc)(&refused, MIB << 20) == CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(V2(cuMemFree)(address + 256) == CUDA_ERROR_INVALID_VALUE);
    EXPECT(V1(cuMemFreeHost)((void *)address) == CUDA_ERROR_INVALID_VALUE);
    EXPECT(V1(cuMemRelease)(12345) != CUDA_SUCCESS);
    holds("refused", 1, 0, 0);
}

int main(int count, char **arguments) {
    EXPECT(count == 3);
    route = arguments[1];
    CUcontext context;
    EXPECT(V2(cuMemFree)(1) == CUDA_ERROR_NOT_INITIALIZED);
    holds("before-init", 0, 0, 0);
    EXPECT(cuCtxGetCurrent(&context) == CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    OK(V1(cuDevicePrimaryCtxRetain)(&context, 0));
    OK(cuCtxSetCurrent(context));
    if (!strcmp(arguments[2], "memory")) memory();
    if (!strcmp(arguments[2], "lifetimes")) lifetimes(context);
    if (!strcmp(arguments[2], "errors")) errors();
    unsigned flags;
    int active;
    OK(cuDevicePrimaryCtxGetState(1, &flags, &active));
    EXPECT(!active);
    return 0;
}
