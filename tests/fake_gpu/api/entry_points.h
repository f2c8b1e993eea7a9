// What cuGetProcAddress can be asked for. The driver answers from this list, and the runtime asks for all of it.
//
// PLAIN(base name, symbol, first version) is one function. STREAMED(...) also has a `symbol_ptsz` form, which
// reads a null stream as the thread's own. The versions of one name are in rising order.
#pragma once

// clang-format off
#define ENTRY_POINTS(PLAIN, STREAMED) \
    PLAIN(cuGetProcAddress, cuGetProcAddress, 11030) \
    PLAIN(cuGetProcAddress, cuGetProcAddress_v2, 12000) \
    PLAIN(cuGetErrorName, cuGetErrorName, 6000) \
    PLAIN(cuGetErrorString, cuGetErrorString, 6000) \
    PLAIN(cuInit, cuInit, 2000) \
    PLAIN(cuDriverGetVersion, cuDriverGetVersion, 2020) \
    PLAIN(cuDeviceGetCount, cuDeviceGetCount, 2000) \
    PLAIN(cuDeviceGet, cuDeviceGet, 2000) \
    PLAIN(cuDeviceGetAttribute, cuDeviceGetAttribute, 2000) \
    PLAIN(cuDeviceGetName, cuDeviceGetName, 2000) \
    PLAIN(cuDeviceGetPCIBusId, cuDeviceGetPCIBusId, 4010) \
    PLAIN(cuDeviceGetUuid, cuDeviceGetUuid, 9020) \
    PLAIN(cuDeviceGetUuid, cuDeviceGetUuid_v2, 11040) \
    PLAIN(cuDeviceTotalMem, cuDeviceTotalMem_v2, 3020) \
    PLAIN(cuMemGetInfo, cuMemGetInfo_v2, 3020) \
    PLAIN(cuCtxCreate, cuCtxCreate_v2, 3020) \
    PLAIN(cuCtxCreate, cuCtxCreate_v3, 11040) \
    PLAIN(cuCtxCreate, cuCtxCreate_v4, 12050) \
    PLAIN(cuCtxDestroy, cuCtxDestroy, 2000) \
    PLAIN(cuCtxDestroy, cuCtxDestroy_v2, 4000) \
    PLAIN(cuCtxGetCurrent, cuCtxGetCurrent, 4000) \
    PLAIN(cuCtxSetCurrent, cuCtxSetCurrent, 4000) \
    PLAIN(cuCtxPushCurrent, cuCtxPushCurrent_v2, 4000) \
    PLAIN(cuCtxPopCurrent, cuCtxPopCurrent_v2, 4000) \
    PLAIN(cuCtxGetDevice, cuCtxGetDevice, 2000) \
    PLAIN(cuCtxGetDevice, cuCtxGetDevice_v2, 13000) \
    PLAIN(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000) \
    PLAIN(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000) \
    PLAIN(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, 11000) \
    PLAIN(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000) \
    PLAIN(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, 11000) \
    PLAIN(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, 7000) \
    PLAIN(cuMemAlloc, cuMemAlloc_v2, 3020) \
    PLAIN(cuMemAllocPitch, cuMemAllocPitch_v2, 3020) \
    PLAIN(cuMemAllocManaged, cuMemAllocManaged, 6000) \
    PLAIN(cuMemFree, cuMemFree_v2, 3020) \
    PLAIN(cuMemHostAlloc, cuMemHostAlloc, 2020) \
    PLAIN(cuMemAllocHost, cuMemAllocHost_v2, 3020) \
    PLAIN(cuMemFreeHost, cuMemFreeHost, 2000) \
    PLAIN(cuMemHostRegister, cuMemHostRegister_v2, 6050) \
    PLAIN(cuMemHostUnregister, cuMemHostUnregister, 4000) \
    PLAIN(cuPointerGetAttribute, cuPointerGetAttribute, 4000) \
    PLAIN(cuMemGetAddressRange, cuMemGetAddressRange_v2, 3020) \
    PLAIN(cuMemGetAllocationGranularity, cuMemGetAllocationGranularity, 10020) \
    PLAIN(cuMemAddressReserve, cuMemAddressReserve, 10020) \
    PLAIN(cuMemAddressFree, cuMemAddressFree, 10020) \
    PLAIN(cuMemCreate, cuMemCreate, 10020) \
    PLAIN(cuMemRelease, cuMemRelease, 10020) \
    PLAIN(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000) \
    PLAIN(cuMemGetAllocationPropertiesFromHandle, cuMemGetAllocationPropertiesFromHandle, 10020) \
    PLAIN(cuMemMap, cuMemMap, 10020) \
    PLAIN(cuMemUnmap, cuMemUnmap, 10020) \
    PLAIN(cuMemSetAccess, cuMemSetAccess, 10020) \
    PLAIN(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, 11020) \
    PLAIN(cuMemPoolCreate, cuMemPoolCreate, 11020) \
    PLAIN(cuMemPoolDestroy, cuMemPoolDestroy, 11020) \
    PLAIN(cuMemPoolGetAttribute, cuMemPoolGetAttribute, 11020) \
    PLAIN(cuMemPoolSetAttribute, cuMemPoolSetAttribute, 11020) \
    STREAMED(cuMemAllocAsync, cuMemAllocAsync, 11020) \
    STREAMED(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020) \
    STREAMED(cuMemFreeAsync, cuMemFreeAsync, 11020) \
    PLAIN(cuArrayCreate, cuArrayCreate_v2, 3020) \
    PLAIN(cuArray3DCreate, cuArray3DCreate_v2, 3020) \
    PLAIN(cuArrayDestroy, cuArrayDestroy, 2000) \
    PLAIN(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000) \
    PLAIN(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000) \
    PLAIN(cuStreamCreate, cuStreamCreate, 2000) \
    PLAIN(cuStreamCreateWithPriority, cuStreamCreateWithPriority, 5050) \
    PLAIN(cuStreamDestroy, cuStreamDestroy_v2, 4000) \
    STREAMED(cuStreamGetCtx, cuStreamGetCtx, 9020) \
    STREAMED(cuStreamGetCtx, cuStreamGetCtx_v2, 12050) \
    STREAMED(cuStreamBeginCapture, cuStreamBeginCapture_v2, 10010) \
    STREAMED(cuStreamEndCapture, cuStreamEndCapture, 10000) \
    STREAMED(cuStreamIsCapturing, cuStreamIsCapturing, 10000) \
    PLAIN(cuStreamGetCaptureInfo, cuStreamGetCaptureInfo_v2, 11030) \
    PLAIN(cuGraphCreate, cuGraphCreate, 10000) \
    PLAIN(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040) \
    PLAIN(cuGraphLaunch, cuGraphLaunch, 10000) \
    PLAIN(cuGraphExecDestroy, cuGraphExecDestroy, 10000) \
    PLAIN(cuGraphDestroy, cuGraphDestroy, 10000)
// clang-format on
