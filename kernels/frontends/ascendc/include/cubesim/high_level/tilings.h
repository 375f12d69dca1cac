// The tiling structs of the high-level vector API, with the manual's fields in the manual's order.
// Only the shapes are read. The other fields describe the vendor's use of temporary space.
#pragma once

namespace AscendC::tiling {

struct SoftMaxTiling {
    uint32_t srcM{}, srcK{}, srcSize{}, outMaxM{}, outMaxK{}, outMaxSize{}, splitM{}, splitK{},
        splitSize{}, reduceM{}, reduceK{}, reduceSize{}, rangeM{}, tailM{}, tailSplitSize{},
        tailReduceSize{};
};

struct LayerNormTiling {
    uint32_t bLength{}, sLength{}, hLength{}, originalHLength{}, inputXSize{}, meanVarSize{},
        numberOfTmpBuf{}, meanTmpTensorPos{}, meanTmpTensorSize{}, varianceTmpTensorPos{},
        varianceTmpTensorSize{}, tmpBufSize{}, oneTmpSize{}, firstTmpStartPos{},
        secondTmpStartPos{}, thirdTmpStartPos{}, loopRound{}, inputRoundSize{}, inputTailSize{},
        inputTailPos{}, meanVarRoundSize{}, meanVarTailSize{}, meanVarTailPos{}, bshCurLength{},
        bsCurLength{};
    float lastDimValueBack{};
};

struct LayerNormSeparateTiling {
    uint32_t aLength{}, rLength{}, halfAddRepeatTimes{}, rHeadLength{};
    float k2Rec{}, k2RRec{};
    uint32_t inputXSize{}, meanVarSize{}, numberOfTmpBuf{}, varianceTmpTensorPos{},
        varianceTmpTensorSize{}, tmpBufSize{}, oneTmpSize{}, firstTmpStartPos{},
        secondTmpStartPos{}, thirdTmpStartPos{}, loopRound{}, inputRoundSize{}, inputTailSize{},
        inputTailPos{}, meanVarRoundSize{}, meanVarTailSize{}, meanVarTailPos{}, arCurLength{},
        aCurLength{};
    float rValueBack{};
};

struct LayerNormGradTiling {
    uint32_t stackBufferSize{}, bLength{}, sLength{}, hLength{}, originalHLength{}, oneCalSize{},
        nohCalSize{}, loopNum{}, tailSize{}, nohTailSize{}, tmpTensorBSHPos{}, tmpTensorBSHSize{},
        pdVarTensorPos{}, pdVarTensorSize{}, pdMeanTensorPos{}, pdMeanTensorSize{}, x1TensorPos{},
        x1TensorSize{}, x2TensorPos{}, x2TensorSize{}, x3TensorPos{}, x3TensorSize{},
        tmpTensorPos{}, tmpTensorSize{}, tmpTensor1Pos{}, tmpTensor1Size{}, tmpTensor2Pos{},
        tmpTensor2Size{}, lastDimValueBack{}, lastDimValueBackMulTwo{};
};

struct LayerNormGradBetaTiling {
    uint32_t stackBufferSize{}, bLength{}, sLength{}, hLength{}, originalHLength{}, bshLength{},
        bsLength{}, oneCalSize{}, numberOfTmpBuf{}, loopRound{}, inputTailSize{}, inputTailPos{},
        bsTailSize{}, bshCurLength{}, bsCurLength{}, gammaTempTensorPos{}, betaTempTensorPos{},
        inputDyTmpTensorPos{}, resForGammaTmpTensorPos{}, reserved{};
};

struct RmsNormTiling {
    uint32_t bLength{}, sLength{}, hLength{}, originalHLength{};
    float reciprocalOfHLength{};
    uint32_t mainBshLength{}, mainBsLength{}, mainBsLengthAlign{}, loopRound{}, inputTailPos{},
        tailBshLength{}, tailBsLength{};
};

struct DeepNormTiling {
    uint32_t bLength{}, sLength{}, hLength{}, originalHLength{}, inputXSize{}, meanVarSize{},
        numberOfTmpBuf{}, meanTmpTensorPos{}, meanTmpTensorSize{}, varianceTmpTensorPos{},
        varianceTmpTensorSize{}, tmpBufSize{}, oneTmpSize{}, firstTmpStartPos{},
        secondTmpStartPos{}, thirdTmpStartPos{}, loopRound{}, inputRoundSize{}, inputTailSize{},
        inputTailPos{}, meanVarRoundSize{}, meanVarTailSize{}, meanVarTailPos{}, bshCurLength{},
        bsCurLength{};
    float lastDimValueBack{};
};

struct BatchNormTiling {
    uint32_t originalBLength{}, meanVarSize{}, meanTmpTensorPos{}, varianceTmpTensorPos{},
        tmpBufSize{}, oneTmpSize{}, firstTmpStartPos{}, secondTmpStartPos{}, thirdTmpStartPos{},
        loopRound{}, inputTailSize{}, inputTailPos{}, meanVarTailSize{}, meanVarTailPos{},
        bshCurLength{}, shCurLength{};
    float firstDimValueBack{};
    uint32_t castHalfRepStride{}, shCurLengthBlockNum{}, castHalfOutRepStride{};
};

struct GroupNormTiling {
    uint32_t n{}, c{}, hw{}, g{}, d{}, hwAlignSize{}, dhwAlignSize{}, inputXSize{}, meanVarSize{},
        numberOfTmpBuf{}, meanTmpTensorPos{}, meanTmpTensorSize{}, varianceTmpTensorPos{},
        varianceTmpTensorSize{}, tmpBufSize{}, oneTmpSize{}, firstTmpStartPos{},
        secondTmpStartPos{}, thirdTmpStartPos{}, loopRound{}, inputRoundSize{}, inputTailSize{},
        inputTailPos{}, meanVarRoundSize{}, meanVarTailSize{}, meanVarTailPos{}, bshCurLength{},
        bsCurLength{};
    float factor{};
    bool smallShape{};
};

struct TopkTiling {
    int32_t tmpLocalSize{}, allDataSize{}, innerDataSize{};
    uint32_t sortRepeat{};
    int32_t mrgSortRepeat{}, kAlignFourBytes{}, kAlignTwoBytes{}, maskOffset{},
        maskVreducev2FourBytes{}, maskVreducev2TwoBytes{}, mrgSortSrc1offset{}, mrgSortSrc2offset{},
        mrgSortSrc3offset{}, mrgSortTwoQueueSrc1Offset{}, mrgFourQueueTailPara1{},
        mrgFourQueueTailPara2{}, srcIndexOffset{};
    uint32_t copyUbToUbBlockCount{};
    int32_t topkMrgSrc1MaskSizeOffset{}, topkNSmallSrcIndexOffset{};
    uint32_t vreduceValMask0{}, vreduceValMask1{}, vreduceIdxMask0{}, vreduceIdxMask1{};
    uint16_t vreducehalfValMask0{}, vreducehalfValMask1{}, vreducehalfValMask2{},
        vreducehalfValMask3{}, vreducehalfValMask4{}, vreducehalfValMask5{}, vreducehalfValMask6{},
        vreducehalfValMask7{};
};

using LogSoftMaxTiling = SoftMaxTiling;

// The manual does not list the fields of these two, so they have only the shape.
struct PadTiling {
    uint32_t srcHeight{}, srcWidth{}, srcOriWidth{};
};

struct UnPadTiling {
    uint32_t srcHeight{}, srcWidth{};
};

// Nor those of this one, whose Transpose is refused.
struct ConfusionTransposeTiling {};

}  // namespace AscendC::tiling

#define CUBESIM_EXPORT_TILING(name) \
    using AscendC::tiling::name;    \
    namespace AscendC {             \
    using tiling::name;             \
    }

CUBESIM_EXPORT_TILING(SoftMaxTiling)
CUBESIM_EXPORT_TILING(LayerNormTiling)
CUBESIM_EXPORT_TILING(LayerNormSeparateTiling)
CUBESIM_EXPORT_TILING(LayerNormGradTiling)
CUBESIM_EXPORT_TILING(LayerNormGradBetaTiling)
CUBESIM_EXPORT_TILING(RmsNormTiling)
CUBESIM_EXPORT_TILING(DeepNormTiling)
CUBESIM_EXPORT_TILING(BatchNormTiling)
CUBESIM_EXPORT_TILING(GroupNormTiling)
CUBESIM_EXPORT_TILING(TopkTiling)
CUBESIM_EXPORT_TILING(LogSoftMaxTiling)
CUBESIM_EXPORT_TILING(PadTiling)
CUBESIM_EXPORT_TILING(UnPadTiling)
CUBESIM_EXPORT_TILING(ConfusionTransposeTiling)
