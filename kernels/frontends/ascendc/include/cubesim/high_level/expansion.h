// Temporaries in UB, and the loop that fits an expansion into its temporary buffer.
//
// An expansion is a formula over `Value`s. Each operation on them emits basic instructions.
#pragma once

namespace cubesim::high_level {

// The temporaries that are in use.
struct Arena {
    static constexpr int CAPACITY = 32;
    struct Allocation {
        int64_t reference_count;
        Operand start;  // absent until the temporary is written
        int64_t size_bytes;
    };
    Allocation allocations[CAPACITY];
    Operand start;
    int64_t peak_bytes;
    Matrix lent;  // an output that may hold one temporary of its own shape
};

// A matrix that is either a view of the caller's tensor or a reference-counted temporary.
class Value {
public:
    Matrix matrix;   // the offset of a temporary counts from the start of its allocation
    int index = -1;  // of the allocation

    Value() = default;
    Value(const Matrix& view) : matrix(view) {}
    Value(const Value& other) : matrix(other.matrix), index(other.index) { add_references(1); }
    ~Value() { add_references(-1); }
    Value& operator=(const Value& other) {
        other.add_references(1);
        add_references(-1);
        matrix = other.matrix, index = other.index;
        return *this;
    }

    Arena::Allocation& get_allocation() const { return get_state<Arena>().allocations[index]; }

    // Return another view of the same memory.
    Value with_view(const Matrix& view) const {
        Value value = *this;
        value.matrix = view;
        return value;
    }

