// One case of test_high_level.py for each value of `selector`. Each writes `z` from `a` and `b`.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t LENGTH = 4096, COUNT = 1003, ROWS = 19, PITCH = 144, WIDTH = 139;
constexpr uint32_t STATISTICS = 3072;  // the index in `z` of the first output with a value per row
enum Case {
    SIGMOID,
    GELU,
    FASTER_GELU_V2,
    TANH,
    ERF,
    ERFC,
    SIN,
    COS,
    TAN,
    ASIN,
    ACOS,
    ATAN,
    SINH,
    COSH,
    ASINH,
    ACOSH,
    ATANH,
    LOG2,
    ROUND,
    FRAC,
    SIGN,
    SWIGLU,
    REGLU,
    FMOD,
    POWER,
    INTEGER_POWER,
    HALF_SILU,
    SOFTMAX,
    HALF_SOFTMAX,
    FLASH_SOFTMAX,
    SOFTMAX_GRAD,
    LAYER_NORM,
    HALF_LAYER_NORM,
    RMS_NORM,
    MEAN,
    ROW_MAX,
    COLUMN_SUM,
    ROW_CUMSUM,
    BROADCAST,
    BYTE_BROADCAST,
    BYTE_TRANSPOSE,
    TOP_K,
    SMALL_TOP_K,
    QUANTIZE,
    GROUP_NORM,
    BATCH_NORM,
    BILINEAR,
    NZ_SOFTMAX
};

constexpr SoftmaxConfig PACKED{true, 0, 0, SoftmaxMode::SOFTMAX_OUTPUT_WITHOUT_BRC};
constexpr CumSumConfig LAST_AXIS{true, false, false, CumSumAlgorithm::CUMSUM_ALGORITHM_SKLANSKY};

template <typename T, typename U>
__aicore__ inline void convert(const LocalTensor<T>& dst, const LocalTensor<U>& src, uint32_t count,
                               RoundMode mode = RoundMode::CAST_NONE) {
    PipeBarrier<PIPE_V>();
    Cast(dst, src, mode, count);
    PipeBarrier<PIPE_V>();
}

