// The softmax family (manual: adv_api/activation_functions/SoftMax_interface).
#pragma once

namespace AscendC {

struct SoftMaxShapeInfo {
    uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0;
};

struct SoftMaxParams {
    uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0, loopCnt = 1, splitMeanCnt = 8;
    float alpha = 0.9375f;
};

enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };

struct SoftmaxConfig {
    bool isCheckTiling = true;
    uint32_t oriSrcM = 0, oriSrcK = 0;
    SoftmaxMode mode = SoftmaxMode::SOFTMAX_NORMAL;
};

inline constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG;

}  // namespace AscendC

namespace cubesim::high_level {

// The shape argument has priority over the ShapeInfo of `src`, and that over the tiling.
inline RowShape get_softmax_shape(const AscendC::SoftMaxShapeInfo& info, const UntypedTensor& src,
                                  const SoftMaxTiling& tiling, bool is_nz) {
    if (is_nz) fail("softmax with isDataFormatNZ is not supported; use the ND format");
    if (info.srcK) return validate_shape({info.srcM, info.srcK, info.oriSrcK});
    const AscendC::ShapeInfo shape = src.GetShapeInfo();
    if (shape.shapeDim && shape.shape[shape.shapeDim - 1]) {
        const int64_t columns = shape.shape[shape.shapeDim - 1];
        return validate_shape(
            {GetShapeSize(shape) / columns, columns,
             shape.originalShapeDim ? shape.originalShape[shape.originalShapeDim - 1] : columns});
    }
    if (is_vector_core && !tiling.srcK) fail("softmax needs a shape; pass a SoftMaxShapeInfo");
    return {tiling.srcM, tiling.srcK, tiling.srcK};
}

// `sum` and `max` may be absent. LogSoftMax takes the logarithm to base 10, as the manual says.
inline void expand_softmax(Tensor dst, Tensor sum, Tensor max, Tensor src, Tensor buffer,
                           RowShape shape, bool is_logarithm = false) {
    expand(buffer, shape.rows, [&](Tile tile) {
        lend_output(shape.view(dst, tile));
        Value x = load(shape.view(src, tile));
        Value row_max = reduce_rows(ReduceType::MAX, x, shape.valid_columns);
        if (max.is_present()) store_row_scalars(max, RowScalars::BLOCKS, tile, row_max);
        x = exp(consume(x) - consume(row_max));
        const Value row_sum = sum_rows(x, shape.valid_columns);
        if (sum.is_present()) store_row_scalars(sum, RowScalars::BLOCKS, tile, row_sum);
        x = consume(x) / row_sum;
        if (is_logarithm) x = log(consume(x)) * (1 / LN_10);
        store(shape.view(dst, tile), consume(x));
    });
}

inline void expand_simple_softmax(Tensor dst, Tensor sum, Tensor max, Tensor src, Tensor buffer,
                                  RowShape shape) {
    expand(buffer, shape.rows, [&](Tile tile) {
        lend_output(shape.view(dst, tile));
        Value x =
            exp(load(shape.view(src, tile)) - load_row_scalars(max, RowScalars::BLOCKS, tile));
        store(shape.view(dst, tile), consume(x) / load_row_scalars(sum, RowScalars::BLOCKS, tile));
    });
}

// The operands of one step of an online softmax. `tile_max` may be absent.
struct FlashOperands {
    Tensor dst, tile_max, sum, max, src, rescale, previous_sum, previous_max;
};

inline RowScalars get_layout(const AscendC::SoftmaxConfig& config) {
    return config.mode == AscendC::SoftmaxMode::SOFTMAX_NORMAL ? RowScalars::BLOCKS
                                                               : RowScalars::PACKED;
}

// With `normalizes`, dst and the factor for the previous result are divided by the new sum.
inline void expand_flash_softmax(const FlashOperands& io, Tensor buffer, RowShape shape,
                                 RowScalars layout, bool is_update, bool normalizes = false) {
    expand(buffer, shape.rows, [&](Tile tile) {
        lend_output(shape.view(io.dst, tile));
        Value x = load(shape.view(io.src, tile));
        Value max = reduce_rows(ReduceType::MAX, x, shape.valid_columns), rescale, carried;
        if (is_update) {
            if (io.tile_max.is_present()) store_row_scalars(io.tile_max, layout, tile, max);
            const Value previous_max = load_row_scalars(io.previous_max, layout, tile);
            max = maximum(consume(max), previous_max);
            rescale = exp(previous_max - max);
            carried = rescale * load_row_scalars(io.previous_sum, layout, tile);
        }
        store_row_scalars(io.max, layout, tile, max);
        x = exp(consume(x) - consume(max));
        Value sum = sum_rows(x, shape.valid_columns);
        if (is_update) {
            sum = consume(sum) + carried;
            store_row_scalars(io.rescale, layout, tile, normalizes ? carried / sum : rescale);
        }
        store_row_scalars(io.sum, layout, tile, sum);
        if (normalizes) x = consume(x) / sum;
        store(shape.view(io.dst, tile), consume(x));
    });
}

// Subtract from each eighth of a row its weighted distance from the row's mean, and return that
// mean. The eight partial means group the columns as the manual's pseudocode does (SoftmaxFlashV3).
inline Value shift_segments(const Matrix& x, double weight) {
    constexpr int64_t SEGMENTS = 8, HEAD_COLUMNS = 512, WIDTH = REPEAT_ELEMENTS<float>;
    const int64_t length = x.columns / SEGMENTS;
    Value means = reduce_each_block(ReduceType::SUM, x.slice_columns(0, HEAD_COLUMNS));
    for (int64_t column = HEAD_COLUMNS; column < x.columns; column += WIDTH) {
        means = consume(means) + x.slice_columns(column, WIDTH);
    }
    means = reduce_each_block(ReduceType::SUM, means) * (1.0 / length);
    const Value mean = average_rows(means, SEGMENTS);
    const Value shifts = (mean - consume(means)) * weight;
    const Value blocks = broadcast_to_blocks(evaluate(shifts).data, 0, x.rows * SEGMENTS);
    for (int64_t segment = 0; segment < SEGMENTS; ++segment) {
        const Matrix columns = x.slice_columns(segment * length, length);
        emit_matrix_step({OP_SUB}, columns, columns,
                         {blocks.locate().get_operand(segment, 0), x.rows, 8, 8 * SEGMENTS, true});
    }
    return mean;
}

inline void expand_flash_softmax_v3(const FlashOperands& io, Tensor mean_out,
                                    Tensor previous_mean_in, Tensor buffer,
                                    const AscendC::SoftMaxParams& params, bool is_update) {
    if (params.srcK < 512 || params.srcK % 64 || params.splitMeanCnt != 8) {
        fail(
            "SoftmaxFlashV3 needs a srcK that is a multiple of 64 and at least 512, and a "
            "splitMeanCnt of 8");
    }
    constexpr RowScalars layout = RowScalars::BLOCKS;
    const RowShape shape{params.srcM, params.srcK, params.srcK};
    const double weight = params.alpha / (1.0 - params.alpha);
    expand(buffer, shape.rows, [&](Tile tile) {
        Value x = load(shape.view(io.src, tile)), carried;
        Value mean = shift_segments(evaluate(x), weight);
        Value max = reduce_rows(ReduceType::MAX, x, shape.columns), subtrahend = max;
        if (is_update) {
            const Value previous_mean = load_row_scalars(previous_mean_in, layout, tile),
                        tile_mean = mean;
            mean = (previous_mean * (params.loopCnt - 1.0) + tile_mean) * (1.0 / params.loopCnt);
            const Value shift = (tile_mean - mean) * weight;
            const Value previous_max =
                (previous_mean - mean) * weight + load_row_scalars(io.previous_max, layout, tile);
            max = maximum(max + shift, previous_max);
            subtrahend = max - shift;
            const Value rescale = exp(previous_max - max);
            carried = rescale * load_row_scalars(io.previous_sum, layout, tile);
            store_row_scalars(io.rescale, layout, tile, rescale);
        }
        x = exp(consume(x) - subtrahend);
        const Value sum = sum_rows(x, shape.columns);
        store_row_scalars(io.sum, layout, tile, is_update ? sum + carried : sum);
        store_row_scalars(io.max, layout, tile, max);
        store_row_scalars(mean_out, layout, tile, mean);
        store(shape.view(io.dst, tile), consume(x));
    }, MAX_TILE_ROWS / 2);
}

inline void expand_softmax_gradient(Tensor dst, Tensor gradient, Tensor src, Tensor buffer,
                                    RowShape shape, bool is_front) {
    expand(buffer, shape.rows, [&](Tile tile) {
        Value dy = load(shape.view(gradient, tile)), y = load(shape.view(src, tile));
        const Value sum = sum_rows(dy * y, shape.valid_columns);
        if (is_front) return store_row_scalars(dst, RowScalars::BLOCKS, tile, sum);
        store(shape.view(dst, tile), (consume(dy) - sum) * consume(y));
    });
}

// Return a tiling that takes all rows in one pass. An expansion finds its own number of rows.
constexpr SoftMaxTiling make_softmax_tiling(const AscendC::SoftMaxShapeInfo& shape,
                                            uint32_t element_bytes) {
    const uint32_t m = shape.srcM, k = shape.srcK, block = BLOCK_BYTES / element_bytes;
    return {m, k, m * k, m, block, m * block, m, k, m * k, m, block, m * block, 1, 0, 0, 0};
}

}  // namespace cubesim::high_level

