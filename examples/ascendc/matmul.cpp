// C = A * transpose(B) with the basic cube API. M, N and K are multiples of the base tile.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint16_t BASE_M = 128, BASE_N = 256, BASE_K = 64;

class MatmulKernel {
public:
    __aicore__ inline MatmulKernel(uint16_t k) : k_(k) {
        pipe_.InitBuffer(a1_, 2, BASE_M * BASE_K * sizeof(half));
        pipe_.InitBuffer(b1_, 2, BASE_N * BASE_K * sizeof(half));
        pipe_.InitBuffer(a2_, 2, BASE_M * BASE_K * sizeof(half));
        pipe_.InitBuffer(b2_, 2, BASE_N * BASE_K * sizeof(half));
        pipe_.InitBuffer(co1_, 1, BASE_M * BASE_N * sizeof(float));
    }

    __aicore__ inline void ComputeTile(GlobalTensor<float> c, GlobalTensor<half> a,
                                       GlobalTensor<half> b, uint32_t n) {
        LocalTensor<float> accumulator = co1_.AllocTensor<float>();
        for (uint32_t k = 0; k < k_; k += BASE_K) {
            CopyIn(a1_, a[k], BASE_M);
            CopyIn(b1_, b[k], BASE_N);
            LoadOperands();
            LocalTensor<half> aTile = a2_.DeQue<half>(), bTile = b2_.DeQue<half>();
            Mmad(accumulator, aTile, bTile, MmadParams{BASE_M, BASE_N, BASE_K, 0, false, k == 0});
            a2_.FreeTensor(aTile);
            b2_.FreeTensor(bTile);
        }
        co1_.EnQue(accumulator);
        accumulator = co1_.DeQue<float>();
        Fixpipe(c, accumulator, FixpipeParamsV220(BASE_N, BASE_M, BASE_M, n, false));
        co1_.FreeTensor(accumulator);
    }

private:
    template <typename Queue>
    __aicore__ inline void CopyIn(Queue& queue, GlobalTensor<half> source, uint16_t rows) {
        LocalTensor<half> tile = queue.template AllocTensor<half>();
        DataCopy(tile, source, Nd2NzParams{1, rows, BASE_K, 0, k_, rows, 1, 0});
        queue.EnQue(tile);
    }

    __aicore__ inline void LoadOperands() {
        LocalTensor<half> source = a1_.DeQue<half>(), tile = a2_.AllocTensor<half>();
        LoadData3DParamsV2<half> rowMajor;
        rowMajor.l1H = 1;
        rowMajor.l1W = rowMajor.mExtension = BASE_M;
        rowMajor.channelSize = rowMajor.kExtension = BASE_K;
        LoadData(tile, source, rowMajor);
        a2_.EnQue(tile);
        a1_.FreeTensor(source);

        source = b1_.DeQue<half>(), tile = b2_.AllocTensor<half>();
        LoadData(tile, source, LoadData2DParams{0, BASE_N * BASE_K / 256, 1, 0, 0, false, 0});
        b2_.EnQue(tile);
        b1_.FreeTensor(source);
    }

    TPipe pipe_;
    TQue<TPosition::A1, 1> a1_;
    TQue<TPosition::B1, 1> b1_;
    TQue<TPosition::A2, 1> a2_;
    TQue<TPosition::B2, 1> b2_;
    TQue<TPosition::CO1, 1> co1_;
    uint16_t k_;
};

__global__ __cube__ void multiply_tiles(__gm__ half* a, __gm__ half* b, __gm__ float* c, uint32_t m,
                                        uint32_t n, uint16_t k) {
    GlobalTensor<half> aGm, bGm;
    GlobalTensor<float> cGm;
    aGm.SetGlobalBuffer(a);
    bGm.SetGlobalBuffer(b);
    cGm.SetGlobalBuffer(c);
    MatmulKernel kernel(k);
    for (uint64_t tile = GetBlockIdx(); tile < m / BASE_M * (n / BASE_N); tile += GetBlockNum()) {
        const uint64_t row = tile / (n / BASE_N) * BASE_M, column = tile % (n / BASE_N) * BASE_N;
        kernel.ComputeTile(cGm[row * n + column], aGm[row * k], bGm[column * k], n);
    }
}
