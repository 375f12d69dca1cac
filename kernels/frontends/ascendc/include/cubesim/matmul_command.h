// What a Matmul object asks of its cube core. A vector core sends these structs as bytes.
#pragma once

namespace cubesim {

constexpr int64_t FRACTAL_LINES = AscendC::BLOCK_CUBE;

// The constants of one Matmul type.
struct MatmulTraits {
    int64_t element_bits, sum_dtype, bias_bytes, c_bytes;
    bool copies_whole_chunks;  // the MDL template; Norm copies one base block at a time
    bool has_unit_flag, is_partial, is_sparse, quantizes, has_user_accumulator;
    MatmulTriangle triangle;
    CopyInCallback callbacks[2];  // of A and B

    constexpr int64_t get_c0() const { return 8 * AscendC::ONE_BLK_SIZE / element_bits; }
};

// The tiling of A along M, or of B along N.
struct MatmulAxis {
    int64_t base;
    int64_t group_tiles, k_steps;  // the base blocks in one L1 slot, along this axis and along K
    int64_t slot_count;            // 0 if the user has put the matrix in L1
};

// The fields that determine the buffers.
struct MatmulLayout {
    MatmulAxis axes[2];
    int64_t base_k, l0_slot_count, l0c_slot_count, has_bias;
    int64_t column_multiple;  // to which the load of B pads a tile
};

// The buffer that contains an address in a vector core's TSCM.
struct TscmBuffer {
    int64_t start_byte, size_bytes;
};

struct MatmulInput {
    Operand address;
    int64_t pitch;  // the columns of an ND matrix, or the padded rows of an NZ one
    bool is_nz, k_is_rows;
    Operand indices;  // of a sparse B, as NZ with strips of 8 bytes
    int64_t index_rows;
    TscmBuffer tscm;
};

// Base block (m, n) of C, over a range of steps along K. The arrays are indexed like `axes`.
struct MatmulTile {
    int64_t indices[2], firsts[2], sizes[2];
    int64_t first_step, end_step;
};

// One product of singleCoreM x singleCoreK and singleCoreK x singleCoreN matrices.
struct MatmulJob {
    MatmulLayout layout;
    int64_t sizes[2], k;
    int64_t outer_axis;
    MatmulInput inputs[2];
    Operand bias, scales;
    uint64_t scale_word, user_info, user_data;
    bool has_scale_word, uses_hf32, hf32_ties_away;
    int64_t version;  // changes whenever the copies in L1 may be stale

    int64_t count_tiles(int axis) const { return ceil_div(sizes[axis], layout.axes[axis].base); }
    int64_t count_steps() const { return ceil_div(k, layout.base_k); }

    int64_t count_iterations(const MatmulTraits& traits) const {
        return count_tiles(0) * count_tiles(1) * (traits.is_partial ? count_steps() : 1);
    }

    // The outer axis advances by one L1 slot, whose tiles are the innermost loop.
    MatmulTile get_tile(const MatmulTraits& traits, int64_t iteration) const {
        MatmulTile tile = {{}, {}, {}, 0, count_steps()};
        if (traits.is_partial) {
            tile.first_step = iteration % count_steps(), tile.end_step = tile.first_step + 1;
            iteration /= count_steps();
        }
        const int inner_axis = 1 - outer_axis;
        const int64_t group_tiles = layout.axes[outer_axis].group_tiles;
        const int64_t group_iterations = group_tiles * count_tiles(inner_axis);
        const int64_t group_start = iteration / group_iterations * group_tiles;
        const int64_t group_size = get_min(group_tiles, count_tiles(outer_axis) - group_start);
        tile.indices[inner_axis] = iteration % group_iterations / group_size;
        tile.indices[outer_axis] = group_start + iteration % group_iterations % group_size;
        for (int axis = 0; axis < 2; ++axis) {
            tile.firsts[axis] = tile.indices[axis] * layout.axes[axis].base;
            tile.sizes[axis] = get_min(layout.axes[axis].base, sizes[axis] - tile.firsts[axis]);
        }
        return tile;
    }

    // Return the first iteration after `iteration` that the policy keeps, or -1.
    int64_t find_next(const MatmulTraits& traits, int64_t iteration) const {
        while (++iteration < count_iterations(traits)) {
            if (traits.triangle == MatmulTriangle::NONE) return iteration;
            const MatmulTile tile = get_tile(traits, iteration);
            const int axis = traits.triangle == MatmulTriangle::LOWER;
            if (tile.indices[axis] <= tile.indices[1 - axis]) return iteration;
        }
        return -1;
    }
};

struct MatmulOutput {
    Operand address;        // absent if the result stays in L0C
    int64_t strip_columns;  // of NZ; 0 for ND
    int64_t pitch;  // the columns of an ND matrix, or the rows of an NZ one; 0 packs each tile
    int64_t column_multiple;    // to which a tile's columns are padded
    int64_t tile_stride_bytes;  // between packed tiles
    int64_t atomic;
};

struct MatmulCommand {
    MatmulJob job;
    MatmulOutput output;
    Operand accumulator;  // the user's, in L0C
    int64_t object_index;
    int64_t first_iteration, iteration_count;
    bool computes, accumulates;
    bool replies_per_tile;  // and otherwise at most once
    bool is_shared;         // both vector cores send this command, and it runs once
};

}  // namespace cubesim