namespace AscendC {

// T is the manual's first parameter, which the tensors' own types make redundant.
#define CUBESIM_SOFTMAX_OPTIONS                                                         \
    bool isReuseSource = false, bool isBasicBlock = false, bool isDataFormatNZ = false, \
         const SoftmaxConfig &config = SOFTMAX_DEFAULT_CFG
#define CUBESIM_SOFTMAX_SHAPE                                                          \
    const SoftMaxTiling &tiling, const SoftMaxShapeInfo &info = {}, cubesim::Site = {}

#define CUBESIM_DEFINE_SOFTMAX(BUFFER, buffer)                                                    \
    template <typename T = void, CUBESIM_SOFTMAX_OPTIONS, typename X, typename S>                 \
    void SoftMax(const LocalTensor<X>& dst, const LocalTensor<S>& sum, const LocalTensor<S>& max, \
                 const LocalTensor<X>& src, BUFFER CUBESIM_SOFTMAX_SHAPE) {                       \
        using namespace cubesim::high_level;                                                      \
        expand_softmax(dst, sum, max, src, buffer,                                                \
                       get_softmax_shape(info, src, tiling, isDataFormatNZ));                     \
    }                                                                                             \
    template <typename T, bool isReuseSource = false, bool isBasicBlock = false,                  \
              const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG>                                  \
    void SoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& src,                            \
                 BUFFER CUBESIM_SOFTMAX_SHAPE) {                                                  \
        using namespace cubesim::high_level;                                                      \
        expand_softmax(dst, {}, {}, src, buffer, get_softmax_shape(info, src, tiling, false));    \
    }                                                                                             \
    template <typename T, bool isReuseSource = false, bool isDataFormatNZ = false>                \
    void LogSoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& sum,                         \
                    const LocalTensor<T>& max, const LocalTensor<T>& src,                         \
                    BUFFER CUBESIM_SOFTMAX_SHAPE) {                                               \
        using namespace cubesim::high_level;                                                      \
        expand_softmax(dst, sum, max, src, buffer,                                                \
                       get_softmax_shape(info, src, tiling, isDataFormatNZ), true);               \
    }                                                                                             \
    template <typename T = void, CUBESIM_SOFTMAX_OPTIONS, typename X, typename S>                 \
    void SimpleSoftMax(const LocalTensor<X>& dst, const LocalTensor<S>& sum,                      \
                       const LocalTensor<S>& max, const LocalTensor<X>& src,                      \
                       BUFFER CUBESIM_SOFTMAX_SHAPE) {                                            \
        using namespace cubesim::high_level;                                                      \
        expand_simple_softmax(dst, sum, max, src, buffer,                                         \
                              get_softmax_shape(info, src, tiling, isDataFormatNZ));              \
    }                                                                                             \
    template <typename T, bool isReuseSource = false, bool isDataFormatNZ = false>                \
    void SoftmaxGrad(const LocalTensor<T>& dst, const LocalTensor<T>& grad,                       \
                     const LocalTensor<T>& src, BUFFER const SoftMaxTiling& tiling,               \
                     bool isFront = false, const SoftMaxShapeInfo& info = {},                     \
                     cubesim::Site = {}) {                                                        \
        using namespace cubesim::high_level;                                                      \
        expand_softmax_gradient(dst, grad, src, buffer,                                           \
                                get_softmax_shape(info, src, tiling, isDataFormatNZ), isFront);   \
    }                                                                                             \
    template <typename T, bool isBasicBlock = false, bool isDataFormatNZ = false>                 \
    void SoftmaxGradFront(const LocalTensor<T>& dst, const LocalTensor<T>& grad,                  \
                          const LocalTensor<T>& src, BUFFER CUBESIM_SOFTMAX_SHAPE) {              \
        using namespace cubesim::high_level;                                                      \
        expand_softmax_gradient(dst, grad, src, buffer,                                           \
                                get_softmax_shape(info, src, tiling, isDataFormatNZ), true);      \
    }

