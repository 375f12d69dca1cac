// The normalizations (manual: adv_api/normalization).
#pragma once

namespace AscendC {

enum class ReducePattern : uint32_t { AR, RA };

struct LayerNormPara {
    uint32_t aLength, rLength, rLengthWithPadding;
};

struct NormalizePara {
    uint32_t aLength, rLength, rLengthWithPadding;
};

struct LayerNormConfig {
    bool isNoBeta = false, isNoGamma = false, isOnlyOutput = false, isOutputRstd = true;
};

struct NormalizeConfig {
    ReducePattern reducePattern = ReducePattern::AR;
    int32_t aLength = -1;
    bool isNoBeta = false, isNoGamma = false, isOnlyOutput = false;
};

struct LayerNormGradShapeInfo {
    DataFormat dataFormat = DataFormat::ND;
};

inline constexpr LayerNormConfig LNCFG_NORM;
inline constexpr NormalizeConfig NLCFG_NORM, NLCFG_NOBETA{ReducePattern::AR, -1, true},
    NLCFG_NOGAMMA{ReducePattern::AR, -1, false, true},
    NLCFG_NOOPT{ReducePattern::AR, -1, true, true};

}  // namespace AscendC

namespace cubesim::high_level {

template <typename Tiling>
RowShape get_bsh_shape(const Tiling& tiling) {
    if (is_vector_core && tiling.hLength == 0) {
        fail("the tiling needs bLength, sLength and hLength, but hLength is 0");
    }
    return validate_shape({int64_t(tiling.bLength) * tiling.sLength, tiling.hLength,
                           tiling.originalHLength ? tiling.originalHLength : tiling.hLength});
}

// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta. An absent operand is left out.
struct Normalization {
    Tensor dst, src, gamma, beta;
    float epsilon;
    Tensor mean_out, variance_out, rstd_out;
    Tensor mean_in, variance_in;  // replace the statistics of src
    Tensor residual;              // makes x = alpha * src + residual
    float alpha = 1;
    bool is_centered = true;
};

inline Value compute_rstd(const Value& variance, float epsilon) {
    return 1.0 / sqrt(variance + epsilon);
}

inline void expand_normalization(const Normalization& io, Tensor buffer, RowShape shape) {
    constexpr RowScalars layout = RowScalars::PACKED;
    const int64_t count = shape.valid_columns;
    expand(buffer, shape.rows, [&](Tile tile) {
        const Matrix dst = shape.view(io.dst, tile);
        Value x = load(shape.view(io.src, tile));
        if (io.residual.is_present()) {
            x = consume(x) * io.alpha + load(shape.view(io.residual, tile));
        }
        if (io.is_centered || is_disjoint(io.dst.view(shape.rows, shape.columns), io.src,
                                          shape.rows * shape.columns)) {
            lend_output(dst);
        }
        if (io.is_centered) {
            const Value mean = io.mean_in.is_present() ? load_row_scalars(io.mean_in, layout, tile)
                                                       : average_rows(x, count);
            if (io.mean_out.is_present()) store_row_scalars(io.mean_out, layout, tile, mean);
            x = consume(x) - mean;
        }
        const Value variance = io.variance_in.is_present()
                                   ? load_row_scalars(io.variance_in, layout, tile)
                                   : average_rows(square(x), count);
        if (io.variance_out.is_present()) {
            store_row_scalars(io.variance_out, layout, tile, variance);
        }
        const Value rstd = compute_rstd(variance, io.epsilon);
        if (io.rstd_out.is_present()) store_row_scalars(io.rstd_out, layout, tile, rstd);
        x = consume(x) * rstd;
        if (io.gamma.is_present()) x = consume(x) * load_row(io.gamma, shape.columns);
        if (io.beta.is_present()) x = consume(x) + load_row(io.beta, shape.columns);
        store(dst, consume(x));
    });
}

// Return the mean of all elements, as a scalar that is broadcast to every row.
inline Value average_matrix(Value x) {
    const int64_t count = x.matrix.rows * x.matrix.columns, columns = x.matrix.columns;
    return broadcast_row(sum_rows(reduce_columns(OP_ADD, consume(x)), columns) * (1.0 / count));
}

// Each group is `d` rows of `hw` elements, and each row is a channel.
inline void expand_group_normalization(const Normalization& io, Tensor buffer,
                                       const GroupNormTiling& tiling) {
    constexpr RowScalars layout = RowScalars::PACKED;
    const int64_t group_count = int64_t(tiling.n) * tiling.g, d = tiling.d;
    if (is_vector_core && (d == 0 || tiling.hw == 0 || tiling.hw > tiling.hwAlignSize)) {
        fail("GroupNormTiling needs n, g, d, hw and hwAlignSize, with hw at most hwAlignSize");
    }
    expand(buffer, group_count, [&](Tile group) {
        const auto view = [&](Tensor tensor) {
            return tensor.view(group_count * d, tiling.hw, tiling.hwAlignSize)
                .slice_rows(group.first * d, d);
        };
        const Tile channels{group.first % tiling.g * d, d};
        Value x = load(view(io.src));
        const Value mean = average_matrix(x);
        store_row_scalars(io.mean_out, layout, group, mean);
        x = consume(x) - mean;
        const Value variance = average_matrix(square(x));
        store_row_scalars(io.variance_out, layout, group, variance);
        const Value rstd = broadcast_row(compute_rstd(variance, io.epsilon));
        x = consume(x) * (load_row_scalars(io.gamma, layout, channels) * rstd);
        store(view(io.dst), consume(x) + load_row_scalars(io.beta, layout, channels));
    }, 1);
}

// Each column is normalized over the batch, and gamma and beta have an element for each row.
inline void expand_batch_normalization(const Normalization& io, Tensor buffer,
                                       const BatchNormTiling& tiling) {
    const Tile batch{0, tiling.originalBLength};
    if (is_vector_core && batch.count == 0) {
        fail("BatchNormTiling needs originalBLength and meanVarSize");
    }
    expand_elements(buffer, tiling.meanVarSize, [&](Tile tile) {
        const auto view = [&](Tensor tensor) {
            return tensor.view(batch.count, tiling.meanVarSize)
                .slice_columns(tile.first, tile.count);
        };
        const auto average_columns = [&](Value x, Tensor dst) {
            const Value mean = reduce_columns(OP_ADD, consume(x)) * (1.0 / batch.count);
            store(dst.view_range(tile.first, tile.count), mean);
            return mean;
        };
        Value x = load(view(io.src));
        x = x - broadcast_row(average_columns(x, io.mean_out));
        x = x *
            broadcast_row(compute_rstd(average_columns(square(x), io.variance_out), io.epsilon));
        x = consume(x) * load_row_scalars(io.gamma, RowScalars::PACKED, batch);
        store(view(io.dst), consume(x) + load_row_scalars(io.beta, RowScalars::PACKED, batch));
    }, BLOCK_ELEMENTS<half>);
}

struct NormalizationGradient {
    Tensor dx, normalized, dy, x, variance, mean, gamma;
    float epsilon;
};

// With g = dy * gamma and c = x - mean, the manual's formula is
// dx = rstd * (g - mean(g) - rstd^2 * mean(g * c) * (c - mean(c))).
inline void expand_normalization_gradient(const NormalizationGradient& io, Tensor buffer,
                                          RowShape shape) {
    const int64_t count = shape.valid_columns;
    expand(buffer, shape.rows, [&](Tile tile) {
        const Value rstd =
            compute_rstd(load_row_scalars(io.variance, RowScalars::PACKED, tile), io.epsilon);
        Value scaled = load(shape.view(io.dy, tile)) * load_row(io.gamma, shape.columns);
        Value centered =
            load(shape.view(io.x, tile)) - load_row_scalars(io.mean, RowScalars::PACKED, tile);
        const Value slope = average_rows(scaled * centered, count) * square(rstd);
        const Value offset = average_rows(scaled, count) - slope * average_rows(centered, count);
        store(shape.view(io.normalized, tile), centered * rstd);
        store(shape.view(io.dx, tile),
              (consume(scaled) - consume(centered) * slope - offset) * rstd);
    });
}

inline void expand_affine_gradients(Tensor dgamma, Tensor dbeta, Tensor normalized, Tensor dy_in,
                                    Tensor buffer, RowShape shape) {
    expand_elements(buffer, shape.columns, [&](Tile tile) {
        const auto load_columns = [&](Tensor src) {
            return load(src.view(shape.rows, shape.columns).slice_columns(tile.first, tile.count));
        };
        const Value dy = load_columns(dy_in);
        const Value gamma_sum = reduce_columns(OP_ADD, load_columns(normalized) * dy);
        const Value beta_sum = reduce_columns(OP_ADD, dy);
        store(dgamma.view_range(tile.first, tile.count), gamma_sum);
        store(dbeta.view_range(tile.first, tile.count), beta_sum);
    }, BLOCK_ELEMENTS<half>);
}

}  // namespace cubesim::high_level

