// Broadcasting, padding and changes of layout (manual: adv_api/tensor_transform, and Transpose).
#pragma once

namespace AscendC {

enum class TransposeType : uint8_t {
    TRANSPOSE_TYPE_NONE,
    TRANSPOSE_NZ2ND_0213,
    TRANSPOSE_NZ2NZ_0213,
    TRANSPOSE_NZ2NZ_012_WITH_N,
    TRANSPOSE_NZ2ND_012_WITH_N,
    TRANSPOSE_NZ2ND_012_WITHOUT_N,
    TRANSPOSE_NZ2NZ_012_WITHOUT_N,
    TRANSPOSE_ND2ND_ONLY,
    TRANSPOSE_ND_UB_GM,
    TRANSPOSE_GRAD_ND_UB_GM,
    TRANSPOSE_ND2ND_B16,
    TRANSPOSE_NCHW2NHWC,
    TRANSPOSE_NHWC2NCHW
};

struct TransposeParamsExt {
    constexpr TransposeParamsExt() {}
    constexpr TransposeParamsExt(uint16_t n, uint16_t c, uint16_t h, uint16_t w, TransposeType type)
        : nSize(n), cSize(c), hSize(h), wSize(w), transposeType(type) {}

    uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
    TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

struct PadParams {
    constexpr PadParams(uint16_t left = 0, uint16_t right = 0, int32_t value = 0)
        : leftPad(left), rightPad(right), padValue(value) {}

    uint16_t leftPad, rightPad;
    int32_t padValue;
};

struct UnPadParams {
    constexpr UnPadParams(uint16_t left = 0, uint16_t right = 0) : leftPad(left), rightPad(right) {}

