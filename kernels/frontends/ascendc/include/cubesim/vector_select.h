// Comparisons, Select and the CmpMask register (manual: compare_and_select).
#pragma once

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

}  // namespace AscendC

namespace cubesim {

constexpr int64_t COMPARE_MASK_BYTES = 16;
enum SelectMode { ELEMENT_MASK, FIXED_MASK };

inline int64_t get_comparison_opcode(AscendC::CMPMODE mode) {
    constexpr int64_t OPCODES[] = {OP_LT, OP_GT, OP_EQ, OP_LE, OP_GE, OP_NE};
    if (mode > AscendC::CMPMODE::NE) fail("cmpMode must be a CMPMODE, got %d", int(mode));
    return OPCODES[int(mode)];
}

// The count form compares only whole repeats, and ignores the remaining elements.
template <typename T>
void emit_comparison(const VectorOperation& call, int64_t count) {
    emit_elements(call, count - count % REPEAT_ELEMENTS<T>);
}

// A comparison into a tensor ignores its mask parameter. The counter mode still sets its length.
template <typename Params>
void emit_comparison(const VectorOperation& call, bool is_set_mask, MaskArgument mask,
                     int64_t repeat_count, const Params& params) {
    calls::Mask active = FULL_MASK;
    if (get_state<MaskRegister>().is_counter_mode) active = apply_mask(is_set_mask, mask, 4);
    emit_repeats(call, make_repeats(active, repeat_count, params));
}

// The CmpMask register is one of two blocks of the register file. Each write takes the other
// block, so that it needs no barrier after a read of the previous value.
struct CompareMaskRegister {
    int64_t block = 0;
};

inline Operand get_compare_mask() {
    if constexpr (is_cube_core) return {};
    return get_register_block(COMPARE_MASK_BLOCK + get_state<CompareMaskRegister>().block);
}

inline Operand allocate_compare_mask() {
    get_state<CompareMaskRegister>().block ^= 1;
    return get_compare_mask();
}

inline void copy_compare_mask(Operand dst, Operand src) {
    if constexpr (is_vector_core) {
        const calls::Repeats repeats = make_repeats({CONTIGUOUS_MASK, COMPARE_MASK_BYTES / 2, 0});
        calls::VectorCopy(dst.as<uint16_t>(), src.as<uint16_t>(), repeats);
    }
}

// A repeat of 32-bit elements has 64 results. The register's other bits become 0.
template <typename T>
void emit_register_comparison(int64_t op, Operand a, Operand b,
                              const AscendC::BinaryRepeatParams& params) {
    if constexpr (is_vector_core) {
        const Operand result = allocate_compare_mask();
        if (sizeof(T) == 4) {
            emit_elements({OP_DUPLICATE, result.as<uint32_t>()}, COMPARE_MASK_BYTES / 4);
            insert_barrier(PIPE_V);
        }
        emit_repeats({op, result, a, b}, make_repeats(FULL_MASK, 1, params));
    }
}

inline VectorOperation make_tensor_select(Operand dst, Operand mask, Operand a, Operand b,
                                          AscendC::SELMODE mode) {
    if (mode == AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE) {
        fail("Select with VSEL_TENSOR_SCALAR_MODE needs a scalar as src1, got a tensor");
    }
    const bool is_fixed = mode == AscendC::SELMODE::VSEL_CMPMASK_SPR;
    return {OP_SELECT, dst, a, b, 0, is_fixed ? FIXED_MASK : ELEMENT_MASK, mask};
}

inline VectorOperation make_scalar_select(Operand dst, Operand mask, Operand a, int64_t scalar_bits,
                                          AscendC::SELMODE mode) {
    if (mode != AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE) {
        fail("Select with a scalar as src1 needs VSEL_TENSOR_SCALAR_MODE, got mode %d", int(mode));
    }
    return {OP_SELECT, dst, a, {}, scalar_bits, ELEMENT_MASK, mask};
}

// Return the selection mask of a Select that takes it from the CmpMask register.
inline Operand get_register_selection_mask(AscendC::SELMODE mode) {
    if (mode == AscendC::SELMODE::VSEL_CMPMASK_SPR) return get_compare_mask();
    return get_ub_operand<uint8_t>(peek_scalar<uint32_t>(get_compare_mask()));
}

}  // namespace cubesim

namespace AscendC {

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE cmpMode, uint32_t count, cubesim::Site = {}) {
    cubesim::emit_comparison<T>({cubesim::get_comparison_opcode(cmpMode), dst, src0, src1}, count);
}