namespace AscendC {

// The third output of DeepNorm is the variance, as in the vendor's sample.
#define CUBESIM_DEFINE_NORMALIZATIONS(BUFFER, buffer)                                           \
    template <typename T, bool isReuseSource = false>                                           \
    void LayerNorm(const LocalTensor<T>& output, const LocalTensor<T>& mean,                    \
                   const LocalTensor<T>& variance, const LocalTensor<T>& x,                     \
                   const LocalTensor<T>& gamma, const LocalTensor<T>& beta,                     \
                   BUFFER cubesim::NonDeduced<T> epsilon, const LayerNormTiling& tiling,        \
                   cubesim::Site = {}) {                                                        \
        using namespace cubesim::high_level;                                                    \
        expand_normalization({output, x, gamma, beta, float(epsilon), mean, variance}, buffer,  \
                             get_bsh_shape(tiling));                                            \
    }                                                                                           \
    template <typename U, typename T, bool isReuseSource = false,                               \
              const LayerNormConfig& config = LNCFG_NORM>                                       \
    void LayerNorm(const LocalTensor<T>& output, const LocalTensor<float>& mean,                \
                   const LocalTensor<float>& rstd, const LocalTensor<T>& x,                     \
                   const LocalTensor<U>& gamma, const LocalTensor<U>& beta, float epsilon,      \
                   BUFFER const LayerNormPara& para, const LayerNormSeparateTiling&,            \
                   cubesim::Site = {}) {                                                        \
        using namespace cubesim::high_level;                                                    \
        expand_normalization(                                                                   \
            {output, x, keep_if(!config.isNoGamma, gamma), keep_if(!config.isNoBeta, beta),     \
             epsilon, mean, keep_if(!config.isOutputRstd, rstd),                                \
             keep_if(config.isOutputRstd, rstd)},                                               \
            buffer, validate_shape({para.aLength, para.rLengthWithPadding, para.rLength}));     \
    }                                                                                           \
    template <typename U, typename T, bool isReuseSource = false,                               \
              const NormalizeConfig& config = NLCFG_NORM>                                       \
    void Normalize(const LocalTensor<T>& output, const LocalTensor<float>& rstd,                \
                   const LocalTensor<float>& mean, const LocalTensor<float>& variance,          \
                   const LocalTensor<T>& x, const LocalTensor<U>& gamma,                        \
                   const LocalTensor<U>& beta, BUFFER float epsilon, const NormalizePara& para, \
                   cubesim::Site = {}) {                                                        \
        using namespace cubesim::high_level;                                                    \
        expand_normalization(                                                                   \
            {output,                                                                            \
             x,                                                                                 \
             keep_if(!config.isNoGamma, gamma),                                                 \
             keep_if(!config.isNoBeta, beta),                                                   \
             epsilon,                                                                           \
             {},                                                                                \
             {},                                                                                \
             rstd,                                                                              \
             mean,                                                                              \
             variance},                                                                         \
            buffer, validate_shape({para.aLength, para.rLengthWithPadding, para.rLength}));     \
    }                                                                                           \
    template <typename T, bool isBasicBlock = false>                                            \
    void RmsNorm(const LocalTensor<T>& dst, const LocalTensor<T>& src,                          \
                 const LocalTensor<T>& gamma, BUFFER cubesim::NonDeduced<T> epsilon,            \
                 const RmsNormTiling& tiling, cubesim::Site = {}) {                             \
        using namespace cubesim::high_level;                                                    \
        Normalization operands{dst, src, gamma, {}, float(epsilon)};                            \
        operands.is_centered = false;                                                           \
        expand_normalization(operands, buffer, get_bsh_shape(tiling));                          \
    }                                                                                           \
    template <typename T, bool isReuseSrc = false, bool isBasicBlock = false>                   \
    void DeepNorm(                                                                              \
        const LocalTensor<T>& dst, const LocalTensor<T>& mean, const LocalTensor<T>& variance,  \
        const LocalTensor<T>& src, const LocalTensor<T>& gx, const LocalTensor<T>& beta,        \
        const LocalTensor<T>& gamma, BUFFER cubesim::NonDeduced<T> alpha,                       \
        cubesim::NonDeduced<T> epsilon, const DeepNormTiling& tiling, cubesim::Site = {}) {     \
        using namespace cubesim::high_level;                                                    \
        Normalization operands{dst, src, gamma, beta, float(epsilon), mean, variance};          \
        operands.residual = gx, operands.alpha = float(alpha);                                  \
        expand_normalization(operands, buffer, get_bsh_shape(tiling));                          \
    }

#define CUBESIM_DEFINE_TILED_NORMALIZATION(BUFFER, buffer, name, expansion)                       \
    template <typename T, bool isReuseSource = false, bool isBasicBlock = false>                  \
    void name(                                                                                    \
        const LocalTensor<T>& output, const LocalTensor<T>& mean, const LocalTensor<T>& variance, \
        const LocalTensor<T>& x, const LocalTensor<T>& gamma, const LocalTensor<T>& beta,         \
        BUFFER cubesim::NonDeduced<T> epsilon, const name##Tiling& tiling, cubesim::Site = {}) {  \
        cubesim::high_level::expansion({output, x, gamma, beta, float(epsilon), mean, variance},  \
                                       buffer, tiling);                                           \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_TILED_NORMALIZATION, GroupNorm,
                                    expand_group_normalization)
CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_TILED_NORMALIZATION, BatchNorm,
                                    expand_batch_normalization)

