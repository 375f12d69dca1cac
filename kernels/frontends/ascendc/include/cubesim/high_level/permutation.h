// Permutations, as a Gather whose indices are computed in float32. Every UB index is exact there.
#pragma once

namespace cubesim::high_level {

inline Value floor_divide(Value index, int64_t divisor) {
    return floor((consume(index) + 0.5) * (1.0 / divisor));
}

// Splits linear indices into coordinates, from the last axis to the first.
struct IndexDigits {
    Value remaining;

    __attribute__((noinline)) Value take(int64_t extent) {
        Value index = consume(remaining);
        remaining = floor_divide(index, extent);
        return remaining * double(-extent) + consume(index);
    }
};

// Return the 16-bit or 32-bit elements of `src` at a row of indices.
__attribute__((noinline)) inline Value gather_words(Tensor src, Value index) {
    const int64_t dtype = src.data.get_dtype(), count = index.matrix.columns;
    const Value offsets = convert(consume(index) * double(get_element_bytes(dtype)), INT32_CODE);
    const Value result = allocate_value(dtype, 1, count);
    emit_step([&] {
        calls::VectorGather(result.locate().data, src.data, offsets.locate().data, 0, src.size,
                            make_count_repeats(count));
    });
    return result;
}

// Gather has no 8-bit form, so a byte is split from the 16 bits that contain it, as a uint8.
inline Value gather_elements(Tensor src, Value index) {
    if (get_element_bytes(src.data.get_dtype()) > 1) return gather_words(src, consume(index));
    IndexDigits digits{consume(index)};
    Value divisor = digits.take(2) * 255.0 + 1.0;
    Value pairs =
        gather_words({src.data.as<int16_t>(), ceil_div(src.size, 2)}, consume(digits.remaining));
    IndexDigits bytes{floor(convert(consume(pairs), FLOAT32_CODE) / consume(divisor))};
    return convert(bytes.take(256), UINT8_CODE);
}

// Set dst[i] = src[get_index(digits of i)] for `count` elements.
template <typename GetIndex>
void permute(Tensor dst, Tensor src, Tensor buffer, int64_t count, GetIndex get_index) {
    expand_elements(buffer, count, [&](Tile tile) {
        IndexDigits digits{make_indices(tile.first, tile.count)};
        Value index = get_index(digits);
        digits = {};
        write_value(dst.view_range(tile.first, tile.count), gather_elements(src, consume(index)));
    });
}

// Transpose [batch, rows, columns] to [batch, columns, rows].
inline void transpose_matrices(Tensor dst, Tensor src, Tensor buffer, int64_t batch, int64_t rows,
                               int64_t columns) {
    const int64_t count = batch * rows * columns;
    permute(dst, {src.data, count}, buffer, count, [&](IndexDigits& digits) {
        Value index = digits.take(rows) * double(columns);
        index = digits.take(columns) + consume(index);
        return consume(digits.remaining) * double(rows * columns) + consume(index);
    });
}

}  // namespace cubesim::high_level