    uint16_t leftPad, rightPad;
};

struct TransDataConfig {
    DataFormat srcFormat, dstFormat;
};

template <typename T, typename U>
struct TransDataParams {
    T srcLayout;
    U dstLayout;
};

}  // namespace AscendC

namespace cubesim::high_level {

// Write `columns` copies of each of `count` elements of `src` to `dst`, with no gaps.
inline void repeat_elements(Operand dst, Operand src, int64_t count, int64_t columns) {
    const Value blocks = broadcast_to_blocks(src, 0, count);
    Matrix rows = blocks.locate();
    rows.columns = columns;
    const int64_t row_bytes = columns * rows.get_element_bytes();
    if (row_bytes % BLOCK_BYTES) return pack_rows(dst, rows);
    emit_step([&] {
        const int64_t pitch_blocks = count > 1 ? row_bytes / BLOCK_BYTES : 0;
        calls::VectorCopy(dst, rows.data,
                          make_repeats({COUNT_MASK, columns, 0}, count, {1, pitch_blocks}, {0, 1}));
    });
}

// Broadcast [rows, 1] to [rows, columns]. 8-bit elements pass through float16.
inline void broadcast_columns(Tensor dst, Tensor src, Tensor buffer, int64_t rows,
                              int64_t columns) {
    const int64_t element_bytes = get_element_bytes(src.data.get_dtype());
    const int64_t unit = BLOCK_BYTES / element_bytes;  // rows, so that every tile is aligned
    expand(buffer, ceil_div(rows, unit), [&](Tile units) {
        const int64_t first = units.first * unit, count = get_min(units.count * unit, rows - first);
        const Matrix output = dst.view_range(first * columns, count * columns),
                     input = src.view_range(first, count);
        if (element_bytes > 1) return repeat_elements(output.data, input.data, count, columns);
        const Value narrow = convert(input, FLOAT16_CODE);
        const Value wide = allocate_value(FLOAT16_CODE, 1, count * columns);
        repeat_elements(wide.locate().data, narrow.locate().data, count, columns);
        store(output, wide);
    }, MAX_TILE_ROWS / unit);
}

inline void expand_broadcast(Tensor dst, Tensor src, Tensor buffer, int rank,
                             const uint32_t dst_shape[], const uint32_t src_shape[]) {
    if (rank != 1 && rank != 2) fail("Broadcast: dim must be 1 or 2, got %d", rank);
    const int64_t rows = rank == 2 ? dst_shape[0] : 1, columns = dst_shape[rank - 1];
    const int64_t src_rows = rank == 2 ? src_shape[0] : 1, src_columns = src_shape[rank - 1];
    if (rows * columns == 0) return;
    if (src_rows == rows && src_columns == columns) {
        expand({}, 1,
               [&](Tile) { store(dst.view(1, rows * columns), src.view(1, rows * columns)); });
    } else if (src_columns == 1 && (src_rows == rows || src_rows == 1)) {
        broadcast_columns(dst, src, buffer, src_rows, rows * columns / src_rows);
    } else if (src_rows == 1 && src_columns == columns) {
        expand({}, 1,
               [&](Tile) { copy_matrix(dst.view(rows, columns), src.view(rows, columns, 0)); });
    } else {
        fail("Broadcast: cannot broadcast (%ld, %ld) to (%ld, %ld)", long(src_rows),
             long(src_columns), long(rows), long(columns));
    }
}

// Fill `count` columns from index `first` of each row. They lie within two consecutive blocks.
inline void fill_columns(const Matrix& dst, int64_t first, int64_t count, int64_t scalar_bits) {
    if (count <= 0) return;
    const int64_t skipped = first % (BLOCK_BYTES / dst.get_element_bytes());
    const calls::Mask mask{BIT_MASK, ((int64_t(1) << count) - 1) << skipped, 0};
    const int64_t step = dst.get_pitch_blocks() > MAX_REPEAT_COUNT ? 1 : MAX_REPEAT_COUNT;
    emit_step([&] {
        for (int64_t row = 0; row < dst.rows; row += step) {
            const calls::Strides strides{1, step > 1 ? dst.get_pitch_blocks() : 0};
            emit_repeats({OP_DUPLICATE, dst.get_operand(row, first - skipped), {}, {}, scalar_bits},
                         make_repeats(mask, get_min(step, dst.rows - row), strides));
        }
    });
}

inline void expand_pad(Tensor dst, Tensor src, Tensor buffer, const AscendC::PadParams& params,
                       const PadTiling& tiling, int64_t scalar_bits) {
    if constexpr (is_cube_core) return;
    const int64_t rows = tiling.srcHeight, width = tiling.srcWidth;
    const int64_t block = BLOCK_BYTES / get_element_bytes(src.data.get_dtype()),
                  pitch = round_up(width, block);
    const int64_t left = pitch == width ? 0 : params.leftPad;
    const int64_t right_start = pitch == width ? tiling.srcOriWidth : left + width;
    if (params.leftPad != left || right_start + params.rightPad > pitch ||
        params.rightPad > block) {
        fail("Pad: leftPad %d and rightPad %d do not fit in the last 32-byte block of a row",
             params.leftPad, params.rightPad);
    }
    if (pitch != width) {
        permute(dst, {src.data, rows * width}, buffer, rows * pitch, [&](IndexDigits& digits) {
            Value column = clamp(digits.take(pitch) - double(left), 0, width - 1.0);
            return consume(digits.remaining) * double(width) + consume(column);
        });
    }
    expand({}, 1, [&](Tile) {
        if (pitch == width) store(dst.view(rows, width), src.view(rows, width));
        fill_columns(dst.view(rows, pitch), 0, left, scalar_bits);
        fill_columns(dst.view(rows, pitch), right_start, params.rightPad, scalar_bits);
    });
}

// A tensor [N, C, D, HW] of 16-bit elements, and the index of an element in each layout.
struct Volume {
    static constexpr int64_t C0 = 16;
    int64_t n, c, d, hw;

