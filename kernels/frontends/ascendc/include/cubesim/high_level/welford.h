// Welford's online mean and variance (manual: WelfordUpdate, WelfordFinalize).
#pragma once

namespace AscendC {

struct WelfordUpdateConfig {
    bool isInplace = false;
};

struct WelfordUpdateParam {
    uint32_t rnLength, abLength, abComputeLength;
    float nRec;
};

struct WelfordFinalizeConfig {
    bool isCorrection = false;
};

struct WelfordFinalizePara {
    uint32_t rnLength, abLength, headCount, headCountLength, tailCount, tailCountLength;
    float abRec, rRec, rRecWithCorrection;
};

inline constexpr WelfordUpdateConfig WFUPDATE_DEFAULT_CFG;
inline constexpr WelfordFinalizeConfig WFFINALIZE_DEFAULT_CFG;

}  // namespace AscendC

namespace cubesim::high_level {

struct WelfordOperands {
    Tensor mean_out, variance_out, mean_in, variance_in;
};

inline void expand_welford_update(const WelfordOperands& io, Tensor src, Tensor buffer,
                                  const AscendC::WelfordUpdateParam& para, bool is_in_place) {
    if (para.rnLength != 1) fail("WelfordUpdate: rnLength must be 1, got %u", para.rnLength);
    if (is_in_place && para.abComputeLength < para.abLength) {  // the rest keeps the inputs' values
        expand({}, 1, [&](Tile) {
            store(io.mean_out.view(1, para.abLength), io.mean_in.view(1, para.abLength));
            store(io.variance_out.view(1, para.abLength), io.variance_in.view(1, para.abLength));
        });
    }
    expand_elements(buffer, para.abComputeLength, [&](Tile tile) {
        const auto view = [&](Tensor tensor) { return tensor.view_range(tile.first, tile.count); };
        Value x = load(view(src));
        const Value delta = x - view(io.mean_in);
        const Value mean = store(view(io.mean_out), delta * para.nRec + view(io.mean_in));
        store(view(io.variance_out), (consume(x) - mean) * delta + view(io.variance_in));
    });
}

// Each of the abLength partial results has the weight `counts`, or else headCount or tailCount.
inline void expand_welford_finalize(const WelfordOperands& io, Tensor counts, Tensor buffer,
                                    const AscendC::WelfordFinalizePara& para, bool is_corrected) {
    const int64_t length = para.abLength;
    const bool has_tail = para.tailCountLength > 0;
    expand(buffer, 1, [&](Tile tile) {
        const Value means = io.mean_in.view(1, length);
        const Value weights = counts.is_present()
                                  ? load(counts.view(1, length))
                                  : fill_like(means, has_tail ? para.tailCount : para.rnLength);
        if (!counts.is_present() && has_tail && para.headCountLength > 0) {
            emit_matrix_step({OP_DUPLICATE, encode_float_bits(para.headCount)},
                             evaluate(weights).slice_columns(0, para.headCountLength));
        }
        const Value mean = counts.is_present() || has_tail
                               ? sum_rows(means * weights, length) * para.rRec
                               : sum_rows(means, length) * para.abRec;
        const Value total =
            sum_rows(square(means - mean) * weights + io.variance_in.view(1, length), length);
        store_row_scalars(io.variance_out, RowScalars::PACKED, tile,
                          total * (is_corrected ? para.rRecWithCorrection : para.rRec));
        store_row_scalars(io.mean_out, RowScalars::PACKED, tile, mean);
    });
}

}  // namespace cubesim::high_level

namespace AscendC {

#define CUBESIM_WELFORD_OPERANDS                                             \
    const LocalTensor<float>&outMean, const LocalTensor<float>&outVariance,  \
        const LocalTensor<float>&inMean, const LocalTensor<float>&inVariance

#define CUBESIM_DEFINE_WELFORD(BUFFER, buffer)                                                    \
    template <typename T, typename U = float, bool isReuseSource = false,                         \
              const WelfordUpdateConfig& config = WFUPDATE_DEFAULT_CFG>                           \
    void WelfordUpdate(CUBESIM_WELFORD_OPERANDS, const LocalTensor<T>& x,                         \
                       BUFFER const WelfordUpdateParam& para, cubesim::Site = {}) {               \
        cubesim::high_level::expand_welford_update({outMean, outVariance, inMean, inVariance}, x, \
                                                   buffer, para, config.isInplace);               \
    }                                                                                             \
    template <bool isReuseSource = false,                                                         \
              const WelfordFinalizeConfig& config = WFFINALIZE_DEFAULT_CFG>                       \
    void WelfordFinalize(CUBESIM_WELFORD_OPERANDS, const LocalTensor<int32_t>& counts,            \
                         BUFFER const WelfordFinalizePara& para, cubesim::Site = {}) {            \
        cubesim::high_level::expand_welford_finalize({outMean, outVariance, inMean, inVariance},  \
                                                     counts, buffer, para, config.isCorrection);  \
    }                                                                                             \
    template <bool isReuseSource = false,                                                         \
              const WelfordFinalizeConfig& config = WFFINALIZE_DEFAULT_CFG>                       \
    void WelfordFinalize(CUBESIM_WELFORD_OPERANDS, BUFFER const WelfordFinalizePara& para,        \
                         cubesim::Site = {}) {                                                    \
        cubesim::high_level::expand_welford_finalize({outMean, outVariance, inMean, inVariance},  \
                                                     {}, buffer, para, config.isCorrection);      \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_WELFORD)

}  // namespace AscendC