    // Return the value's address. The step that computes it must have been emitted.
    Matrix locate() const {
        if (index < 0) return matrix;
        Matrix located = matrix;
        located.data =
            set_dtype(get_allocation().start.advance(matrix.data.get_offset()), matrix.get_dtype());
        return located;
    }

private:
    __attribute__((noinline)) void add_references(int change) const {
        if (index >= 0) get_allocation().reference_count += change;
    }
};

// Return `value` and clear the variable, so that the next step can overwrite its memory.
inline Value consume(Value& value) {
    const Value result = value;
    value = {};
    return result;
}

// Return a temporary that has no address yet. One row is padded to whole repeats, for Compare.
__attribute__((noinline)) inline Value declare_value(int64_t dtype, int64_t rows, int64_t columns,
                                                     bool is_per_row = false) {
    const int64_t element_bytes = get_element_bytes(dtype);
    const int64_t pitch = round_up(columns, BLOCK_BYTES / element_bytes);
    const int64_t alignment = rows == 1 && !is_per_row ? REPEAT_BYTES : BLOCK_BYTES;
    Value value(Matrix{{Memory::UB, 0, 0, dtype}, rows, columns, pitch, is_per_row});
    for (value.index = 0; value.get_allocation().reference_count > 0;) {
        if (++value.index == Arena::CAPACITY) fail("an expansion has too many live temporaries");
    }
    value.get_allocation() = {1, {}, round_up(rows * pitch * element_bytes, alignment)};
    return value;
}

// Return the end of an allocation in use that overlaps the given bytes, or 0 if there is none.
inline int64_t find_overlap_end(Operand start, int64_t size_bytes) {
    for (const Arena::Allocation& other : get_state<Arena>().allocations) {
        const int64_t offset = other.start.get_offset(), end = offset + other.size_bytes;
        if (other.reference_count > 0 && other.start.word && start.get_offset() < end &&
            other.start.get_buffer() == start.get_buffer() &&
            offset < start.get_offset() + size_bytes) {
            return end;
        }
    }
    return 0;
}

// Give `value` the lowest free address of the arena.
__attribute__((noinline)) inline void assign_address(const Value& value) {
    Arena& arena = get_state<Arena>();
    Arena::Allocation& allocation = value.get_allocation();
    Operand start = arena.start;
    while (const int64_t end = find_overlap_end(start, allocation.size_bytes)) {
        start = start.advance(end - start.get_offset());
    }
    allocation.start = start;
    const int64_t end_byte = start.get_offset() - arena.start.get_offset() + allocation.size_bytes;
    arena.peak_bytes = get_max(arena.peak_bytes, end_byte);
}

inline bool has_same_layout(const Matrix& a, const Matrix& b) {
    return a.get_element_bytes() == b.get_element_bytes() && a.rows == b.rows &&
           a.columns == b.columns && (a.rows == 1 || a.pitch == b.pitch) &&
           a.is_per_row == b.is_per_row;
}

// The latest step. It is emitted when the next one needs it, so that `store` can still redirect it.
struct PendingStep {
    Step step;
    Value result, a, b, mask;
};

// Put the result over a source that has no later use, or else in the lent output, if either fits.
inline void assign_result_address(const PendingStep& pending) {
    const Matrix& result = pending.result.matrix;
    Arena::Allocation& allocation = pending.result.get_allocation();
    const int64_t use_count = pending.a.index == pending.b.index ? 2 : 1;
    const Value* sources[] = {&pending.a, &pending.b};
    for (const Value* source : sources) {
        if (source->index >= 0 && source->get_allocation().reference_count == use_count &&
            has_same_layout(source->matrix, result) && source->matrix.data.get_offset() == 0) {
            allocation.start = source->get_allocation().start;
            allocation.size_bytes = source->get_allocation().size_bytes;
            return;
        }
    }
    const Matrix& lent = get_state<Arena>().lent;
    const int64_t size_bytes = lent.rows * lent.columns * lent.get_element_bytes();
    if (has_same_layout(lent, result) && !find_overlap_end(lent.data, size_bytes)) {
        allocation.start = lent.data;
        allocation.size_bytes = size_bytes;
        return;
    }
    assign_address(pending.result);
}

// Emit the pending step, into `dst` if it is given.
__attribute__((noinline)) inline void emit_pending_step(const Matrix* dst = nullptr) {
    PendingStep& pending = get_state<PendingStep>();
    if (pending.result.index < 0) return;
    if (!dst) assign_result_address(pending);
    emit_matrix_step(pending.step, dst ? *dst : pending.result.locate(), pending.a.locate(),
                     pending.b.locate(), pending.mask.locate().data);
    pending = {};
}

inline Matrix evaluate(const Value& value) {
    emit_pending_step();
    return value.locate();
}

// Return a temporary for the caller to write.
inline Value allocate_value(int64_t dtype, int64_t rows, int64_t columns, bool is_per_row = false) {
    emit_pending_step();
    const Value value = declare_value(dtype, rows, columns, is_per_row);
    assign_address(value);
    return value;
}

// Return the result of `step`, whose shape is that of `a` and `b` broadcast together. The arguments
// are cleared, so that the step holds the last reference to an intermediate result.
__attribute__((noinline)) inline Value apply(const Step& step, int64_t dtype, Value& a, Value& b,
                                             const Value& mask = {}) {
    emit_pending_step();
    const Matrix& wide = a.matrix.is_per_row && b.matrix.data.word ? b.matrix : a.matrix;
    const Value result =
        declare_value(dtype, get_max(a.matrix.rows, b.matrix.rows), wide.columns, wide.is_per_row);
    get_state<PendingStep>() = {step, result, consume(a), consume(b), mask};
    return result;
}

// Write `value` to `dst`, of the same dtype, and return a view of `dst`.
__attribute__((noinline)) inline Value write_value(const Matrix& dst, Value value) {
    const PendingStep& pending = get_state<PendingStep>();
    if (value.index >= 0 && pending.result.index == value.index &&
        value.get_allocation().reference_count == 2 && value.matrix.data.get_offset() == 0 &&
        pending.result.matrix.get_dtype() == dst.get_dtype()) {
        emit_pending_step(&dst);
    } else if (const Matrix src = evaluate(value); src.data.word != dst.data.word) {
        copy_matrix(dst, src);
    }
    return dst;
}

// Let a temporary use `dst`, whose previous contents the expansion no longer needs.
inline void lend_output(const Matrix& dst) { get_state<Arena>().lent = dst; }

// The rows, or other units of work, that one pass of an expansion handles.
struct Tile {
    int64_t first, count;
};

// Rows of `columns` elements, of which the first `valid_columns` are reduced.
struct RowShape {
    int64_t rows, columns, valid_columns;

