// y = 2 * x, with tensors and flags placed by hand. Unless FIXED is defined, the copy of one tile
// can overwrite `tile` while the previous one is still being copied out.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t TILE_LENGTH = 4096;

template <HardEvent event>
__aicore__ inline void OrderPipes() {
    SetFlag<event>(EVENT_ID0);
    WaitFlag<event>(EVENT_ID0);
}

__global__ __vector__ void scale(__gm__ float* x, __gm__ float* y, uint32_t length) {
    GlobalTensor<float> xGm, yGm;
    xGm.SetGlobalBuffer(x);
    yGm.SetGlobalBuffer(y);
    LocalTensor<float> tile(TPosition::VECCALC, 0, TILE_LENGTH);
    for (uint32_t offset = 0; offset < length; offset += TILE_LENGTH) {
        DataCopy(tile, xGm[offset], TILE_LENGTH);
        OrderPipes<HardEvent::MTE2_V>();
        Muls(tile, tile, 2.0f, TILE_LENGTH);
        OrderPipes<HardEvent::V_MTE3>();
        DataCopy(yGm[offset], tile, TILE_LENGTH);
#ifdef FIXED
        OrderPipes<HardEvent::MTE3_MTE2>();
#endif
    }
}
