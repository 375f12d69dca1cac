// The operations on `Value`s, from which the high-level API's formulas are composed.
#pragma once

namespace cubesim::high_level {

using AscendC::ReduceType;
using AscendC::RoundMode;

inline Value apply_binary(int64_t op, Value& a, Value& b) {
    return apply({op}, a.matrix.get_dtype(), a, b);
}

__attribute__((noinline)) inline Value apply_scalar(int64_t op, Value& a, double scalar = 0,
                                                    int64_t mode = 0) {
    const int64_t dtype = a.matrix.get_dtype();
    Value absent;
    return apply({op, is_float_dtype(dtype) ? encode_float_bits(scalar) : int64_t(scalar), mode},
                 dtype, a, absent);
}

// Return a value of the dtype and shape of `like` whose elements are all `scalar`.
inline Value fill_like(const Value& like, double scalar) {
    const Matrix& shape = like.matrix;
    emit_pending_step();
    const Value result =
        declare_value(shape.get_dtype(), shape.rows, shape.columns, shape.is_per_row);
    const bool is_float = is_float_dtype(shape.get_dtype());
    get_state<PendingStep>() = {
        {OP_DUPLICATE, is_float ? encode_float_bits(scalar) : int64_t(scalar)}, result};
    return result;
}

// Make a value of one row apply to every row of another operand.
inline Value broadcast_row(Value row) {
    row.matrix.pitch = 0;
    return row;
}

// Return a float32 block that is broadcast to every element.
inline Value make_constant(float scalar) {
    return broadcast_row(
        fill_like(Matrix{{Memory::UB, 0, 0, FLOAT32_CODE}, 1, 8, 8, true}, scalar));
}

inline Value operator+(Value a, Value b) { return apply_binary(OP_ADD, a, b); }
inline Value operator-(Value a, Value b) { return apply_binary(OP_SUB, a, b); }
inline Value operator*(Value a, Value b) { return apply_binary(OP_MUL, a, b); }
inline Value operator/(Value a, Value b) { return apply_binary(OP_DIV, a, b); }
inline Value operator&(Value a, Value b) { return apply_binary(OP_AND, a, b); }
inline Value operator|(Value a, Value b) { return apply_binary(OP_OR, a, b); }
inline Value maximum(Value a, Value b) { return apply_binary(OP_MAX, a, b); }
inline Value minimum(Value a, Value b) { return apply_binary(OP_MIN, a, b); }
inline Value operator+(Value a, double b) { return apply_scalar(OP_ADD, a, b); }
inline Value operator-(Value a, double b) { return apply_scalar(OP_ADD, a, -b); }
inline Value operator*(Value a, double b) { return apply_scalar(OP_MUL, a, b); }
inline Value operator>>(Value a, int bits) { return apply_scalar(OP_SHIFT_RIGHT, a, bits); }
inline Value maximum(Value a, double b) { return apply_scalar(OP_MAX, a, b); }
inline Value minimum(Value a, double b) { return apply_scalar(OP_MIN, a, b); }
inline Value operator-(Value a) { return apply_scalar(OP_MUL, a, -1); }
inline Value operator~(Value a) { return apply_scalar(OP_NOT, a); }
inline Value operator-(double a, Value b) { return -consume(b) + a; }
inline Value operator/(double a, Value b) { return make_constant(a) / consume(b); }
inline Value abs(Value a) { return apply_scalar(OP_ABS, a); }
inline Value exp(Value a) { return apply_scalar(OP_EXP, a); }
inline Value log(Value a) { return apply_scalar(OP_LN, a); }
inline Value sqrt(Value a) { return apply_scalar(OP_SQRT, a); }
inline Value square(Value a) {
    Value b = a;
    return apply_binary(OP_MUL, a, b);
}
inline Value clamp(Value a, double low, double high) {
    return minimum(maximum(consume(a), low), high);
}
inline Value round_to_integral(Value a, RoundMode mode) {
    return apply_scalar(OP_CAST, a, 0, int(mode));
}
inline Value floor(Value a) { return round_to_integral(consume(a), RoundMode::CAST_FLOOR); }
inline Value trunc(Value a) { return round_to_integral(consume(a), RoundMode::CAST_TRUNC); }
inline Value rint(Value a) { return round_to_integral(consume(a), RoundMode::CAST_RINT); }

// Convert to nearest even. The chip converts 8-bit integers only to and from float16.
__attribute__((noinline)) inline Value convert(Value a, int64_t dtype) {
    const int64_t source = a.matrix.get_dtype();
    if (source == dtype) return a;
    const bool has_bytes = get_element_bytes(source) == 1 || get_element_bytes(dtype) == 1;
    if (has_bytes && source != FLOAT16_CODE && dtype != FLOAT16_CODE) {
        a = convert(consume(a), FLOAT16_CODE);
    }
    const bool is_exact = get_element_bytes(dtype) > a.matrix.get_element_bytes();
    Value absent;
    return apply({OP_CAST, 0, int(is_exact ? RoundMode::CAST_NONE : RoundMode::CAST_RINT)}, dtype,
                 a, absent);
}

inline Value load(const Matrix& src) { return convert(src, FLOAT32_CODE); }

inline Value store(const Matrix& dst, Value value) {
    return write_value(dst, convert(consume(value), dst.get_dtype()));
}

// Return `a` where `key` `op` 0 holds, and `b` elsewhere. All have one row.
inline Value select(int64_t op, Value key, Value a, Value b) {
    const int64_t count = key.matrix.columns;
    if (count % REPEAT_ELEMENTS<float>) {  // Compare reads whole repeats, which a temporary has
        const Value padded = allocate_value(FLOAT32_CODE, 1, count);
        write_value(padded.locate(), consume(key));
        key = padded;
    }
    const Value mask = allocate_value(UINT8_CODE, 1, ceil_div(count, 8));
    Matrix bits = mask.locate();
    bits.columns = count;
    emit_matrix_step({op}, bits, consume(key).locate());
    return apply({OP_SELECT}, a.matrix.get_dtype(), a, b, mask);
}

// Evaluate a polynomial whose first coefficient is that of the highest power.
template <size_t count>
Value evaluate_polynomial(const Value& x, const float (&coefficients)[count]) {
    Value sum = x * coefficients[0] + coefficients[1];
    for (size_t index = 2; index < count; ++index) sum = consume(sum) * x + coefficients[index];
    return sum;
}

// Return `first`, `first` + 1 and so on, as float32.
inline Value make_indices(int64_t first, int64_t count) {
    const Value indices = allocate_value(FLOAT32_CODE, 1, count);
    emit_step([&] {
        calls::VectorCreateIndex(indices.locate().data, encode_float_bits(first),
                                 make_count_repeats(count));
    });
    return indices;
}

// Return a row of one block for each of `count` elements from index `first` of `src`.
__attribute__((noinline)) inline Value broadcast_to_blocks(Operand src, int64_t first,
                                                           int64_t count) {
    const int64_t dtype = src.get_dtype(), element_bytes = get_element_bytes(dtype);
    const int64_t block_elements = BLOCK_BYTES / element_bytes, skipped = first % block_elements;
    const int64_t repeat_count = ceil_div(skipped + count, REPEAT_BLOCKS);
    const int64_t max_repeat_count = ceil_div(block_elements - 1 + count, REPEAT_BLOCKS);
    const Value blocks =
        allocate_value(dtype, max_repeat_count * REPEAT_BLOCKS, block_elements, true);
    emit_step([&] {
        calls::VectorBrcb(blocks.locate().data, src.advance((first - skipped) * element_bytes),
                          repeat_count, DENSE_STRIDES);
    });
    return blocks.with_view(blocks.matrix.slice_rows(skipped, count));
}

// Return one element for each 32-byte block of a row.
inline Value reduce_each_block(ReduceType op, const Value& x) {
    const Matrix src = evaluate(x);
    const int64_t block_count = ceil_div(src.columns * src.get_element_bytes(), BLOCK_BYTES);
    const Value partials = allocate_value(src.get_dtype(), src.rows, block_count);
    reduce_blocks(op, partials.locate(), src);
    return partials;
}

// Reduce the first `count` elements of each row to consecutive elements at `dst`.
__attribute__((noinline)) inline void reduce_rows_to(Operand dst, ReduceType op, Value x,
                                                     int64_t count) {
    x.matrix.columns = count;
    while (x.matrix.columns * x.matrix.get_element_bytes() > REPEAT_BYTES)
        x = reduce_each_block(op, x);
    reduce_short_rows(op, dst, evaluate(x));
}

// Reduce the first `count` elements of each row to a scalar of that row.
inline Value reduce_rows(ReduceType op, Value x, int64_t count) {
    const int64_t rows = x.matrix.rows;
    const Value results = allocate_value(x.matrix.get_dtype(), 1, rows);
    reduce_rows_to(results.locate().data, op, consume(x), count);
    return broadcast_to_blocks(results.locate().data, 0, rows);
}

inline Value sum_rows(Value x, int64_t count) {
    return reduce_rows(ReduceType::SUM, consume(x), count);
}
inline Value average_rows(Value x, int64_t count) {
    return sum_rows(consume(x), count) * (1.0 / count);
}

// Combine the rows pairwise with the opcode `op`, and return the remaining one.
__attribute__((noinline)) inline Value reduce_columns(int64_t op, Value x) {
    Matrix src = evaluate(x);
    if (src.rows == 1) return x;
    const Value partials = allocate_value(src.get_dtype(), ceil_div(src.rows, 2), src.columns);
    const Matrix dst = partials.locate();
    if (src.rows % 2) copy_matrix(dst.slice_rows(src.rows / 2, 1), src.slice_rows(src.rows / 2, 1));
    while (src.rows > 1) {
        const int64_t pairs = src.rows / 2, kept = src.rows - pairs;
        emit_matrix_step({op}, dst.slice_rows(0, pairs), src.slice_rows(0, pairs),
                         src.slice_rows(kept, pairs));
        src = dst.slice_rows(0, kept);
    }
    return partials.with_view(partials.matrix.slice_rows(0, 1));
}

inline Value load_row(Tensor src, int64_t columns) {
    return broadcast_row(load(src.view(1, columns)));
}

// How a tensor holds one scalar for each row: in consecutive elements, or each filling a block.
enum class RowScalars { PACKED, BLOCKS };

inline Value load_row_scalars(Tensor src, RowScalars layout, Tile tile) {
    const int64_t pitch = BLOCK_BYTES / get_element_bytes(src.data.get_dtype());
    Value blocks = src.view(0, pitch).slice_rows(tile.first, tile.count);
    if (layout == RowScalars::PACKED) {
        blocks = broadcast_to_blocks(src.data, tile.first, tile.count);
    }
    blocks.matrix.columns = BLOCK_ELEMENTS<float>;
    blocks.matrix.is_per_row = true;
    return convert(consume(blocks), FLOAT32_CODE);
}

__attribute__((noinline)) inline void store_row_scalars(Tensor dst, RowScalars layout, Tile tile,
                                                        const Value& scalars) {
    const int64_t dtype = dst.data.get_dtype();
    if (layout == RowScalars::PACKED) {
        const Value converted = convert(scalars, dtype);
        return reduce_short_rows(ReduceType::MAX, dst.view_range(tile.first, 1).data,
                                 evaluate(converted).slice_columns(0, 1));
    }
    const Matrix blocks =
        dst.view(0, BLOCK_BYTES / get_element_bytes(dtype)).slice_rows(tile.first, tile.count);
    if (dtype == FLOAT32_CODE) return copy_matrix(blocks, evaluate(scalars));
    emit_matrix_step({OP_CAST, 0, int(RoundMode::CAST_RINT)}, blocks, evaluate(scalars));
}

inline bool is_disjoint(const Matrix& dst, Tensor src, int64_t src_count) {
    const int64_t distance = dst.data.get_offset() - src.data.get_offset();
    return distance >= src_count * get_element_bytes(src.data.get_dtype()) ||
           -distance >= dst.rows * dst.columns * dst.get_element_bytes();
}

// Compute dst = formula(sources...) on `count` elements, in float32.
template <typename Formula, typename... Sources>
void map_elements(Tensor buffer, int64_t count, Formula formula, Tensor dst, Sources... sources) {
    expand_elements(buffer, count, [&](Tile tile) {
        const Matrix output = dst.view_range(tile.first, tile.count);
        if ((is_disjoint(dst.view(1, count), sources, count) && ...)) lend_output(output);
        store(output, formula(load(Tensor(sources).view_range(tile.first, tile.count))...));
    });
}

}  // namespace cubesim::high_level
