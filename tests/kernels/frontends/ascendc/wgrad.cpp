// The caller's loop for Conv3DBackpropFilter, or one of several mistakes.
#include "kernel_operator.h"
#include "lib/conv_backprop/conv3d_bp_filter_api.h"

using namespace AscendC;
using ConvCommonApi::ConvFormat;

template <ConvFormat format, typename T>
using GmType = ConvBackpropApi::ConvType<ConvCommonApi::TPosition::GM, format, T>;

enum Mistake { NONE, PARTIAL_ROW, NO_WRITE, NO_INIT };

extern "C" __global__ __aicore__ void wgrad(GM_ADDR input, GM_ADDR gradOutput, GM_ADDR gradWeight,
                                            int mistake, GM_ADDR tilingGm) {
    GET_TILING_DATA(tilingData, tilingGm);
    const auto& t = tilingData.dwTiling;
    GlobalTensor<half> inputGm, gradOutputGm;
    GlobalTensor<float> gradWeightGm;
    inputGm.SetGlobalBuffer((__gm__ half*)input);
    gradOutputGm.SetGlobalBuffer((__gm__ half*)gradOutput);
    gradWeightGm.SetGlobalBuffer((__gm__ float*)gradWeight);
    ConvBackpropApi::Conv3DBackpropFilter<
        GmType<ConvFormat::NDC1HWC0, half>, GmType<ConvFormat::ND, int32_t>,
        GmType<ConvFormat::NDC1HWC0, half>, GmType<ConvFormat::FRACTAL_Z_3D, float>> conv;
    if (mistake != NO_INIT) conv.Init(&t);
    const int taps = t.hk * t.wk, cin = t.cin1G * 16, cout = t.cout1G * 16;
    const int taskRows = t.singleCoreHo, taskM = t.singleCoreCout, taskCin = t.singleCoreCin;
    for (int row = 0; row < t.ho; row += taskRows)
    for (int plane = 0; plane < t.batch * t.dout; ++plane)
    for (int tap = 0; tap < t.dk; ++tap)
    for (int m = 0; m < cout; m += taskM)
    for (int channel = 0; channel < cin; channel += taskCin) {
        const int depth = plane % t.dout * t.strideD - t.padFront + tap * t.dilationD;
        if (depth < 0 || depth >= t.di) continue;
        const int inputRow = Std::max(int(row * t.strideH - t.padUp), 0);
        const int inputPlane = plane / t.dout * t.di + depth;
        conv.SetGradOutput(gradOutputGm[((plane * cout + m) * t.ho + row * 16) * t.wo]);
        conv.SetInput(inputGm[((inputPlane * cin + channel) * t.hi + inputRow * 16) * t.wi]);
        conv.SetSingleShape(Std::min(taskM, cout - m), Std::min(taskCin, cin - channel) * taps,
                            Std::min(taskRows, int(t.ho) - row) * t.wo - (mistake == PARTIAL_ROW));
        conv.SetStartPosition(row);
        while (conv.Iterate()) {
            if (mistake == NO_WRITE) continue;
            conv.GetTensorC(gradWeightGm[(tap * cin + channel) * taps * cout + m * 16]);
        }
        conv.ctx.isFirstIter_ = true;
    }
    conv.End();
}
