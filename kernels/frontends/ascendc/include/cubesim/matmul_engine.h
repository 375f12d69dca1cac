// The cube core's side of a Matmul object: its loop over tiles and steps.
#pragma once

namespace cubesim {

class MatmulEngine;

// The objects of a core use the same L1, L0A and L0B, so only one is active at a time.
struct SharedCubeBuffers {
    MatmulEngine* active_engine;
    int64_t l1_start_byte, l1_end_byte, next_l0c_byte;
    FractalMask held_fractals;  // of L0C, with a result that awaits GetTensorC

    // Return the start of a range of L1 that the TPipe will not give to the user's buffers.
    int64_t reserve_l1(int64_t size_bytes) {
        AscendC::TPipe* pipe = get_state<AscendC::TPipe*>();
        if (!pipe) return 0;
        AscendC::TBufPool<AscendC::TPosition::A1> pool;
        pipe->InitBufPool(pool, 0);
        const int64_t free_byte = pool.start_byte;
        if (free_byte >= l1_end_byte && l1_start_byte + size_bytes <= l1_end_byte)
            return l1_start_byte;
        if (free_byte != l1_end_byte) l1_start_byte = free_byte;
        l1_end_byte = l1_start_byte + size_bytes;
        pipe->InitBufPool(pool, l1_end_byte - free_byte);
        return l1_start_byte;
    }

    int64_t reserve_l0c(int64_t size_bytes) {
        if (next_l0c_byte + size_bytes > AscendC::TOTAL_L0C_SIZE) next_l0c_byte = 0;
        return (next_l0c_byte += size_bytes) - size_bytes;
    }
};

class MatmulEngine {
public:
    explicit MatmulEngine(const MatmulTraits& traits)
        : traits_(traits), caches_{{traits, job_, 0}, {traits, job_, 1}} {}
    MatmulEngine(const MatmulEngine&) = delete;
    ~MatmulEngine() { end(); }

    // Tile i of a command with `replies_per_tile` sets the flag in GM `first_reply_id + i`.
    void execute(const MatmulCommand& command, int64_t first_reply_id) {
        activate(command.job);
        MatmulOutput output = command.output;
        int64_t iteration = command.first_iteration;
        for (int64_t index = 0; index < command.iteration_count && iteration >= 0; ++index) {
            const MatmulTile tile = job_.get_tile(traits_, iteration);
            iteration = job_.find_next(traits_, iteration);
            const MatmulTile next_tile = job_.get_tile(traits_, get_max(iteration, 0));
            if (command.computes) compute_tile(command, tile, iteration < 0 ? nullptr : &next_tile);
            if (output.address.word) write_tile(output, tile);
            if (command.replies_per_tile) calls::SetGmFlag(PIPE_FIX, first_reply_id + index);
            if (output.tile_stride_bytes)
                output.address = output.address.advance(output.tile_stride_bytes);
        }
    }

    void end() {
        discard_accumulator();
        deactivate();
    }

    void discard_layout() { end(), job_.layout = {}; }

private:
    using HardEvent = AscendC::HardEvent;
    static constexpr int64_t MIN_MMAD_ROWS = 2;  // one row selects GEMV, which has another layout
    static constexpr int64_t MIN_ORDERED_FRACTALS = 10;  // a smaller sum needs barriers (Mmad.md)

    void activate(const MatmulJob& job) {
        MatmulEngine*& active_engine = get_state<SharedCubeBuffers>().active_engine;
        if (active_engine && active_engine != this) active_engine->deactivate();
        const bool has_new_layout = __builtin_memcmp(&job.layout, &job_.layout, sizeof(job.layout));
        if (has_new_layout) end();
        if (job.version != job_.version) release_inputs();
        job_ = job;
        if (has_new_layout) declare_buffers();
        active_engine = this;
    }

    void release_inputs() {
        for (MatrixCache& cache : caches_) cache.release_slots();
    }

    void deactivate() {
        release_inputs();
        SlotRing* rings[] = {
            &caches_[0].ring, &caches_[1].ring, &bias_l1_, &scales_l1_, &bias_table_, &l0a_, &l0c_};
        for (SlotRing* ring : rings) ring->drain();
        MatmulEngine*& active_engine = get_state<SharedCubeBuffers>().active_engine;
        if (active_engine == this) active_engine = nullptr;
    }

