// Uses of the Matmul object, selected by `mode`. With ASCENDC_CUBE_ONLY the cube core calls it.
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

using namespace AscendC;

enum Mode { NORM, MDL, NZ, FLOAT, INT8, QUANTIZED, TILES, PARTIAL_SUMS, BATCH, IN_L1, NO_ITERATE,
            TRIANGLES, SPARSE, TO_UB, FROM_UB, ASYNC, NO_WAIT, BARRIER, IN_TSCM };

struct Options {
    int32_t mode, transposesA, transposesB;
    TCubeTiling tiling;
};

struct Tensors {
    GM_ADDR a;
    GM_ADDR b;
    GM_ADDR bias;
    GM_ADDR c;
};

template <typename T>
__aicore__ GlobalTensor<T> makeTensor(GM_ADDR address, int64_t offset = 0) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address + offset);
    return tensor;
}

template <typename T, CubeFormat format = CubeFormat::ND>
using GmType = MatmulType<TPosition::GM, format, T, true>;

template <typename T, typename C, typename Bias, const auto& config,
          CubeFormat format = CubeFormat::ND>
__aicore__ void multiply(TPipe& pipe, const Tensors& gm, const Options& options) {
    Matmul<GmType<T, format>, GmType<T, format>, GmType<C, format>, GmType<Bias>, config> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &options.tiling);
    mm.SetTensorA(makeTensor<T>(gm.a), options.transposesA);
    mm.SetTensorB(makeTensor<T>(gm.b), options.transposesB);
    if (options.mode == QUANTIZED) mm.SetQuantVector(makeTensor<uint64_t>(gm.bias));
    if (options.tiling.isBias) mm.SetBias(makeTensor<Bias>(gm.bias));
    mm.IterateAll(makeTensor<C>(gm.c));
    mm.End();
}

__aicore__ void runOnCube(TPipe& pipe, const Tensors& gm, const Options& options) {
    const TCubeTiling& t = options.tiling;
    Matmul<GmType<half>, GmType<half>, GmType<float>> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t);
    mm.SetTensorA(makeTensor<half>(gm.a));
    mm.SetTensorB(makeTensor<half>(gm.b));
    if (options.mode == TILES) {
        for (int tile = 0; mm.Iterate(); ++tile) {
            mm.GetTensorC(makeTensor<float>(gm.c, tile * t.baseM * t.baseN), 0, true);
        }
    } else if (options.mode == PARTIAL_SUMS) {
        for (int k = 0; k < t.Ka; k += t.singleCoreK) {
            mm.SetTensorA(makeTensor<half>(gm.a, k));
            mm.SetTensorB(makeTensor<half>(gm.b, k * t.N));
            mm.Iterate(k > 0);
        }
        mm.GetTensorC(makeTensor<float>(gm.c), 1);
    } else if (options.mode == BATCH) {
        mm.SetBatchNum(4, 2);
        mm.IterateBatch(makeTensor<float>(gm.c), false, 0, false);
    } else {
        mm.GetTensorC(makeTensor<float>(gm.c));
    }
    mm.End();
}

__aicore__ void runFromL1(TPipe& pipe, const Tensors& gm, const Options& options) {
    const TCubeTiling& t = options.tiling;
    using L1Type = MatmulType<TPosition::A1, CubeFormat::NZ, half, true>;
    Matmul<L1Type, L1Type, GmType<float>> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t);
    TQue<TPosition::A1, 1> queue;
    pipe.InitBuffer(queue, 1, (t.M + t.N) * t.Ka * sizeof(half));
    LocalTensor<half> operands = queue.AllocTensor<half>();
    DataCopy(operands, makeTensor<half>(gm.a), t.M * t.Ka);
    DataCopy(operands[t.M * t.Ka], makeTensor<half>(gm.b), t.N * t.Ka);
    queue.EnQue(operands);
    operands = queue.DeQue<half>();
    mm.SetTensorA(operands, options.transposesA);
    mm.SetTensorB(operands[t.M * t.Ka], options.transposesB);
    mm.IterateAll(makeTensor<float>(gm.c));
    mm.End();
    queue.FreeTensor(operands);
}

// Two objects write the two triangles, whose diagonals add up.
__aicore__ void runTriangles(TPipe& pipe, const Tensors& gm, const TCubeTiling& tiling) {
    using In = GmType<half>;
    using Out = GmType<float>;
    using Callbacks = MatmulCallBackFunc<>;
    Matmul<In, In, Out, Out, CFG_NORM, Callbacks, Impl::Detail::TrianUpperMatmulPolicy> upper;
    Matmul<In, In, Out, Out, CFG_MDL, Callbacks, Impl::Detail::TrianLowerMatmulPolicy> lower;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), upper, &tiling, lower, &tiling);
    const auto run = [&](auto& mm) {
        mm.SetTensorA(makeTensor<half>(gm.a));
        mm.SetTensorB(makeTensor<half>(gm.b));
        mm.IterateAll(makeTensor<float>(gm.c), 1);
    };
    run(upper), run(lower), run(upper);
}

