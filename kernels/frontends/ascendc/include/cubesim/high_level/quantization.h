// Quantization for each tensor, channel or group of rows (manual: adv_api/quantization).
#pragma once

namespace AscendC {

struct AscendQuantConfig {
    uint32_t calcCount = 0, offsetCount = 0, scaleCount = 0, workLocalSize = 0;
};

inline constexpr AscendQuantConfig ASCEND_QUANT_DEFAULT_CFG;

enum class DeQuantMode : uint8_t { DEQUANT_WITH_SINGLE_ROW, DEQUANT_WITH_MULTI_ROW };

struct DequantParams {
    uint32_t m, n, calCount;
};

struct AntiQuantShapeInfo {
    uint32_t offsetHeight = 0, offsetWidth = 0, scaleHeight = 0, scaleWidth = 0;
};

}  // namespace AscendC

namespace cubesim::high_level {

// A scale or an offset: a tensor with an element for each channel, or else a scalar.
struct Coefficient {
    Tensor tensor;
    double scalar = 0;

    template <typename T>
    Coefficient(const AscendC::LocalTensor<T>& elements) : tensor(elements) {}
    template <typename T, typename = decltype(double(T()))>
    Coefficient(T value) : scalar(double(value)) {}
};

// Return x `op` coefficient, whose elements from index `first` apply to every row.
inline Value apply_coefficient(int64_t op, Value x, const Coefficient& coefficient,
                               int64_t first = 0) {
    if (!coefficient.tensor.is_present()) return apply_scalar(op, x, coefficient.scalar);
    Value row = broadcast_row(
        convert(coefficient.tensor.view_range(first, x.matrix.columns), x.matrix.get_dtype()));
    return apply_binary(op, x, row);
}

// Call `body(dst, src)` for tiles of `count` elements, in rows of `columns` unless that is 0.
template <typename Body>
void expand_channels(Tensor dst, Tensor src, Tensor buffer, int64_t count, int64_t columns,
                     Body body) {
    if (columns == 0) {
        return expand_elements(buffer, count, [&](Tile tile) {
            body(dst.view_range(tile.first, tile.count), src.view_range(tile.first, tile.count));
        });
    }
    if (count % columns) {
        fail("%ld elements are not whole rows of %ld channels", long(count), long(columns));
    }
    const RowShape shape{count / columns, columns, columns};
    expand(buffer, shape.rows,
           [&](Tile tile) { body(shape.view(dst, tile), shape.view(src, tile)); });
}

// As on the chip, the arithmetic is in float16. `config` overrides the counts.
inline void expand_quantization(Tensor dst, Tensor src, Tensor buffer, Coefficient scale,
                                Coefficient offset, int64_t channel_count, int64_t count,
                                const AscendC::AscendQuantConfig& config) {
    if (scale.tensor.is_present() && config.scaleCount) channel_count = config.scaleCount;
    expand_channels(dst, src, buffer, config.calcCount ? config.calcCount : count, channel_count,
                    [&](const Matrix& output, const Matrix& input) {
        store(output,
              apply_coefficient(
                  OP_ADD, apply_coefficient(OP_MUL, convert(input, FLOAT16_CODE), scale), offset));
    });
}

// The low 32 bits of a uint64 scale are a float32.
inline void expand_dequantization(Tensor dst, Tensor src, Tensor buffer, Coefficient scale,
                                  AscendC::DequantParams params, AscendC::DeQuantMode mode) {
    if constexpr (is_cube_core) return;
    const int64_t block = BLOCK_BYTES / get_element_bytes(dst.data.get_dtype()),
                  count = params.calCount;
    if (count == 0 || count > params.n) {
        fail("AscendDequant: calCount must be in [1, n], got %ld", long(count));
    }
    if (mode == AscendC::DeQuantMode::DEQUANT_WITH_SINGLE_ROW && params.m == 1 &&
        count % block == 0 && params.n % count == 0) {
        params = {params.n / params.calCount, params.calCount, params.calCount};
    }
    expand(buffer, params.m, [&](Tile tile) {
        Coefficient factor = scale;
        Value words;
        if (scale.tensor.is_present() && scale.tensor.data.get_dtype() == UINT64_CODE) {
            words = gather_words({scale.tensor.data.as<float>(), 2 * count},
                                 make_indices(0, count) * 2.0);
            factor.tensor = {words.locate().data, count};
        }
        Value x = load(src.view(params.m, count, params.n).slice_rows(tile.first, tile.count));
        store(
            dst.view(params.m, count, round_up(params.n, block)).slice_rows(tile.first, tile.count),
            apply_coefficient(OP_MUL, consume(x), factor));
    });
}

// dst = scale * (src + offset). `src` is [k, n], or [n, k] if it is transposed. The coefficients
// have the same shape, with the number of groups in place of k.
inline void expand_antiquantization(Tensor dst, Tensor src, Coefficient offset, Coefficient scale,
                                    Tensor buffer, int64_t k, int64_t coefficient_count,
                                    bool is_transposed) {
    if constexpr (is_cube_core) return;
    const int64_t dtype = dst.data.get_dtype() == FLOAT16_CODE ? FLOAT16_CODE : FLOAT32_CODE;
    const bool has_channels = scale.tensor.is_present();
    if (k <= 0 || src.size % k ||
        (has_channels && (coefficient_count <= 0 || src.size % coefficient_count))) {
        fail(
            "AscendAntiQuant: k (%ld) and the size of scale (%ld) must divide the size of src "
            "(%ld)",
            long(k), long(coefficient_count), long(src.size));
    }
    const int64_t n = src.size / k, group_size = has_channels ? src.size / coefficient_count : k;
    if (is_transposed && has_channels) {
        return expand_elements(buffer, src.size, [&](Tile tile) {
            const Value index = floor_divide(make_indices(tile.first, tile.count), group_size);
            Value x = convert(src.view_range(tile.first, tile.count), dtype);
            if (offset.tensor.is_present()) {
                x = consume(x) + convert(gather_words(offset.tensor, index), dtype);
            }
            store(dst.view_range(tile.first, tile.count),
                  consume(x) * convert(gather_words(scale.tensor, index), dtype));
        });
    }
    for (int64_t group = 0, count = group_size * n; group * count < src.size; ++group) {
        expand_channels({dst.view_range(group * count, count).data, count},
                        {src.view_range(group * count, count).data, count}, buffer, count,
                        has_channels ? n : 0, [&](const Matrix& output, const Matrix& input) {
            Value x = apply_coefficient(OP_ADD, convert(input, dtype), offset, group * n);
            store(output, apply_coefficient(OP_MUL, consume(x), scale, group * n));
        });
    }
}

template <typename T, typename U>
void expand_antiquantization(const AscendC::LocalTensor<U>& dst, const AscendC::LocalTensor<T>& src,
                             Coefficient offset, Coefficient scale, Tensor buffer, int64_t k,
                             const AscendC::AntiQuantShapeInfo& info, bool is_transposed) {
    if (!std::is_same_v<T, int8_t>) fail("AscendAntiQuant supports only int8_t sources");
    const int64_t count = info.scaleHeight * info.scaleWidth;
    expand_antiquantization(dst, src, offset, scale, buffer, k, count ? count : scale.tensor.size,
                            is_transposed);
}

}  // namespace cubesim::high_level

