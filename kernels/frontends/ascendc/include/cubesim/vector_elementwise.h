// The regular elementwise operations, whose names and opcodes are generated from VECTOR_OPS.
#pragma once

namespace cubesim {

// dst = a `op` b, or a `op` scalar if b is absent.
struct VectorOperation {
    int64_t op;
    Operand dst, a, b;
    int64_t scalar_bits = 0;
    int64_t mode = 0;
    Operand selection_mask;
};

inline int64_t encode_float_bits(float value) { return __builtin_bit_cast(int32_t, value); }

// Return the bits of a float32 for any floating-point type, and the value for an integer.
template <typename T>
int64_t encode_scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
        return static_cast<int64_t>(value);
    } else {
        return encode_float_bits(static_cast<float>(value));
    }
}

// Emit `count` contiguous elements. The mask register is neither read nor changed.
CUBESIM_UNINSTRUMENTED inline void emit_elements(const VectorOperation& call, int64_t count) {
    if constexpr (is_vector_core) {
        validate_overflow_mode(call.dst);
        calls::VectorCount(call.op, call.dst, call.a, call.b, call.selection_mask, call.scalar_bits,
                           call.mode, count);
    }
}

CUBESIM_UNINSTRUMENTED inline void emit_repeats(const VectorOperation& call,
                                                const calls::Repeats& repeats) {
    if constexpr (is_vector_core) {
        validate_overflow_mode(call.dst);
        calls::VectorMasked(call.op, call.dst, call.a, call.b, call.selection_mask,
                            call.scalar_bits, call.mode, repeats);
    }
}

inline void emit_count_form(const VectorOperation& call, int64_t count, bool is_set_mask = true) {
    if (!is_set_mask) return emit_repeats(call, make_repeats(get_mask()));
    emit_elements(call, count);
    reset_mask_register();
}

template <typename T, typename U>
constexpr int64_t WIDEST_BYTES = sizeof(T) > sizeof(U) ? sizeof(T) : sizeof(U);

// T and U are the element types of dst and of the sources.
template <typename T, typename U, typename Params>
void emit_mask_form(const VectorOperation& call, bool is_set_mask, MaskArgument mask,
                    int64_t repeat_count, const Params& params) {
    const calls::Mask active = apply_mask(is_set_mask, mask, WIDEST_BYTES<T, U>);
    emit_repeats(call, make_repeats(active, repeat_count, params));
}

// The count form of And and Or takes 32-bit integers, but counts 16-bit elements (manual: And).
template <typename T>
void emit_binary_count_form(int64_t op, Operand dst, Operand a, Operand b, int64_t count) {
    if ((op == OP_AND || op == OP_OR) && std::is_integral_v<T> && sizeof(T) == 4) {
        return emit_count_form({op, dst.as<uint16_t>(), a.as<uint16_t>(), b.as<uint16_t>()}, count);
    }
    emit_count_form({op, dst, a, b}, count);
}

}  // namespace cubesim

#define CUBESIM_DEFINE_UNARY(name, op)                                                          \
    template <typename T>                                                                       \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count,              \
              cubesim::Site = {}) {                                                             \
        cubesim::emit_count_form({op, dst, src}, count);                                        \
    }                                                                                           \
    template <typename T, bool isSetMask = true>                                                \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, cubesim::MaskArgument mask, \
              uint8_t repeatTime, const UnaryRepeatParams& params, cubesim::Site = {}) {        \
        cubesim::emit_mask_form<T, T>({op, dst, src}, isSetMask, mask, repeatTime, params);     \
    }

// The variadic arguments declare T and the type `Src` of the sources.
#define CUBESIM_DEFINE_TWO_TENSORS(name, op, Src, ...)                                      \
    template <__VA_ARGS__>                                                                  \
    void name(const LocalTensor<T>& dst, const LocalTensor<Src>& src0,                      \
              const LocalTensor<Src>& src1, int32_t count, cubesim::Site = {}) {            \
        cubesim::emit_binary_count_form<T>(op, dst, src0, src1, count);                     \
    }                                                                                       \
    template <__VA_ARGS__, bool isSetMask = true>                                           \
    void name(const LocalTensor<T>& dst, const LocalTensor<Src>& src0,                      \
              const LocalTensor<Src>& src1, cubesim::MaskArgument mask, uint8_t repeatTime, \
              const BinaryRepeatParams& params, cubesim::Site = {}) {                       \
        cubesim::emit_mask_form<T, Src>({op, dst, src0, src1}, isSetMask, mask, repeatTime, \
                                        params);                                            \
    }

