// The Matmul object's copies to L1 and loads to L0. L1 holds a matrix as strips of c0 columns.
#pragma once

namespace cubesim {

// int4 moves as bytes, so the extent along its rows is halved.
inline calls::ChunkLayout convert_to_bytes(calls::ChunkLayout layout) {
    if (layout.k_is_rows) layout.k = round_up(layout.k, layout.c0);
    int64_t& columns = layout.k_is_rows ? layout.lines : layout.k;
    columns = ceil_div(columns, 2), layout.c0 /= 2;
    return layout;
}

// A sparse B has half of each row's elements, and its indices follow them in L1.
constexpr int64_t SPARSE_STRIP_K = 64, INDEX_STRIP_BYTES = 8;

inline Operand find_indices(Operand chunk, calls::ChunkLayout layout) {
    const int64_t strip_bytes = round_up(layout.lines, FRACTAL_LINES) * AscendC::ONE_BLK_SIZE;
    return chunk.as<uint8_t>().advance(ceil_div(layout.k, SPARSE_STRIP_K) * strip_bytes);
}

inline void copy_sparse_chunk(Operand l1, const MatmulInput& input, calls::ChunkLayout layout,
                              int64_t first_line, int64_t first_k) {
    const int64_t strip_bytes = round_up(layout.lines, FRACTAL_LINES) * INDEX_STRIP_BYTES;
    const int64_t pitch = input.index_rows * INDEX_STRIP_BYTES;
    const int64_t offset = first_k / SPARSE_STRIP_K * pitch + first_line * INDEX_STRIP_BYTES;
    calls::CopyBlocks(find_indices(l1, layout), input.indices.advance(offset),
                      {strip_bytes, ceil_div(layout.k, SPARSE_STRIP_K), pitch, strip_bytes}, 0,
                      false);
    layout.k = ceil_div(layout.k, 2);
    calls::CopyMatrixChunk(l1, input.address, layout, first_line, first_k / 2,
                           input.pitch / (input.is_nz ? 1 : 2), input.is_nz);
}

inline void load_sparse_step(Operand l0, Operand l1, calls::ChunkLayout layout, int64_t first_k,
                             int64_t k) {
    const int64_t rows = round_up(layout.lines, FRACTAL_LINES);
    const int64_t first_row = first_k / SPARSE_STRIP_K * rows;
    calls::LoadSparseFractals(l0, l1.advance(first_row * AscendC::ONE_BLK_SIZE),
                              find_indices(l1, layout).advance(first_row * INDEX_STRIP_BYTES),
                              ceil_div(k, SPARSE_STRIP_K) * rows / FRACTAL_LINES);
}

inline void copy_to_chunk(const MatmulTraits& traits, Operand l1, const MatmulInput& input,
                          calls::ChunkLayout layout, int64_t first_line, int64_t first_k) {
    if (traits.is_sparse && layout.is_b) {
        copy_sparse_chunk(l1, input, layout, first_line, first_k);
    } else if (traits.element_bits != 4) {
        calls::CopyMatrixChunk(l1, input.address, layout, first_line, first_k, input.pitch,
                               input.is_nz);
    } else if (!layout.k_is_rows) {
        calls::CopyMatrixChunk(l1, input.address, convert_to_bytes(layout), first_line, first_k / 2,
                               input.pitch / (input.is_nz ? 1 : 2), input.is_nz);
    } else if (input.is_nz || !layout.is_b) {
        fail("Matmul with int4b_t supports neither a transposed A nor an untransposed NZ B");
    } else {
        const Operand source = input.address.advance((first_k * input.pitch + first_line) / 2);
        const calls::ChunkLayout bytes = convert_to_bytes(layout);
        calls::CopyNd2Nz(l1, source, layout.k, bytes.lines, input.pitch / 2, bytes.k, 1, 1, 0, 0,
                         false);
    }
}

inline void load_from_chunk(const MatmulTraits& traits, Operand l0, Operand l1,
                            calls::ChunkLayout layout, int64_t first_k, int64_t k) {
    if (traits.is_sparse && layout.is_b) return load_sparse_step(l0, l1, layout, first_k, k);
    if (traits.element_bits != 4) return calls::LoadMatrixStep(l0, l1, layout, first_k, k);
    const calls::ChunkLayout bytes = convert_to_bytes(layout);
    if (!layout.k_is_rows) return calls::LoadMatrixStep(l0, l1, bytes, first_k / 2, ceil_div(k, 2));
    const int64_t square_count = ceil_div(layout.lines, layout.c0);
    const int64_t square_fractals = layout.c0 / FRACTAL_LINES;
    for (int64_t row = 0; row < k; row += layout.c0) {
        calls::LoadSquares(l0.advance(row * square_count * AscendC::ONE_BLK_SIZE),
                           l1.advance((first_k + row) * AscendC::ONE_BLK_SIZE), square_count,
                           bytes.k / FRACTAL_LINES, square_fractals, 1, true);
    }
}

// Load the base block `layout` from a whole NZ matrix that the user has put in L1.
inline void load_from_tensor(Operand l0, const MatmulInput& input, calls::ChunkLayout layout,
                             int64_t first_line, int64_t first_k) {
    const int64_t k = layout.k, strip_bytes = input.pitch * AscendC::ONE_BLK_SIZE;
    if (layout.k_is_rows) {
        layout.k = input.pitch;
        const Operand strips = input.address.advance(first_line / layout.c0 * strip_bytes);
        calls::LoadMatrixStep(l0, strips, layout, first_k, k);
    } else if (!layout.is_b) {
        calls::LoadUnfolded(l0, input.address, {1, 1, 1, 1, 0, 0}, {input.pitch, 1, 1, 1, 0, 0},
                            first_line, layout.lines, first_k, round_up(k, layout.c0), false, 0);
    } else {
        const int64_t fractal_count = ceil_div(layout.lines, FRACTAL_LINES);
        const Operand rows = input.address.advance(first_line * AscendC::ONE_BLK_SIZE);
        for (int64_t strip = 0; strip * layout.c0 < k; ++strip) {
            calls::LoadFractals(l0.advance(strip * fractal_count * AscendC::BYTE_PER_FRACTAL),
                                rows.advance((first_k / layout.c0 + strip) * strip_bytes),
                                fractal_count, 1, 1, false);
        }
    }
}

// Copy `count` elements from GM to L1, without reading past them.
inline void copy_vector_to_l1(Operand l1, Operand gm, int64_t count, int64_t element_bytes) {
    const int64_t size_bytes = count * element_bytes;
    if (size_bytes % AscendC::ONE_BLK_SIZE == 0) {
        calls::CopyBlocks(l1, gm, {count, 1, count, count}, 0, false);
    } else {
        calls::CopyNd2Nz(l1.as<half>(), gm.as<half>(), 1, size_bytes / 2, size_bytes / 2, 1, 1, 1,
                         0, 0, false);
    }
}

}  // namespace cubesim
