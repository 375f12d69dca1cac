// TQue, TQueBind and TBuf. A queue takes flag ids from the core's pool, as on the chip.
#pragma once

namespace cubesim {

// Return the event that passes a slot from its producer to its consumer.
constexpr AscendC::HardEvent get_queue_event(AscendC::TPosition source, AscendC::TPosition target) {
    using AscendC::HardEvent, AscendC::TPosition;
    const Memory from = get_memory(source), to = get_memory(target);
    if (from == Memory::L0C) return HardEvent::M_FIX;
    if (to == Memory::FB) return HardEvent::FIX_FIX;
    if (to == Memory::L1) return HardEvent::MTE2_MTE1;
    if (to == Memory::GM) return from == Memory::L1 ? HardEvent::MTE2_MTE3 : HardEvent::V_MTE3;
    if (to != Memory::UB) return from == Memory::GM ? HardEvent::MTE2_M : HardEvent::MTE1_M;
    if (from == Memory::GM) return HardEvent::MTE2_V;
    if (source == TPosition::VECIN && target == TPosition::VECOUT) return HardEvent::MTE2_MTE3;
    if (source == TPosition::VECOUT && target == TPosition::VECIN) return HardEvent::MTE3_MTE2;
    return HardEvent::V_V;
}

// Return the position that a TQue's data comes from.
constexpr AscendC::TPosition get_source_position(AscendC::TPosition position) {
    const Memory memory = get_memory(position);
    const bool is_input = memory == Memory::L1 || position == AscendC::TPosition::VECIN;
    if (is_input) return AscendC::TPosition::GM;
    return memory == Memory::UB || memory == Memory::L0C ? position : AscendC::TPosition::A1;
}

constexpr AscendC::TPosition get_target_position(AscendC::TPosition position) {
    const bool is_output =
        position == AscendC::TPosition::VECOUT || position == AscendC::TPosition::CO1;
    return is_output ? AscendC::TPosition::GM : position;
}

struct SlotTable {
    static constexpr int CAPACITY = 256;
    SlotState slots[CAPACITY];
    int count;
};

inline Operand get_slot_operand(const SlotState& slot) {
    return {get_memory(AscendC::TPosition(slot.address.logicPos)), slot.buffer, 0, 0};
}

inline int8_t signal_slot(AscendC::HardEvent event, Operand slot) {
    if (get_source(event) == get_target(event) || !has_event(event)) return set_event(event, 0), -1;
    const int8_t flag_id = get_state<FlagIdPool>().allocate_id(event);
    set_event(event, flag_id, slot);
    return flag_id;
}

inline void await_slot(AscendC::HardEvent event, int8_t& flag_id, Operand slot) {
    if (flag_id < 0) return;
    wait_event(event, flag_id, slot);
    get_state<FlagIdPool>().release_id(event, flag_id);
    flag_id = -1;
}

// Wait for the flags of freed slots, so that none stays set.
inline void wait_for_freed_slots(SlotState* slots, int count) {
    for (int index = 0; index < count; ++index) {
        await_slot(slots[index].freed_event, slots[index].freed_flag_id, {});
    }
}

inline void finish_queues() {
    wait_for_freed_slots(get_state<SlotTable>().slots, get_state<SlotTable>().count);
}

class Queue {
public:
    static constexpr int MAX_DEPTH = 64;

    bool HasTensorInQue() const { return queued_count_; }
    int32_t GetTensorCountInQue() const { return queued_count_; }
    void FreeAllEvent(Site = {}) { wait_for_freed_slots(slots_, slot_count_); }

    bool HasIdleBuffer() const {
        for (int index = 0; index < slot_count_; ++index) {
            if (!slots_[index].is_allocated) return true;
        }
        return false;
    }

    void bind_slots(AscendC::TPosition position, AscendC::HardEvent event, uint32_t address,
                    uint32_t slot_bytes, int slot_count) {
        SlotTable& table = get_state<SlotTable>();
        if (table.count + slot_count > table.CAPACITY) fail("the queues have too many buffers");
        const pipe_t producer = get_source(event), consumer = get_target(event);
        const uint16_t first_buffer = declare_buffer(
            {int(get_memory(position)), address, slot_bytes, slot_count, producer, consumer});
        *this = {};
        slots_ = table.slots + table.count;
        table.count += slot_count_ = slot_count;
        for (int index = 0; index < slot_count; ++index) {
            const AscendC::TBuffAddr slot_address = {slot_bytes, address + index * slot_bytes,
                                                     (uint8_t*)&slots_[index], uint8_t(position)};
            slots_[index] = {slot_address, uint16_t(first_buffer + index), false, event,
                             make_event(consumer, producer), -1, -1};
        }
    }