__aicore__ void runSparse(TPipe& pipe, const Tensors& gm, const TCubeTiling& tiling) {
    using Sparse = SparseMatmulType<TPosition::GM, TPosition::GM, CubeFormat::ND, int8_t, true>;
    Matmul<GmType<int8_t>, Sparse, GmType<int32_t>, GmType<int32_t>, CFG_MDL> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &tiling);
    mm.SetTensorA(makeTensor<int8_t>(gm.a));
    mm.SetTensorB(makeTensor<int8_t>(gm.b), true);
    mm.SetSparseIndex(makeTensor<uint8_t>(gm.bias));
    mm.IterateAll(makeTensor<int32_t>(gm.c));
}

// Each vector core converts its rows of A to NZ in its own TSCM.
__aicore__ void runFromTscm(TPipe& pipe, const Tensors& gm, const TCubeTiling& t) {
    Matmul<MatmulType<TPosition::TSCM, CubeFormat::NZ, half>, GmType<half>, GmType<float>> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t);
    const int rows = t.singleCoreM, firstRow = GetBlockIdx() * rows;
    TSCM<TPosition::GM, 1> queue;
    pipe.InitBuffer(queue, 1, rows * t.Ka * sizeof(half));
    LocalTensor<half> a = queue.AllocTensor<half>();
    const Nd2NzParams conversion(1, rows, t.Ka, 0, t.Ka, rows, 1, 0);
    DataCopy(a, makeTensor<half>(gm.a, firstRow * t.Ka), conversion);
    queue.EnQue(a);
    mm.SetOrgShape(rows, t.N, t.Ka);
    mm.SetTensorA(queue.DeQue<half>());
    mm.SetTensorB(makeTensor<half>(gm.b));
    mm.IterateAll(makeTensor<float>(gm.c, firstRow * t.N));
    queue.FreeTensor(a);
}

// Each vector core computes singleCoreM rows, and doubles them in UB.
__aicore__ void runOnVectors(TPipe& pipe, const Tensors& gm, const Options& options) {
    const TCubeTiling& t = options.tiling;
    Matmul<GmType<half>, GmType<half>, GmType<float>> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t);
    const auto a = makeTensor<half>(gm.a, GetBlockIdx() * t.singleCoreM * t.Ka);
    const auto c = makeTensor<float>(gm.c, GetBlockIdx() * t.singleCoreM * t.N);
    const uint32_t length = t.singleCoreM * t.N;
    TBuf<> aBuffer;
    TQue<TPosition::VECOUT, 1> queue;
    pipe.InitBuffer(aBuffer, t.singleCoreM * t.Ka * sizeof(half));
    pipe.InitBuffer(queue, 1, length * sizeof(float));
    LocalTensor<float> sums = queue.AllocTensor<float>();
    mm.SetTensorA(a);
    mm.SetTensorB(makeTensor<half>(gm.b));
    if (options.mode == TO_UB) {
        while (mm.Iterate()) mm.GetTensorC(sums);
    } else if (options.mode == FROM_UB) {
        DataCopy(aBuffer.Get<half>(), a, t.singleCoreM * t.Ka);
        mm.SetTensorA(aBuffer.Get<half>());
        mm.IterateAll(sums);
    } else if (options.mode == BARRIER) {  // which the cores reach after different numbers of calls
        for (int count = 0; count < 3 * GetSubBlockIdx(); ++count) mm.IterateAll(sums);
        SyncAll();
        mm.IterateAll(sums);
    } else {
        mm.IterateAll<false>(c, 0, false, true);
        if (options.mode == ASYNC) mm.WaitIterateAll();
        DataCopy(sums, c, length);
        PipeBarrier<PIPE_ALL>();
    }
    Add(sums, sums, sums, length);
    queue.EnQue(sums);
    DataCopy(c, queue.DeQue<float>(), length);
    queue.FreeTensor(sums);
    mm.End();
}

extern "C" __global__ __aicore__ void run_matmul(GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR c,
                                                 Options options) {
    TPipe pipe;
    const Tensors gm = {a, b, bias, c};
#ifdef ASCENDC_CUBE_ONLY
    switch (options.mode) {
        case NORM: return multiply<half, float, float, CFG_NORM>(pipe, gm, options);
        case MDL: return multiply<half, half, half, CFG_MDL>(pipe, gm, options);
        case NZ: return multiply<half, half, float, CFG_MDL, CubeFormat::NZ>(pipe, gm, options);
        case FLOAT: return multiply<float, float, float, CFG_MDL>(pipe, gm, options);
        case INT8: return multiply<int8_t, int32_t, int32_t, CFG_NORM>(pipe, gm, options);
        case QUANTIZED: return multiply<int8_t, half, int32_t, CFG_MDL>(pipe, gm, options);
        case IN_L1: return runFromL1(pipe, gm, options);
        case TRIANGLES: return runTriangles(pipe, gm, options.tiling);
        case SPARSE: return runSparse(pipe, gm, options.tiling);
        default: return runOnCube(pipe, gm, options);
    }
#else
    if (options.mode == IN_TSCM) return runFromTscm(pipe, gm, options.tiling);
    runOnVectors(pipe, gm, options);
#endif
}
