// c = GELU(a @ b + bias). The vector cores call the Matmul object, their cube core runs it, and
// they apply GELU to each tile while it computes the next.
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

using namespace AscendC;

using InputType = MatmulType<TPosition::GM, CubeFormat::ND, half>;
using SumType = MatmulType<TPosition::VECIN, CubeFormat::ND, float>;
using BiasType = MatmulType<TPosition::GM, CubeFormat::ND, float>;

// Each vector core computes singleCoreM whole rows of c. The base block must divide them.
extern "C" __global__ __mix__(1, 2) void fused_matmul(GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR c,
                                                      GM_ADDR workspace, TCubeTiling tiling) {
    TPipe pipe;
    Matmul<InputType, InputType, SumType, BiasType, CFG_MDL> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &tiling);  // the cube core stays here

    const int64_t firstRow = GetBlockIdx() * tiling.singleCoreM;
    GlobalTensor<half> aGm, bGm;
    GlobalTensor<float> biasGm, cGm, sumsGm;
    aGm.SetGlobalBuffer((__gm__ half*)a + firstRow * tiling.Ka);
    bGm.SetGlobalBuffer((__gm__ half*)b);
    biasGm.SetGlobalBuffer((__gm__ float*)bias);
    cGm.SetGlobalBuffer((__gm__ float*)c + firstRow * tiling.N);
    sumsGm.SetGlobalBuffer((__gm__ float*)GetUserWorkspace(workspace) + firstRow * tiling.N);

    const uint32_t tileLength = tiling.baseM * tiling.baseN;
    TQue<TPosition::VECIN, 1> sumQueue;
    TQue<TPosition::VECOUT, 1> resultQueue;
    pipe.InitBuffer(sumQueue, 1, tileLength * sizeof(float));
    pipe.InitBuffer(resultQueue, 1, tileLength * sizeof(float));
    const uint16_t rowBlocks = tiling.baseN * sizeof(float) / ONE_BLK_SIZE;
    const uint16_t gapBlocks = (tiling.N - tiling.baseN) * sizeof(float) / ONE_BLK_SIZE;

    mm.SetWorkspace(sumsGm);
    mm.SetTensorA(aGm);
    mm.SetTensorB(bGm);
    mm.SetBias(biasGm);
    mm.Iterate<false>();  // starts every tile, along N first since iterateOrder is 1
    for (int row = 0; row < tiling.singleCoreM; row += tiling.baseM) {
        for (int column = 0; column < tiling.N; column += tiling.baseN) {
            LocalTensor<float> sums = sumQueue.AllocTensor<float>();
            mm.GetTensorC<false>(sums, 0, true);
            sumQueue.EnQue(sums);
            sums = sumQueue.DeQue<float>();
            LocalTensor<float> results = resultQueue.AllocTensor<float>();
            Gelu(results, sums, tileLength);
            sumQueue.FreeTensor(sums);
            resultQueue.EnQue(results);
            results = resultQueue.DeQue<float>();
            DataCopy(cGm[row * tiling.N + column], results,
                     DataCopyParams(tiling.baseM, rowBlocks, 0, gapBlocks));
            resultQueue.FreeTensor(results);
        }
    }
    mm.End();
}
