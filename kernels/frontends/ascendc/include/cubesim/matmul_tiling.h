// TCubeTiling, in the order of TCubeTiling_struct.md, and then the fields of batched layouts.
#pragma once

namespace AscendC::tiling {

struct TCubeTiling {
    int32_t usedCoreNum = 0;
    int32_t M = 0, N = 0, Ka = 0, Kb = 0;
    int32_t singleCoreM = 0, singleCoreN = 0, singleCoreK = 0;
    int32_t baseM = 0, baseN = 0, baseK = 0;
    int32_t depthA1 = 0, depthB1 = 0;
    int32_t stepM = 0, stepN = 0, stepKa = 0, stepKb = 0;
    int32_t isBias = 0, transLength = 0, iterateOrder = 0;
    int32_t dbL0A = 0, dbL0B = 0, dbL0C = 0;
    int32_t shareMode = 0, shareL1Size = 0, shareL0CSize = 0, shareUbSize = 0;
    int32_t batchM = 0, batchN = 0, singleBatchM = 0, singleBatchN = 0;
    int32_t mxTypePara = 0;
    int32_t ALayoutInfoB = 0, ALayoutInfoS = 0, ALayoutInfoN = 0, ALayoutInfoG = 0;
    int32_t ALayoutInfoD = 0;
    int32_t BLayoutInfoB = 0, BLayoutInfoS = 0, BLayoutInfoN = 0, BLayoutInfoG = 0;
    int32_t BLayoutInfoD = 0;
    int32_t CLayoutInfoB = 0, CLayoutInfoS1 = 0, CLayoutInfoN = 0, CLayoutInfoG = 0;
    int32_t CLayoutInfoS2 = 0;
    int32_t BatchNum = 0;
    int32_t depthAL1CacheUB = 0, depthBL1CacheUB = 0;
};

}  // namespace AscendC::tiling

using AscendC::tiling::TCubeTiling;

namespace AscendC {
using tiling::TCubeTiling;
}
