// The elementwise high-level API (manual: adv_api/math_compute and activation_functions).
#pragma once

// Define `name` with and without `sharedTmpBuffer` and `calCount`. `parameters` follow `dst` and
// are in parentheses. `sized` is the tensor whose size is the default count. The variadic arguments
// are the body, which uses `buffer` and `count`. The options select among the vendor's algorithms.
#define CUBESIM_UNPARENTHESIZE(...) __VA_ARGS__
#define CUBESIM_DEFINE_ELEMENTWISE(name, parameters, arguments, sized, ...)                       \
    template <typename T, bool option = false, bool second_option = false>                        \
    void name(const LocalTensor<T>& dst, CUBESIM_UNPARENTHESIZE parameters,                       \
              const LocalTensor<uint8_t>& buffer, uint32_t count, cubesim::Site = {}) {           \
        using namespace cubesim::high_level;                                                      \
        __VA_ARGS__;                                                                              \
    }                                                                                             \
    template <typename T, bool option = false, bool second_option = false>                        \
    void name(const LocalTensor<T>& dst, CUBESIM_UNPARENTHESIZE parameters,                       \
              const LocalTensor<uint8_t>& buffer, cubesim::Site = {}) {                           \
        AscendC::name<T>(dst, CUBESIM_UNPARENTHESIZE arguments, buffer, sized.GetSize());         \
    }                                                                                             \
    template <typename T, bool option = false, bool second_option = false>                        \
    void name(const LocalTensor<T>& dst, CUBESIM_UNPARENTHESIZE parameters, uint32_t count,       \
              cubesim::Site = {}) {                                                               \
        AscendC::name<T>(dst, CUBESIM_UNPARENTHESIZE arguments, LocalTensor<uint8_t>(), count);   \
    }                                                                                             \
    template <typename T, bool option = false, bool second_option = false>                        \
    void name(const LocalTensor<T>& dst, CUBESIM_UNPARENTHESIZE parameters, cubesim::Site = {}) { \
        AscendC::name<T>(dst, CUBESIM_UNPARENTHESIZE arguments, sized.GetSize());                 \
    }

// `formula` is an expression of x, or of a and b.
#define CUBESIM_DEFINE_UNARY_FORMULA(name, formula)                                     \
    CUBESIM_DEFINE_ELEMENTWISE(                                                         \
        name, (const LocalTensor<T>& src), (src), src,                                  \
        map_elements(buffer, count, [](Value x) { return formula; }, dst, Tensor(src)))
#define CUBESIM_DEFINE_BINARY_FORMULA(name, formula)                                             \
    CUBESIM_DEFINE_ELEMENTWISE(                                                                  \
        name, (const LocalTensor<T>& src0, const LocalTensor<T>& src1), (src0, src1), src0,      \
        map_elements(buffer, count, [](Value a, Value b) { return formula; }, dst, Tensor(src0), \
                     Tensor(src1)))

