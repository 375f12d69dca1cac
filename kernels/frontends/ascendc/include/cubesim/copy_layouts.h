// The forms of DataCopy that change the layout. The manual calls those with UB software
// simulations. Here they take one copy for each strip of columns, or for each row of a slice.
#pragma once

namespace cubesim {

constexpr int64_t MAX_COPY_BLOCKS = 4095;

// Copy `row_count` blocks, which may be more than one instruction takes. Pitches count bytes.
inline void copy_rows(Operand dst, Operand src, int64_t element_bytes, int64_t row_count,
                      int64_t row_bytes, int64_t dst_pitch, int64_t src_pitch, bool bypasses_l2) {
    const int64_t padding_bytes = -row_bytes & (AscendC::ONE_BLK_SIZE - 1);  // zeros, in UB
    const int64_t src_gap = src_pitch - row_bytes, dst_gap = dst_pitch - row_bytes - padding_bytes;
    const int64_t step = src_gap < 0 ? 1 : MAX_COPY_BLOCKS;
    for (int64_t row = 0; row < row_count; row += step) {
        const int64_t count = row_count - row < step ? row_count - row : step;
        copy_padded(dst.advance(row * dst_pitch), src.advance(row * src_pitch), element_bytes,
                    {count, row_bytes, count > 1 ? src_gap : 0, count > 1 ? dst_gap : 0},
                    {0, padding_bytes / element_bytes, padding_bytes != 0}, bypasses_l2);
    }
}

inline void copy_nd_to_nz(Operand dst, GmOperand src, int64_t element_bytes,
                          const AscendC::Nd2NzParams& params) {
    if (!params.nValue || forward_l1_copy(dst, src.operand, element_bytes, {0, 0, 0, 0}, &params)) {
        return;
    }
    if (!has_memory(dst.get_memory())) return;
    if (params.ndNum > MAX_COPY_BLOCKS) fail("ndNum must be in [0, 4095], got %d", params.ndNum);
    if (dst.get_memory() != Memory::UB) {
        record_written_dtype(dst);
        // A single row or strip never uses its stride, so kernels leave that 0.
        const bool is_one_strip = params.dValue * element_bytes <= AscendC::ONE_BLK_SIZE;
        const int64_t row_stride = params.nValue == 1 ? 1 : params.dstNzNStride;
        return calls::CopyNd2Nz(dst, src.operand, params.nValue, params.dValue,
                                params.nValue == 1 ? 1 : params.srcDValue,
                                is_one_strip ? params.nValue : params.dstNzC0Stride, row_stride,
                                params.ndNum, params.srcNdMatrixStride, params.dstNzMatrixStride,
                                src.bypasses_l2);
    }
    const int64_t block_bytes = AscendC::ONE_BLK_SIZE, row_bytes = params.dValue * element_bytes;
    for (int64_t matrix = 0; matrix < params.ndNum; ++matrix) {
        const Operand target = dst.advance(matrix * params.dstNzMatrixStride * element_bytes);
        const Operand source =
            src.operand.advance(matrix * params.srcNdMatrixStride * element_bytes);
        for (int64_t byte = 0; byte < row_bytes; byte += block_bytes) {
            copy_rows(target.advance(byte * params.dstNzC0Stride), source.advance(byte),
                      element_bytes, params.nValue,
                      row_bytes - byte < block_bytes ? row_bytes - byte : block_bytes,
                      params.dstNzNStride * block_bytes, params.srcDValue * element_bytes,
                      src.bypasses_l2);
        }
    }
}

inline void copy_nz_to_nd(GmOperand dst, Operand src, int64_t element_bytes,
                          const AscendC::Nz2NdParamsFull& params) {
    if (params.dValue % AscendC::BLOCK_CUBE || element_bytes < 2 || element_bytes > 4) {
        fail("DataCopy with Nz2NdParamsFull needs elements of 2 or 4 bytes and a dValue that is a "
             "multiple of 16, got %d bytes and %d", int(element_bytes), params.dValue);
    }
    const int64_t line_bytes = AscendC::BLOCK_CUBE * element_bytes;
    for (int64_t matrix = 0; matrix < params.ndNum; ++matrix) {
        const int64_t first_line = matrix * params.srcNdMatrixStride * AscendC::BLOCK_CUBE;
        const Operand target =
            dst.operand.advance(matrix * params.dstNdMatrixStride * element_bytes);
        for (int64_t strip = 0; strip < params.dValue / AscendC::BLOCK_CUBE; ++strip) {
            copy_rows(target.advance(strip * line_bytes),
                      src.advance((first_line + strip * params.srcNStride) * line_bytes),
                      element_bytes, params.nValue, line_bytes, params.dstDStride * element_bytes,
                      line_bytes, dst.bypasses_l2);
        }
    }
}

// One operand of a slice copy, as a sequence of rows along axis 0 (DataCopy_GMAndUB_slice.md).
struct SliceRows {
    Operand operand;
    const AscendC::SliceInfo* axes;
    AscendC::ShapeInfo shape;  // which supplies an omitted shapeValue
    int64_t element_bytes;

