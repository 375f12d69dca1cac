// The parameter structs of LoadData, LoadDataWithTranspose and Fill.
#pragma once

namespace AscendC {

// Indices, strides and gaps count fractals.
struct LoadData2DParams {
    constexpr LoadData2DParams() {}
    constexpr LoadData2DParams(uint16_t start, uint8_t count, uint16_t src_stride,
                               uint8_t stream_id, uint16_t dst_gap, bool transpose,
                               uint8_t descends)
        : startIndex(start),
          repeatTimes(count),
          srcStride(src_stride),
          sid(stream_id),
          dstGap(dst_gap),
          ifTranspose(transpose),
          addrMode(descends) {}

    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0;
    uint8_t sid = 0;
    uint16_t dstGap = 0;
    bool ifTranspose = false;
    uint8_t addrMode = 0;
};
using LoadData2dParams = LoadData2DParams;

// startIndex and srcStride count squares, and the gaps count fractals.
struct LoadData2dTransposeParams {
    constexpr LoadData2dTransposeParams() {}
    constexpr LoadData2dTransposeParams(uint16_t start, uint8_t count, uint16_t src_stride,
                                        uint16_t dst_gap, uint16_t dst_fractal_gap,
                                        uint8_t descends = 0)
        : startIndex(start), repeatTimes(count), srcStride(src_stride), dstGap(dst_gap),
          dstFracGap(dst_fractal_gap), addrMode(descends) {}

    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
    uint8_t addrMode = 0;
};

constexpr int PAD_SIZE = 4;  // a padList is {left, right, top, bottom}

template <typename T>
struct LoadData3DParamsV2 {
    constexpr LoadData3DParamsV2() {}
    constexpr LoadData3DParamsV2(const uint8_t pads[PAD_SIZE], uint16_t height, uint16_t width,
                                 uint16_t channels, uint16_t columns, uint16_t pixels,
                                 uint16_t first_column, uint16_t first_pixel, uint8_t stride_w,
                                 uint8_t stride_h, uint8_t filter_w, uint8_t filter_h,
                                 uint8_t dilation_w, uint8_t dilation_h, bool transpose,
                                 bool is_small_k, T pad_value, bool is_filter_wide = false,
                                 bool is_filter_tall = false, bool uses_right_register = false)
        : padList{pads[0], pads[1], pads[2], pads[3]}, l1H(height), l1W(width),
          channelSize(channels), kExtension(columns), mExtension(pixels), kStartPt(first_column),
          mStartPt(first_pixel), strideW(stride_w), strideH(stride_h), filterW(filter_w),
          filterH(filter_h), dilationFilterW(dilation_w), dilationFilterH(dilation_h),
          enTranspose(transpose), enSmallK(is_small_k), padValue(pad_value),
          filterSizeW(is_filter_wide), filterSizeH(is_filter_tall),
          fMatrixCtrl(uses_right_register) {}

    uint8_t padList[PAD_SIZE] = {};
    uint16_t l1H = 0, l1W = 0, channelSize = 0;
    uint16_t kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
    uint8_t strideW = 1, strideH = 1, filterW = 1, filterH = 1;
    uint8_t dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false, enSmallK = false;
    T padValue{};
    bool filterSizeW = false, filterSizeH = false;  // each adds 256 to an extent of the filter
    bool fMatrixCtrl = false;
};

// extConfig packs 16-bit fields of LoadData3DParamsV2, and filterConfig 8-bit ones, in their order.
struct LoadData3DParamsV2Pro {
    constexpr LoadData3DParamsV2Pro() {}
    constexpr LoadData3DParamsV2Pro(uint16_t channels, bool transpose, bool is_small_k,
                                    bool is_filter_wide, bool is_filter_tall,
                                    bool uses_right_register, uint64_t tile, uint64_t filter)
        : channelSize(channels), enTranspose(transpose), enSmallK(is_small_k),
          filterSizeW(is_filter_wide), filterSizeH(is_filter_tall),
          fMatrixCtrl(uses_right_register), extConfig(tile), filterConfig(filter) {}

    uint16_t channelSize = 0;
    bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false;
    bool fMatrixCtrl = false;
    uint64_t extConfig = 0, filterConfig = 0x010101010101;
};

// A2 lacks this version. It is declared so that code for other chips compiles.
template <typename T>
struct LoadData3DParamsV1 {
    uint8_t padList[PAD_SIZE];
    uint16_t l1H, l1W, c1Index;
    uint8_t fetchFilterW, fetchFilterH;
    int16_t leftTopW, leftTopH;
    uint8_t strideW, strideH, filterW, filterH, dilationFilterW, dilationFilterH;
    uint8_t jumpStride, repeatMode, repeatTime, cSize;
    T padValue;
};

struct IsResetLoad3dConfig {
    bool isSetFMatrix = true, isSetPadding = true;
};
inline constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG;

enum class FmatrixMode : uint8_t { FMATRIX_LEFT, FMATRIX_RIGHT };

struct LoadDataRepeatParam {
    uint16_t repeatStride = 0;  // in fractals
    uint8_t repeatTime = 1;
    uint8_t repeatMode = 0;  // 0 repeats along the pixels, and 1 along the columns
};

// blockNum and dstGap count 32-byte blocks in L1, and fractals in L0.
template <typename T>
struct InitConstValueParams {
    constexpr InitConstValueParams() {}
    constexpr InitConstValueParams(uint16_t count, T value)
        : repeatTimes(count), initValue(value) {}
    constexpr InitConstValueParams(uint16_t count, uint16_t length, uint16_t gap, T value)
        : repeatTimes(count), blockNum(length), dstGap(gap), initValue(value) {}

    uint16_t repeatTimes = 0, blockNum = 0, dstGap = 0;
    T initValue{};
};

}  // namespace AscendC
