// Conversions between dtypes, and the DEQSCALE register (manual: Cast, CastDequant, SetDeqScale).
#pragma once

namespace cubesim {

// Each overload of SetDeqScale gives the register another meaning, and replaces the previous one.
struct DeqScaleRegister {
    enum Content { UNSET, HALF_SCALE, PARAMETER_WORD, TABLE } content = UNSET;
    int64_t bits = -1;
    Operand table;
};

inline const DeqScaleRegister& get_deq_scale(DeqScaleRegister::Content content) {
    constexpr const char* PARAMETERS[] = {"", "half scale", "scale, offset, signMode",
                                          "vdeq, vdeqInfo"};
    const DeqScaleRegister& state = get_state<DeqScaleRegister>();
    if (is_vector_core && state.content != content) {
        fail("this conversion reads the DEQSCALE register; call SetDeqScale(%s) first",
             PARAMETERS[content]);
    }
    return state;
}

inline VectorOperation make_scaled_operation(int64_t op, Operand dst, Operand a, Operand b = {}) {
    return {op, dst, a, b, 0, get_deq_scale(DeqScaleRegister::HALF_SCALE).bits};
}

template <typename T, typename U>
VectorOperation make_cast(Operand dst, Operand src, AscendC::RoundMode mode) {
    if constexpr (std::is_same_v<T, half> && std::is_same_v<U, int32_t>) {
        return make_scaled_operation(OP_SCALED_CAST, dst, src);
    }
    return {OP_CAST, dst, src, {}, 0, static_cast<int64_t>(mode)};
}

template <typename T, typename U>
constexpr bool has_int4 = element_bits<T> == 4 || element_bits<U> == 4;

template <typename T, typename U>
void emit_cast(Operand dst, Operand src, AscendC::RoundMode mode, const calls::Repeats& repeats) {
    if constexpr (!has_int4<T, U>) {
        emit_repeats(make_cast<T, U>(dst, src, mode), repeats);
    } else if constexpr (is_vector_core) {
        calls::VectorCastInt4(dst, src, element_bits<T> == 4, int(mode), repeats);
    }
}

// The scale is in bits 0 to 31, the offset in bits 37 to 45, and the sign mode in bit 46.
inline uint64_t encode_deq_parameters(float scale, int16_t offset, bool is_signed) {
    return __builtin_bit_cast(uint32_t, scale) | (offset & 0x1FFULL) << 37 |
           uint64_t{is_signed} << 46;
}

template <typename U>
void emit_cast_dequant(Operand dst, Operand src, bool uses_table, bool half_block,
                       const calls::Repeats& repeats) {
    if constexpr (std::is_same_v<U, int32_t>) {
        emit_repeats(make_scaled_operation(OP_CAST_DEQUANT, dst, src), repeats);
    } else if constexpr (is_vector_core) {
        const DeqScaleRegister& state =
            get_deq_scale(uses_table ? DeqScaleRegister::TABLE : DeqScaleRegister::PARAMETER_WORD);
        calls::VectorCastDequant(dst, src, state.table, state.bits, half_block, repeats);
    }
}

}  // namespace cubesim

namespace AscendC {

constexpr uint32_t VDEQ_TENSOR_SIZE = 16;

struct VdeqInfo {
    VdeqInfo() {}
    VdeqInfo(const float scales[], const int16_t offsets[], const bool sign_modes[]) {
        for (uint32_t index = 0; index < VDEQ_TENSOR_SIZE; ++index) {
            vdeqScale[index] = scales[index];
            vdeqOffset[index] = offsets[index];
            vdeqSignMode[index] = sign_modes[index];
        }
    }

