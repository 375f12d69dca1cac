// Select with a mask of elements, DropOut and TopK (manual: adv_api/data_filter, TopK).
#pragma once

namespace AscendC {

struct SelectWithBytesMaskShapeInfo {
    uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0;
};

struct DropOutShapeInfo {
    uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0;
};

enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };

struct TopKInfo {
    int32_t outter = 1, inner = 0, n = 0;
};

}  // namespace AscendC

namespace cubesim::high_level {

// Call `body(output, x, mask)` for tiles of rows. A mask element covers `span` elements of `src`.
template <typename Info, typename Body>
void expand_masked(Tensor dst, Tensor src, Tensor mask, Tensor buffer, const Info& info,
                   int64_t span, Body body) {
    const bool is_dense = info.maskLastAxis * span == info.srcLastAxis;
    const int64_t count = int64_t(info.srcLastAxis) * (is_dense ? info.firstAxis : 1);
    if (info.maskLastAxis * span < info.srcLastAxis) {
        fail("a maskLastAxis of %u does not cover a srcLastAxis of %u", info.maskLastAxis,
             info.srcLastAxis);
    }
    for (int64_t row = 0; row < (is_dense ? 1 : info.firstAxis); ++row) {
        expand_elements(buffer, count, [&](Tile tile) {
            const int64_t first = row * count + tile.first;
            body(dst.view_range(first, tile.count), load(src.view_range(first, tile.count)),
                 mask.view_range(row * info.maskLastAxis + tile.first / span,
                                 ceil_div(tile.count, span)));
        }, get_max(64, BLOCK_BYTES * span));
    }
}

// Return values that are 0 where the integers of `mask` are. Only signed ones can be converted.
inline Value load_mask(const Matrix& mask) {
    const int64_t element_bytes = mask.get_element_bytes();
    return load(mask.reinterpret(element_bytes == 1   ? INT8_CODE
                                 : element_bytes == 2 ? INT16_CODE
                                                      : INT32_CODE));
}

// `op` compares a mask element with 0, and is true where `src` is kept.
inline void expand_element_select(Tensor dst, Tensor src, double scalar, Tensor mask, Tensor buffer,
                                  const AscendC::SelectWithBytesMaskShapeInfo& info, int64_t op) {
    expand_masked(dst, src, mask, buffer, info, 1,
                  [&](const Matrix& output, Value x, const Matrix& keys) {
        store(output, select(op, load_mask(keys), x, fill_like(x, scalar)));
    });
}

// Modes 1 and 2 have a byte for each element, and modes 3 and 4 a bit.
inline void expand_dropout(Tensor dst, Tensor src, Tensor mask, Tensor buffer,
                           float keep_probability, const AscendC::DropOutShapeInfo& info,
                           uint32_t mode) {
    const bool has_bits = mode ? mode >= 3 : info.maskLastAxis < info.srcLastAxis;
    expand_masked(dst, src, mask, buffer, info, has_bits ? 8 : 1,
                  [&](const Matrix& output, Value x, const Matrix& keys) {
        Value absent;
        x = has_bits ? apply({OP_SELECT}, FLOAT32_CODE, x, absent, keys)
                     : select(OP_NE, load_mask(keys), x, fill_like(x, 0));
        store(output, consume(x) * (1.0 / keep_probability));
    });
}

// Return the sorted records of `scores`, which is one row or else rows of 32 elements.
template <typename T>
Value sort_rows(const Matrix& scores, Operand indices) {
    const int64_t count = scores.rows * scores.columns, elements = AscendC::GetSortLen<T>(count);
    Value sorted = allocate_value(scores.get_dtype(), 1, elements);
    emit_step([&] {
        calls::VectorSort32(sorted.locate().data, scores.data, indices, count / SORT_GROUP_LENGTH);
    });
    for (int64_t run = SORT_GROUP_LENGTH; run < scores.columns; run *= MERGE_QUEUES) {
        const Value merged = allocate_value(scores.get_dtype(), 1, elements);
        emit_step([&] { merge_runs<T>(merged.locate().data, sorted.locate().data, count, run); });
        sorted = merged;
    }
    return sorted;
}

struct TopKOperands {
    Tensor values, indices, src, src_indices;
    int64_t k;
    bool is_largest, is_small;
};

// Write the first `k` scores and indices of `rows` sorted rows, with no gaps.
template <typename T>
void extract_first_records(Operand values, Operand indices, Operand sorted, int64_t rows,
                           int64_t k) {
    constexpr int64_t EVEN = 1, ODD = 2, FIRST_OF_FOUR = 3;
    emit_step([&] {
        calls::VectorGatherMask(values, sorted, {}, sizeof(T) == 4 ? EVEN : FIRST_OF_FOUR,
                                AscendC::GetSortLen<T>(k), rows, DENSE_STRIDES, 0, -1);
        calls::VectorGatherMask(indices, sorted.as<int32_t>(), {}, ODD, 2 * k, rows, DENSE_STRIDES,
                                0, -1);
    });
}

// The normal mode sorts one row at a time, and pads its results. The small mode packs 16 rows.
template <typename T>
void expand_top_k(const TopKOperands& io, Tensor buffer, const AscendC::TopKInfo& info) {
    const int64_t k = io.k, inner = info.inner, unit = io.is_small ? 16 : 1;
    if (k < 1 || k > info.n || inner != round_up(info.n, SORT_GROUP_LENGTH) ||
        inner > (io.is_small ? 32 : 4096)) {
        fail(
            "TopK needs 1 <= k <= n, and an inner of n rounded up to 32 and at most %d; got k %ld, "
            "n %d, inner %ld",
            io.is_small ? 32 : 4096, long(k), info.n, long(inner));
    }
    expand(buffer, ceil_div(info.outter, unit), [&](Tile units) {
        const int64_t first = units.first * unit,
                      rows = get_min(units.count * unit, info.outter - first);
        Value scores = Value(io.src.view(info.outter, inner).slice_rows(first, rows)) *
                       (io.is_largest ? 1.0 : -1.0);
        fill_columns(evaluate(scores), info.n, inner - info.n,
                     encode_float_bits(-__builtin_inff()));
        const Value indices =
            io.src_indices.is_present()
                ? Value(io.src_indices.view_range(io.is_small ? first * inner : 0, rows * inner))
                : convert(IndexDigits{make_indices(0, rows * inner)}.take(inner), INT32_CODE);
        const Value sorted = sort_rows<T>(scores.locate(), evaluate(indices).data);
        const Matrix values = io.values.view_range(
            first * (io.is_small ? k : round_up(k, BLOCK_ELEMENTS<T>)), rows * k);
        extract_first_records<T>(
            values.data, io.indices.view_range(first * (io.is_small ? k : round_up(k, 8)), 1).data,
            sorted.locate().data, rows, k);
        if (!io.is_largest) store(values, -Value(values));
    }, io.is_small ? MAX_TILE_ROWS / unit : 1);
}

}  // namespace cubesim::high_level

