// TPipe and TBufPool, which assign addresses to queues and buffers.
#pragma once

namespace cubesim {

// Consecutive allocation in each memory.
class Allocator {
public:
    template <typename QueueType>
    bool InitBuffer(QueueType& queue, uint8_t slot_count, uint32_t size_bytes, Site = {}) {
        const uint32_t slot_bytes = align_size(QueueType::POSITION, size_bytes);
        const uint32_t address = allocate(QueueType::POSITION, uint64_t(slot_bytes) * slot_count);
        if (!slot_count) fail("InitBuffer needs at least 1 buffer for a queue, got 0");
        queue.bind_slots(QueueType::POSITION, QueueType::EVENT, address, slot_bytes, slot_count);
        return true;
    }

    template <AscendC::TPosition position>
    bool InitBuffer(AscendC::TBuf<position>& buffer, uint32_t size_bytes, Site = {}) {
        const uint32_t aligned_bytes = align_size(position, size_bytes);
        const uint32_t address = allocate(position, aligned_bytes);
        buffer.bytes.address_ = {aligned_bytes, address, nullptr, uint8_t(position)};
        buffer.bytes.buffer = declare_buffer({int(get_memory(position)), address, aligned_bytes});
        return true;
    }

    template <typename Pool>
    bool InitBufPool(Pool& pool, uint32_t size_bytes, Site = {}) {
        const uint32_t aligned_bytes = align_size(Pool::POSITION, size_bytes);
        pool.bind_range(allocate(Pool::POSITION, aligned_bytes), aligned_bytes);
        return true;
    }

    template <typename Pool, typename SharedPool>
    bool InitBufPool(Pool& pool, uint32_t size_bytes, SharedPool& shared_pool, Site = {}) {
        pool.bind_range(shared_pool.start_byte, align_size(Pool::POSITION, size_bytes));
        return true;
    }

protected:
    uint32_t next_bytes_[1 << MEMORY_BITS] = {};
    uint32_t end_byte_ = INT32_MAX;  // the simulator checks the capacities of the memories

private:
    static uint32_t align_size(AscendC::TPosition position, uint32_t size_bytes) {
        constexpr uint32_t alignments[] = {32, 32, 512, 512, 1024, 32, 64, 128};  // by Memory
        const uint32_t alignment = alignments[int(get_memory(position))];
        return (size_bytes + alignment - 1) / alignment * alignment;
    }

    uint32_t allocate(AscendC::TPosition position, uint64_t size_bytes) {
        const Memory memory = get_memory(position);
        const uint32_t address = next_bytes_[int(memory)];
        if (address + size_bytes > end_byte_) {
            raise_error("capacity", "InitBuffer needs %llu bytes, which its TPipe or TBufPool does "
                        "not have; use smaller tiles", (unsigned long long)size_bytes);
        }
        next_bytes_[int(memory)] += size_bytes;
        uint32_t& ub_end_byte = get_state<BufferTable>().ub_end_byte;
        if (memory == Memory::UB && address + size_bytes > ub_end_byte) {
            ub_end_byte = address + size_bytes;
        }
        return address;
    }
};

}  // namespace cubesim

namespace AscendC {

template <TPosition position, uint32_t max_buffer_count = 4>
class TBufPool : public cubesim::Allocator {
public:
    static constexpr TPosition POSITION = position;
    uint32_t start_byte = 0;

    void bind_range(uint32_t address, uint32_t size_bytes) {
        next_bytes_[int(cubesim::get_memory(position))] = start_byte = address;
        end_byte_ = address + size_bytes;
    }

    // The buffers that follow reuse these bytes, so the earlier ones must be complete.
    void Reset(cubesim::Site = {}) {
        cubesim::SlotTable& table = cubesim::get_state<cubesim::SlotTable>();
        for (int index = 0; index < table.count; ++index) {
            if (contains(table.slots[index])) cubesim::wait_for_freed_slots(&table.slots[index], 1);
        }
        while (table.count && contains(table.slots[table.count - 1])) --table.count;
        cubesim::insert_barrier(PIPE_ALL);
        bind_range(start_byte, end_byte_ - start_byte);
    }

private:
    bool contains(const cubesim::SlotState& slot) const {
        const uint32_t address = slot.address.bufferAddr;
        return GetPhyType(TPosition(slot.address.logicPos)) == GetPhyType(position) &&
               start_byte <= address && address < end_byte_;
    }
};

class TPipe : public cubesim::Allocator {
public:
    TPipe() { Init(); }
    ~TPipe() {
        if (!is_destroyed_) Destroy();
    }

    void Init() {
        static_cast<Allocator&>(*this) = {};
        is_destroyed_ = false;
        cubesim::get_state<TPipe*>() = this;
        cubesim::get_state<cubesim::BufferTable>().ub_end_byte = 0;
    }

    void DestroyWithoutPipeAll(cubesim::Site = {}) {
        cubesim::finish_queues();
        cubesim::get_state<cubesim::SlotTable>().count = 0;
        cubesim::get_state<cubesim::FlagIdPool>() = {};
        is_destroyed_ = true;
    }

    void Destroy(cubesim::Site = {}) {
        DestroyWithoutPipeAll();
        cubesim::insert_barrier(PIPE_ALL);
    }

    void Reset(cubesim::Site = {}) {
        Destroy();
        Init();
    }

    template <HardEvent event>
    TEventID AllocEventID(cubesim::Site = {}) {
        return cubesim::get_state<cubesim::FlagIdPool>().allocate_id(event);
    }
    template <HardEvent event>
    void ReleaseEventID(TEventID flag_id) {
        cubesim::get_state<cubesim::FlagIdPool>().release_id(event, flag_id);
    }
    TEventID FetchEventID(HardEvent event, cubesim::Site = {}) {
        return cubesim::get_state<cubesim::FlagIdPool>().find_free_id(event);
    }
    template <HardEvent event>
    TEventID FetchEventID(cubesim::Site = {}) {
        return FetchEventID(event);
    }

private:
    bool is_destroyed_ = false;
};

// The free part of UB. It leaves out the last 8 KiB, which Select uses, if anything else is free.
template <typename T, TPosition position>
bool PopStackBuffer(LocalTensor<T>& tensor, cubesim::Site = {}) {
    uint32_t& ub_end_byte = cubesim::get_state<cubesim::BufferTable>().ub_end_byte;
    const uint32_t used_bytes = ub_end_byte;
    const uint32_t start = (used_bytes + ONE_BLK_SIZE - 1) / ONE_BLK_SIZE * ONE_BLK_SIZE;
    const uint32_t end = start < TOTAL_VEC_LOCAL_SIZE ? TOTAL_VEC_LOCAL_SIZE : TOTAL_UB_SIZE;
    if (start >= end) return false;
    tensor = LocalTensor<uint8_t>(position, start, end - start).template ReinterpretCast<T>();
    ub_end_byte = used_bytes;
    return true;
}

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr(cubesim::Site = {}) {
    AscendC::TPipe* pipe = cubesim::get_state<AscendC::TPipe*>();
    if (!pipe) cubesim::fail("GetTPipePtr is called before a TPipe is constructed");
    return pipe;
}

namespace AscendC {
using ::GetTPipePtr;
}