namespace AscendC {

CUBESIM_DEFINE_UNARY_FORMULA(Sigmoid, sigmoid(consume(x)))
CUBESIM_DEFINE_UNARY_FORMULA(Gelu, gelu(x))
CUBESIM_DEFINE_UNARY_FORMULA(FasterGelu, swish(x, 1.702))
CUBESIM_DEFINE_UNARY_FORMULA(FasterGeluV2, faster_gelu_v2(x))
CUBESIM_DEFINE_BINARY_FORMULA(GeGLU, gelu(b) * consume(a))
CUBESIM_DEFINE_BINARY_FORMULA(ReGlu, maximum(consume(b), 0.0) * consume(a))

CUBESIM_DEFINE_UNARY_FORMULA(Log2, log(consume(x)) * (1 / LN_2))
CUBESIM_DEFINE_UNARY_FORMULA(Erf, erf(consume(x)))
CUBESIM_DEFINE_UNARY_FORMULA(Erfc, erfc(x))
CUBESIM_DEFINE_UNARY_FORMULA(Sin, sin(x))
CUBESIM_DEFINE_UNARY_FORMULA(Cos, cos(x))
CUBESIM_DEFINE_UNARY_FORMULA(Tan, sin(x) / cos(x))
CUBESIM_DEFINE_UNARY_FORMULA(Asin, asin(x))
CUBESIM_DEFINE_UNARY_FORMULA(Acos, acos(x))
CUBESIM_DEFINE_UNARY_FORMULA(Atan, atan(x))
CUBESIM_DEFINE_UNARY_FORMULA(Sinh, sinh(x))
CUBESIM_DEFINE_UNARY_FORMULA(Cosh, cosh(x))
CUBESIM_DEFINE_UNARY_FORMULA(Tanh, tanh(consume(x)))
CUBESIM_DEFINE_UNARY_FORMULA(Asinh, asinh(x))
CUBESIM_DEFINE_UNARY_FORMULA(Acosh, acosh(x))
CUBESIM_DEFINE_UNARY_FORMULA(Atanh, atanh(x))
CUBESIM_DEFINE_UNARY_FORMULA(Floor, floor(consume(x)))
CUBESIM_DEFINE_UNARY_FORMULA(Ceil, round_to_integral(consume(x), RoundMode::CAST_CEIL))
CUBESIM_DEFINE_UNARY_FORMULA(Round, rint(consume(x)))
CUBESIM_DEFINE_UNARY_FORMULA(Trunc, trunc(consume(x)))
CUBESIM_DEFINE_UNARY_FORMULA(Frac, x - trunc(x))
CUBESIM_DEFINE_UNARY_FORMULA(Sign, sign(consume(x)))
CUBESIM_DEFINE_BINARY_FORMULA(Fmod, fmod(a, b))

CUBESIM_DEFINE_ELEMENTWISE(Log, (const LocalTensor<T>& src), (src), src, Ln(dst, src, count))
CUBESIM_DEFINE_ELEMENTWISE(Log10, (const LocalTensor<T>& src), (src), src,
                           map_elements(get_spill_buffer(), count, [](Value x) {
                               return log(consume(x)) * (1 / LN_10);
                           }, dst, Tensor(src)))

CUBESIM_DEFINE_ELEMENTWISE(SwiGLU,
                           (const LocalTensor<T>& src0, const LocalTensor<T>& src1, float beta),
                           (src0, src1, beta), src0,
                           map_elements(buffer, count, [=](Value a, Value b) {
                               return swish(b, beta) * consume(a);
                           }, dst, Tensor(src0), Tensor(src1)))

CUBESIM_DEFINE_ELEMENTWISE(Xor, (const LocalTensor<T>& src0, const LocalTensor<T>& src1),
                           (src0, src1), src0, expand_elements(buffer, count, [&](Tile tile) {
                               const Value a = Tensor(src0).view_range(tile.first, tile.count);
                               const Value b = Tensor(src1).view_range(tile.first, tile.count);
                               store(Tensor(dst).view_range(tile.first, tile.count),
                                     (a | b) & ~(a & b));
                           }))

CUBESIM_DEFINE_ELEMENTWISE(Power, (const LocalTensor<T>& src0, const LocalTensor<T>& src1),
                           (src0, src1), src0, expand_power(dst, {src0}, {src1}, buffer, count))
CUBESIM_DEFINE_ELEMENTWISE(Power, (const LocalTensor<T>& src0, cubesim::NonDeduced<T> src1),
                           (src0, src1), src0,
                           expand_power(dst, {src0}, {{}, double(src1)}, buffer, count))
CUBESIM_DEFINE_ELEMENTWISE(Power, (cubesim::NonDeduced<T> src0, const LocalTensor<T>& src1),
                           (src0, src1), src1,
                           expand_power(dst, {{}, double(src0)}, {src1}, buffer, count))

// On the chip, Swish, Silu and Log10 use no temporary space, so the free part of UB may hold data.
template <typename T, bool isReuseSource = false>
void Swish(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t dataSize,
           cubesim::NonDeduced<T> scalarValue, cubesim::Site = {}) {
    using namespace cubesim::high_level;
    map_elements(get_spill_buffer(), dataSize,
                 [=](Value x) { return swish(x, double(scalarValue)); }, dst, Tensor(src));
}

template <typename T, bool isReuseSource = false>
void Silu(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t dataSize,
          cubesim::Site = {}) {
    Swish(dst, src, dataSize, T(1));
}

// The basic Exp is already accurate to 1 ULP, so `taylorExpandLevel` changes nothing.
template <typename T, uint8_t taylorExpandLevel, bool isReuseSource = false>
void Exp(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t calCount,
         cubesim::Site = {}) {
    Exp<T>(dst, src, calCount);
}

template <typename T, uint8_t taylorExpandLevel, bool isReuseSource = false>
void Exp(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>&,
         uint32_t calCount, cubesim::Site = {}) {
    Exp<T>(dst, src, calCount);
}

template <typename T, typename U, bool isReuseSource = false>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, cubesim::NonDeduced<U> scalarValue,
          const LocalTensor<uint8_t>& sharedTmpBuffer, uint32_t calCount, cubesim::Site = {}) {
    using namespace cubesim::high_level;
    const auto formula = [=](Value sum, Value x) {
        return consume(x) * double(scalarValue) + consume(sum);
    };
    map_elements(sharedTmpBuffer, calCount, formula, dst, Tensor(dst), Tensor(src));
}

#define CUBESIM_DEFINE_CLAMP(name, function)                                                       \
    template <typename T, bool isReuseSource = false>                                              \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, cubesim::NonDeduced<T> scalar, \
              uint32_t calCount, cubesim::Site = {}) {                                             \
        function(dst, src, scalar, calCount);                                                      \
    }                                                                                              \
    template <typename T, bool isReuseSource = false>                                              \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>&,   \
              cubesim::NonDeduced<T> scalar, uint32_t calCount, cubesim::Site = {}) {              \
        function(dst, src, scalar, calCount);                                                      \
    }

CUBESIM_DEFINE_CLAMP(ClampMin, Maxs)
CUBESIM_DEFINE_CLAMP(ClampMax, Mins)

template <typename T>
void Arange(const LocalTensor<T>& dst, cubesim::NonDeduced<T> firstValue,
            cubesim::NonDeduced<T> diffValue, int32_t count, cubesim::Site = {}) {
    using namespace cubesim::high_level;
    if constexpr (std::is_same_v<T, half>) {  // which cannot hold every index
        return expand_elements(get_spill_buffer(), count, [&](Tile tile) {
            store(Tensor(dst).view_range(tile.first, tile.count),
                  make_indices(tile.first, tile.count) * double(diffValue) + double(firstValue));
        });
    }
    const bool has_unit_step = diffValue == T(1);
    emit_step([&] { CreateVecIndex(dst, has_unit_step ? firstValue : T(0), count); });
    if (has_unit_step) return;
    emit_step([&] { Muls(dst, dst, diffValue, count); });
    emit_step([&] { Adds(dst, dst, firstValue, count); });
}

// The name before CANN 9.
template <typename T>
void ArithProgression(const LocalTensor<T>& dst, cubesim::NonDeduced<T> firstValue,
                      cubesim::NonDeduced<T> diffValue, int32_t count, cubesim::Site = {}) {
    Arange(dst, firstValue, diffValue, count);
}

}  // namespace AscendC
