// The conversions that clang calls for `half` and `bfloat16_t` scalars. Linking the compiler's own
// runtime instead would first build it, which takes seconds on each new machine.
#pragma once

namespace cubesim {

// Round to nearest even, into a format with these field widths.
template <int exponent_bits, int mantissa_bits>
inline uint16_t round_to_16_bits(double value) {
    constexpr int bias = (1 << (exponent_bits - 1)) - 1;
    constexpr uint64_t infinity = ((1u << exponent_bits) - 1) << mantissa_bits;
    const uint64_t bits = __builtin_bit_cast(uint64_t, value), sign = bits >> 63 << 15;
    if (value != value) return sign | infinity | 1u << (mantissa_bits - 1);
    const int exponent = int(bits >> 52 & 0x7FF) - 1023 + bias;
    const int shift = 52 - mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 53) return sign;
    const uint64_t significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    const uint64_t rounding = (1ull << (shift - 1)) - 1 + (significand >> shift & 1);
    uint64_t magnitude = (significand + rounding) >> shift;
    if (exponent > 1) magnitude += uint64_t(exponent - 1) << mantissa_bits;
    return sign | (magnitude < infinity ? magnitude : infinity);
}

}  // namespace cubesim

extern "C" {

half __truncdfhf2(double value) {
    return __builtin_bit_cast(half, (cubesim::round_to_16_bits<5, 10>(value)));
}
bfloat16_t __truncdfbf2(double value) {
    return __builtin_bit_cast(bfloat16_t, (cubesim::round_to_16_bits<8, 7>(value)));
}
half __truncsfhf2(float value) { return __truncdfhf2(value); }
bfloat16_t __truncsfbf2(float value) { return __truncdfbf2(value); }

float __extendhfsf2(half value) {
    const uint32_t bits = __builtin_bit_cast(uint16_t, value), shifted = (bits & 0x7FFF) << 13;
    const bool is_finite = (bits & 0x7C00) != 0x7C00;
    const float magnitude = is_finite ? __builtin_bit_cast(float, shifted) * 0x1p112f
                                      : __builtin_bit_cast(float, shifted | 0x7F800000);
    return bits >> 15 ? -magnitude : magnitude;
}

}  // extern "C"
