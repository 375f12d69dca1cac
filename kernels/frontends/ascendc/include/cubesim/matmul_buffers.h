// The Matmul object's slots in L1, L0 and the bias table, and its cache of A or B in L1.
#pragma once

namespace cubesim {

// Declare a buffer that has no variable to take its name from, and return its address.
inline Operand declare_named_buffer(const char* name, Declaration declaration) {
    struct {
        Declaration declaration;
        char name[32];
    } message = {declaration};
    message.declaration.location = status->location;
    const int length = __builtin_snprintf(message.name, sizeof(message.name), "%s", name);
    int64_t buffer = 0;
    request("declare", &message, sizeof(declaration) + length, &buffer, sizeof(buffer));
    return {Memory(declaration.memory), buffer, declaration.start_byte, UINT8_CODE};
}

inline uint8_t* get_gm_pointer(Operand operand) {
    return operand.word ? get_region_start(1 + operand.get_buffer()) + operand.get_offset()
                        : nullptr;
}

// One or two slots that a producer pipe fills and a consumer pipe reads.
class SlotRing {
public:
    // Return the first byte after the slots.
    int64_t declare(const char* name, Memory memory, AscendC::HardEvent event, int64_t start_byte,
                    int64_t slot_bytes, int64_t slot_count) {
        *this = {};
        filled_event_ = event, freed_event_ = make_event(get_target(event), get_source(event));
        slot_count_ = slot_count;
        const Operand first =
            declare_named_buffer(name, {int(memory), start_byte, slot_bytes, slot_count,
                                        get_source(event), get_target(event)});
        for (int slot = 0; slot < slot_count; ++slot) {
            slots_[slot].address = {memory, first.get_buffer() + slot,
                                    start_byte + slot * slot_bytes, 0};
        }
        return start_byte + slot_count * slot_bytes;
    }

    Operand get_address(int slot, int64_t dtype) const {
        return set_dtype(slots_[slot].address, dtype);
    }
    bool is_held(int slot) const { return slots_[slot].is_held; }

    int acquire() {
        const int index = is_held(next_slot_) ? slot_count_ - 1 - next_slot_ : next_slot_;
        Slot& slot = slots_[index];
        if (slot.freed_flag_id < 0) calls::AcquireSlot(get_source(filled_event_), slot.address);
        await_slot(freed_event_, slot.freed_flag_id, slot.address);
        slot.is_held = true;
        next_slot_ = (index + 1) % slot_count_;
        return index;
    }

    void enqueue(int slot, bool is_early = false) {
        slots_[slot].filled_flag_id = signal(filled_event_, {}, is_early);
    }
    void dequeue(int slot) { await_slot(filled_event_, slots_[slot].filled_flag_id, {}); }
    void hand_over(int slot, bool is_early = false) { enqueue(slot, is_early), dequeue(slot); }

    void release(int index, bool is_early = false) {
        Slot& slot = slots_[index];
        dequeue(index);
        slot.freed_flag_id = signal(freed_event_, slot.address, is_early);
        slot.is_held = false;
    }

    // Wait for the released slots, so that none of their flags stays set.
    void drain() {
        for (Slot& slot : slots_) await_slot(freed_event_, slot.freed_flag_id, {});
    }

private:
    struct Slot {
        Operand address;
        int8_t filled_flag_id = -1, freed_flag_id = -1;
        bool is_held = false;
    };

    static int8_t signal(AscendC::HardEvent event, Operand slot, bool is_early) {
        if (!is_early) return signal_slot(event, slot);
        const int8_t flag_id = get_state<FlagIdPool>().allocate_id(event);
        calls::SetAccumulatorFlag(get_source(event), get_target(event), flag_id, slot, true);
        return flag_id;
    }

    Slot slots_[2];
    AscendC::HardEvent filled_event_{}, freed_event_{};
    int slot_count_ = 0, next_slot_ = 0;
};

// The L1 slots of A or B. A slot holds a group of tiles over a range of K, and is filled in chunks:
// one tile's part with the MDL template, and otherwise one base block.
class MatrixCache {
public:
    static constexpr int64_t MAX_GROUP_TILES = 64;

    MatrixCache(const MatmulTraits& traits, const MatmulJob& job, int axis)
        : traits_(traits), job_(job), axis_(axis) {}

    // The padded elements of one base block, times their size.
    int64_t count_block_bytes() const {
        const int64_t c0 = traits_.get_c0();
        const int64_t lines = round_up(get_axis().base, get_max(c0, FRACTAL_LINES));
        return lines * round_up(job_.layout.base_k, c0) * traits_.element_bits / 8;
    }
    int64_t count_slot_bytes() const {
        return count_block_bytes() * get_axis().group_tiles * get_axis().k_steps;
    }

    int64_t declare(int64_t start_byte) {
        return ring.declare(axis_ ? "matmul_b" : "matmul_a", Memory::L1,
                            AscendC::HardEvent::MTE2_MTE1, start_byte, count_slot_bytes(),
                            get_axis().slot_count);
    }

    // Start the copy of the chunk that contains `step`, unless L1 has it.
    void request_chunk(const MatmulTile& tile, int64_t step) {
        if (is_in_l1()) return;
        int slot = find_slot(tile, step);
        if (slot < 0) {
            slot = ring.acquire();
            contents_[slot] = {get_group(tile), step / get_axis().k_steps, {}};
        }
        int64_t& end_step = contents_[slot].end_steps[tile.indices[axis_] % get_axis().group_tiles];
        if (step < end_step) return;
        const Chunk chunk = get_chunk(tile, step, slot);
        copy_chunk(tile, chunk);
        ring.enqueue(slot);
        end_step = chunk.first_step + count_chunk_steps();
    }

