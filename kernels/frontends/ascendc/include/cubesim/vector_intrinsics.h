// The compiler's vector intrinsics, which take `__ubuf__` pointers and use the mask register.
// Their strides count blocks: first the block strides of all operands, then their repeat strides.
#pragma once

enum Order_t { VALUE_INDEX, INDEX_VALUE, ONLY_VALUE, ONLY_INDEX };

inline void set_mask_count() { AscendC::SetMaskCount(); }
inline void set_mask_norm() { AscendC::SetMaskNorm(); }
inline void set_vector_mask(uint64_t high, uint64_t low) {
    AscendC::SetVectorMask<half>(high, low);
}
inline void set_deqscale(half scale) { AscendC::SetDeqScale(scale); }

#define CUBESIM_UNARY_STRIDES                                                          \
    uint8_t repeat_count, uint16_t dst_block, uint16_t src_block, uint16_t dst_repeat, \
        uint16_t src_repeat
#define CUBESIM_UNARY_REPEATS                                                         \
    cubesim::make_repeats(cubesim::get_mask(), repeat_count, {dst_block, dst_repeat}, \
                          {src_block, src_repeat})
#define CUBESIM_BINARY_STRIDES                                                                     \
    uint8_t repeat_count, uint8_t dst_block, uint8_t a_block, uint8_t b_block, uint8_t dst_repeat, \
        uint8_t a_repeat, uint8_t b_repeat
#define CUBESIM_BINARY_PARAMS                                                                \
    AscendC::BinaryRepeatParams(dst_block, a_block, b_block, dst_repeat, a_repeat, b_repeat)
#define CUBESIM_BINARY_REPEATS                                                      \
    cubesim::make_repeats(cubesim::get_mask(), repeat_count, CUBESIM_BINARY_PARAMS)

#define CUBESIM_UNARY_INTRINSIC(name, op)                                      \
    template <typename T>                                                      \
    void name(T* dst, T* src, CUBESIM_UNARY_STRIDES, cubesim::Site = {}) {     \
        cubesim::emit_repeats({cubesim::op, dst, src}, CUBESIM_UNARY_REPEATS); \
    }
#define CUBESIM_SCALAR_INTRINSIC(name, op)                                                 \
    template <typename T, typename U>                                                      \
    void name(T* dst, U* src, cubesim::NonDeduced<U> scalar, CUBESIM_UNARY_STRIDES,        \
              cubesim::Site = {}) {                                                        \
        cubesim::emit_repeats({cubesim::op, dst, src, {}, cubesim::encode_scalar(scalar)}, \
                              CUBESIM_UNARY_REPEATS);                                      \
    }
#define CUBESIM_BINARY_INTRINSIC(name, op)                                       \
    template <typename T, typename U>                                            \
    void name(T* dst, U* a, U* b, CUBESIM_BINARY_STRIDES, cubesim::Site = {}) {  \
        cubesim::emit_repeats({cubesim::op, dst, a, b}, CUBESIM_BINARY_REPEATS); \
    }