#define CUBESIM_DEFINE_NORMALIZATION_GRADIENTS(BUFFER, buffer)                                    \
    template <typename T, bool isReuseSource = false>                                             \
    void LayerNormGrad(const LocalTensor<T>& pdX, const LocalTensor<T>& resForGamma,              \
                       const LocalTensor<T>& dy, const LocalTensor<T>& x,                         \
                       const LocalTensor<T>& variance, const LocalTensor<T>& mean,                \
                       const LocalTensor<T>& gamma, BUFFER cubesim::NonDeduced<T> epsilon,        \
                       const LayerNormGradTiling& tiling, const LayerNormGradShapeInfo& = {},     \
                       cubesim::Site = {}) {                                                      \
        using namespace cubesim::high_level;                                                      \
        expand_normalization_gradient(                                                            \
            {pdX, resForGamma, dy, x, variance, mean, gamma, float(epsilon)}, buffer,             \
            get_bsh_shape(tiling));                                                               \
    }                                                                                             \
    template <typename T, bool isReuseSource = false>                                             \
    void LayerNormGradBeta(const LocalTensor<T>& pdGamma, const LocalTensor<T>& pdBeta,           \
                           const LocalTensor<T>& resForGamma, const LocalTensor<T>& dy,           \
                           BUFFER const LayerNormGradBetaTiling& tiling, cubesim::Site = {}) {    \
        using namespace cubesim::high_level;                                                      \
        expand_affine_gradients(pdGamma, pdBeta, resForGamma, dy, buffer, get_bsh_shape(tiling)); \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_NORMALIZATIONS)
CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_NORMALIZATION_GRADIENTS)

}  // namespace AscendC