#define CUBESIM_DEFINE_TENSOR_AND_SCALAR(name, op, Src, ...)                                   \
    template <__VA_ARGS__, bool isSetMask = true>                                              \
    void name(const LocalTensor<T>& dst, const LocalTensor<Src>& src,                          \
              cubesim::NonDeduced<Src> scalarValue, int32_t count, cubesim::Site = {}) {       \
        const int64_t bits = cubesim::encode_scalar(scalarValue);                              \
        cubesim::emit_count_form({op, dst, src, {}, bits}, count, isSetMask);                  \
    }                                                                                          \
    template <__VA_ARGS__, bool isSetMask = true>                                              \
    void name(const LocalTensor<T>& dst, const LocalTensor<Src>& src,                          \
              cubesim::NonDeduced<Src> scalarValue, cubesim::MaskArgument mask,                \
              uint8_t repeatTime, const UnaryRepeatParams& params, cubesim::Site = {}) {       \
        const int64_t bits = cubesim::encode_scalar(scalarValue);                              \
        cubesim::emit_mask_form<T, Src>({op, dst, src, {}, bits}, isSetMask, mask, repeatTime, \
                                        params);                                               \
    }

#define CUBESIM_DEFINE_BINARY(name, op) CUBESIM_DEFINE_TWO_TENSORS(name, op, T, typename T)
#define CUBESIM_DEFINE_CONVERTING_BINARY(name, op)                  \
    CUBESIM_DEFINE_TWO_TENSORS(name, op, U, typename T, typename U)
#define CUBESIM_DEFINE_CONVERTING_SCALAR(name, op)                        \
    CUBESIM_DEFINE_TENSOR_AND_SCALAR(name, op, U, typename T, typename U)
// The second pair of overloads serves calls that also name the scalar's type.
#define CUBESIM_DEFINE_SCALAR(name, op)                                        \
    CUBESIM_DEFINE_TENSOR_AND_SCALAR(name, op, T, typename T)                  \
    CUBESIM_DEFINE_TENSOR_AND_SCALAR(name, op, T, typename T, typename Scalar)

namespace AscendC {

CUBESIM_UNARY_OPS(CUBESIM_DEFINE_UNARY)
CUBESIM_BINARY_OPS(CUBESIM_DEFINE_BINARY)
CUBESIM_SCALAR_OPS(CUBESIM_DEFINE_SCALAR)
CUBESIM_CONVERTING_BINARY_OPS(CUBESIM_DEFINE_CONVERTING_BINARY)
CUBESIM_CONVERTING_SCALAR_OPS(CUBESIM_DEFINE_CONVERTING_SCALAR)
CUBESIM_DEFINE_BINARY(FusedMulAddRelu, cubesim::OP_MUL_ADD_RELU)  // the name before CANN 9

template <typename T, bool isSetMask = true>
void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                cubesim::NonDeduced<T> scalarValue, cubesim::MaskArgument mask, uint8_t repeatTime,
                const UnaryRepeatParams& params, bool roundEn, cubesim::Site = {}) {
    const int64_t op = roundEn ? cubesim::OP_ROUNDED_SHIFT_RIGHT : cubesim::OP_SHIFT_RIGHT;
    const int64_t bits = cubesim::encode_scalar(scalarValue);
    cubesim::emit_mask_form<T, T>({op, dst, src, {}, bits}, isSetMask, mask, repeatTime, params);
}

template <typename T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, cubesim::NonDeduced<T> scalarValue, int32_t count,
               cubesim::Site = {}) {
    const int64_t bits = cubesim::encode_scalar(scalarValue);
    cubesim::emit_count_form({cubesim::OP_DUPLICATE, dst, {}, {}, bits}, count, isSetMask);
}

template <typename T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, cubesim::NonDeduced<T> scalarValue,
               cubesim::MaskArgument mask, uint8_t repeatTime, uint16_t dstBlockStride,
               uint8_t dstRepeatStride, cubesim::Site = {}) {
    const int64_t bits = cubesim::encode_scalar(scalarValue);
    const UnaryRepeatParams params(dstBlockStride, dstBlockStride, dstRepeatStride,
                                   dstRepeatStride);
    cubesim::emit_mask_form<T, T>({cubesim::OP_DUPLICATE, dst, {}, {}, bits}, isSetMask, mask,
                                  repeatTime, params);
}

}  // namespace AscendC
