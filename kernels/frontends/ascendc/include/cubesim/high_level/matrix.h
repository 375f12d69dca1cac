// Views of UB, and the basic instructions that the high-level API applies to them.
#pragma once

namespace cubesim::high_level {

constexpr int64_t get_min(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t get_max(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

constexpr int64_t get_element_bytes(int64_t dtype) {
    if (dtype == INT8_CODE || dtype == UINT8_CODE) return 1;
    if (dtype == INT64_CODE || dtype == UINT64_CODE) return 8;
    return dtype == FLOAT32_CODE || dtype == INT32_CODE || dtype == UINT32_CODE ? 4 : 2;
}

constexpr bool is_float_dtype(int64_t dtype) {
    return dtype == FLOAT32_CODE || dtype == FLOAT16_CODE || dtype == BFLOAT16_CODE;
}

inline Operand set_dtype(Operand operand, int64_t dtype) {
    return {operand.get_memory(), operand.get_buffer(), operand.get_offset(), dtype};
}

// Rows that start on 32-byte boundaries. A pitch of 0 repeats one row.
struct Matrix {
    Operand data;
    int64_t rows = 0, columns = 0, pitch = 0;
    bool is_per_row = false;  // each row is one block of copies of a scalar, and is broadcast

    int64_t get_dtype() const { return data.get_dtype(); }
    int64_t get_element_bytes() const { return high_level::get_element_bytes(get_dtype()); }
    int64_t get_pitch_blocks() const { return pitch * get_element_bytes() / BLOCK_BYTES; }
    bool is_dense() const { return pitch == columns; }

    Operand get_operand(int64_t row, int64_t column) const {
        return data.advance((row * pitch + (is_per_row ? 0 : column)) * get_element_bytes());
    }
    Matrix slice_rows(int64_t first, int64_t count) const {
        return {get_operand(first, 0), count, columns, pitch, is_per_row};
    }
    Matrix slice_columns(int64_t first, int64_t count) const {
        return {get_operand(0, first), rows, count, pitch, is_per_row};
    }
    // Return the same bytes as elements of `dtype`.
    Matrix reinterpret(int64_t dtype) const {
        const int64_t size = get_element_bytes(), new_size = high_level::get_element_bytes(dtype);
        return {set_dtype(data, dtype), rows, ceil_div(columns * size, new_size),
                pitch * size / new_size, is_per_row};
    }
};

// A LocalTensor of any element type. One that was never allocated is absent.
struct Tensor {
    Operand data;
    int64_t size = 0;  // in elements

    Tensor() = default;
    Tensor(Operand start, int64_t element_count) : data(start), size(element_count) {}
    template <typename T>
    Tensor(const AscendC::LocalTensor<T>& tensor) {
        if (is_vector_core && tensor.GetPosition() < int(AscendC::TPosition::MAX)) {
            *this = {tensor, tensor.GetSize()};
        }
    }

    bool is_present() const { return data.word != 0; }

    Matrix view(int64_t rows, int64_t columns, int64_t pitch) const {
        if (!is_present()) fail("a LocalTensor is used before it is allocated");
        return {data, rows, columns, pitch};
    }
    Matrix view(int64_t rows, int64_t columns) const { return view(rows, columns, columns); }
    Matrix view_range(int64_t first, int64_t count) const {
        return view(1, count).slice_columns(first, count);
    }
};

// Return `tensor`, or an absent one.
inline Tensor keep_if(bool condition, Tensor tensor) { return condition ? tensor : Tensor(); }

// While an expansion is measured, it allocates its temporaries but emits nothing.
struct EmissionState {
    bool is_measuring = false;
};

// Call `emit`, then order the next vector instruction after what it has emitted.
template <typename Emit>
void emit_step(Emit emit) {
    if (get_state<EmissionState>().is_measuring) return;
    emit();
    insert_barrier(PIPE_V);
}

// Cover `rows` rows of `columns` elements with as few instructions as the strides allow, by calling
// `emit(row, column, mask, repeat_count, is_along_row)`. Otherwise the repeats run down the rows.
template <typename Emit>
void cover_rows(int64_t rows, int64_t columns, int64_t element_bytes, int64_t pitch_blocks,
                Emit emit) {
    const int64_t width = REPEAT_BYTES / element_bytes;
    if (pitch_blocks > MAX_REPEAT_COUNT || rows <= ceil_div(columns, width)) {
        for (int64_t row = 0; row < rows; ++row) emit(row, 0, {COUNT_MASK, columns, 0}, 1, true);
        return;
    }
    for (int64_t row = 0; row < rows; row += MAX_REPEAT_COUNT) {
        for (int64_t column = 0; column < columns; column += width) {
            emit(row, column, {CONTIGUOUS_MASK, get_min(width, columns - column), 0},
                 get_min(MAX_REPEAT_COUNT, rows - row), false);
        }
    }
}

// An operation of VECTOR_OPS, without its tensor operands.
struct Step {
    int64_t op, scalar_bits = 0, mode = 0;
};

inline void emit_broadcasting(const Step& step, const Matrix& dst, const Matrix& a,
                              const Matrix& b) {
    const int64_t widest = get_max(dst.get_element_bytes(), a.get_element_bytes());
    const int64_t pitch_blocks =
        get_max(dst.get_pitch_blocks(), get_max(a.get_pitch_blocks(), b.get_pitch_blocks()));
    cover_rows(
        dst.rows, dst.columns, widest, pitch_blocks,
        [&](int64_t row, int64_t column, calls::Mask mask, int64_t count, bool is_along_row) {
        const auto get_strides = [&](const Matrix& operand) -> calls::Strides {
            if (!is_along_row) return {!operand.is_per_row, operand.get_pitch_blocks()};
            if (operand.is_per_row) return {0, 0};
            return {1, REPEAT_BLOCKS * operand.get_element_bytes() / widest};
        };
        const Operand second = b.data.word ? b.get_operand(row, column) : Operand{};
        emit_repeats({step.op, dst.get_operand(row, column), a.get_operand(row, column), second,
                      step.scalar_bits, step.mode},
                     {mask, count, get_strides(dst), get_strides(a),
                      b.data.word ? get_strides(b) : DENSE_STRIDES});
    });
}

// Emit dst = a `op` b. Comparisons and Select, whose mask is a tensor, take only one row.
__attribute__((noinline)) inline void emit_matrix_step(const Step& step, const Matrix& dst,
                                                       const Matrix& a = {}, const Matrix& b = {},
                                                       Operand mask = {}) {
    emit_step([&] {
        const VectorOperation call{step.op,          dst.data,  a.data, b.data,
                                   step.scalar_bits, step.mode, mask};
        if (!dst.is_per_row && (a.is_per_row || b.is_per_row)) {
            emit_broadcasting(step, dst, a, b);
        } else if (dst.rows == 1 || (dst.is_dense() && (!a.data.word || a.pitch == dst.pitch) &&
                                     (!b.data.word || b.pitch == dst.pitch))) {
            emit_elements(call, dst.rows * dst.columns);
        } else {
            calls::VectorRows(call.op, call.dst, call.a, call.b, {}, call.scalar_bits, call.mode,
                              dst.columns,
                              {dst.rows, dst.pitch, a.data.word ? a.pitch : dst.pitch, b.pitch});
        }
    });
}

// Copy bits between matrices of one dtype.
inline void copy_matrix(const Matrix& dst, const Matrix& src) {
    const Matrix bits = src.reinterpret(UINT16_CODE);
    emit_matrix_step({OP_OR}, dst.reinterpret(UINT16_CODE), bits, bits);
}

// Reduce each block of `src` to one element of `dst`.
inline void reduce_blocks(AscendC::ReduceType op, Matrix dst, Matrix src) {
    const int64_t block_elements = BLOCK_BYTES / src.get_element_bytes();
    if (src.is_dense() && dst.pitch * block_elements == src.pitch) {
        src.columns *= src.rows;
        src.rows = 1;
    }
    emit_step([&] {
        cover_rows(
            src.rows, src.columns, src.get_element_bytes(), 0,
            [&](int64_t row, int64_t column, calls::Mask mask, int64_t count, bool is_along_row) {
            const calls::Strides dst_strides{1, is_along_row ? 1 : dst.pitch / REPEAT_BLOCKS};
            const calls::Strides strides{1, is_along_row ? REPEAT_BLOCKS : src.get_pitch_blocks()};
            calls::VectorReduceGroups(
                int(op), int(ReduceScope::BLOCK), int(AscendC::ReduceOrder::ORDER_ONLY_VALUE),
                dst.get_operand(row, column / block_elements), src.get_operand(row, column),
                make_repeats(mask, count, dst_strides, strides));
        });
    });
}

// Reduce up to 255 rows of at most one repeat to consecutive elements at `dst`.
inline void reduce_short_rows(AscendC::ReduceType op, Operand dst, const Matrix& src) {
    emit_step([&] {
        calls::VectorReduceGroups(int(op), int(ReduceScope::REPEAT),
                                  int(AscendC::ReduceOrder::ORDER_ONLY_VALUE), dst, src.data,
                                  make_repeats({CONTIGUOUS_MASK, src.columns, 0}, src.rows, {1, 1},
                                               {1, src.get_pitch_blocks()}));
    });
}

// Write the first `src.columns` elements of each row to `dst`, with no gaps between the rows.
inline void pack_rows(Operand dst, const Matrix& src) {
    constexpr int64_t ALL_ELEMENTS = 7;
    emit_step([&] {
        calls::VectorGatherMask(dst, src.data, {}, ALL_ELEMENTS, src.columns, src.rows,
                                {!src.is_per_row, src.get_pitch_blocks()}, 0, -1);
    });
}

}  // namespace cubesim::high_level
