// Reductions and cumulative sums over one axis (manual: adv_api/reduction_operations, CumSum).
#pragma once

namespace AscendC {

struct SumParams {
    uint32_t outter = 1, inner = 0, n = 0;
};

struct MeanParams {
    uint32_t outter = 1, inner = 0, n = 0;
};

namespace Pattern::Reduce {
struct AR {};
struct RA {};
}  // namespace Pattern::Reduce

enum class CumSumAlgorithm { CUMSUM_ALGORITHM_LINEBYLINE, CUMSUM_ALGORITHM_SKLANSKY };

struct CumSumConfig {
    bool isLastAxis = true, isReuseSource = false, outputLastRow = false;
    CumSumAlgorithm algorithm = CumSumAlgorithm::CUMSUM_ALGORITHM_LINEBYLINE;
};

struct CumSumInfo {
    uint32_t outter = 0, inner = 0;
};

inline constexpr CumSumConfig defaultCumSumConfig{true, false, true};

}  // namespace AscendC

namespace cubesim::high_level {

// Reduce the last axis. A mean is computed in float32, and any other result in the dtype of `src`.
inline void expand_row_reduction(ReduceType op, bool is_mean, Tensor dst, Tensor src, Tensor buffer,
                                 RowShape shape) {
    const bool needs_float = is_mean || get_element_bytes(src.data.get_dtype()) == 1;
    const int64_t count = shape.valid_columns;
    if (!needs_float) {
        return expand(buffer, shape.rows, [&](Tile tile) {
            reduce_rows_to(dst.view_range(tile.first, 1).data, op, shape.view(src, tile), count);
        });
    }
    expand_elements(buffer, shape.rows, [&](Tile tile) {
        const Value results = allocate_value(FLOAT32_CODE, 1, tile.count);
        for (int64_t row = 0; row < tile.count; row += MAX_TILE_ROWS) {
            const Tile rows{tile.first + row, get_min(MAX_TILE_ROWS, tile.count - row)};
            reduce_rows_to(results.locate().get_operand(0, row), op, load(shape.view(src, rows)),
                           count);
        }
        store(dst.view_range(tile.first, tile.count), is_mean ? results * (1.0 / count) : results);
    }, BLOCK_BYTES / get_element_bytes(dst.data.get_dtype()));
}

inline void expand_column_reduction(ReduceType op, bool is_mean, Tensor dst, Tensor src,
                                    Tensor buffer, RowShape shape) {
    const int64_t opcode = op == ReduceType::SUM ? OP_ADD : op == ReduceType::MAX ? OP_MAX : OP_MIN;
    expand_elements(buffer, shape.valid_columns, [&](Tile tile) {
        const Matrix columns =
            src.view(shape.rows, shape.columns).slice_columns(tile.first, tile.count);
        const Value result =
            reduce_columns(opcode, columns.get_element_bytes() == 1 ? load(columns) : columns);
        store(dst.view_range(tile.first, tile.count),
              is_mean ? result * (1.0 / shape.rows) : result);
    }, BLOCK_BYTES / get_element_bytes(dst.data.get_dtype()));
}

template <typename T, typename Pattern>
void expand_pattern_reduction(ReduceType op, bool is_mean, Tensor dst, Tensor src, Tensor buffer,
                              const uint32_t extents[], bool is_padded) {
    const RowShape shape =
        validate_shape({extents[0], round_up(extents[1], BLOCK_ELEMENTS<T>), extents[1]});
    if (!is_padded && shape.columns != shape.valid_columns) {
        fail("srcInnerPad must be true, with each row padded to 32 bytes");
    }
    if constexpr (std::is_same_v<Pattern, AscendC::Pattern::Reduce::AR>) {
        expand_row_reduction(op, is_mean, dst, src, buffer, shape);
    } else {
        expand_column_reduction(op, is_mean, dst, src, buffer, shape);
    }
}

// Add to each row of `x` all earlier rows, one at a time or as Sklansky's adder does.
inline void accumulate_rows(const Matrix& x, AscendC::CumSumAlgorithm algorithm) {
    const auto add_row = [&](int64_t first, int64_t count) {
        Matrix previous = x.slice_rows(first - 1, 1);
        previous.pitch = 0;
        emit_matrix_step({OP_ADD}, x.slice_rows(first, count), x.slice_rows(first, count),
                         previous);
    };
    if (algorithm == AscendC::CumSumAlgorithm::CUMSUM_ALGORITHM_LINEBYLINE) {
        for (int64_t row = 1; row < x.rows; ++row) add_row(row, 1);
        return;
    }
    for (int64_t span = 1; span < x.rows; span *= 2) {
        for (int64_t row = span; row < x.rows; row += 2 * span) {
            add_row(row, get_min(span, x.rows - row));
        }
    }
}

// Accumulate the last axis of `src` by transposing it, in float32.
inline Value accumulate_columns(const Matrix& src, AscendC::CumSumAlgorithm algorithm) {
    const int64_t rows = src.rows, columns = src.columns,
                  pitch = round_up(rows, BLOCK_ELEMENTS<float>);
    IndexDigits forward{make_indices(0, columns * pitch)};
    Value index = minimum(forward.take(pitch), rows - 1.0) * double(columns);
    const Value transposed = convert(
        gather_elements({src.data, rows * columns}, consume(index) + consume(forward.remaining)),
        FLOAT32_CODE);
    const Operand sums = evaluate(transposed).data;
    accumulate_rows({sums, columns, pitch, pitch}, algorithm);
    IndexDigits backward{make_indices(0, rows * columns)};
    index = backward.take(columns) * double(pitch);
    return gather_elements({sums, columns * pitch}, consume(index) + consume(backward.remaining));
}

inline void expand_cumulative_sum(Tensor dst, Tensor last_row, Tensor src, Tensor buffer,
                                  RowShape shape, const AscendC::CumSumConfig& config) {
    const int64_t rows = shape.rows, columns = shape.columns;
    if (config.isLastAxis) {
        expand(buffer, rows, [&](Tile tile) {
            store(dst.view_range(tile.first * shape.columns, tile.count * shape.columns),
                  accumulate_columns(shape.view(src, tile), config.algorithm));
        });
    } else {
        expand_elements(buffer, columns, [&](Tile tile) {
            const auto view = [&](Tensor tensor) {
                return tensor.view(shape.rows, shape.columns).slice_columns(tile.first, tile.count);
            };
            Value sums = load(view(src));
            if (dst.data.get_dtype() == FLOAT32_CODE) sums = store(view(dst), sums);
            accumulate_rows(evaluate(sums), config.algorithm);
            store(view(dst), consume(sums));
        }, BLOCK_ELEMENTS<half>);
    }
    if (!config.outputLastRow || rows == 0) return;
    expand({}, 1, [&](Tile) {
        store(last_row.view(1, shape.columns), shape.view(dst, {shape.rows - 1, 1}));
    });
}

}  // namespace cubesim::high_level

