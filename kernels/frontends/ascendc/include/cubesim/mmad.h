// Mmad, MmadWithSparse and the cube's modes.
#pragma once

namespace AscendC {

struct MmadParams {
    constexpr MmadParams() {}
    constexpr MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, uint8_t unit_flag,
                         bool reads_bias, bool starts_from_zero)
        : m(rows), n(columns), k(depth), unitFlag(unit_flag), cmatrixSource(reads_bias),
          cmatrixInitVal(starts_from_zero) {}
    constexpr MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, bool accumulates,
                         int32_t offset, bool is_sparse, bool is_winograd_a, bool is_winograd_b)
        : m(rows), n(columns), k(depth), isBias(accumulates), fmOffset(offset),
          enSsparse(is_sparse), enWinogradA(is_winograd_a), enWinogradB(is_winograd_b) {}

    uint16_t m = 0, n = 0, k = 0;
    bool isBias = false;
    int32_t fmOffset = 0;  // A2 ignores this field and the next three
    bool enSsparse = false, enWinogradA = false, enWinogradB = false;
    uint8_t unitFlag = 0;
    bool kDirectionAlign = false, cmatrixSource = false, cmatrixInitVal = true;
    bool disableGemv = false;
};

enum class HF32Mode : uint8_t { ENABLE, DISABLE };
enum class HF32TransMode : uint8_t { NEAREST_AWAY, NEAREST_ZERO = NEAREST_AWAY, NEAREST_EVEN };

}  // namespace AscendC

namespace cubesim {

// The simulator has one rounding for all float32 operands of a program.
class Hf32Register {
public:
    bool is_enabled, ties_away;

    void apply_to_mmad() {
        const int rounding = 1 + is_enabled + (is_enabled && ties_away);
        if (rounding == applied_rounding_) return;
        if (applied_rounding_) {
            fail("float32 Mmads with different HF32 modes in one kernel are not supported");
        }
        applied_rounding_ = rounding;
        if (is_enabled) request_hf32(ties_away);
    }

private:
    int applied_rounding_;  // 0 before the first float32 Mmad
};

// `bias` is read only if neither cmatrixInitVal nor isBias is set.
CUBESIM_UNINSTRUMENTED inline void multiply(Operand c, Operand a, Operand b, Operand bias,
                                            AscendC::MmadParams params, bool is_int4,
                                            bool is_sparse) {
    if (!params.m || !params.n || !params.k) return;
    if (params.disableGemv && params.m == 1) fail("Mmad: A2 does not support disableGemv");
    const bool is_float32 = a.get_dtype() == FLOAT32_CODE;
    if (is_float32) get_state<Hf32Register>().apply_to_mmad();
    const bool starts_from_zero = params.cmatrixInitVal && !params.isBias;
    if (starts_from_zero) bias = {};
    FractalMask fractals = 0;
    if (UnitFlags::is_enabled(params.unitFlag)) {
        const int64_t count = (params.m + 15) / 16 * ((params.n + 15) / 16);
        fractals = make_fractal_mask(c.get_offset(), count * ACCUMULATOR_FRACTAL_BYTES);
        get_state<UnitFlags>().begin_mmad(fractals);
    }
    calls::Multiply(c, a, b, bias, params.m, params.n, params.k, starts_from_zero || bias.word,
                    params.kDirectionAlign && is_float32, is_int4, is_sparse);
    if (fractals) get_state<UnitFlags>().end_mmad(fractals, params.unitFlag);
}

template <typename T>
Operand get_matrix_operand(const AscendC::LocalTensor<T>& tensor) {
    return element_bits<T> == 4 ? Operand(tensor).as<int8_t>() : tensor;
}

// With cmatrixSource and no bias argument, the bias starts at byte 0 of the bias table.
inline Operand get_default_bias(Operand c, const AscendC::MmadParams& params) {
    if (!params.cmatrixSource || params.cmatrixInitVal) return {};
    return {Memory::BT, find_buffer(Memory::BT, 0), 0, c.get_dtype()};
}

}  // namespace cubesim

namespace AscendC {

template <typename T, typename U, typename S>
void Mmad(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b,
          const MmadParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_cube_core) {
        multiply(c, get_matrix_operand(a), get_matrix_operand(b), get_default_bias(c, params),
                 params, element_bits<U> == 4, false);
    }
}

// A bias in CO1 means that c accumulates.
template <typename T, typename U, typename S, typename V>
void Mmad(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b,
          const LocalTensor<V>& bias, const MmadParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_cube_core) {
        multiply(c, get_matrix_operand(a), get_matrix_operand(b),
                 bias.get_memory() == Memory::L0C ? Operand() : Operand(bias).as<T>(), params,
                 element_bits<U> == 4, false);
    }
}

template <typename T = int32_t, typename U = int8_t>
void MmadWithSparse(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<U>& b,
                    const MmadParams& params, cubesim::Site = {}) {
    if constexpr (cubesim::is_cube_core) {
        if (params.cmatrixSource && !params.cmatrixInitVal) {
            cubesim::fail("MmadWithSparse: cmatrixSource is not supported");
        }
        cubesim::multiply(c, a, b, {}, params, false, true);
    }
}

inline void SetHF32Mode(bool is_enabled) {
    cubesim::get_state<cubesim::Hf32Register>().is_enabled = is_enabled;
}
inline void SetHF32Mode(HF32Mode mode) { SetHF32Mode(mode == HF32Mode::ENABLE); }

inline void SetHF32TransMode(bool ties_away) {
    cubesim::get_state<cubesim::Hf32Register>().ties_away = ties_away;
}
inline void SetHF32TransMode(HF32TransMode mode) {
    SetHF32TransMode(mode == HF32TransMode::NEAREST_AWAY);
}

// These select the order in which the cube produces fractals, which changes no value.
inline void SetMMLayoutTransform(bool) {}
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}

}  // namespace AscendC
