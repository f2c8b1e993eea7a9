// Takes 64 MiB of a card and 32 MiB of pinned memory in each epoch, and gives them back before the next marker.
#include "check.h"

int main(void) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    for (int epoch = 0; epoch < 8; epoch++) {
        CUdeviceptr on_card;
        void *pinned;
        holds("epoch", 0, 0, 0);
        OK(cuMemAlloc_v2(&on_card, 64 * MIB));
        OK(cuMemHostAlloc(&pinned, 32 * MIB, 0));
        OK(cuMemFree_v2(on_card));
        OK(cuMemFreeHost(pinned));
    }
}
