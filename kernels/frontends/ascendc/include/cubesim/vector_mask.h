// The mask register and the stride parameters of the vector API (manual: SIMD_compute/mask).
#pragma once

namespace cubesim {

constexpr int64_t BLOCK_BYTES = 32;
constexpr int64_t REPEAT_BLOCKS = 8;
constexpr int64_t REPEAT_BYTES = BLOCK_BYTES * REPEAT_BLOCKS;
constexpr int64_t MAX_REPEAT_COUNT = 255;
template <typename T>
constexpr int64_t BLOCK_ELEMENTS = BLOCK_BYTES / sizeof(T);
template <typename T>
constexpr int64_t REPEAT_ELEMENTS = REPEAT_BYTES / sizeof(T);

// A parameter of type NonDeduced<T> converts its argument to T.
template <typename T>
using NonDeduced = typename std::enable_if<true, T>::type;

enum MaskKind { CONTIGUOUS_MASK, BIT_MASK, COUNT_MASK };
constexpr calls::Mask FULL_MASK{BIT_MASK, -1, -1};
constexpr calls::Strides DENSE_STRIDES{1, REPEAT_BLOCKS};

// The `mask` parameter in both of its forms: a number of elements, or an array of bits.
struct MaskArgument {
    int64_t element_count = 0;
    const uint64_t* bits = nullptr;

    template <typename T, typename = std::enable_if_t<std::is_convertible_v<T, uint64_t>>>
    MaskArgument(T count) : element_count(static_cast<int64_t>(count)) {}
    MaskArgument(const uint64_t* words) : bits(words) {}

    // The array has a second word only if a repeat has more than 64 elements.
    calls::Mask decode(int64_t element_bytes) const {
        if (bits == nullptr) return {CONTIGUOUS_MASK, element_count, 0};
        const uint64_t high = element_bytes < 4 ? bits[1] : 0;
        return {BIT_MASK, static_cast<int64_t>(bits[0]), static_cast<int64_t>(high)};
    }
};

struct MaskRegister {
    calls::Mask value = FULL_MASK;
    bool is_counter_mode = false;
};

inline calls::Mask get_mask() {
    const MaskRegister& state = get_state<MaskRegister>();
    return state.is_counter_mode ? calls::Mask{COUNT_MASK, state.value.low, 0} : state.value;
}

// Return the mask of a call whose widest element has `element_bytes`. It stays in the register.
inline calls::Mask apply_mask(bool is_set_mask, MaskArgument mask, int64_t element_bytes) {
    if (is_set_mask) get_state<MaskRegister>().value = mask.decode(element_bytes);
    return get_mask();
}

// A call in the count form ends in the normal mode, with every element active.
inline void reset_mask_register() { get_state<MaskRegister>() = {}; }

inline calls::Repeats make_repeats(calls::Mask mask, int64_t repeat_count = 1,
                                   calls::Strides dst = DENSE_STRIDES,
                                   calls::Strides a = DENSE_STRIDES,
                                   calls::Strides b = DENSE_STRIDES) {
    return {mask, repeat_count, dst, a, b};
}

inline calls::Repeats make_count_repeats(int64_t count) {
    return make_repeats({COUNT_MASK, count, 0});
}

}  // namespace cubesim

namespace AscendC {

constexpr uint64_t MASK_PLACEHOLDER = 0;
constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {0, 0};

enum class MaskMode : uint8_t { NORMAL, COUNTER };

// Strides count 32-byte blocks.
struct UnaryRepeatParams {
    constexpr UnaryRepeatParams() {}
    constexpr UnaryRepeatParams(uint16_t dst_block, uint16_t src_block, uint8_t dst_repeat,
                                uint8_t src_repeat, bool half_block = false)
        : dstBlkStride(dst_block), srcBlkStride(src_block), dstRepStride(dst_repeat),
          srcRepStride(src_repeat), halfBlock(half_block) {}

    uint32_t blockNumber = 8;
    uint16_t dstBlkStride = 1, srcBlkStride = 1;
    uint8_t dstRepStride = 8, srcRepStride = 8;
    bool repeatStrideMode = false, strideSizeMode = false, halfBlock = false;
};

struct BinaryRepeatParams {
    constexpr BinaryRepeatParams() {}
    constexpr BinaryRepeatParams(uint8_t dst_block, uint8_t src0_block, uint8_t src1_block,
                                 uint8_t dst_repeat, uint8_t src0_repeat, uint8_t src1_repeat)
        : dstBlkStride(dst_block), src0BlkStride(src0_block), src1BlkStride(src1_block),
          dstRepStride(dst_repeat), src0RepStride(src0_repeat), src1RepStride(src1_repeat) {}

    uint32_t blockNumber = 8;
    uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
    uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
    bool repeatStrideMode = false, strideSizeMode = false;
};

inline void SetMaskCount() { cubesim::get_state<cubesim::MaskRegister>().is_counter_mode = true; }
inline void SetMaskNorm() { cubesim::get_state<cubesim::MaskRegister>().is_counter_mode = false; }
inline void ResetMask() { cubesim::get_state<cubesim::MaskRegister>().value = cubesim::FULL_MASK; }

template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(uint64_t maskHigh, uint64_t maskLow) {
    cubesim::get_state<cubesim::MaskRegister>().value = {
        cubesim::BIT_MASK, static_cast<int64_t>(maskLow), static_cast<int64_t>(maskHigh)};
}

template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t len) {
    constexpr auto kind = mode == MaskMode::NORMAL ? cubesim::CONTIGUOUS_MASK : cubesim::BIT_MASK;
    cubesim::get_state<cubesim::MaskRegister>().value = {kind, len, 0};
}

}  // namespace AscendC

namespace cubesim {

inline calls::Repeats make_repeats(calls::Mask mask, int64_t repeat_count,
                                   const AscendC::UnaryRepeatParams& params) {
    return {mask,
            repeat_count,
            {params.dstBlkStride, params.dstRepStride},
            {params.srcBlkStride, params.srcRepStride},
            DENSE_STRIDES};
}

inline calls::Repeats make_repeats(calls::Mask mask, int64_t repeat_count,
                                   const AscendC::BinaryRepeatParams& params) {
    return {mask,
            repeat_count,
            {params.dstBlkStride, params.dstRepStride},
            {params.src0BlkStride, params.src0RepStride},
            {params.src1BlkStride, params.src1RepStride}};
}

}  // namespace cubesim