    void declare_buffers() {
        const MatmulLayout& layout = job_.layout;
        SharedCubeBuffers& shared = get_state<SharedCubeBuffers>();
        const int64_t columns = round_up(layout.axes[1].base, 2 * FRACTAL_LINES);
        const int64_t bias_bytes = layout.has_bias * columns * traits_.bias_bytes;
        const int64_t scale_bytes = traits_.quantizes * columns * sizeof(uint64_t);
        int64_t cache_bytes[2];
        for (int axis = 0; axis < 2; ++axis) {
            cache_bytes[axis] = caches_[axis].count_slot_bytes() * layout.axes[axis].slot_count;
        }
        int64_t byte =
            shared.reserve_l1(cache_bytes[0] + cache_bytes[1] + bias_bytes + scale_bytes);
        for (int axis = 0; axis < 2; ++axis)
            byte = cache_bytes[axis] ? caches_[axis].declare(byte) : byte;
        if (bias_bytes) {
            byte = bias_l1_.declare("matmul_bias", Memory::L1, HardEvent::MTE2_MTE1, byte,
                                    bias_bytes, 1);
            bias_table_.declare("matmul_bias_table", Memory::BT, HardEvent::MTE1_M, 0,
                                columns * sizeof(float), 1);
        }
        if (scale_bytes) {
            scales_l1_.declare("matmul_scales", Memory::L1, HardEvent::MTE2_FIX, byte, scale_bytes,
                               1);
            scale_table_ =
                declare_named_buffer("matmul_scale_table", {int(Memory::FB), 0, scale_bytes});
        }
        declare_l0_buffers();
    }

    void declare_l0_buffers() {
        const MatmulLayout& layout = job_.layout;
        const int64_t slot_count = layout.l0_slot_count;
        l0a_.declare("matmul_l0a", Memory::L0A, HardEvent::MTE1_M, 0,
                     AscendC::TOTAL_L0A_SIZE / slot_count, slot_count);
        l0b_ = declare_named_buffer("matmul_l0b", {int(Memory::L0B), 0, AscendC::TOTAL_L0B_SIZE});
        if (traits_.has_user_accumulator) return;
        const int64_t columns = round_up(layout.axes[1].base, job_.layout.column_multiple);
        l0c_bytes_ = layout.axes[0].base * columns * sizeof(float);
        const int64_t start_byte =
            get_state<SharedCubeBuffers>().reserve_l0c(l0c_bytes_ * layout.l0c_slot_count);
        l0c_.declare("matmul_c", Memory::L0C, HardEvent::M_FIX, start_byte, l0c_bytes_,
                     layout.l0c_slot_count);
    }

    FractalMask get_accumulator_fractals() const {
        return make_fractal_mask(l0c_.get_address(l0c_slot_, 0).get_offset(), l0c_bytes_);
    }

    Operand acquire_accumulator() {
        if (l0c_slot_ < 0) {
            l0c_slot_ = l0c_.acquire();
            FractalMask& held_fractals = get_state<SharedCubeBuffers>().held_fractals;
            if (held_fractals & get_accumulator_fractals()) {
                fail(
                    "L0C cannot hold the results of both Matmul objects; call GetTensorC on one "
                    "before Iterate on the other");
            }
            held_fractals |= get_accumulator_fractals();
        }
        return l0c_.get_address(l0c_slot_, traits_.sum_dtype);
    }

    void release_accumulator(bool is_early) {
        get_state<SharedCubeBuffers>().held_fractals &= ~get_accumulator_fractals();
        l0c_.release(l0c_slot_, is_early);
        l0c_slot_ = -1;
    }

    void discard_accumulator() {
        if (l0c_slot_ >= 0) l0c_.hand_over(l0c_slot_), release_accumulator(false);
    }

    void compute_tile(const MatmulCommand& command, const MatmulTile& tile,
                      const MatmulTile* next_tile) {
        const int64_t m = get_max(tile.sizes[0], MIN_MMAD_ROWS);
        const int64_t n = round_up(tile.sizes[1], job_.layout.column_multiple);
        const bool is_small = (m / FRACTAL_LINES) * (n / FRACTAL_LINES) < MIN_ORDERED_FRACTALS;
        const bool has_sum = l0c_slot_ >= 0 || command.accumulator.word;
        bool is_first = !command.accumulates || !has_sum;
        if (is_first) discard_accumulator();
        const int64_t dtype = job_.inputs[0].address.get_dtype();
        if (dtype == FLOAT32_CODE) apply_hf32_mode();
        const bool has_bias = is_first && job_.bias.word && !tile.first_step;
        Operand bias = has_bias ? load_bias(tile, n) : Operand();
        for (int64_t step = tile.first_step; step < tile.end_step; ++step) {
            const int64_t k = get_min(job_.layout.base_k, job_.k - step * job_.layout.base_k);
            for (MatrixCache& cache : caches_) cache.request_chunk(tile, step);
            for (MatrixCache& cache : caches_) cache.prefetch_chunk(tile, step);
            for (MatrixCache& cache : caches_) cache.await_chunk(tile, step);
            const int slot = l0a_.acquire();
            const Operand a = l0a_.get_address(slot, dtype);
            const Operand b = set_dtype(l0b_, dtype).advance(a.get_offset());
            for (int axis = 0; axis < 2; ++axis) {
                caches_[axis].load_step(axis ? b : a, tile, step, k);
                caches_[axis].finish_step(tile, step, next_tile);
            }
            l0a_.hand_over(slot);
            const Operand c =
                command.accumulator.word ? command.accumulator : acquire_accumulator();
            if (is_small && !is_first) insert_barrier(PIPE_M);
            calls::Multiply(c, a, b, bias, m, n, k, is_first, has_padded_k(m, k),
                            traits_.element_bits == 4, traits_.is_sparse);
            if (bias.word) bias_table_.release(0);
            l0a_.release(slot);
            is_first = false, bias = {};
        }
        if (!next_tile) release_inputs();
    }

