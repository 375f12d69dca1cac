// LoadData that unfolds an image (LoadData_3D.md), and its registers.
#pragma once

namespace cubesim {

struct FeatureMap {
    int64_t height, width;
    int64_t pad_left, pad_right, pad_top, pad_bottom;
};

struct UnfoldingRegisters {
    FeatureMap feature_maps[2];  // by FmatrixMode
    uint64_t pad_bits;
    AscendC::LoadDataRepeatParam repeat;
    uint32_t boundary_byte;
};

// One axis of the matrix that a load unfolds: `repeat_count` ranges, `repeat_pitch` apart.
struct UnfoldedAxis {
    int64_t first, length, repeat_count, repeat_pitch;

    // Return the same indices as a single range, if they are consecutive.
    UnfoldedAxis merge_repeats() const {
        return repeat_pitch == length ? UnfoldedAxis{first, length * repeat_count, 1, 0} : *this;
    }
};

struct Unfolding {
    Operand dst, src;
    calls::Sweep height, width;
    bool transpose;
    float pad_value;
    int64_t c0;  // elements per 32-byte block

    // Load the ranges as one matrix. In L0 its fractals follow `inner` first, and then `outer`.
    void load_ranges(UnfoldedAxis pixels, UnfoldedAxis columns) const {
        const bool is_l0b = dst.get_memory() == Memory::L0B, is_pixel_outer = is_l0b || !transpose;
        const UnfoldedAxis outer = (is_pixel_outer ? pixels : columns).merge_repeats();
        const UnfoldedAxis inner = (is_pixel_outer ? columns : pixels).merge_repeats();
        const int64_t outer_unit = is_l0b ? c0 : AscendC::BLOCK_CUBE;
        const int64_t inner_unit = is_l0b || transpose ? AscendC::BLOCK_CUBE : c0;
        const int64_t inner_length = (inner.length + inner_unit - 1) / inner_unit * inner_unit;
        const int64_t step = inner.repeat_count > 1 ? outer_unit : outer.length;
        Operand target = dst;
        for (int64_t outer_repeat = 0; outer_repeat < outer.repeat_count; ++outer_repeat) {
            for (int64_t offset = 0; offset < outer.length; offset += step) {
                const int64_t length = outer.length - offset < step ? outer.length - offset : step;
                const int64_t first = outer.first + outer_repeat * outer.repeat_pitch + offset;
                for (int64_t repeat = 0; repeat < inner.repeat_count; ++repeat) {
                    const int64_t start = inner.first + repeat * inner.repeat_pitch;
                    is_pixel_outer ? load_tile(target, first, length, start, inner.length)
                                   : load_tile(target, start, inner.length, first, length);
                    const int64_t lines = (length + outer_unit - 1) / outer_unit * outer_unit;
                    target = target.advance(lines * inner_length * AscendC::ONE_BLK_SIZE / c0);
                }
            }
        }
    }