    int64_t get_c1() const { return ceil_div(c, C0); }
    int64_t count_elements(AscendC::DataFormat format) const {
        if (format == AscendC::DataFormat::NCDHW) return n * c * d * round_up(hw, C0);
        return (format == AscendC::DataFormat::NDC1HWC0 ? n : round_up(n, C0)) * d * get_c1() * hw *
               C0;
    }
};

inline void convert_to_ncdhw(Tensor dst, Tensor src, Tensor buffer, const Volume& volume,
                             bool is_fractal) {
    constexpr double C0 = Volume::C0;
    const double padded_n = round_up(volume.n, C0), pixel_stride = is_fractal ? padded_n * C0 : C0;
    const double c1_stride = volume.hw * pixel_stride, d_stride = volume.get_c1() * c1_stride;
    permute(dst, src, buffer, volume.count_elements(AscendC::DataFormat::NCDHW),
            [&](IndexDigits& digits) {
        Value index = minimum(digits.take(round_up(volume.hw, C0)), volume.hw - 1.0) * pixel_stride;
        index = digits.take(volume.d) * d_stride + consume(index);
        IndexDigits channel{digits.take(volume.c)};
        index = channel.take(C0) + consume(index);
        index = consume(channel.remaining) * c1_stride + consume(index);
        return consume(digits.remaining) * (is_fractal ? C0 : volume.d * d_stride) + consume(index);
    });
}

// The padding of N and C becomes 0.
inline void convert_from_ncdhw(Tensor dst, Tensor src, Tensor buffer, const Volume& volume,
                               AscendC::DataFormat format) {
    const bool is_fractal = format == AscendC::DataFormat::FRACTAL_Z_3D;
    const double d_stride = round_up(volume.hw, Volume::C0);
    expand_elements(buffer, volume.count_elements(format), [&](Tile tile) {
        IndexDigits digits{make_indices(tile.first, tile.count)};
        Value c = digits.take(Volume::C0),
              n = is_fractal ? digits.take(round_up(volume.n, Volume::C0)) : Value();
        Value index = digits.take(volume.hw);
        c = digits.take(volume.get_c1()) * double(Volume::C0) + consume(c);
        index = digits.take(volume.d) * d_stride + consume(index);
        if (!is_fractal) n = digits.remaining;
        Value mask =
            convert(clamp(maximum(c - double(volume.c), n - double(volume.n)), -1, 0), INT16_CODE);
        c = minimum(consume(n), volume.n - 1.0) * double(volume.c) +
            minimum(consume(c), volume.c - 1.0);
        Value bits = gather_words({src.data.as<int16_t>(), src.size},
                                  consume(c) * (volume.d * d_stride) + consume(index));
        store(dst.view_range(tile.first, tile.count).reinterpret(INT16_CODE),
              consume(bits) & consume(mask));
    });
}

template <typename Layout>
Volume get_volume(const Layout& layout) {
    using AscendC::Std::get;
    const auto shape = layout.GetShape();
    return {int64_t(get<0>(shape)), int64_t(get<1>(shape)), int64_t(get<2>(shape)),
            int64_t(get<3>(shape)) * int64_t(get<4>(shape))};
}

// Fill GM from the free part of UB, and wait for the copies.
template <typename T>
void fill_global_memory(const AscendC::GlobalTensor<T>& dst, uint64_t count, T value) {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
    constexpr int64_t MAX_TILE_BYTES = 32 * 1024;
    AscendC::LocalTensor<T> staging;
    if (is_cube_core || count == 0) return;
    if (!AscendC::PopStackBuffer<T, AscendC::TPosition::LCM>(staging)) {
        fail("filling GM needs free UB; call it before InitBuffer");
    }
    if (sizeof(T) != sizeof(Bits)) fail("filling GM needs 16-bit or 32-bit elements");
    const int64_t tile = get_min(count, get_min(staging.GetSize(), MAX_TILE_BYTES / sizeof(T)));
    Bits bits = 0;
    __builtin_memcpy(&bits, &value, get_min(sizeof(T), sizeof(Bits)));
    AscendC::Duplicate(staging.template ReinterpretCast<Bits>(), bits, tile);
    order_pipes(AscendC::HardEvent::V_MTE3);
    for (uint64_t first = 0; first < count; first += tile) {
        const uint32_t size_bytes = get_min(tile, count - first) * sizeof(T);
        AscendC::DataCopyPad(dst[first], staging,
                             AscendC::DataCopyExtParams(1, size_bytes, 0, 0, 0));
    }
    insert_barrier(PIPE_ALL);
}

}  // namespace cubesim::high_level

namespace AscendC {

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
               const LocalTensor<uint8_t>& sharedTmpBuffer, const TransposeParamsExt& params,
               cubesim::Site = {}) {
    using cubesim::high_level::transpose_matrices;
    const int64_t pixels = params.hSize * params.wSize;
    switch (params.transposeType) {
        case TransposeType::TRANSPOSE_TYPE_NONE: return;
        case TransposeType::TRANSPOSE_ND2ND_B16: return Transpose(dst, src);
        case TransposeType::TRANSPOSE_NCHW2NHWC:
            return transpose_matrices(dst, src, sharedTmpBuffer, params.nSize, params.cSize,
                                      pixels);
        case TransposeType::TRANSPOSE_NHWC2NCHW:
            return transpose_matrices(dst, src, sharedTmpBuffer, params.nSize, pixels,
                                      params.cSize);
        default:
            cubesim::fail("Transpose with TransposeParamsExt has no transposeType %d",
                          int(params.transposeType));
    }
}

#define CUBESIM_DEFINE_BROADCAST(name)                                                         \
    template <typename T, int32_t dim, int32_t axis, bool isReuseSource = false>               \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t dstShape[], \
              const uint32_t srcShape[], const LocalTensor<uint8_t>& sharedTmpBuffer = {},     \
              cubesim::Site = {}) {                                                            \
        if constexpr (cubesim::is_vector_core) {                                               \
            cubesim::high_level::expand_broadcast(dst, src, sharedTmpBuffer, dim, dstShape,    \
                                                  srcShape);                                   \
        }                                                                                      \
    }

