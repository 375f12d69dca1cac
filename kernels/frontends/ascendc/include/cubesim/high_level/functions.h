// Elementary functions of float32 `Value`s.
#pragma once

namespace cubesim::high_level {

constexpr double PI = 3.14159265358979323846, LN_2 = 0.69314718055994530942;
constexpr double LN_10 = 2.30258509299404568402;

// Two multiplications take the smallest subnormal number past 1.
inline Value sign(Value x) { return clamp(consume(x) * 0x1p100 * 0x1p100, -1, 1); }

// Return x - 2 floor(x / 2), which is 1 for an odd integer and 0 for an even one.
inline Value parity(const Value& x) { return floor(x * 0.5) * -2.0 + x; }

inline Value sigmoid(Value x) { return 1.0 / (exp(-consume(x)) + 1.0); }
inline Value swish(const Value& x, double beta) { return x / (exp(x * -beta) + 1.0); }

// The tanh approximation, written as x sigmoid(1.5958 (x + 0.044715 x^3)).
inline Value gelu(const Value& x) {
    constexpr double scale = -1.5957691216057308;
    return x / (exp((square(x) * (0.044715 * scale) + scale) * x) + 1.0);
}

inline Value faster_gelu_v2(const Value& x) {
    Value weight = square(minimum(abs(x) * 0.7071, 1.769) - 1.769) * -0.1444 + 0.5;
    weight = consume(weight) * abs(x);
    return consume(weight) + x * 0.5;
}

inline Value tanh(Value x) {
    Value power = exp(clamp(consume(x), -10, 10) * 2.0);
    Value numerator = power - 1.0;
    return consume(numerator) / (consume(power) + 1.0);
}

// The coefficients of erf, erfc and atan are least-squares fits of the relative error, which is at
// most 2.6e-8 on [-4, 4], 7.1e-9 on [0, 10] and 1.2e-7 on [-1, 1] before rounding to float32.
inline Value erf(Value x) {
    constexpr float NUMERATOR[] = {1.98890114e-06f, 0.000284093462f, 0.00386538272f,
                                   0.0530452875f,   0.193136226f,    1.12837914f};
    constexpr float DENOMINATOR[] = {3.74176676e-05f, 0.00118110532f, 0.0151710401f,
                                     0.115178913f,    0.50449515f,    1.0f};
    x = clamp(consume(x), -4, 4);
    const Value x_squared = square(x);
    Value numerator = evaluate_polynomial(x_squared, NUMERATOR);
    numerator = consume(numerator) * consume(x);
    return consume(numerator) / evaluate_polynomial(x_squared, DENOMINATOR);
}

inline Value erfc(const Value& x) {
    constexpr float NUMERATOR[] = {0.0333803658f, 0.231911063f, 0.737145259f, 1.24357476f, 1.0f};
    constexpr float DENOMINATOR[] = {0.059164515f, 0.41107627f, 1.33573112f,
                                     2.41359855f,  2.37195462f, 1.0f};
    const Value magnitude = minimum(abs(x), 11.0);
    Value tail = evaluate_polynomial(magnitude, NUMERATOR);
    tail = consume(tail) / evaluate_polynomial(magnitude, DENOMINATOR);
    tail = consume(tail) * exp(-square(magnitude));
    const Value direction = sign(x);
    return consume(tail) * direction + (1.0 - direction);
}

// For |x| > 1, atan |x| = pi / 2 - atan(1 / |x|).
inline Value atan(const Value& x) {
    constexpr float COEFFICIENTS[] = {-0.00458326716f, 0.0238640772f, -0.0589469523f, 0.0987704933f,
                                      -0.140062396f,   0.199674718f,  -0.333318461f,  0.999999886f};
    Value angle = minimum(abs(x), 1.0) / maximum(abs(x), 1.0);
    angle = evaluate_polynomial(square(angle), COEFFICIENTS) * angle;
    Value is_large = maximum(sign(abs(x) - 1.0), 0.0);
    angle = (angle * -2.0 + PI / 2) * consume(is_large) + angle;
    return consume(angle) * sign(x);
}

inline Value asin(const Value& x) { return atan(x / sqrt((1.0 - x) * (x + 1.0))); }
inline Value acos(const Value& x) { return atan(sqrt((1.0 - x) / (x + 1.0))) * 2.0; }

// Return sin(x - multiple * pi), whose argument is within pi / 2 of 0. The leading parts of pi have
// so few bits that their products are exact for |x| up to 65,504.
inline Value compute_reduced_sine(Value x, const Value& multiple) {
    constexpr float PI_PARTS[] = {3.140625f, 9.670257568359375e-4f, 6.2771141529083251953e-7f,
                                  1.2154201256553420762e-10f};
    constexpr float TAYLOR[] = {1.0f / 6227020800, -1.0f / 39916800, 1.0f / 362880, -1.0f / 5040,
                                1.0f / 120,        -1.0f / 6,        1.0f};
    for (const float part : PI_PARTS) x = consume(x) - multiple * part;
    return evaluate_polynomial(square(x), TAYLOR) * x;
}

inline Value sin(const Value& x) {
    const Value multiple = rint(x * (1 / PI));
    return compute_reduced_sine(x, multiple) * (parity(multiple) * -2.0 + 1.0);
}

inline Value cos(const Value& x) {
    const Value multiple = floor(x * (1 / PI));
    return compute_reduced_sine(x, multiple + 0.5) * (parity(multiple) * 2.0 - 1.0);
}

inline Value sinh(const Value& x) { return exp(x - LN_2) - exp(-x - LN_2); }
inline Value cosh(const Value& x) { return exp(x - LN_2) + exp(-x - LN_2); }
inline Value asinh(const Value& x) { return log(sqrt(square(x) + 1.0) + abs(x)) * sign(x); }
inline Value acosh(const Value& x) { return log(sqrt(x - 1.0) * sqrt(x + 1.0) + x); }
inline Value atanh(const Value& x) { return log((x + 1.0) / (1.0 - x)) * 0.5; }

// An infinite divisor gives a quotient of 0, whose product with it must be 0 too.
inline Value fmod(const Value& a, const Value& b) {
    return a - trunc(a / b) * clamp(b, -__FLT_MAX__, __FLT_MAX__);
}

// A negative base needs an integral exponent, and gives NaN otherwise.
inline Value float_power(const Value& base, const Value& exponent) {
    Value logarithm = log(abs(base));
    Value product = select(OP_EQ, exponent, exponent, logarithm * exponent);
    product = select(OP_EQ, logarithm, logarithm, consume(product));
    logarithm = {};
    const Value magnitude = exp(consume(product));
    Value factor = parity(clamp(exponent, -0x1p25, 0x1p25));
    factor = select(OP_EQ, factor - floor(factor), factor * -2.0 + 1.0,
                    fill_like(factor, __builtin_nan("")));
    return select(OP_LT, base, consume(factor) * magnitude, magnitude);
}

// Square and multiply, modulo 2^32. A negative exponent gives 0 unless the base is 1 or -1.
inline Value integer_power(Value base, Value exponent) {
    Value result = (exponent >> 31) * minimum(square(clamp(base, -2, 2)) >> 2, 1.0) + 1.0;
    for (int bit = 0; bit < 31; ++bit) {
        Value higher_bits = exponent >> 1;
        Value is_set = consume(exponent) - higher_bits * 2.0;
        result = consume(result) * ((base - 1.0) * consume(is_set) + 1.0);
        base = square(consume(base));
        exponent = higher_bits;
    }
    return result;
}

// An operand of Power: a tensor, or else a scalar.
struct PowerOperand {
    Tensor tensor;
    double scalar = 0;
};

inline void expand_power(Tensor dst, PowerOperand base, PowerOperand exponent, Tensor buffer,
                         int64_t count) {
    expand_elements(buffer, count, [&](Tile tile) {
        const Matrix output = dst.view_range(tile.first, tile.count);
        const bool is_float = is_float_dtype(output.get_dtype());
        Matrix shape = output;
        shape.data = set_dtype(shape.data, is_float ? FLOAT32_CODE : output.get_dtype());
        const auto get_value = [&](const PowerOperand& operand) {
            if (!operand.tensor.is_present()) return fill_like(shape, operand.scalar);
            return convert(operand.tensor.view_range(tile.first, tile.count), shape.get_dtype());
        };
        const Value a = get_value(base), b = get_value(exponent);
        store(output, is_float ? float_power(a, b) : integer_power(a, b));
    });
}

}  // namespace cubesim::high_level