    // Add a slot at any address. A queue's slots must be added one after another.
    void append_slot(AscendC::TPosition position, AscendC::HardEvent event, uint32_t address,
                     uint32_t slot_bytes) {
        const SlotTable& table = get_state<SlotTable>();
        const int slot_count = slot_count_;
        if (slot_count && slots_ + slot_count != table.slots + table.count) {
            fail("call InitBufHandle for all buffers of one queue before those of the next");
        }
        bind_slots(position, event, address, slot_bytes, 1);
        slots_ -= slot_count;
        slot_count_ += slot_count;
    }

protected:
    SlotState& allocate_slot() {
        if (!slot_count_) fail("AllocTensor is called on a queue that has had no InitBuffer");
        for (int attempt = 0; attempt < slot_count_; ++attempt) {
            SlotState& slot = slots_[next_slot_];
            next_slot_ = next_slot_ + 1 == slot_count_ ? 0 : next_slot_ + 1;
            if (slot.is_allocated) continue;
            slot.is_allocated = true;
            const pipe_t producer = get_target(slot.freed_event);
            if (slot.freed_flag_id >= 0) {
                await_slot(slot.freed_event, slot.freed_flag_id, get_slot_operand(slot));
            } else if (has_event(slot.freed_event) && producer != get_source(slot.freed_event)) {
                calls::AcquireSlot(producer, get_slot_operand(slot));
            }
            return slot;
        }
        raise_error("deadlock",
                    "AllocTensor waits forever, because all %d buffers of the queue are allocated; "
                    "call FreeTensor first, or give InitBuffer more buffers",
                    slot_count_);
    }

    static SlotState& get_slot(const UntypedTensor& tensor) {
        if (!tensor.address_.bufferHandle) fail("the tensor is not from a queue's AllocTensor");
        return *(SlotState*)tensor.address_.bufferHandle;
    }

    // A depth of 0 is the in-place queue, which keeps no order.
    void enqueue(SlotState& slot, AscendC::HardEvent event, int depth) {
        if (depth && queued_count_ == depth) {
            fail("EnQue exceeds the queue's depth of %d; call DeQue first, or raise the depth",
                 depth);
        }
        if (depth) entries_[(head_ + queued_count_++) % MAX_DEPTH] = &slot;
        slot.filled_event = event;
        slot.filled_flag_id = signal_slot(event, {});
    }

    SlotState& dequeue() {
        if (!queued_count_) {
            raise_error("deadlock",
                        "DeQue waits forever, because the queue is empty; call EnQue first");
        }
        SlotState& slot = *entries_[head_];
        head_ = (head_ + 1) % MAX_DEPTH;
        --queued_count_;
        await_slot(slot.filled_event, slot.filled_flag_id, {});
        return slot;
    }

    static void free_slot(SlotState& slot) {
        if (!slot.is_allocated) fail("FreeTensor is called twice for one AllocTensor");
        slot.is_allocated = false;
        slot.freed_flag_id = signal_slot(slot.freed_event, get_slot_operand(slot));
    }

    template <typename T>
    static AscendC::LocalTensor<T> make_tensor(const SlotState& slot) {
        AscendC::LocalTensor<T> tensor(slot.address);
        tensor.buffer = slot.buffer;
        return tensor;
    }

private:
    SlotState* slots_ = nullptr;
    SlotState* entries_[MAX_DEPTH];
    int slot_count_ = 0, next_slot_ = 0, head_ = 0, queued_count_ = 0;
};

}  // namespace cubesim