namespace AscendC {

// A mask element of 0 selects src0. SelectWithBytesMask is the older name.
#define CUBESIM_DEFINE_ELEMENT_SELECT(name)                                                       \
    template <typename T, typename U, bool isReuseMask = true>                                    \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, cubesim::NonDeduced<T> src1, \
              const LocalTensor<U>& mask, const LocalTensor<uint8_t>& buffer,                     \
              const SelectWithBytesMaskShapeInfo& info, cubesim::Site = {}) {                     \
        cubesim::high_level::expand_element_select(dst, src0, double(src1), mask, buffer, info,   \
                                                   cubesim::OP_EQ);                               \
    }                                                                                             \
    template <typename T, typename U, bool isReuseMask = true>                                    \
    void name(const LocalTensor<T>& dst, cubesim::NonDeduced<T> src0, const LocalTensor<T>& src1, \
              const LocalTensor<U>& mask, const LocalTensor<uint8_t>& buffer,                     \
              const SelectWithBytesMaskShapeInfo& info, cubesim::Site = {}) {                     \
        cubesim::high_level::expand_element_select(dst, src1, double(src0), mask, buffer, info,   \
                                                   cubesim::OP_NE);                               \
    }

CUBESIM_DEFINE_ELEMENT_SELECT(Select)
CUBESIM_DEFINE_ELEMENT_SELECT(SelectWithBytesMask)

// A row whose `finish` is true gets the index n, which the scalar unit decides.
#define CUBESIM_DEFINE_FILTERS(BUFFER, buffer)                                                    \
    template <typename T, bool isInitBitMode = false, uint32_t dropOutMode = 0>                   \
    void DropOut(const LocalTensor<T>& dst, const LocalTensor<T>& src,                            \
                 const LocalTensor<uint8_t>& mask, BUFFER float keepProb,                         \
                 const DropOutShapeInfo& info, cubesim::Site = {}) {                              \
        cubesim::high_level::expand_dropout(dst, src, mask, buffer, keepProb, info, dropOutMode); \
    }                                                                                             \
    template <typename T, bool isInitIndex = false, bool isHasfinish = false,                     \
              bool isReuseSrc = false, TopKMode topkMode = TopKMode::TOPK_NORMAL>                 \
    void TopK(const LocalTensor<T>& dstValue, const LocalTensor<int32_t>& dstIndex,               \
              const LocalTensor<T>& src, const LocalTensor<int32_t>& srcIndex,                    \
              const LocalTensor<bool>& finish, BUFFER int32_t k, const TopkTiling&,               \
              const TopKInfo& info, bool isLargest = true, cubesim::Site = {}) {                  \
        using namespace cubesim::high_level;                                                      \
        expand_top_k<T>({dstValue, dstIndex, src, keep_if(isInitIndex, srcIndex), k, isLargest,   \
                         topkMode == TopKMode::TOPK_NSMALL},                                      \
                        buffer, info);                                                            \
        if constexpr (isHasfinish && topkMode == TopKMode::TOPK_NORMAL) {                         \
            cubesim::order_pipes(HardEvent::V_S);                                                 \
            for (int32_t row = 0; row < info.outter; ++row) {                                     \
                if (finish.GetValue(row)) Duplicate(dstIndex[row * round_up(k, 8)], info.n, k);   \
            }                                                                                     \
        }                                                                                         \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_FILTERS)

}  // namespace AscendC