template <typename T, typename U, bool isSetMask = true>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE cmpMode, cubesim::MaskArgument mask, uint8_t repeatTime,
             const BinaryRepeatParams& params, cubesim::Site = {}) {
    cubesim::emit_comparison({cubesim::get_comparison_opcode(cmpMode), dst, src0, src1}, isSetMask,
                             mask, repeatTime, params);
}

template <typename T, bool isSetMask = true>
void Compare(const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE cmpMode,
             cubesim::MaskArgument mask, const BinaryRepeatParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    apply_mask(isSetMask, mask, sizeof(T));
    emit_register_comparison<T>(get_comparison_opcode(cmpMode), src0, src1, params);
}

#define CUBESIM_DEFINE_COMPARE_SCALAR(name)                                                   \
    template <typename T, typename U>                                                         \
    void name(const LocalTensor<U>& dst, const LocalTensor<T>& src0,                          \
              cubesim::NonDeduced<T> src1Scalar, CMPMODE cmpMode, uint32_t count,             \
              cubesim::Site = {}) {                                                           \
        const int64_t op = cubesim::get_comparison_opcode(cmpMode);                           \
        cubesim::emit_comparison<T>({op, dst, src0, {}, cubesim::encode_scalar(src1Scalar)},  \
                                    count);                                                   \
    }                                                                                         \
    template <typename T, typename U, bool isSetMask = true>                                  \
    void name(const LocalTensor<U>& dst, const LocalTensor<T>& src0,                          \
              cubesim::NonDeduced<T> src1Scalar, CMPMODE cmpMode, cubesim::MaskArgument mask, \
              uint8_t repeatTime, const UnaryRepeatParams& params, cubesim::Site = {}) {      \
        const int64_t op = cubesim::get_comparison_opcode(cmpMode);                           \
        cubesim::emit_comparison({op, dst, src0, {}, cubesim::encode_scalar(src1Scalar)},     \
                                 isSetMask, mask, repeatTime, params);                        \
    }

CUBESIM_DEFINE_COMPARE_SCALAR(Compares)
CUBESIM_DEFINE_COMPARE_SCALAR(CompareScalar)  // the name before CANN 9

template <typename T>
void SetCmpMask(const LocalTensor<T>& src, cubesim::Site = {}) {
    cubesim::copy_compare_mask(cubesim::allocate_compare_mask(), src);
}

template <typename T>
void GetCmpMask(const LocalTensor<T>& dst, cubesim::Site = {}) {
    cubesim::copy_compare_mask(dst, cubesim::get_compare_mask());
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE selMode, uint32_t count, cubesim::Site = {}) {
    cubesim::emit_count_form(cubesim::make_tensor_select(dst, selMask, src0, src1, selMode), count);
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            cubesim::NonDeduced<T> src1, SELMODE selMode, uint32_t count, cubesim::Site = {}) {
    using namespace cubesim;
    emit_count_form(make_scalar_select(dst, selMask, src0, encode_scalar(src1), selMode), count);
}

template <typename T, typename U, bool isSetMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE selMode, cubesim::MaskArgument mask,
            uint8_t repeatTime, const BinaryRepeatParams& params, cubesim::Site = {}) {
    cubesim::emit_mask_form<T, T>(cubesim::make_tensor_select(dst, selMask, src0, src1, selMode),
                                  isSetMask, mask, repeatTime, params);
}

template <typename T, typename U, bool isSetMask = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            cubesim::NonDeduced<T> src1, SELMODE selMode, cubesim::MaskArgument mask,
            uint8_t repeatTime, const BinaryRepeatParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    emit_mask_form<T, T>(make_scalar_select(dst, selMask, src0, encode_scalar(src1), selMode),
                         isSetMask, mask, repeatTime, params);
}

// The scalar is in the CmpMask register.
template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            uint8_t repeatTime, const BinaryRepeatParams& params, cubesim::Site = {}) {
    if constexpr (cubesim::is_vector_core) {
        const T scalar = cubesim::peek_scalar<T>(cubesim::get_compare_mask());
        Select<T, U, false>(dst, selMask, src0, scalar, SELMODE::VSEL_TENSOR_SCALAR_MODE,
                            MASK_PLACEHOLDER, repeatTime, params);
    }
}

// The CmpMask register holds the selection mask, or in VSEL_TENSOR_TENSOR_MODE its address.
template <typename T, SELMODE selMode>
void Select(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
            uint8_t repeatTime, const BinaryRepeatParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        const Operand selection_mask = get_register_selection_mask(selMode);
        emit_repeats(make_tensor_select(dst, selection_mask, src0, src1, selMode),
                     make_repeats(get_mask(), repeatTime, params));
    }
}

}  // namespace AscendC