    float vdeqScale[VDEQ_TENSOR_SIZE] = {};
    int16_t vdeqOffset[VDEQ_TENSOR_SIZE] = {};
    bool vdeqSignMode[VDEQ_TENSOR_SIZE] = {};
};

inline void SetDeqScale(half scale) {
    using State = cubesim::DeqScaleRegister;
    cubesim::get_state<State>() = {State::HALF_SCALE, cubesim::encode_scalar(scale)};
}

inline void SetDeqScale(float scale, int16_t offset, bool signMode) {
    using State = cubesim::DeqScaleRegister;
    const int64_t word = cubesim::encode_deq_parameters(scale, offset, signMode);
    cubesim::get_state<State>() = {State::PARAMETER_WORD, word};
}

template <typename T>
void SetDeqScale(const LocalTensor<T>& vdeq, const VdeqInfo& info, cubesim::Site = {}) {
    using State = cubesim::DeqScaleRegister;
    if constexpr (cubesim::is_vector_core) {
        for (uint32_t index = 0; index < VDEQ_TENSOR_SIZE; ++index) {
            vdeq.SetValue(
                index, cubesim::encode_deq_parameters(info.vdeqScale[index], info.vdeqOffset[index],
                                                      info.vdeqSignMode[index]));
        }
        cubesim::order_pipes(HardEvent::S_V);
        cubesim::get_state<State>() = {State::TABLE, -1, vdeq};
    }
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode roundMode, uint32_t count,
          cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (has_int4<T, U>) {
        calls::Repeats repeats = make_count_repeats(count);
        (element_bits<T> == 4 ? repeats.dst_strides : repeats.a_strides).repeat /= 4;
        emit_cast<T, U>(dst, src, roundMode, repeats);
        return reset_mask_register();
    }
    emit_count_form(make_cast<T, U>(dst, src, roundMode), count);
}

template <typename T, typename U, bool isSetMask = true>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode roundMode,
          cubesim::MaskArgument mask, uint8_t repeatTime, const UnaryRepeatParams& params,
          cubesim::Site = {}) {
    using namespace cubesim;
    const calls::Mask active = apply_mask(isSetMask, mask, WIDEST_BYTES<T, U>);
    emit_cast<T, U>(dst, src, roundMode, make_repeats(active, repeatTime, params));
}

#define CUBESIM_DEFINE_CAST_DEQUANT(name)                                                       \
    template <typename T, typename U, bool isVecDeq = true, bool halfBlock = true>              \
    void name(const LocalTensor<T>& dst, const LocalTensor<U>& src, uint32_t count,             \
              cubesim::Site = {}) {                                                             \
        cubesim::calls::Repeats repeats = cubesim::make_count_repeats(count);                   \
        if (sizeof(U) == 4) repeats.dst_strides.repeat /= 2;                                    \
        cubesim::emit_cast_dequant<U>(dst, src, isVecDeq, halfBlock, repeats);                  \
        cubesim::reset_mask_register();                                                         \
    }                                                                                           \
    template <typename T, typename U, bool isSetMask = true, bool isVecDeq = true,              \
              bool halfBlock = true>                                                            \
    void name(const LocalTensor<T>& dst, const LocalTensor<U>& src, cubesim::MaskArgument mask, \
              uint8_t repeatTime, const UnaryRepeatParams& params, cubesim::Site = {}) {        \
        const cubesim::calls::Mask active = cubesim::apply_mask(isSetMask, mask, sizeof(U));    \
        cubesim::emit_cast_dequant<U>(dst, src, isVecDeq, halfBlock,                            \
                                      cubesim::make_repeats(active, repeatTime, params));       \
    }

CUBESIM_DEFINE_CAST_DEQUANT(CastDequant)
CUBESIM_DEFINE_CAST_DEQUANT(CastDeq)  // the name before CANN 9

template <typename T, typename U>
void AddDeqRelu(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1,
                int32_t count, cubesim::Site = {}) {
    using namespace cubesim;
    emit_count_form(make_scaled_operation(OP_ADD_DEQ_RELU, dst, src0, src1), count);
}

template <typename T, typename U, bool isSetMask = true>
void AddDeqRelu(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1,
                cubesim::MaskArgument mask, uint8_t repeatTime, const BinaryRepeatParams& params,
                cubesim::Site = {}) {
    using namespace cubesim;
    emit_mask_form<T, U>(make_scaled_operation(OP_ADD_DEQ_RELU, dst, src0, src1), isSetMask, mask,
                         repeatTime, params);
}

template <bool isSetMask, typename T, typename U>
void AddDeqRelu(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1,
                cubesim::MaskArgument mask, uint8_t repeatTime, const BinaryRepeatParams& params,
                cubesim::Site = {}) {
    AddDeqRelu<T, U, isSetMask>(dst, src0, src1, mask, repeatTime, params);
}

}  // namespace AscendC