__aicore__ inline void run_case(int selector, LocalTensor<float> z, LocalTensor<float> a,
                                LocalTensor<float> b, LocalTensor<float> work,
                                LocalTensor<uint8_t> buffer) {
    const auto halves = work.ReinterpretCast<half>(), half_results = halves[LENGTH];
    const auto integers = work.ReinterpretCast<int32_t>();
    const auto bytes = b.ReinterpretCast<int8_t>(), byte_results = bytes[LENGTH];
    const auto first = z[STATISTICS], second = z[STATISTICS + 256], third = z[STATISTICS + 512];
    const SoftMaxShapeInfo shape{ROWS, PITCH, ROWS, WIDTH};
    const uint32_t extents[] = {ROWS, PITCH}, column[] = {70, 1}, matrix[] = {70, 13};
    const auto make_bytes = [&] {
        convert(halves, a, LENGTH);
        convert(bytes, halves, LENGTH);
    };
    const auto store_bytes = [&](uint32_t count) {
        convert(halves, byte_results, count);
        convert(z, halves, count);
    };
    switch (selector) {
        case SIGMOID: return Sigmoid(z, a, buffer, COUNT);
        case GELU: return Gelu(z, a, buffer, COUNT);
        case FASTER_GELU_V2: return FasterGeluV2(z, a, buffer, COUNT);
        case TANH: return Tanh(z, a, buffer, COUNT);
        case ERF: return Erf(z, a, buffer, COUNT);
        case ERFC: return Erfc(z, a, buffer, COUNT);
        case SIN: return Sin(z, a, buffer, COUNT);
        case COS: return Cos(z, a, buffer, COUNT);
        case TAN: return Tan(z, a, buffer, COUNT);
        case ASIN: return Asin(z, a, buffer, COUNT);
        case ACOS: return Acos(z, a, buffer, COUNT);
        case ATAN: return Atan(z, a, buffer, COUNT);
        case SINH: return Sinh(z, a, buffer, COUNT);
        case COSH: return Cosh(z, a, buffer, COUNT);
        case ASINH: return Asinh(z, a, buffer, COUNT);
        case ACOSH: return Acosh(z, a, buffer, COUNT);
        case ATANH: return Atanh(z, a, buffer, COUNT);
        case LOG2: return Log2(z, a, buffer, COUNT);
        case ROUND: return Round(z, a, buffer, COUNT);
        case FRAC: return Frac(z, a, buffer, COUNT);
        case SIGN: return Sign(z, a, buffer, COUNT);
        case SWIGLU: return SwiGLU(z, a, b, 1.5f, buffer, COUNT);
        case REGLU: return ReGlu(z, a, b, buffer, COUNT);
        case FMOD: return Fmod(z, a, b, buffer, COUNT);
        case POWER: return Power(z, a, b, buffer, COUNT);
        case INTEGER_POWER:
            convert(integers, a, COUNT, RoundMode::CAST_TRUNC);
            convert(integers[1024], b, COUNT, RoundMode::CAST_TRUNC);
            Power(integers[2048], integers, integers[1024], buffer, COUNT);
            return convert(z, integers[2048], COUNT);
        case HALF_SILU:
            convert(halves, a, COUNT);
            Silu(halves, halves, COUNT);
            return convert(z, halves, COUNT);
        case SOFTMAX: return SoftMax(z, first, second, a, buffer, {}, shape);
        case HALF_SOFTMAX:
            convert(halves, a, LENGTH);
            SoftMax(halves, half_results, half_results[512], halves, buffer, {}, shape);
            convert(z, halves, ROWS * PITCH);
            return convert(first, half_results, ROWS * 16);
        case FLASH_SOFTMAX:
            SoftmaxFlashV2<float, false, false, false, false, PACKED>(
                work, first, second, b, third, first, second, buffer, {}, shape);
            return SoftmaxFlashV2<float, true, false, false, false, PACKED>(
                z, first, second, a, third, first, second, buffer, {}, shape);
        case SOFTMAX_GRAD: return SoftmaxGrad(z, a, b, buffer, {}, false, shape);
        case LAYER_NORM:
            return LayerNorm(z, first, second, a, b, b[PITCH], 0.5f, buffer, {ROWS, WIDTH, PITCH},
                             {});
        case HALF_LAYER_NORM:
            convert(halves, a, LENGTH);
            convert(half_results, b, 2 * PITCH);
            LayerNorm(halves, half_results[512], half_results[768], halves, half_results,
                      half_results[PITCH], buffer, half(0.5), {1, ROWS, PITCH, WIDTH});
            convert(z, halves, ROWS * PITCH);
            return convert(first, half_results[768], ROWS);
        case RMS_NORM: return RmsNorm(z, a, b, buffer, 0.5f, {1, ROWS, PITCH, WIDTH});
        case MEAN: return Mean(z, a, buffer, {ROWS, PITCH, WIDTH});
        case ROW_MAX: return ReduceMax<float, Pattern::Reduce::AR>(z, a, buffer, extents, true);
        case COLUMN_SUM: return ReduceSum<float, Pattern::Reduce::RA>(z, a, buffer, extents, true);
        case ROW_CUMSUM: return CumSum<float, LAST_AXIS>(z, first, a, buffer, {ROWS, 24});
        case BROADCAST: return Broadcast<float, 2, 1>(z, a, matrix, column, buffer);
        case BYTE_BROADCAST:
            make_bytes();
            Broadcast<int8_t, 2, 1>(byte_results, bytes, matrix, column, buffer);
            return store_bytes(70 * 13);
        case BYTE_TRANSPOSE:
            make_bytes();
            Transpose(byte_results, bytes, buffer,
                      {2, 3, 4, 8, TransposeType::TRANSPOSE_NHWC2NCHW});
            return store_bytes(192);
        case TOP_K:
            TopK(z, integers, a, {}, {}, buffer, 8, {}, {ROWS, 160, WIDTH}, false);
            return convert(first, integers, ROWS * 8);
        case SMALL_TOP_K:
            TopK<float, false, false, false, TopKMode::TOPK_NSMALL>(z, integers, a, {}, {}, buffer,
                                                                    3, {}, {ROWS, 32, 29});
            return convert(first, integers, ROWS * 3);
        case QUANTIZE: {
            LocalTensor<int8_t> quantized = bytes[2 * LENGTH];
            quantized.SetSize(1024);
            AscendQuant(quantized, a, buffer, b, 2.0f, 32, 1024);
            convert(halves, b, 32);
            AscendAntiQuant<int8_t, half, true>(half_results, quantized, halves, halves[16], buffer,
                                                128, {8, 2, 8, 2});
            return convert(z, half_results, 1024);
        }
        case GROUP_NORM: return GroupNorm(z, first, second, a, b, b[8], 0.5f, {2, 6, 40, 2, 3, 40});
        case BATCH_NORM:
            return BatchNorm(z, first, second, a, b, b[24], buffer, 0.5f, {ROWS, PITCH});
        case BILINEAR:
            convert(halves, a, LENGTH);
            Arange(bytes.ReinterpretCast<int32_t>(), 47 * 32, -32, 48);
            BilinearInterpolation(half_results, halves, bytes.ReinterpretCast<uint32_t>(),
                                  halves[1024], 128, 2, true, 1, 128, 3, buffer);
            return convert(z, half_results, 3 * 128);
        case NZ_SOFTMAX: return SoftMax<float, false, false, true>(z, first, second, a, {}, shape);
    }
}

__global__ __vector__ void run_high_level(GM_ADDR input, GM_ADDR output, int selector,
                                          uint32_t buffer_bytes) {
    GlobalTensor<float> x, y;
    x.SetGlobalBuffer((__gm__ float*)input);
    y.SetGlobalBuffer((__gm__ float*)output);
    LocalMemAllocator<Hardware::UB> allocator;
    const auto a = allocator.Alloc<float>(LENGTH);
    const auto b = allocator.Alloc<float>(LENGTH);
    const auto z = allocator.Alloc<float>(LENGTH);
    const auto work = allocator.Alloc<float>(LENGTH);
    const auto buffer = allocator.Alloc<uint8_t>(buffer_bytes);
    DataCopy(a, x, LENGTH);
    DataCopy(b, x[LENGTH], LENGTH);
    Duplicate(z, -1.0f, LENGTH);
    PipeBarrier<PIPE_ALL>();
    run_case(selector, z, a, b, work, buffer);
    PipeBarrier<PIPE_ALL>();
    DataCopy(y, z, LENGTH);
}