    Matrix view(Tensor tensor, Tile tile) const {
        return tensor.view(rows, columns).slice_rows(tile.first, tile.count);
    }
};

inline RowShape validate_shape(const RowShape& shape) {
    if (is_vector_core && shape.rows > 0 &&
        !(0 < shape.valid_columns && shape.valid_columns <= shape.columns)) {
        fail("the original length of the last axis must be in [1, %ld], its padded length, got %ld",
             long(shape.columns), long(shape.valid_columns));
    }
    return shape;
}

using TileFunction = void (*)(const void* body, Tile tile);

inline int64_t run_tile(TileFunction function, const void* body, Tile tile, Operand start) {
    Arena& arena = get_state<Arena>();
    arena.start = start, arena.peak_bytes = 0, arena.lent = {};
    function(body, tile);
    emit_pending_step();
    return arena.peak_bytes;
}

// Return the temporary bytes for `count` units. The last tile, which is smaller, may round up more.
inline int64_t measure_tiles(TileFunction function, const void* body, int64_t total,
                             int64_t count) {
    const Operand start(Memory::UB, 0, 0, UINT8_CODE);
    get_state<EmissionState>().is_measuring = true;
    int64_t size_bytes = run_tile(function, body, {0, count}, start);
    if (const int64_t remainder = total % count) {
        size_bytes =
            get_max(size_bytes, run_tile(function, body, {total - remainder, remainder}, start));
    }
    get_state<EmissionState>().is_measuring = false;
    return size_bytes;
}

// Return temporary space outside UB, where no data of the kernel can be overwritten.
inline Tensor get_spill_buffer(int64_t size_bytes = 32 * 1024) {
    constexpr int64_t CAPACITY = REGISTER_FILE_BYTES - FIRST_SPILL_BLOCK * BLOCK_BYTES;
    if constexpr (is_cube_core) return {};
    if (size_bytes > CAPACITY) {
        fail(
            "this call needs %ld temporary bytes for one row or column, and the limit is %ld; "
            "split it",
            long(size_bytes), long(CAPACITY));
    }
    return {get_register_block(FIRST_SPILL_BLOCK), size_bytes};
}

__attribute__((noinline)) inline void run_expansion(Tensor buffer, int64_t total, int64_t max_count,
                                                    TileFunction function, const void* body) {
    const auto measure = [&](int64_t count) { return measure_tiles(function, body, total, count); };
    int64_t count = get_min(total, max_count), size_bytes = measure(count);
    if (size_bytes > 0 && !buffer.is_present()) {
        AscendC::LocalTensor<uint8_t> free_bytes;
        AscendC::PopStackBuffer<uint8_t, AscendC::TPosition::LCM>(free_bytes);
        buffer = free_bytes;
    }
    if (size_bytes > buffer.size && measure(1) > buffer.size) buffer = get_spill_buffer(measure(1));
    for (; size_bytes > buffer.size; size_bytes = measure(count)) {
        count = get_max(1, get_min(count - 1, count * buffer.size / size_bytes));
    }
    insert_barrier(PIPE_V);
    const Operand start = buffer.is_present() ? buffer.data : Operand(Memory::UB, 0, 0, UINT8_CODE);
    for (int64_t first = 0; first < total; first += count) {
        run_tile(function, body, {first, get_min(count, total - first)}, start);
    }
    reset_mask_register();
}

constexpr int64_t MAX_TILE_ROWS = 248;  // at most 255 repeats, in whole repeats of Brcb

// Call `body(tile)` for consecutive tiles of `total` units, each as large as its temporaries allow.
// They are in `buffer` or, if it is absent, in the free part of UB. If that cannot hold those of
// one unit, they spill.
template <typename Body>
void expand(Tensor buffer, int64_t total, const Body& body, int64_t max_count = MAX_TILE_ROWS) {
    if constexpr (is_vector_core) {
        const auto function = [](const void* erased, Tile tile) {
            (*static_cast<const Body*>(erased))(tile);
        };
        if (total > 0) run_expansion(buffer, total, max_count, function, &body);
    }
}

// The same for `count` elements, in tiles that start at multiples of `unit` elements.
template <typename Body>
void expand_elements(Tensor buffer, int64_t count, const Body& body, int64_t unit = 64) {
    expand(buffer, ceil_div(count, unit), [&](Tile units) {
        body(Tile{units.first * unit, get_min(units.count * unit, count - units.first * unit)});
    }, INT32_MAX);
}

}  // namespace cubesim::high_level

// Expand `definition` without and with the parameter `buffer`, which is sharedTmpBuffer.
#define CUBESIM_NO_BUFFER
#define CUBESIM_BUFFER const LocalTensor<uint8_t>&buffer,
#define CUBESIM_DEFINE_WITH_OPTIONAL_BUFFER(definition, ...) \
    definition(CUBESIM_NO_BUFFER, {}, ##__VA_ARGS__)         \
        definition(CUBESIM_BUFFER, buffer, ##__VA_ARGS__)