#define CUBESIM_ARITHMETIC_INTRINSICS(name, op)                              \
    CUBESIM_BINARY_INTRINSIC(name, op) CUBESIM_SCALAR_INTRINSIC(name##s, op)
#define CUBESIM_COMPARISON_INTRINSICS(suffix, op)                                       \
    CUBESIM_BINARY_INTRINSIC(vcmpv_##suffix, op)                                        \
    CUBESIM_SCALAR_INTRINSIC(vcmpvs_##suffix, op)                                       \
    template <typename T>                                                               \
    void vcmp_##suffix(T* a, T* b, CUBESIM_BINARY_STRIDES, cubesim::Site = {}) {        \
        if (repeat_count != 1) cubesim::fail("vcmp needs a repeat count of 1");         \
        cubesim::emit_register_comparison<T>(cubesim::op, a, b, CUBESIM_BINARY_PARAMS); \
    }

CUBESIM_UNARY_INTRINSIC(vexp, OP_EXP)
CUBESIM_UNARY_INTRINSIC(vln, OP_LN)
CUBESIM_UNARY_INTRINSIC(vabs, OP_ABS)
CUBESIM_UNARY_INTRINSIC(vrec, OP_RECIPROCAL)
CUBESIM_UNARY_INTRINSIC(vsqrt, OP_SQRT)
CUBESIM_UNARY_INTRINSIC(vrsqrt, OP_RSQRT)
CUBESIM_UNARY_INTRINSIC(vrelu, OP_RELU)
CUBESIM_UNARY_INTRINSIC(vnot, OP_NOT)
CUBESIM_ARITHMETIC_INTRINSICS(vadd, OP_ADD)
CUBESIM_ARITHMETIC_INTRINSICS(vmul, OP_MUL)
CUBESIM_ARITHMETIC_INTRINSICS(vmax, OP_MAX)
CUBESIM_ARITHMETIC_INTRINSICS(vmin, OP_MIN)
CUBESIM_BINARY_INTRINSIC(vsub, OP_SUB)
CUBESIM_BINARY_INTRINSIC(vdiv, OP_DIV)
CUBESIM_BINARY_INTRINSIC(vand, OP_AND)
CUBESIM_BINARY_INTRINSIC(vor, OP_OR)
CUBESIM_BINARY_INTRINSIC(vmla, OP_MUL_ADD_DST)
CUBESIM_BINARY_INTRINSIC(vmadd, OP_FUSED_MUL_ADD)
CUBESIM_SCALAR_INTRINSIC(vaxpy, OP_AXPY)
CUBESIM_SCALAR_INTRINSIC(vlrelu, OP_LEAKY_RELU)
CUBESIM_SCALAR_INTRINSIC(vshl, OP_SHIFT_LEFT)
CUBESIM_COMPARISON_INTRINSICS(lt, OP_LT)
CUBESIM_COMPARISON_INTRINSICS(le, OP_LE)
CUBESIM_COMPARISON_INTRINSICS(gt, OP_GT)
CUBESIM_COMPARISON_INTRINSICS(ge, OP_GE)
CUBESIM_COMPARISON_INTRINSICS(eq, OP_EQ)
CUBESIM_COMPARISON_INTRINSICS(ne, OP_NE)

// The name has the source type, "2", the result type, and a letter for the rounding mode.
#define CUBESIM_CAST_INTRINSIC(name, mode)                                                   \
    template <typename T, typename U>                                                        \
    void vconv_##name(T* dst, U* src, CUBESIM_UNARY_STRIDES, cubesim::Site = {}) {           \
        cubesim::emit_cast<T, U>(dst, src, AscendC::RoundMode::mode, CUBESIM_UNARY_REPEATS); \
    }
#define CUBESIM_ROUNDING_CAST_INTRINSICS(name)                                                 \
    CUBESIM_CAST_INTRINSIC(name, CAST_NONE)                                                    \
    CUBESIM_CAST_INTRINSIC(name##r, CAST_RINT)                                                 \
    CUBESIM_CAST_INTRINSIC(name##a, CAST_ROUND) CUBESIM_CAST_INTRINSIC(name##f, CAST_FLOOR)    \
        CUBESIM_CAST_INTRINSIC(name##c, CAST_CEIL) CUBESIM_CAST_INTRINSIC(name##z, CAST_TRUNC)

CUBESIM_CAST_INTRINSIC(f162f32, CAST_NONE)
CUBESIM_CAST_INTRINSIC(bf162f32, CAST_NONE)
CUBESIM_CAST_INTRINSIC(s82f16, CAST_NONE)
CUBESIM_CAST_INTRINSIC(u82f16, CAST_NONE)
CUBESIM_CAST_INTRINSIC(s162f32, CAST_NONE)
CUBESIM_CAST_INTRINSIC(s162f16, CAST_NONE)
CUBESIM_CAST_INTRINSIC(s322s16, CAST_NONE)
CUBESIM_CAST_INTRINSIC(s322s64, CAST_NONE)
CUBESIM_CAST_INTRINSIC(s642s32, CAST_NONE)
CUBESIM_CAST_INTRINSIC(deq, CAST_NONE)
CUBESIM_ROUNDING_CAST_INTRINSICS(f322f16)
CUBESIM_ROUNDING_CAST_INTRINSICS(f322bf16)
CUBESIM_ROUNDING_CAST_INTRINSICS(f322f32)
CUBESIM_ROUNDING_CAST_INTRINSICS(f322s16)
CUBESIM_ROUNDING_CAST_INTRINSICS(f322s32)
CUBESIM_ROUNDING_CAST_INTRINSICS(f162s8)
CUBESIM_ROUNDING_CAST_INTRINSICS(f162s32)
CUBESIM_ROUNDING_CAST_INTRINSICS(s322f32)

template <typename T>
void vector_dup(T* dst, cubesim::NonDeduced<T> scalar, CUBESIM_UNARY_STRIDES, cubesim::Site = {}) {
    src_block = dst_block, src_repeat = dst_repeat;  // there is no source
    cubesim::emit_repeats({cubesim::OP_DUPLICATE, dst, {}, {}, cubesim::encode_scalar(scalar)},
                          CUBESIM_UNARY_REPEATS);
}

template <typename T>
void vcopy(T* dst, T* src, CUBESIM_UNARY_STRIDES, cubesim::Site = {}) {
    if constexpr (cubesim::is_vector_core)
        cubesim::calls::VectorCopy(dst, src, CUBESIM_UNARY_REPEATS);
}

template <typename T>
void vbrcb(T* dst, T* src, uint16_t dst_block, uint16_t dst_repeat, uint8_t repeat_count,
           cubesim::Site = {}) {
    if constexpr (cubesim::is_vector_core) {
        cubesim::calls::VectorBrcb(dst, src, repeat_count, {dst_block, dst_repeat});
    }
}

template <typename T>
void vgather(T* dst, uint32_t* offsets, uint32_t src_address, uint16_t dst_repeat,
             uint8_t repeat_count, cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        const uint32_t base_bytes = src_address % BLOCK_BYTES;
        calls::VectorGather(dst, get_ub_operand<T>(src_address - base_bytes), offsets, base_bytes,
                            0, make_repeats(get_mask(), repeat_count, {1, dst_repeat}));
    }
}

inline void set_cmpmask(void* src, cubesim::Site = {}) {
    cubesim::copy_compare_mask(cubesim::allocate_compare_mask(), src);
}

inline void get_cmpmask(void* dst, cubesim::Site = {}) {
    cubesim::copy_compare_mask(dst, cubesim::get_compare_mask());
}

// In VSEL_TENSOR_SCALAR_MODE, `b` is the selection mask and the CmpMask register has the scalar.
template <typename T, typename U>
void vsel(T* dst, T* a, U* b, CUBESIM_BINARY_STRIDES, uint8_t mode = 0, cubesim::Site = {}) {
    using namespace cubesim;
    const AscendC::SELMODE select_mode{mode};
    if (select_mode != AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE) {
        const Operand mask = get_register_selection_mask(select_mode);
        return emit_repeats(make_tensor_select(dst, mask, a, b, select_mode),
                            CUBESIM_BINARY_REPEATS);
    }
    const int64_t bits = encode_scalar(peek_scalar<T>(get_compare_mask()));
    emit_repeats(make_scalar_select(dst, Operand(b).as<uint8_t>(), a, bits, select_mode),
                 CUBESIM_BINARY_REPEATS);
}

// The repeat stride of dst counts the results of one repeat.
#define CUBESIM_REDUCTION_STRIDES                                                      \
    uint8_t repeat_count, uint16_t dst_repeat, uint16_t src_block, uint16_t src_repeat
#define CUBESIM_REDUCTION_REPEATS                                             \
    cubesim::make_repeats(cubesim::get_mask(), repeat_count, {1, dst_repeat}, \
                          {src_block, src_repeat})
#define CUBESIM_REDUCTION_INTRINSIC(name, op, scope)                                           \
    template <typename T>                                                                      \
    void name(T* dst, T* src, CUBESIM_REDUCTION_STRIDES, Order_t order = ONLY_VALUE,           \
              cubesim::Site = {}) {                                                            \
        cubesim::emit_group_reduction<T>(AscendC::ReduceType::op, cubesim::ReduceScope::scope, \
                                         dst, src, CUBESIM_REDUCTION_REPEATS,                  \
                                         AscendC::ReduceOrder(order));                         \
    }

CUBESIM_REDUCTION_INTRINSIC(vcmax, MAX, REPEAT)
CUBESIM_REDUCTION_INTRINSIC(vcmin, MIN, REPEAT)
CUBESIM_REDUCTION_INTRINSIC(vcgadd, SUM, BLOCK)
CUBESIM_REDUCTION_INTRINSIC(vcgmax, MAX, BLOCK)
CUBESIM_REDUCTION_INTRINSIC(vcgmin, MIN, BLOCK)
CUBESIM_REDUCTION_INTRINSIC(vcpadd, SUM, PAIR)

// With `accumulates`, the sum of all repeats goes to the register of get_acc_val, not to `dst`.
template <typename T>
void vcadd(cubesim::NonDeduced<T>* dst, T* src, CUBESIM_REDUCTION_STRIDES, bool accumulates = false,
           cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_vector_core) {
        const Operand result = accumulates ? get_register_block(SUM_BLOCK).as<T>() : Operand(dst);
        emit_group_reduction<T>(AscendC::ReduceType::SUM,
                                accumulates ? ReduceScope::TOTAL : ReduceScope::REPEAT, result, src,
                                CUBESIM_REDUCTION_REPEATS);
        if (accumulates) update_sum_register<T>(result);
    }
}

template <typename Register = cubesim::SumRegister>
int64_t get_acc_val(cubesim::Site = {}) {
    return cubesim::read_result_register<Register>("get_acc_val", "vcadd or ReduceSum").bits;
}

namespace cubesim {

struct KeptCountRegister {
    int64_t count = 0;
};

}  // namespace cubesim

// GatherMask. A `pattern` of 0 takes the bits from `pattern_bits`.
template <typename T, typename U>
void vreducev2(T* dst, T* src, U pattern_bits, uint16_t repeat_count, uint8_t src_block,
               uint8_t pattern, uint16_t src_repeat, uint8_t pattern_repeat, cubesim::Site = {}) {
    using namespace cubesim;
    const Operand bits = pattern ? Operand{} : Operand(static_cast<const void*>(pattern_bits));
    const calls::Mask mask = get_mask();
    get_state<KeptCountRegister>().count = emit_gather_mask<T>(
        dst, src, pattern ? nullptr : &bits, pattern, mask.kind == COUNT_MASK ? mask.low : 0,
        {src_block, repeat_count, src_repeat, pattern_repeat});
}

inline int64_t get_rsvd_cnt(cubesim::Site = {}) {
    cubesim::order_pipes(AscendC::HardEvent::V_S);
    return cubesim::get_state<cubesim::KeptCountRegister>().count;
}