    void load_tile(Operand target, int64_t first_pixel, int64_t pixel_count, int64_t first_column,
                   int64_t column_count) const {
        calls::LoadUnfolded(target, src, height, width, first_pixel, pixel_count, first_column,
                            column_count, transpose, pad_value);
    }
};

inline float decode_pad_value(Operand src, uint64_t bits) {
    const int32_t scalar = encode_cube_element(src, bits);
    return src.get_dtype() == INT8_CODE ? scalar : __builtin_bit_cast(float, scalar);
}

// The image and the pad value come from the registers, and the rest from `params`.
template <typename T, typename U>
void load_unfolded(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
                   const AscendC::LoadData3DParamsV2<U>& params) {
    const UnfoldingRegisters& registers = get_state<UnfoldingRegisters>();
    const FeatureMap& image = registers.feature_maps[params.fMatrixCtrl];
    const auto [repeat_stride, repeat_count, repeats_columns] = registers.repeat;
    const int64_t filter_height = params.filterH + 256 * params.filterSizeH;
    const int64_t filter_width = params.filterW + 256 * params.filterSizeW;
    const int64_t tap_count = filter_height * filter_width;
    if (is_vector_core || !image.height || !image.width || !params.channelSize || !tap_count ||
        !params.kExtension || !params.mExtension || !repeat_count) {
        return;
    }
    if (params.enSmallK) fail("LoadData: A2 does not support enSmallK");
    constexpr int64_t packing = element_bits<T> == 4 ? 2 : 1;  // int4b_t is loaded as bytes
    constexpr int64_t c0 = AscendC::ONE_BLK_SIZE / sizeof(T), block_channels = c0 * packing;
    const int64_t block_count = params.channelSize / block_channels;
    if (params.channelSize % block_channels &&
        params.kStartPt + params.kExtension > block_count * tap_count * block_channels) {
        fail("LoadData: a channelSize of %d, which is no multiple of %d, is not supported; pad the "
             "channels in L1", params.channelSize, int(block_channels));
    }
    const Unfolding unfolding = {
        get_cube_operand(dst), get_cube_operand(src),
        {image.height, filter_height, params.strideH, params.dilationFilterH, image.pad_top,
         image.pad_bottom},
        {image.width, filter_width, params.strideW, params.dilationFilterW, image.pad_left,
         image.pad_right},
        params.enTranspose, decode_pad_value(get_cube_operand(src), registers.pad_bits), c0};
    const int64_t image_bytes = image.height * image.width * block_count * AscendC::ONE_BLK_SIZE;
    if (registers.boundary_byte &&
        unfolding.src.get_offset() + image_bytes > registers.boundary_byte) {
        fail("LoadData: an image that wraps at the SetLoadDataBoundary of %u is not supported",
             registers.boundary_byte);
    }
    // A partial last fractal is allowed at the end of the matrix, and is loaded complete.
    const int64_t columns = (params.kExtension + block_channels - 1) / block_channels * c0;
    const bool is_last = params.kStartPt + columns * packing >= params.channelSize * tap_count;
    unfolding.load_ranges(
        {params.mStartPt, params.mExtension, repeats_columns ? 1 : repeat_count,
         repeat_stride * AscendC::BLOCK_CUBE},
        {params.kStartPt / packing, is_last ? columns : (params.kExtension + packing - 1) / packing,
         repeats_columns ? repeat_count : 1, repeat_stride * c0});
}

}  // namespace cubesim

namespace AscendC {

inline void SetFmatrix(uint16_t height, uint16_t width, const uint8_t pads[PAD_SIZE],
                       const FmatrixMode& mode) {
    auto& registers = cubesim::get_state<cubesim::UnfoldingRegisters>();
    registers.feature_maps[mode == FmatrixMode::FMATRIX_RIGHT] = {height,  width,   pads[0],
                                                                  pads[1], pads[2], pads[3]};
}

inline void Load3DSetFMatrixCal(uint16_t height, uint16_t width, const uint8_t pads[PAD_SIZE]) {
    SetFmatrix(height, width, pads, FmatrixMode::FMATRIX_LEFT);
}

template <typename T>
void SetLoadDataPaddingValue(T value) {
    cubesim::get_state<cubesim::UnfoldingRegisters>().pad_bits = cubesim::get_element_bits(value);
}

inline void SetLoadDataRepeat(const LoadDataRepeatParam& repeat) {
    cubesim::get_state<cubesim::UnfoldingRegisters>().repeat = repeat;
}

inline void SetLoadDataBoundary(uint32_t boundary_byte) {
    cubesim::get_state<cubesim::UnfoldingRegisters>().boundary_byte = boundary_byte;
}

template <typename T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG,
          typename U = T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
              const LoadData3DParamsV2<U>& params, cubesim::Site = {}) {
    if (config.isSetFMatrix) Load3DSetFMatrixCal(params.l1H, params.l1W, params.padList);
    if (config.isSetPadding) SetLoadDataPaddingValue(params.padValue);
    cubesim::load_unfolded(dst, src, params);
}

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
              const LoadData3DParamsV2Pro& params, cubesim::Site = {}) {
    const uint8_t pads[PAD_SIZE] = {};
    const uint64_t tile = params.extConfig, filter = params.filterConfig;
    const LoadData3DParamsV2<uint8_t> unpacked(
        pads, 0, 0, params.channelSize, tile, tile >> 16, tile >> 32, tile >> 48, filter,
        filter >> 8, filter >> 16, filter >> 24, filter >> 32, filter >> 40, params.enTranspose,
        params.enSmallK, 0, params.filterSizeW, params.filterSizeH, params.fMatrixCtrl);
    cubesim::load_unfolded(dst, src, unpacked);
}

// U has no default, so that a braced list never selects this overload.
template <typename T, const IsResetLoad3dConfig& = IS_RESER_LOAD3D_DEFAULT_CONFIG, typename U>
void LoadData(const LocalTensor<T>&, const LocalTensor<T>&, const LoadData3DParamsV1<U>&,
              cubesim::Site = {}) {
    cubesim::fail("LoadData: A2 does not support LoadData3DParamsV1; use LoadData3DParamsV2");
}

}  // namespace AscendC