namespace AscendC {

#define CUBESIM_QUANT_HEAD                                                \
    template <typename T, bool isReuseSource = false,                     \
              const AscendQuantConfig& config = ASCEND_QUANT_DEFAULT_CFG> \
    void AscendQuant
#define CUBESIM_QUANT_TENSORS const LocalTensor<int8_t>&dst, const LocalTensor<T>&src

// `offset` is a scalar or a tensor. With a tensor, `offsetCount` precedes `calCount`.
#define CUBESIM_DEFINE_QUANT(BUFFER, buffer)                                                       \
    CUBESIM_QUANT_HEAD(CUBESIM_QUANT_TENSORS, BUFFER float scale, float offset, uint32_t calCount, \
                       cubesim::Site = {}) {                                                       \
        using namespace cubesim::high_level;                                                       \
        expand_quantization(dst, src, buffer, scale, offset, 0, calCount, config);                 \
    }                                                                                              \
    CUBESIM_QUANT_HEAD(CUBESIM_QUANT_TENSORS, BUFFER float scale, float offset,                    \
                       cubesim::Site = {}) {                                                       \
        using namespace cubesim::high_level;                                                       \
        expand_quantization(dst, src, buffer, scale, offset, 0, src.GetSize(), config);            \
    }                                                                                              \
    CUBESIM_QUANT_HEAD(CUBESIM_QUANT_TENSORS, BUFFER const LocalTensor<T>& scale,                  \
                       cubesim::high_level::Coefficient offset, cubesim::Site = {}) {              \
        using namespace cubesim::high_level;                                                       \
        expand_quantization(dst, src, buffer, scale, offset, scale.GetSize(), src.GetSize(),       \
                            config);                                                               \
    }                                                                                              \
    CUBESIM_QUANT_HEAD(CUBESIM_QUANT_TENSORS, BUFFER const LocalTensor<T>& scale,                  \
                       cubesim::NonDeduced<T> offset, uint32_t scaleCount, uint32_t calCount,      \
                       cubesim::Site = {}) {                                                       \
        using namespace cubesim::high_level;                                                       \
        expand_quantization(dst, src, buffer, scale, offset, scaleCount, calCount, config);        \
    }                                                                                              \
    CUBESIM_QUANT_HEAD(CUBESIM_QUANT_TENSORS, BUFFER const LocalTensor<T>& scale,                  \
                       const LocalTensor<T>& offset, uint32_t scaleCount, uint32_t,                \
                       uint32_t calCount, cubesim::Site = {}) {                                    \
        using namespace cubesim::high_level;                                                       \
        expand_quantization(dst, src, buffer, scale, offset, scaleCount, calCount, config);        \
    }

#define CUBESIM_DEQUANT_HEAD                                                                   \
    template <typename T, typename S, DeQuantMode mode = DeQuantMode::DEQUANT_WITH_SINGLE_ROW> \
    void AscendDequant
#define CUBESIM_DEQUANT_TENSORS const LocalTensor<T>&dst, const LocalTensor<int32_t>&src

#define CUBESIM_DEFINE_DEQUANT(BUFFER, buffer)                                               \
    CUBESIM_DEQUANT_HEAD(CUBESIM_DEQUANT_TENSORS, const LocalTensor<S>& scale,               \
                         BUFFER DequantParams params, cubesim::Site = {}) {                  \
        cubesim::high_level::expand_dequantization(dst, src, buffer, scale, params, mode);   \
    }                                                                                        \
    CUBESIM_DEQUANT_HEAD(CUBESIM_DEQUANT_TENSORS, S scale, BUFFER DequantParams params,      \
                         cubesim::Site = {}) {                                               \
        cubesim::high_level::expand_dequantization(dst, src, buffer, scale, params, mode);   \
    }                                                                                        \
    CUBESIM_DEQUANT_HEAD(CUBESIM_DEQUANT_TENSORS, const LocalTensor<S>& scale,               \
                         BUFFER uint32_t calCount = 0, cubesim::Site = {}) {                 \
        const DequantParams params{1, src.GetSize(), calCount ? calCount : scale.GetSize()}; \
        cubesim::high_level::expand_dequantization(dst, src, buffer, scale, params, mode);   \
    }

#define CUBESIM_DEFINE_ANTIQUANT(BUFFER, buffer)                                               \
    template <typename T, typename U, bool isTranspose>                                        \
    void AscendAntiQuant(const LocalTensor<U>& dst, const LocalTensor<T>& src,                 \
                         cubesim::high_level::Coefficient offset,                              \
                         cubesim::high_level::Coefficient scale, BUFFER uint32_t k,            \
                         const AntiQuantShapeInfo& info = {}, cubesim::Site = {}) {            \
        cubesim::high_level::expand_antiquantization(dst, src, offset, scale, buffer, k, info, \
                                                     isTranspose);                             \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_QUANT)
CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_DEQUANT)
CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_ANTIQUANT)

// Without an offset. Overload resolution prefers it, as `buffer` needs no conversion.
template <typename T, typename U, bool isTranspose>
void AscendAntiQuant(const LocalTensor<U>& dst, const LocalTensor<T>& src,
                     cubesim::high_level::Coefficient scale, const LocalTensor<uint8_t>& buffer,
                     uint32_t k, const AntiQuantShapeInfo& info = {}, cubesim::Site = {}) {
    cubesim::high_level::expand_antiquantization(dst, src, 0, scale, buffer, k, info, isTranspose);
}

}  // namespace AscendC