    // The transposing load of a float32 A pads K to 16.
    bool has_padded_k(int64_t m, int64_t k) const {
        return traits_.element_bits == 32 && job_.inputs[0].k_is_rows && m > FRACTAL_LINES &&
               (k - 1) % FRACTAL_LINES < traits_.get_c0();
    }

    void apply_hf32_mode() const {
        Hf32Register& mode = get_state<Hf32Register>();
        mode.is_enabled = job_.uses_hf32, mode.ties_away = job_.hf32_ties_away;
        mode.apply_to_mmad();
    }

    Operand load_bias(const MatmulTile& tile, int64_t n) {
        const Operand l1 = bias_l1_.get_address(bias_l1_.acquire(), job_.bias.get_dtype());
        const int64_t element_bytes = traits_.bias_bytes;
        copy_vector_to_l1(l1, job_.bias.advance(tile.firsts[1] * element_bytes), tile.sizes[1],
                          element_bytes);
        bias_l1_.hand_over(0);
        const Operand table = bias_table_.get_address(bias_table_.acquire(), traits_.sum_dtype);
        const int64_t count = round_up(n, get_copy_unit_bytes(Memory::BT) / element_bytes);
        calls::CopyBias(table, l1, {count, 1, count, count});
        bias_l1_.release(0);
        bias_table_.hand_over(0);
        return table;
    }

    Operand load_scales(const MatmulTile& tile) {
        const Operand l1 = scales_l1_.get_address(scales_l1_.acquire(), UINT64_CODE);
        const Operand source = job_.scales.advance(tile.firsts[1] * sizeof(uint64_t));
        copy_vector_to_l1(l1, source, tile.sizes[1], sizeof(uint64_t));
        scales_l1_.hand_over(0);
        const int64_t count = round_up(tile.sizes[1], FRACTAL_LINES);
        insert_barrier(PIPE_FIX);
        calls::CopyScales(scale_table_.as<uint64_t>(), l1, {count, 1, count, count});
        insert_barrier(PIPE_FIX);
        scales_l1_.release(0);
        return scale_table_.as<uint64_t>();
    }

    void write_tile(const MatmulOutput& output, const MatmulTile& tile) {
        if (l0c_slot_ < 0) fail("GetTensorC needs a result in L0C; call Iterate first");
        const int64_t m = tile.sizes[0], n = round_up(tile.sizes[1], output.column_multiple);
        const int64_t strip_columns = output.strip_columns;
        int64_t offset = 0, pitch = strip_columns ? m * strip_columns : n;
        if (output.pitch && strip_columns) {
            offset = tile.firsts[1] * output.pitch + tile.firsts[0] * strip_columns;
            pitch = output.pitch * strip_columns;
        } else if (output.pitch) {
            offset = tile.firsts[0] * output.pitch + tile.firsts[1], pitch = output.pitch;
        }
        const int64_t layout = !strip_columns                  ? LAYOUT_ND
                               : strip_columns < FRACTAL_LINES ? LAYOUT_NZ_SPLIT
                                                               : LAYOUT_NZ;
        const Operand target = output.address.advance(offset * traits_.c_bytes);
        const Operand source = l0c_.get_address(l0c_slot_, traits_.sum_dtype);
        const Operand scales =
            traits_.quantizes && job_.scales.word ? load_scales(tile) : Operand();
        const int64_t rows = get_max(m, MIN_MMAD_ROWS);
        // A unit flag needs Fixpipe to read every fractal that the Mmads wrote.
        const bool is_early =
            traits_.has_unit_flag &&
            round_up(tile.sizes[1], job_.layout.column_multiple) - n < FRACTAL_LINES;
        l0c_.hand_over(l0c_slot_, is_early);
        if (traits_.quantizes) {
            if (!scales.word && !job_.has_scale_word) {
                fail("these types of A and C need SetQuantScalar or SetQuantVector");
            }
            calls::WriteQuantizedResult(target, source, m, n, pitch, layout, rows, output.atomic,
                                        false, scales, scales.word ? 0 : job_.scale_word);
        } else {
            calls::WriteResult(target, source, m, n, pitch, layout, rows, output.atomic, false);
        }
        release_accumulator(is_early);
    }

    const MatmulTraits& traits_;
    MatmulJob job_ = {};
    MatrixCache caches_[2];
    SlotRing bias_l1_, bias_table_, scales_l1_, l0a_, l0c_;
    Operand l0b_, scale_table_;  // L0B has the slots and flags of L0A
    int64_t l0c_bytes_ = 0;
    int l0c_slot_ = -1;
};

}  // namespace cubesim
