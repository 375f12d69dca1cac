// Copy, Brcb, CreateVecIndex, the gathers and the block transpositions.
#pragma once

namespace AscendC {

constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16;

// All strides count 32-byte blocks.
struct CopyRepeatParams {
    constexpr CopyRepeatParams() {}
    constexpr CopyRepeatParams(uint16_t dst_block, uint16_t src_block, uint16_t dst_repeat,
                               uint16_t src_repeat)
        : dstStride(dst_block), srcStride(src_block), dstRepeatSize(dst_repeat),
          srcRepeatSize(src_repeat) {}

    uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};

struct BrcbRepeatParams {
    constexpr BrcbRepeatParams() {}
    constexpr BrcbRepeatParams(uint16_t dst_block, uint16_t dst_repeat)
        : dstBlkStride(dst_block), dstRepStride(dst_repeat) {}

    uint16_t dstBlkStride = 1, dstRepStride = 8;
};

struct GatherRepeatParams {
    constexpr GatherRepeatParams() {}
    constexpr GatherRepeatParams(uint8_t dst_block, uint8_t dst_repeat)
        : dstBlkStride(dst_block), dstRepStride(dst_repeat) {}

    uint16_t dstBlkStride = 1, dstRepStride = 8;
};

struct GatherMaskParams {
    constexpr GatherMaskParams() {}
    constexpr GatherMaskParams(uint8_t src_block, uint16_t repeat_count, uint16_t src_repeat,
                               uint8_t pattern_repeat)
        : src0BlockStride(src_block), repeatTimes(repeat_count), src0RepeatStride(src_repeat),
          src1RepeatStride(pattern_repeat) {}

    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0, src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;
};

enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };
constexpr GatherMaskMode defaultGatherMaskMode = GatherMaskMode::VERSION_V2;

struct TransDataTo5HDParams {
    constexpr TransDataTo5HDParams() {}
    constexpr TransDataTo5HDParams(bool dst_high_half, bool src_high_half, uint8_t repeat_count,
                                   uint16_t dst_repeat, uint16_t src_repeat)
        : dstHighHalf(dst_high_half), srcHighHalf(src_high_half), repeatTimes(repeat_count),
          dstRepStride(dst_repeat), srcRepStride(src_repeat) {}

    bool dstHighHalf = false, srcHighHalf = false;
    uint8_t repeatTimes = 1;
    uint16_t dstRepStride = 0, srcRepStride = 0;
};

}  // namespace AscendC

namespace cubesim {

inline int64_t count_built_in_pattern(int64_t pattern, int64_t element_count) {
    constexpr int64_t FIRST_INDICES[] = {0, 0, 1, 0, 1, 2, 3, 0},
                      STEPS[] = {1, 2, 2, 4, 4, 4, 4, 1};
    if (pattern < 1 || pattern > 7) fail("src1Pattern must be in [1, 7], got %d", int(pattern));
    return (element_count - FIRST_INDICES[pattern] + STEPS[pattern] - 1) / STEPS[pattern];
}

// Count the bits of 1 among the first `bit_count` at `pattern`, as the values engine has them.
inline int64_t count_pattern_bits(Operand pattern, int64_t bit_count) {
    int64_t total = 0, first_bit = 0;
    for (; first_bit + 64 <= bit_count; first_bit += 64) {
        total += __builtin_popcountll(peek_scalar<uint64_t>(pattern.advance(first_bit / 8)));
    }
    for (; first_bit < bit_count; first_bit += 8) {
        const uint32_t used_bits =
            bit_count - first_bit < 8 ? (1 << (bit_count - first_bit)) - 1 : 0xFF;
        total +=
            __builtin_popcount(peek_scalar<uint8_t>(pattern.advance(first_bit / 8)) & used_bits);
    }
    return total;
}

// Return the number of kept elements, which the values engine verifies. An `element_count` of 0
// means whole repeats. Without `pattern_tensor`, `pattern` is a built-in one.
template <typename T>
int64_t emit_gather_mask(Operand dst, Operand src, const Operand* pattern_tensor, int64_t pattern,
                         int64_t element_count, const AscendC::GatherMaskParams& params) {
    if constexpr (!is_vector_core) return 0;
    const int64_t bit_count = element_count ? element_count : REPEAT_ELEMENTS<T>;
    const int64_t pitch_bytes = params.src1RepeatStride * BLOCK_BYTES;
    int64_t kept_count = 0, repeat_kept_count = 0;
    for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
        if (pattern_tensor == nullptr) {
            repeat_kept_count = count_built_in_pattern(pattern, bit_count);
        } else if (repeat == 0 || pitch_bytes > 0) {
            repeat_kept_count =
                count_pattern_bits(pattern_tensor->advance(repeat * pitch_bytes), bit_count);
        }
        kept_count += repeat_kept_count;
    }
    calls::VectorGatherMask(dst, src, pattern_tensor ? *pattern_tensor : Operand{}, pattern,
                            element_count, params.repeatTimes,
                            {params.src0BlockStride, params.src0RepeatStride},
                            params.src1RepeatStride, kept_count);
    return kept_count;
}

// The counter mode leaves its count in the mask register, and every call ends in the normal mode.
inline int64_t apply_gather_mask_mode(bool is_counter_mode, uint32_t mask) {
    if (is_counter_mode && mask == 0) {
        fail("GatherMask: mask must be at least 1 if reduceMode is true");
    }
    if (is_counter_mode) AscendC::SetVectorMask<uint8_t>(0, mask);
    AscendC::SetMaskNorm();
    return is_counter_mode ? mask : 0;
}