#define CUBESIM_FLASH_OPERANDS                                                              \
    const LocalTensor<S>&sum, const LocalTensor<S>&max, const LocalTensor<X>&src,           \
        const LocalTensor<X>&expMax, const LocalTensor<S>&inSum, const LocalTensor<S>&inMax

#define CUBESIM_DEFINE_FLASH_SOFTMAX(BUFFER, buffer)                                            \
    template <typename T = void, bool isReuseSource = false, bool isBasicBlock = false,         \
              typename X, typename S>                                                           \
    void SoftmaxFlash(const LocalTensor<X>& dst, CUBESIM_FLASH_OPERANDS,                        \
                      BUFFER const SoftMaxTiling& tiling, bool isUpdate = false,                \
                      const SoftMaxShapeInfo& info = {}, cubesim::Site = {}) {                  \
        using namespace cubesim::high_level;                                                    \
        expand_flash_softmax({dst, {}, sum, max, src, expMax, inSum, inMax}, buffer,            \
                             get_softmax_shape(info, src, tiling, false), RowScalars::BLOCKS,   \
                             isUpdate, true);                                                   \
    }                                                                                           \
    template <typename T = void, bool isUpdate = false, CUBESIM_SOFTMAX_OPTIONS, typename X,    \
              typename S>                                                                       \
    void SoftmaxFlashV2(const LocalTensor<X>& dst, CUBESIM_FLASH_OPERANDS,                      \
                        BUFFER CUBESIM_SOFTMAX_SHAPE) {                                         \
        using namespace cubesim::high_level;                                                    \
        expand_flash_softmax({dst, {}, sum, max, src, expMax, inSum, inMax}, buffer,            \
                             get_softmax_shape(info, src, tiling, isDataFormatNZ),              \
                             get_layout(config), isUpdate);                                     \
    }                                                                                           \
    template <typename T = void, bool isUpdate = false, CUBESIM_SOFTMAX_OPTIONS, typename X,    \
              typename S>                                                                       \
    void SoftmaxFlashV2(const LocalTensor<X>& dst, const LocalTensor<S>& reduceMax,             \
                        CUBESIM_FLASH_OPERANDS, BUFFER CUBESIM_SOFTMAX_SHAPE) {                 \
        using namespace cubesim::high_level;                                                    \
        expand_flash_softmax({dst, reduceMax, sum, max, src, expMax, inSum, inMax}, buffer,     \
                             get_softmax_shape(info, src, tiling, isDataFormatNZ),              \
                             get_layout(config), isUpdate);                                     \
    }                                                                                           \
    template <typename T, typename S, bool isUpdate = false, CUBESIM_SOFTMAX_OPTIONS>           \
    void SoftmaxFlashV3(                                                                        \
        const LocalTensor<T>& dst, const LocalTensor<S>& mean, const LocalTensor<S>& sum,       \
        const LocalTensor<S>& max, const LocalTensor<T>& src, const LocalTensor<T>& expMax,     \
        const LocalTensor<S>& inMean, const LocalTensor<S>& inSum, const LocalTensor<S>& inMax, \
        BUFFER const SoftMaxTiling&, const SoftMaxParams& params, cubesim::Site = {}) {         \
        if (!std::is_same_v<T, half>) cubesim::fail("SoftmaxFlashV3 needs half elements");      \
        cubesim::high_level::expand_flash_softmax_v3(                                           \
            {dst, {}, sum, max, src, expMax, inSum, inMax}, mean, inMean, buffer, params,       \
            isUpdate);                                                                          \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_SOFTMAX)
CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_FLASH_SOFTMAX)

// Fill each row whose maximum has the bits `from`. The scalar unit reads the maxima.
template <typename T1, typename T2, bool isDataFormatNZ = false, uint8_t stepSizeMode = 0>
bool AdjustSoftMaxRes(const LocalTensor<T1>& softMaxRes, const LocalTensor<T2>& maxTensor,
                      uint32_t from, cubesim::NonDeduced<T1> to, const SoftMaxShapeInfo& info,
                      cubesim::Site = {}) {
    using Bits = std::conditional_t<sizeof(T2) == 4, uint32_t, uint16_t>;
    if (isDataFormatNZ) cubesim::fail("AdjustSoftMaxRes with isDataFormatNZ is not supported");
    if constexpr (cubesim::is_cube_core) return false;
    const uint32_t pitch = stepSizeMode ? 1 : cubesim::BLOCK_ELEMENTS<T2>;
    bool has_match = false;
    cubesim::order_pipes(HardEvent::V_S);
    for (uint32_t row = 0; row < info.srcM; ++row) {
        if (maxTensor.template ReinterpretCast<Bits>().GetValue(row * pitch) != from) continue;
        Duplicate(softMaxRes[row * info.srcK], to, info.srcK);
        has_match = true;
    }
    PipeBarrier<PIPE_V>();
    return has_match;
}

constexpr SoftMaxTiling SoftMaxFlashV2TilingFunc(
    const SoftMaxShapeInfo& shapeInfo, uint32_t /* dataTypeSize1 */, uint32_t dataTypeSize2,
    uint32_t /* localWorkSpaceSize */, bool /* isUpdate */ = false, bool /* isBasicBlock */ = false,
    bool /* isDataFormatNZ */ = false, bool /* isFlashOutputBrc */ = false) {
    return cubesim::high_level::make_softmax_tiling(shapeInfo, dataTypeSize2);
}

}  // namespace AscendC