namespace AscendC {

struct TQueConfig {
    bool nd2nz = false;
    bool nz2nd = false;
    bool scmBlockGroup = false;
    uint32_t bufferLen = 0;
    uint32_t bufferNumber = 0;
    uint32_t consumerSize = 0;
    TPosition consumer[8] = {};
    bool enableStaticEvtId = false;
    bool enableLoopQueue = false;
};

constexpr TQueConfig GetTQueConfig(bool nd2nz, bool nz2nd, bool is_block_group, uint32_t length,
                                   uint32_t count, uint32_t consumer_count, const TPosition[],
                                   bool has_static_ids = false, bool is_loop = false) {
    return {nd2nz, nz2nd, is_block_group, length, count, consumer_count, {},
            has_static_ids, is_loop};
}

template <TPosition source, TPosition target, int32_t depth, auto config = 0>
class TQueBind : public cubesim::Queue {
public:
    static constexpr HardEvent EVENT = cubesim::get_queue_event(source, target);
    static constexpr TPosition POSITION =
        source == TPosition::CO1 || GetPhyType(target) == Hardware::GM ? source : target;

    // A pool from EXTERN_IMPL_BUFPOOL calls these two.
    void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) { *this = {}; }
    void InitBufHandle(void*, uint32_t, TBufHandle, uint32_t address, uint32_t size_bytes,
                       cubesim::Site = {}) {
        append_slot(POSITION, EVENT, address, size_bytes);
    }

    bool VacantInQue() const { return GetTensorCountInQue() < depth; }

    template <typename T>
    LocalTensor<T> AllocTensor(cubesim::Site = {}) {
        return make_tensor<T>(allocate_slot());
    }
    template <typename T>
    void AllocTensor(LocalTensor<T>& tensor, cubesim::Site = {}) {
        tensor = AllocTensor<T>();
    }

    template <typename T>
    bool EnQue(const LocalTensor<T>& tensor, cubesim::Site = {}) {
        return EnQue<source, target>(tensor);
    }
    template <TPosition user_source, TPosition user_target, typename T>
    bool EnQue(const LocalTensor<T>& tensor, cubesim::Site = {}) {
        constexpr HardEvent event = cubesim::get_queue_event(user_source, user_target);
        enqueue(get_slot(tensor), event, depth < MAX_DEPTH ? depth : MAX_DEPTH);
        return true;
    }

    TBufHandle DeQue(cubesim::Site = {}) { return dequeue().address.bufferHandle; }
    template <typename T>
    LocalTensor<T> DeQue(cubesim::Site = {}) {
        return make_tensor<T>(dequeue());
    }
    template <TPosition, TPosition, typename T>
    LocalTensor<T> DeQue(cubesim::Site = {}) {
        return DeQue<T>();
    }
    template <typename T>
    void DeQue(LocalTensor<T>& tensor, cubesim::Site = {}) {
        if constexpr (depth > 0) tensor = DeQue<T>();
        cubesim::SlotState& slot = get_slot(tensor);
        cubesim::await_slot(slot.filled_event, slot.filled_flag_id, {});
    }

    template <typename T>
    void FreeTensor(const LocalTensor<T>& tensor, cubesim::Site = {}) {
        if (tensor.GetBufferHandle()) free_slot(get_slot(tensor));
    }
};

template <TPosition position, int32_t depth, auto config = 0>
class TQue : public TQueBind<cubesim::get_source_position(position),
                             cubesim::get_target_position(position), depth, config> {};

template <TPosition position = TPosition::LCM>
class TBuf {
public:
    LocalTensor<uint8_t> bytes;  // set by InitBuffer

    void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) {}
    void InitBufHandle(void*, uint32_t, TBufHandle, uint32_t address, uint32_t size_bytes,
                       cubesim::Site = {}) {
        bytes = LocalTensor<uint8_t>(position, address, size_bytes);
    }

    template <typename T>
    LocalTensor<T> Get() const {
        return bytes.ReinterpretCast<T>();
    }

    template <typename T>
    LocalTensor<T> Get(uint32_t size) const {
        return GetWithOffset<T>(size, 0);
    }

    template <typename T>
    LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset_bytes) const {
        LocalTensor<T> tensor = bytes[offset_bytes].template ReinterpretCast<T>();
        tensor.SetSize(size);
        return tensor;
    }

    // These exist on the chip too, and do nothing.
    template <typename T>
    LocalTensor<T> AllocTensor() const {
        return Get<T>();
    }
    template <typename T>
    LocalTensor<T> DeQue() const {
        return Get<T>();
    }
    template <typename T>
    void EnQue(const LocalTensor<T>&) {}
    template <typename T>
    void FreeTensor(const LocalTensor<T>&) {}
};

}  // namespace AscendC
