// The parameter structs of DataCopy and DataCopyPad.
#pragma once

namespace AscendC {

// For DataCopy, lengths and gaps count 32-byte blocks. DataCopyPad reads it as DataCopyExtParams.
struct DataCopyParams {
    constexpr DataCopyParams() {}
    constexpr DataCopyParams(uint16_t count, uint16_t length, uint16_t src_gap, uint16_t dst_gap)
        : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}

    uint16_t blockCount = 1;
    uint16_t blockLen = 0;
    union { uint16_t srcStride = 0, srcGap; };
    union { uint16_t dstStride = 0, dstGap; };
};

// blockLen counts bytes. A gap counts bytes in GM, and 32-byte blocks in UB.
struct DataCopyExtParams {
    constexpr DataCopyExtParams() {}
    constexpr DataCopyExtParams(uint16_t count, uint32_t length, uint32_t src_gap, uint32_t dst_gap,
                                uint32_t reserved)
        : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap),
          rsv(reserved) {}

    uint16_t blockCount = 1;
    uint32_t blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;
};

template <typename T>
struct DataCopyPadExtParams {
    constexpr DataCopyPadExtParams() {}
    constexpr DataCopyPadExtParams(bool has_value, uint8_t left, uint8_t right, T value)
        : isPad(has_value), leftPadding(left), rightPadding(right), paddingValue(value) {}

    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;  // in elements
    T paddingValue{};
};

// paddingValue holds the bits of one element.
struct DataCopyPadParams {
    constexpr DataCopyPadParams() {}
    constexpr DataCopyPadParams(bool has_value, uint8_t left, uint8_t right, uint64_t value)
        : isPad(has_value), leftPadding(left), rightPadding(right), paddingValue(value) {}

    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    uint64_t paddingValue = 0;
};

struct Nd2NzParams {
    constexpr Nd2NzParams() {}
    constexpr Nd2NzParams(uint16_t count, uint16_t rows, uint16_t columns,
                          uint16_t src_matrix_pitch, uint16_t src_pitch, uint16_t strip_stride,
                          uint16_t row_stride, uint16_t dst_matrix_pitch)
        : ndNum(count), nValue(rows), dValue(columns), srcNdMatrixStride(src_matrix_pitch),
          srcDValue(src_pitch), dstNzC0Stride(strip_stride), dstNzNStride(row_stride),
          dstNzMatrixStride(dst_matrix_pitch) {}

    uint16_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
    uint16_t dstNzC0Stride = 0, dstNzNStride = 0;  // in 32-byte blocks
    uint16_t dstNzMatrixStride = 0;
};

struct Nz2NdParamsFull {
    constexpr Nz2NdParamsFull() {}
    constexpr Nz2NdParamsFull(uint16_t count, uint16_t rows, uint16_t columns,
                              uint16_t src_matrix_stride, uint16_t strip_stride, uint16_t dst_pitch,
                              uint16_t dst_matrix_pitch)
        : ndNum(count), nValue(rows), dValue(columns), srcNdMatrixStride(src_matrix_stride),
          srcNStride(strip_stride), dstDStride(dst_pitch), dstNdMatrixStride(dst_matrix_pitch) {}

    uint16_t ndNum = 1, nValue = 0, dValue = 0;
    uint16_t srcNdMatrixStride = 1;  // in 256 elements
    uint16_t srcNStride = 0;  // in 16 elements
    uint16_t dstDStride = 0, dstNdMatrixStride = 1;
};

constexpr int32_t K_MAX_DIM = 8;  // the largest rank of a slice

struct SliceInfo {
    constexpr SliceInfo() {}
    constexpr SliceInfo(uint32_t start, uint32_t end, uint32_t gap, uint32_t burst,
                        uint32_t extent = 0)
        : startIndex(start), endIndex(end), stride(gap), burstLen(burst), shapeValue(extent) {}

    uint32_t startIndex = 0, endIndex = ONE_BLK_SIZE - 1, stride = 0;
    uint32_t burstLen = ONE_BLK_SIZE;  // in 32-byte blocks on axis 0, and 1 on the others
    uint32_t shapeValue = 0;
};

enum class BlockMode : uint8_t {
    BLOCK_MODE_NORMAL, BLOCK_MODE_MATRIX, BLOCK_MODE_VECTOR, BLOCK_MODE_SMALL_CHANNEL,
    BLOCK_MODE_DEPTHWISE
};
enum class DeqScale : uint8_t { DEQ_NONE, DEQ, VDEQ, DEQ8, VDEQ8, DEQ16, VDEQ16 };

// These act only between L0C and UB, a path that A2 lacks (DataCopy_L0CToUB.md).
struct DataCopyEnhancedParams {
    BlockMode blockMode = BlockMode::BLOCK_MODE_NORMAL;
    DeqScale deqScale = DeqScale::DEQ_NONE;
    uint64_t deqValue = 0;
    uint8_t sidStoreMode = 0;
    bool isRelu = false;
    int padMode = 0;
    uint64_t padValue = 0, deqTensorAddr = 0;
};

}  // namespace AscendC