    // With the MDL template and two slots, the copy of the tile's next chunk starts early.
    void prefetch_chunk(const MatmulTile& tile, int64_t step) {
        const int64_t steps = get_axis().k_steps;
        const bool has_capacity = get_axis().slot_count > 1 && count_chunk_steps() > 1;
        if (has_capacity && step % steps == 0 && step + steps < tile.end_step) {
            request_chunk(tile, step + steps);
        }
    }

    void await_chunk(const MatmulTile& tile, int64_t step) {
        if (!is_in_l1()) ring.dequeue(find_slot(tile, step));
    }

    void load_step(Operand l0, const MatmulTile& tile, int64_t step, int64_t k) {
        const int64_t base_k = job_.layout.base_k;
        if (is_in_l1())
            return load_from_tensor(l0, job_.inputs[axis_], get_layout(tile, k), tile.firsts[axis_],
                                    step * base_k);
        const Chunk chunk = get_chunk(tile, step, find_slot(tile, step));
        const int64_t first_k = (step - chunk.first_step) * base_k;
        load_from_chunk(traits_, l0, chunk.address, pad_layout(chunk.layout), first_k, k);
    }

    // Release the slot after its last step, unless a following tile will read it.
    void finish_step(const MatmulTile& tile, int64_t step, const MatmulTile* next_tile) {
        const MatmulAxis& axis = get_axis();
        if (is_in_l1() || ((step + 1) % axis.k_steps && step + 1 < job_.count_steps())) return;
        const int64_t slots_per_group = ceil_div(job_.count_steps(), axis.k_steps);
        const int64_t group_count = ceil_div(job_.count_tiles(axis_), axis.group_tiles);
        const bool is_next = next_tile && get_group(*next_tile) == get_group(tile);
        const bool fits = slots_per_group * (is_next ? 1 : group_count) <= axis.slot_count;
        if (!next_tile || !fits) ring.release(find_slot(tile, step));
    }

    void release_slots() {
        for (int slot = 0; slot < 2; ++slot) {
            if (ring.is_held(slot)) ring.release(slot);
        }
    }

    SlotRing ring;

private:
    struct Contents {
        int64_t group, k_group;
        int64_t end_steps[MAX_GROUP_TILES];  // for each tile, the end of the steps that are copied
    };

    struct Chunk {
        Operand address;
        calls::ChunkLayout layout;
        int64_t first_step;
    };

    const MatmulAxis& get_axis() const { return job_.layout.axes[axis_]; }
    bool is_in_l1() const { return !get_axis().slot_count; }
    int64_t get_group(const MatmulTile& tile) const {
        return tile.indices[axis_] / get_axis().group_tiles;
    }
    int64_t count_chunk_steps() const {
        return traits_.copies_whole_chunks && !traits_.callbacks[axis_] ? get_axis().k_steps : 1;
    }

    int find_slot(const MatmulTile& tile, int64_t step) const {
        for (int slot = 0; slot < 2; ++slot) {
            const Contents& contents = contents_[slot];
            if (ring.is_held(slot) && contents.group == get_group(tile) &&
                contents.k_group == step / get_axis().k_steps) {
                return slot;
            }
        }
        return -1;
    }

    calls::ChunkLayout get_layout(const MatmulTile& tile, int64_t k) const {
        const bool k_is_rows = job_.inputs[axis_].k_is_rows;
        return {tile.sizes[axis_], k,         traits_.get_c0(),
                axis_ == 1,        k_is_rows, k_is_rows && traits_.element_bits <= 8};
    }

    Chunk get_chunk(const MatmulTile& tile, int64_t step, int slot) const {
        const MatmulAxis& axis = get_axis();
        const int64_t base_k = job_.layout.base_k, first_step = step - step % count_chunk_steps();
        const int64_t block =
            tile.indices[axis_] % axis.group_tiles * axis.k_steps + first_step % axis.k_steps;
        const Operand address = ring.get_address(slot, job_.inputs[axis_].address.get_dtype());
        const int64_t k = get_min(count_chunk_steps() * base_k, job_.k - first_step * base_k);
        return {address.advance(block * count_block_bytes()), get_layout(tile, k), first_step};
    }

    // A callback pads the rows of its strips to whole fractals.
    calls::ChunkLayout pad_layout(calls::ChunkLayout layout) const {
        int64_t& rows = layout.k_is_rows ? layout.k : layout.lines;
        if (traits_.callbacks[axis_]) rows = round_up(rows, FRACTAL_LINES);
        return layout;
    }

    void copy_chunk(const MatmulTile& tile, const Chunk& chunk) const {
        const MatmulInput& input = job_.inputs[axis_];
        const CopyInCallback callback = traits_.callbacks[axis_];
        if (!callback) {
            return copy_to_chunk(traits_, chunk.address, input, chunk.layout, tile.firsts[axis_],
                                 chunk.first_step * job_.layout.base_k);
        }
        const auto position = axis_ ? AscendC::TPosition::B1 : AscendC::TPosition::A1;
        AscendC::LocalTensor<int8_t> tensor({uint32_t(count_block_bytes()),
                                             uint32_t(chunk.address.get_offset()), nullptr,
                                             uint8_t(position)});
        tensor.buffer = chunk.address.get_buffer();
        const uint8_t* gm = get_gm_pointer(input.address);
        const int64_t indices[] = {tile.indices[axis_], chunk.first_step};
        const int64_t sizes[] = {chunk.layout.lines, chunk.layout.k};
        callback(tensor, gm, indices[axis_], indices[1 - axis_], sizes[axis_], sizes[1 - axis_],
                 job_.user_info, job_.user_data);
    }

    const MatmulTraits& traits_;
    const MatmulJob& job_;
    const int axis_;
    Contents contents_[2];
};

}  // namespace cubesim
