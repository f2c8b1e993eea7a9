// Prints how many calls the driver got while a graph was being captured.
#include "../../fake_gpu/cards.h"
#include "check.h"

int main(void) {
    CUcontext context;
    CUstream stream;
    CUdeviceptr plain, ordered;
    CUgraph graph;
    void *pinned;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture_v2(stream, 2));
    unsigned long before = fakeGpuCalls();
    OK(cuMemAlloc_v2(&plain, 3 * MIB));
    OK(cuMemAllocAsync(&ordered, 5 * MIB, stream));
    OK(cuMemHostAlloc(&pinned, MIB, 0));
    EXPECT(cuMemAlloc_v2(&plain, MIB << 20) == CUDA_ERROR_OUT_OF_MEMORY);
    if (memcreep_mark) memcreep_mark("capturing");
    printf("%lu\n", fakeGpuCalls() - before);
    OK(cuStreamEndCapture(stream, &graph));
    return 0;
}
