// Scalar arithmetic, bit operations and conversions. They run on the host, and take no cycles.
#pragma once

namespace cubesim {

// Truncate, and set the last bit if that was inexact.
inline half round_to_odd(float value) {
    const half nearest = half(value);
    if (float(nearest) == value || value != value) return nearest;
    const bool is_above = __builtin_fabsf(float(nearest)) > __builtin_fabsf(value);
    const uint16_t truncated_bits = __builtin_bit_cast(uint16_t, nearest) - is_above;
    return __builtin_bit_cast(half, uint16_t(truncated_bits | 1));
}

// NaN gives 0, and a value out of range saturates; see the manual's SetSaturationFlag.
template <auto mode>
int32_t round_to_int32(float value) {
    using RoundMode = decltype(mode);
    if (value != value) return 0;
    if (__builtin_fabsf(value) >= 0x1p31f) return value < 0 ? INT32_MIN : INT32_MAX;
    const int32_t truncated = int32_t(value), away = value < 0 ? truncated - 1 : truncated + 1;
    const float fraction = __builtin_fabsf(value - float(truncated));
    if (fraction == 0 || mode == RoundMode::CAST_TRUNC) return truncated;
    if (mode == RoundMode::CAST_FLOOR) return value < 0 ? away : truncated;
    if (mode == RoundMode::CAST_CEIL) return value < 0 ? truncated : away;
    if (fraction != 0.5f) return fraction > 0.5f ? away : truncated;
    return mode == RoundMode::CAST_ROUND || truncated % 2 ? away : truncated;
}

}  // namespace cubesim

namespace AscendC {

template <typename T, typename U, auto mode>
U Cast(T value, cubesim::Site = {}) {
    constexpr bool is_odd = mode == decltype(mode)::CAST_ODD;
    if constexpr (std::is_same_v<T, float> && std::is_same_v<U, half> && is_odd) {
        return cubesim::round_to_odd(value);
    } else if constexpr (std::is_same_v<T, float> && std::is_same_v<U, int32_t> && !is_odd) {
        return cubesim::round_to_int32<mode>(value);
    } else {
        cubesim::fail("a scalar Cast converts float to half with CAST_ODD, or to int32_t with "
                      "another RoundMode");
    }
}

template <typename T, typename U, auto mode>
U ScalarCast(T value, cubesim::Site = {}) {
    return Cast<T, U, mode>(value);
}

inline bfloat16_t ToBfloat16(float value) { return bfloat16_t(value); }
inline bfloat16_t Cast(float value) { return ToBfloat16(value); }
inline float Cast(bfloat16_t value) { return float(value); }

template <typename T>
float ToFloat(const T& value) {
    return float(value);
}

inline int64_t CountLeadingZero(uint64_t value) { return value ? __builtin_clzll(value) : 64; }
inline int64_t ScalarCountLeadingZero(uint64_t value) { return CountLeadingZero(value); }

inline int64_t CountBitsCntSameAsSignBit(int64_t value) {
    return value == 0 || value == -1 ? -1 : __builtin_clrsbll(value);
}

template <int bit>
int64_t GetBitCount(uint64_t value) {
    return __builtin_popcountll(bit ? value : ~value);
}

template <int bit>
int64_t ScalarGetCountOfValue(uint64_t value) {
    return GetBitCount<bit>(value);
}

// The index of the lowest bit that equals `bit`, or -1.
template <int bit>
int64_t GetSFFValue(uint64_t value) {
    return __builtin_ffsll(bit ? value : ~value) - 1;
}

template <int bit>
int64_t ScalarGetSFFValue(uint64_t value) {
    return GetSFFValue<bit>(value);
}

// Kernels often define these names too. As templates with fixed parameter types, these lose to
// any function of the kernel's that matches as well.
template <typename = void>
constexpr int32_t CeilDivision(int32_t dividend, int32_t divisor) {
    return divisor ? (dividend + divisor - 1) / divisor : 0;
}

template <typename = void>
constexpr uint32_t Ceil(uint32_t dividend, uint32_t divisor) {
    return divisor ? (dividend + divisor - 1) / divisor : 0;
}

template <typename = void>
constexpr uint32_t DivCeil(uint32_t dividend, uint32_t divisor) {
    return Ceil(dividend, divisor);
}

template <typename = void>
constexpr uint32_t ConstCeil(uint32_t dividend, uint32_t divisor) {
    return Ceil(dividend, divisor);
}

template <typename = void>
constexpr uint32_t AlignUp(uint32_t value, uint32_t multiple) {
    return Ceil(value, multiple) * multiple;
}

}  // namespace AscendC

// The vendor compiler's built-in functions. An overload from <cmath> takes precedence.
using AscendC::Std::abs;
using AscendC::Std::sqrt;

// The empty pack makes these less specialized than a library's template of the same signature.
template <typename T, typename U, typename... None>
constexpr auto min(const T& left, const U& right, None... none) {
    return AscendC::Std::min(left, right, none...);
}

template <typename T, typename U, typename... None>
constexpr auto max(const T& left, const U& right, None... none) {
    return AscendC::Std::max(left, right, none...);
}
