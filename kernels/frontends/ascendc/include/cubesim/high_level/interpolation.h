// BilinearInterpolation, which the manual describes as Gatherb, Brcb, Mul and Add.
#pragma once

namespace AscendC {

// For each of `vRepeat` results, sum `hRepeat` weighted repeats of the blocks at `src0Offset`. With
// `repeatMode`, `src1` has a weight for each block, and otherwise one for each repeat.
template <typename T>
void BilinearInterpolation(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                           const LocalTensor<uint32_t>& src0Offset, const LocalTensor<T>& src1,
                           cubesim::MaskArgument mask, uint8_t hRepeat, bool repeatMode,
                           uint16_t dstBlkStride, uint16_t vROffset, uint8_t vRepeat,
                           const LocalTensor<uint8_t>& sharedTmpBuffer, cubesim::Site = {}) {
    using namespace cubesim;
    using namespace cubesim::high_level;
    if (hRepeat == 0) fail("BilinearInterpolation: hRepeat must be in [1, 255], got 0");
    const int64_t weight_count = hRepeat * (repeatMode ? REPEAT_BLOCKS : 1);
    const calls::Mask active = mask.decode(sizeof(T));
    expand(sharedTmpBuffer, vRepeat, [&](Tile row) {
        const Value products = allocate_value(get_dtype_code<T>(), hRepeat, REPEAT_ELEMENTS<T>);
        const Operand terms = products.locate().data;
        emit_step([&] {
            calls::VectorGatherBlocks(terms.as<uint16_t>(), Operand(src0).as<uint16_t>(),
                                      src0Offset[row.first * hRepeat * REPEAT_BLOCKS],
                                      src0.GetSize(), hRepeat, DENSE_STRIDES);
        });
        const Value weights = broadcast_to_blocks(src1, row.first * weight_count, weight_count);
        emit_step([&] {
            const calls::Strides strides = repeatMode ? DENSE_STRIDES : calls::Strides{0, 1};
            emit_repeats({OP_MUL, terms, terms, weights.locate().data},
                         make_repeats(active, hRepeat, DENSE_STRIDES, DENSE_STRIDES, strides));
        });
        const Value sum = reduce_columns(OP_ADD, products);
        emit_step([&] {
            calls::VectorCopy(dst[row.first * vROffset], sum.locate().data,
                              make_repeats(active, 1, {dstBlkStride, 0}));
        });
    }, 1);
}

}  // namespace AscendC