    int64_t get_burst_elements(int axis) const {
        return axis ? 1 : axes[0].burstLen * AscendC::ONE_BLK_SIZE / element_bytes;
    }
    int64_t get_step(int axis) const { return get_burst_elements(axis) + axes[axis].stride; }

    int64_t count_bursts(int axis) const {
        const AscendC::SliceInfo& slice = axes[axis];
        if (slice.endIndex < slice.startIndex || !slice.burstLen || (axis && slice.burstLen != 1)) {
            fail("SliceInfo %d needs startIndex <= endIndex, and a burstLen that is positive on "
                 "axis 0 and 1 on the others", axis);
        }
        return (int64_t(slice.endIndex) - slice.startIndex + 1 + slice.stride) / get_step(axis);
    }

    int64_t count_rows(int rank) const {
        int64_t row_count = 1;
        for (int axis = 1; axis < rank; ++axis) row_count *= count_bursts(axis);
        return row_count;
    }

    Operand find_row(int64_t row, int rank) const {
        int64_t offset = axes[0].startIndex, pitch = 1;
        for (int axis = 1; axis < rank; ++axis) {
            pitch *= axes[axis - 1].shapeValue ? axes[axis - 1].shapeValue : shape.shape[axis - 1];
            offset += (axes[axis].startIndex + row % count_bursts(axis) * get_step(axis)) * pitch;
            row /= count_bursts(axis);
        }
        return operand.advance(offset * element_bytes);
    }
};

inline void copy_slices(const SliceRows& dst, const SliceRows& src, uint32_t rank,
                        bool bypasses_l2) {
    if (rank < 1 || rank > AscendC::K_MAX_DIM) fail("dimValue must be in [1, 8], got %u", rank);
    if (dst.axes[0].burstLen != src.axes[0].burstLen ||
        dst.count_bursts(0) != src.count_bursts(0) ||
        dst.count_rows(rank) != src.count_rows(rank)) {
        fail("dstSliceInfo and srcSliceInfo must have the same burstLen, and equal numbers of "
             "bursts in a row and of rows");
    }
    const int64_t element_bytes = src.element_bytes;
    for (int64_t row = 0; row < src.count_rows(rank); ++row) {
        copy_rows(dst.find_row(row, rank), src.find_row(row, rank), element_bytes,
                  src.count_bursts(0), src.get_burst_elements(0) * element_bytes,
                  dst.get_step(0) * element_bytes, src.get_step(0) * element_bytes, bypasses_l2);
    }
}

}  // namespace cubesim

namespace AscendC {

// With int4b_t, the parameters count bytes.
template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& params,
              cubesim::Site = {}) {
    cubesim::copy_nd_to_nz(dst, src, sizeof(T), params);
}

template <typename T>
void DataCopy(const LocalTensor<T>&, const LocalTensor<T>&, const Nd2NzParams&,
              cubesim::Site = {}) {
    if (cubesim::is_vector_core) cubesim::refuse_copy_to_l1("DataCopy");
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Nz2NdParamsFull& params,
              cubesim::Site = {}) {
    cubesim::copy_nz_to_nd(dst, src, sizeof(T), params);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const SliceInfo dst_slices[],
              const SliceInfo src_slices[], uint32_t rank = 1, cubesim::Site = {}) {
    cubesim::copy_slices({dst, dst_slices, dst.GetShapeInfo(), sizeof(T)},
                         {src, src_slices, src.GetShapeInfo(), sizeof(T)}, rank,
                         cubesim::GmOperand(src).bypasses_l2);
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const SliceInfo dst_slices[],
              const SliceInfo src_slices[], uint32_t rank = 1, cubesim::Site = {}) {
    cubesim::copy_slices({dst, dst_slices, dst.GetShapeInfo(), sizeof(T)},
                         {src, src_slices, src.GetShapeInfo(), sizeof(T)}, rank,
                         cubesim::GmOperand(dst).bypasses_l2);
}

}  // namespace AscendC
