// The gradient of maximum(x0, x1): dy goes to dx0 where x0 > x1, and to dx1 where x0 <= x1.
#include "kernel_operator.h"

using namespace AscendC;

template <typename T, uint32_t TILE_LENGTH>
class MaximumGrad {
public:
    __aicore__ inline MaximumGrad(TPipe& pipe) {
        pipe.InitBuffer(inputQueue, 2, 3 * TILE_LENGTH * sizeof(T));
        pipe.InitBuffer(outputQueue, 2, 2 * TILE_LENGTH * sizeof(T));
        pipe.InitBuffer(maskBuffer, TILE_LENGTH / 8);
    }

    __aicore__ inline void CopyIn(const GlobalTensor<T> (&inputs)[3], uint64_t offset) {
        LocalTensor<T> tiles = inputQueue.AllocTensor<T>();
        for (int index = 0; index < 3; ++index) {
            DataCopy(tiles[index * TILE_LENGTH], inputs[index][offset], TILE_LENGTH);
        }
        inputQueue.EnQue(tiles);
    }

    __aicore__ inline void Compute() {
        LocalTensor<T> tiles = inputQueue.DeQue<T>();
        LocalTensor<T> gradients = outputQueue.AllocTensor<T>();
        LocalTensor<T> x0 = tiles, x1 = tiles[TILE_LENGTH], dy = tiles[2 * TILE_LENGTH];
        LocalTensor<T> dx0 = gradients, dx1 = gradients[TILE_LENGTH];
        LocalTensor<uint8_t> mask = maskBuffer.Get<uint8_t>();
        // The compiler's auto-sync puts a barrier between dependent vector calls.
        Compare(mask, x0, x1, CMPMODE::GT, TILE_LENGTH);
        Select(dx0, mask, dy, T(0), SELMODE::VSEL_TENSOR_SCALAR_MODE, TILE_LENGTH);
        Compare(mask, x0, x1, CMPMODE::LE, TILE_LENGTH);
        Select(dx1, mask, dy, T(0), SELMODE::VSEL_TENSOR_SCALAR_MODE, TILE_LENGTH);
        outputQueue.EnQue(gradients);
        inputQueue.FreeTensor(tiles);
    }

    __aicore__ inline void CopyOut(const GlobalTensor<T> (&outputs)[2], uint64_t offset) {
        LocalTensor<T> gradients = outputQueue.DeQue<T>();
        for (int index = 0; index < 2; ++index) {
            DataCopy(outputs[index][offset], gradients[index * TILE_LENGTH], TILE_LENGTH);
        }
        outputQueue.FreeTensor(gradients);
    }

private:
    TQue<TPosition::VECIN, 1> inputQueue;
    TQue<TPosition::VECOUT, 1> outputQueue;
    TBuf<TPosition::VECCALC> maskBuffer;
};

// `length` is a multiple of TILE_LENGTH. Tiles are assigned round-robin.
template <typename T, uint32_t TILE_LENGTH>
__global__ __vector__ void maximum_grad(__gm__ T* x0, __gm__ T* x1, __gm__ T* dy, __gm__ T* dx0,
                                        __gm__ T* dx1, uint64_t length) {
    GlobalTensor<T> inputs[3], outputs[2];
    inputs[0].SetGlobalBuffer(x0);
    inputs[1].SetGlobalBuffer(x1);
    inputs[2].SetGlobalBuffer(dy);
    outputs[0].SetGlobalBuffer(dx0);
    outputs[1].SetGlobalBuffer(dx1);
    TPipe pipe;
    MaximumGrad<T, TILE_LENGTH> op(pipe);
    for (uint64_t tile = GetBlockIdx(); tile < length / TILE_LENGTH; tile += GetBlockNum()) {
        op.CopyIn(inputs, tile * TILE_LENGTH);
        op.Compute();
        op.CopyOut(outputs, tile * TILE_LENGTH);
    }
}