// `get_dst(i)` and `get_src(i)` return the operand of block i.
template <typename GetDst, typename GetSrc>
void emit_block_transposition(GetDst get_dst, GetSrc get_src,
                              const AscendC::TransDataTo5HDParams& params) {
#define CUBESIM_LIST(get)                                                                        \
    {                                                                                            \
        get(0), get(1), get(2), get(3), get(4), get(5), get(6), get(7), get(8), get(9), get(10), \
            get(11), get(12), get(13), get(14), get(15)                                          \
    }
    if constexpr (is_vector_core) {
        calls::VectorTransDataTo5HD(CUBESIM_LIST(get_dst), CUBESIM_LIST(get_src),
                                    params.repeatTimes, params.dstRepStride, params.srcRepStride,
                                    params.dstHighHalf, params.srcHighHalf);
    }
#undef CUBESIM_LIST
}

}  // namespace cubesim

namespace AscendC {

template <typename T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, cubesim::MaskArgument mask,
          uint8_t repeatTime, const CopyRepeatParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        calls::VectorCopy(dst, src,
                          make_repeats(apply_mask(isSetMask, mask, sizeof(T)), repeatTime,
                                       {params.dstStride, params.dstRepeatSize},
                                       {params.srcStride, params.srcRepeatSize}));
    }
}

template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t repeatTime,
          const BrcbRepeatParams& params, cubesim::Site = {}) {
    if constexpr (cubesim::is_vector_core) {
        cubesim::calls::VectorBrcb(dst, src, repeatTime,
                                   {params.dstBlkStride, params.dstRepStride});
    }
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, cubesim::NonDeduced<T> firstValue, uint32_t count,
                    cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        calls::VectorCreateIndex(dst, encode_scalar(firstValue), make_count_repeats(count));
    }
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, cubesim::NonDeduced<T> firstValue,
                    cubesim::MaskArgument mask, uint8_t repeatTime, uint16_t dstBlkStride,
                    uint8_t dstRepStride, cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        const calls::Strides strides{dstBlkStride, dstRepStride};
        calls::VectorCreateIndex(dst, encode_scalar(firstValue),
                                 make_repeats(mask.decode(sizeof(T)), repeatTime, strides));
    }
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& srcOffset, uint32_t srcBaseOffset, uint32_t count,
            cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        calls::VectorGather(dst, src, srcOffset, srcBaseOffset, src.GetSize(),
                            make_count_repeats(count));
    }
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& srcOffset, uint32_t srcBaseOffset,
            cubesim::MaskArgument mask, uint8_t repeatTime, uint16_t dstRepStride,
            cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        const calls::Strides strides{1, dstRepStride};
        calls::VectorGather(dst, src, srcOffset, srcBaseOffset, src.GetSize(),
                            make_repeats(apply_mask(true, mask, sizeof(T)), repeatTime, strides));
    }
}

template <typename T>
void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src,
             const LocalTensor<uint32_t>& offset, uint8_t repeatTime,
             const GatherRepeatParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
    if constexpr (is_vector_core) {
        calls::VectorGatherBlocks(Operand(dst).as<Bits>(), Operand(src).as<Bits>(), offset,
                                  src.GetLength() / sizeof(Bits), repeatTime,
                                  {params.dstBlkStride, params.dstRepStride});
    }
}

template <typename T, GatherMaskMode mode = defaultGatherMaskMode>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src0, uint8_t src1Pattern,
                bool reduceMode, uint32_t mask, const GatherMaskParams& params, uint64_t& rsvdCnt,
                cubesim::Site = {}) {
    const int64_t element_count = cubesim::apply_gather_mask_mode(reduceMode, mask);
    rsvdCnt = cubesim::emit_gather_mask<T>(dst, src0, nullptr, src1Pattern, element_count, params);
}

// The scalar unit waits for `rsvdCnt`, which depends on the pattern's values.
template <typename T, typename U, GatherMaskMode mode = defaultGatherMaskMode>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                const LocalTensor<U>& src1Pattern, bool reduceMode, uint32_t mask,
                const GatherMaskParams& params, uint64_t& rsvdCnt, cubesim::Site = {}) {
    const int64_t element_count = cubesim::apply_gather_mask_mode(reduceMode, mask);
    const cubesim::Operand pattern = src1Pattern;
    rsvdCnt = cubesim::emit_gather_mask<T>(dst, src0, &pattern, 0, element_count, params);
    if constexpr (cubesim::is_vector_core) cubesim::order_pipes(HardEvent::V_S);
}

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, cubesim::Site = {}) {
    if constexpr (cubesim::is_vector_core) cubesim::calls::VectorTranspose(dst, src);
}

template <typename T>
void TransDataTo5HD(const LocalTensor<T> (&dstList)[NCHW_CONV_ADDR_LIST_SIZE],
                    const LocalTensor<T> (&srcList)[NCHW_CONV_ADDR_LIST_SIZE],
                    const TransDataTo5HDParams& params, cubesim::Site = {}) {
    cubesim::emit_block_transposition([&](int block) {
        return cubesim::Operand(dstList[block]);
    }, [&](int block) { return cubesim::Operand(srcList[block]); }, params);
}

template <typename T>
void TransDataTo5HD(const uint64_t dstList[], const uint64_t srcList[],
                    const TransDataTo5HDParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    emit_block_transposition([&](int block) { return get_ub_operand<T>(dstList[block]); },
                             [&](int block) { return get_ub_operand<T>(srcList[block]); }, params);
}

template <typename T>
void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src,
                    const TransDataTo5HDParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    emit_block_transposition([&](int block) {
        return get_ub_operand<T>(peek_scalar<uint64_t>(dst[block]));
    }, [&](int block) { return get_ub_operand<T>(peek_scalar<uint64_t>(src[block])); }, params);
}

}  // namespace AscendC