namespace AscendC {

#define CUBESIM_DEFINE_PATTERN_REDUCTION(BUFFER, buffer, name, op, is_mean)             \
    template <typename T, typename Pattern, bool isReuseSource = false>                 \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                     \
              BUFFER const uint32_t srcShape[], bool srcInnerPad, cubesim::Site = {}) { \
        cubesim::high_level::expand_pattern_reduction<T, Pattern>(                      \
            ReduceType::op, is_mean, dst, src, buffer, srcShape, srcInnerPad);          \
    }
#define CUBESIM_DEFINE_PATTERN_REDUCTIONS(...)                                         \
    CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_PATTERN_REDUCTION, __VA_ARGS__)

CUBESIM_DEFINE_PATTERN_REDUCTIONS(ReduceSum, SUM, false)
CUBESIM_DEFINE_PATTERN_REDUCTIONS(ReduceMean, SUM, true)
CUBESIM_DEFINE_PATTERN_REDUCTIONS(ReduceMax, MAX, false)
CUBESIM_DEFINE_PATTERN_REDUCTIONS(ReduceMin, MIN, false)
CUBESIM_DEFINE_PATTERN_REDUCTIONS(ReduceAny, MAX, false)  // the elements are 0 or 1
CUBESIM_DEFINE_PATTERN_REDUCTIONS(ReduceAll, MIN, false)

#define CUBESIM_DEFINE_SUMS(BUFFER, buffer)                                                        \
    template <typename T, int32_t reduceDim = -1, bool isReuseSource = false,                      \
              bool isBasicBlock = false>                                                           \
    void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, BUFFER const SumParams& params, \
             cubesim::Site = {}) {                                                                 \
        using namespace cubesim::high_level;                                                       \
        expand_row_reduction(ReduceType::SUM, false, dst, src, buffer,                             \
                             validate_shape({params.outter, params.inner, params.n}));             \
    }                                                                                              \
    template <typename T, typename accType = T, bool isReuseSource = false,                        \
              bool isBasicBlock = false, int32_t reduceDim = -1>                                   \
    void Mean(const LocalTensor<T>& dst, const LocalTensor<T>& src,                                \
              BUFFER const MeanParams& params, cubesim::Site = {}) {                               \
        using namespace cubesim::high_level;                                                       \
        expand_row_reduction(ReduceType::SUM, true, dst, src, buffer,                              \
                             validate_shape({params.outter, params.inner, params.n}));             \
    }                                                                                              \
    template <typename T, const CumSumConfig& config = defaultCumSumConfig>                        \
    void CumSum(const LocalTensor<T>& dst, const LocalTensor<T>& lastRow,                          \
                const LocalTensor<T>& src, BUFFER const CumSumInfo& info, cubesim::Site = {}) {    \
        cubesim::high_level::expand_cumulative_sum(dst, lastRow, src, buffer,                      \
                                                   {info.outter, info.inner, info.inner}, config); \
    }

CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(CUBESIM_DEFINE_SUMS)

}  // namespace AscendC
