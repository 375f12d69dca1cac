// z = x + y. Each block streams its share of the tensors through double-buffered queues.
#include "kernel_operator.h"

using namespace AscendC;

struct AddTiling {
    uint32_t blockLength;  // elements for each block, a multiple of tileLength
    uint32_t tileLength;
};

extern "C" __global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, GM_ADDR z, GM_ADDR tilingAddress) {
    GET_TILING_DATA_WITH_STRUCT(AddTiling, tiling, tilingAddress);
    const uint64_t start = GetBlockIdx() * tiling.blockLength;
    GlobalTensor<half> xGm, yGm, zGm;
    xGm.SetGlobalBuffer((__gm__ half*)x + start);
    yGm.SetGlobalBuffer((__gm__ half*)y + start);
    zGm.SetGlobalBuffer((__gm__ half*)z + start);

    TPipe pipe;
    TQue<TPosition::VECIN, 1> xQueue, yQueue;
    TQue<TPosition::VECOUT, 1> zQueue;
    pipe.InitBuffer(xQueue, 2, tiling.tileLength * sizeof(half));
    pipe.InitBuffer(yQueue, 2, tiling.tileLength * sizeof(half));
    pipe.InitBuffer(zQueue, 2, tiling.tileLength * sizeof(half));

    for (uint32_t offset = 0; offset < tiling.blockLength; offset += tiling.tileLength) {
        LocalTensor<half> xTile = xQueue.AllocTensor<half>();
        DataCopy(xTile, xGm[offset], tiling.tileLength);
        xQueue.EnQue(xTile);
        LocalTensor<half> yTile = yQueue.AllocTensor<half>();
        DataCopy(yTile, yGm[offset], tiling.tileLength);
        yQueue.EnQue(yTile);

        xTile = xQueue.DeQue<half>();
        yTile = yQueue.DeQue<half>();
        LocalTensor<half> zTile = zQueue.AllocTensor<half>();
        Add(zTile, xTile, yTile, tiling.tileLength);
        zQueue.EnQue(zTile);
        xQueue.FreeTensor(xTile);
        yQueue.FreeTensor(yTile);

        zTile = zQueue.DeQue<half>();
        DataCopy(zGm[offset], zTile, tiling.tileLength);
        zQueue.FreeTensor(zTile);
    }
}
