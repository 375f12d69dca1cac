// The input gradient of a 3D convolution, with the Conv3DBackpropInput object.
#include "kernel_operator.h"
#include "lib/conv_backprop/conv3d_bp_input_api.h"

using namespace AscendC;
using ConvCommonApi::ConvFormat;

template <ConvFormat format, typename T>
using GmType = ConvBackpropApi::ConvType<ConvCommonApi::TPosition::GM, format, T>;
using Dgrad = ConvBackpropApi::Conv3DBackpropInput<
    GmType<ConvFormat::FRACTAL_Z_3D, half>, GmType<ConvFormat::ND, int32_t>,
    GmType<ConvFormat::NDC1HWC0, half>, GmType<ConvFormat::NDC1HWC0, half>>;

// A task is a range of rows by a range of channels, in one plane of the gradient. If the tiling's
// initOutputFlag is 1, the caller must zero the gradient first.
extern "C" __global__ __cube__ void dgrad(GM_ADDR gradOutput, GM_ADDR weight, GM_ADDR gradInput,
                                          GM_ADDR tilingGm) {
    REGISTER_TILING_DEFAULT(Conv3DBackpropInputTilingData);
    GET_TILING_DATA(tilingData, tilingGm);
    const TConv3DBackpropInputTiling& t = tilingData.conv3DDxTiling;
    GlobalTensor<half> gradOutputGm, weightGm, gradInputGm;
    gradOutputGm.SetGlobalBuffer((__gm__ half*)gradOutput);
    weightGm.SetGlobalBuffer((__gm__ half*)weight);
    gradInputGm.SetGlobalBuffer((__gm__ half*)gradInput);

    TPipe pipe;
    Dgrad conv;
    conv.Init(&t);
    const int64_t pixels = t.hi * t.wi, channels = t.cin1 * t.c0, taps = t.hk * t.wk;
    const int64_t taskM = t.singleCoreM, taskN = t.singleCoreCin;
    const int64_t nBlocks = (channels + taskN - 1) / taskN;
    const int64_t taskCount = (pixels + taskM - 1) / taskM * t.batch * t.di * nBlocks;

    // Each core takes a contiguous range of tasks, and the first cores take one more.
    const int64_t core = GetBlockIdx(), share = taskCount / GetBlockNum();
    const int64_t remainder = taskCount % GetBlockNum();
    const int64_t firstTask = core * share + Std::min(core, remainder);
    for (int64_t task = firstTask; task < firstTask + share + (core < remainder); ++task) {
        const int64_t n = task % nBlocks * taskN, depth = task / nBlocks % t.di;
        const int64_t sample = task / nBlocks / t.di % t.batch;
        const int64_t m = task / nBlocks / t.di / t.batch * taskM;
        // This counts the rows of gradOutput with the stride's zeros inserted between them.
        const int64_t startRow = m / t.wi - int32_t(t.backpropPadUp);
        const int64_t gradOutputRow = (Std::max(startRow, int64_t(0)) + t.strideH - 1) / t.strideH;
        if (gradOutputRow >= t.ho) continue;

        conv.SetSingleShape(Std::min(taskM, pixels - m), t.dk * t.cout1 * taps * t.c0,
                            Std::min(taskN, channels - n));
        conv.SetStartPosition(depth, startRow);
        conv.SetGradOutput(
            gradOutputGm[(sample * t.dout * t.cout1 * t.ho + gradOutputRow) * t.wo * t.c0]);
        conv.SetWeight(weightGm[n * taps * t.cout1 * t.c0]);
        while (conv.Iterate()) {
            conv.GetTensorC(gradInputGm[(sample * t.di * channels + n) * pixels + m * t.c0]);
        }
        conv.ctx.isFirstIter_ = true;
    }
    conv.End();
}