CUBESIM_DEFINE_BROADCAST(Broadcast)
CUBESIM_DEFINE_BROADCAST(BroadCast)  // the name before CANN 8.1

#define CUBESIM_DEFINE_TRANSFORMS(BUFFER, buffer)                                                 \
    template <typename T>                                                                         \
    void Pad(const LocalTensor<T>& dst, const LocalTensor<T>& src, const PadParams& params,       \
             BUFFER const PadTiling& tiling, cubesim::Site = {}) {                                \
        cubesim::high_level::expand_pad(dst, src, buffer, params, tiling,                         \
                                        cubesim::encode_scalar(T(params.padValue)));              \
    }                                                                                             \
    template <typename T>                                                                         \
    void UnPad(const LocalTensor<T>& dst, const LocalTensor<T>& src, const UnPadParams& params,   \
               BUFFER const UnPadTiling& tiling, cubesim::Site = {}) {                            \
        using namespace cubesim::high_level;                                                      \
        const int64_t width = tiling.srcWidth;                                                    \
        expand({}, 1, [&](Tile) {                                                                 \
            pack_rows(dst, Tensor(src).view(tiling.srcHeight, width - params.rightPad, width));   \
        });                                                                                       \
    }                                                                                             \
    template <typename T>                                                                         \
    void Transpose(const LocalTensor<T>&, const LocalTensor<T>&, BUFFER TransposeType,            \
                   const ConfusionTransposeTiling&, cubesim::Site = {}) {                         \
        cubesim::fail(                                                                            \
            "Transpose with a ConfusionTransposeTiling is not supported, since the fields of "    \
            "that struct are undocumented; use TransDataTo5HD");                                  \
    }                                                                                             \
    template <const TransDataConfig& config, typename T, typename U, typename S>                  \
    void TransData(const LocalTensor<T>& dst, const LocalTensor<T>& src,                          \
                   BUFFER const TransDataParams<U, S>& params, cubesim::Site = {}) {              \
        using namespace cubesim::high_level;                                                      \
        constexpr bool is_forward = config.srcFormat == DataFormat::NCDHW;                        \
        constexpr DataFormat other = is_forward ? config.dstFormat : config.srcFormat;            \
        if ((other != DataFormat::NDC1HWC0 && other != DataFormat::FRACTAL_Z_3D) ||               \
            (!is_forward && config.dstFormat != DataFormat::NCDHW) || sizeof(T) != 2) {           \
            cubesim::fail("TransData converts 16-bit NCDHW to or from NDC1HWC0 or FRACTAL_Z_3D"); \
        }                                                                                         \
        if constexpr (is_forward) {                                                               \
            convert_from_ncdhw(dst, src, buffer, get_volume(params.srcLayout), other);            \
        } else {                                                                                  \
            convert_to_ncdhw(dst, src, buffer, get_volume(params.dstLayout),                      \
                             other == DataFormat::FRACTAL_Z_3D);                                  \
        }                                                                                         \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_TRANSFORMS)

// InitGlobalMemory and InitOutput are older names of Fill.
#define CUBESIM_DEFINE_FILL(name)                                                             \
    template <typename T>                                                                     \
    void name(const GlobalTensor<T>& dst, uint64_t size, cubesim::NonDeduced<T> value = T(0), \
              cubesim::Site = {}) {                                                           \
        cubesim::high_level::fill_global_memory(dst, size, value);                            \
    }

CUBESIM_DEFINE_FILL(Fill)
CUBESIM_DEFINE_FILL(InitGlobalMemory)
CUBESIM_DEFINE_FILL(InitOutput)

}  // namespace AscendC
