// LocalTensor and GlobalTensor.
#pragma once

namespace AscendC {

using TTagType = int32_t;
using TBufHandle = uint8_t*;

struct ShapeInfo {
    static constexpr int MAX_RANK = 8;

    ShapeInfo() = default;
    ShapeInfo(uint8_t rank, const uint32_t extents[], DataFormat format = DataFormat::ND)
        : ShapeInfo(rank, extents, rank, extents, format) {}
    ShapeInfo(uint8_t rank, const uint32_t extents[], uint8_t original_rank,
              const uint32_t original_extents[], DataFormat format)
        : shapeDim(rank), originalShapeDim(original_rank), dataFormat(format) {
        for (int axis = 0; axis < rank && axis < MAX_RANK; ++axis) shape[axis] = extents[axis];
        for (int axis = 0; axis < original_rank && axis < MAX_RANK; ++axis) {
            originalShape[axis] = original_extents[axis];
        }
    }

    uint8_t shapeDim = 0;
    uint8_t originalShapeDim = 0;
    uint32_t shape[MAX_RANK] = {};
    uint32_t originalShape[MAX_RANK] = {};
    DataFormat dataFormat = DataFormat::ND;
};

inline int GetShapeSize(const ShapeInfo& info) {
    int size = 1;
    for (int axis = 0; axis < info.shapeDim; ++axis) size *= info.shape[axis];
    return size;
}

struct TBuffAddr {
    uint32_t dataLen = 0;  // in bytes
    uint32_t bufferAddr = 0;
    TBufHandle bufferHandle = nullptr;
    uint8_t logicPos = uint8_t(TPosition::MAX);
};

}  // namespace AscendC

namespace cubesim {

// Tensors are copied often and seldom have a shape, so each holds only an index into this table.
struct ShapeTable {
    static constexpr int CAPACITY = 1024;
    AscendC::ShapeInfo shapes[CAPACITY];
    int count;
};

class ShapeHolder {
public:
    void SetShapeInfo(const AscendC::ShapeInfo& shape, Site = {}) {
        ShapeTable& table = get_state<ShapeTable>();
        for (shape_index_ = table.count; shape_index_; --shape_index_) {
            if (has_same_shape(table.shapes[shape_index_], shape)) return;
        }
        if (table.count == table.CAPACITY - 1) fail("a core can use 1,023 distinct ShapeInfos");
        table.shapes[shape_index_ = ++table.count] = shape;
    }
    AscendC::ShapeInfo GetShapeInfo() const { return get_state<ShapeTable>().shapes[shape_index_]; }

private:
    static bool has_same_shape(const AscendC::ShapeInfo& left, const AscendC::ShapeInfo& right) {
        return left.shapeDim == right.shapeDim && left.originalShapeDim == right.originalShapeDim &&
               left.dataFormat == right.dataFormat &&
               !__builtin_memcmp(left.shape, right.shape, sizeof(left.shape)) &&
               !__builtin_memcmp(left.originalShape, right.originalShape, sizeof(left.shape));
    }

    uint16_t shape_index_ = 0;
};

template <typename T>
constexpr int64_t element_bits = AscendC::SizeOfBits<T>::value;

template <typename T>
constexpr uint64_t count_bytes(uint64_t elements) {
    return element_bits<T> == 4 ? elements / 2 : elements * sizeof(T);
}

// The state of a queue slot; see queues.h.
struct SlotState {
    AscendC::TBuffAddr address;
    uint16_t buffer;
    bool is_allocated;
    AscendC::HardEvent filled_event, freed_event;
    int8_t filled_flag_id, freed_flag_id;  // -1 unless the flag is set
    AscendC::TTagType tag;
};

// Record that the core uses a range of bytes whose address it chose itself.
inline uint16_t declare_placed_buffer(AscendC::TPosition position, uint32_t address,
                                      uint32_t size) {
    const Memory memory = get_memory(position);
    uint32_t& ub_end_byte = get_state<BufferTable>().ub_end_byte;
    if (memory == Memory::UB && address + size > ub_end_byte) ub_end_byte = address + size;
    return size ? declare_buffer({int(memory), address, size, 0, -1}) : 0;
}

class UntypedTensor : public ShapeHolder {
public:
    AscendC::TBuffAddr address_;
    uint16_t buffer = 0;  // 0 if it must be found from the address

    int32_t GetPosition() const { return address_.logicPos; }
    uint32_t GetLength() const { return address_.dataLen; }
    AscendC::TBufHandle GetBufferHandle() const { return address_.bufferHandle; }
    void SetBufferLen(uint32_t size_bytes) { address_.dataLen = size_bytes; }
    void SetAddr(const AscendC::TBuffAddr& address) { address_ = address, buffer = 0; }
    void SetUserTag(AscendC::TTagType tag) { get_slot().tag = tag; }
    AscendC::TTagType GetUserTag() const { return get_slot().tag; }

    Memory get_memory() const {
        if (address_.logicPos >= uint8_t(AscendC::TPosition::MAX)) {
            fail("a LocalTensor is used before it is allocated");
        }
        return cubesim::get_memory(AscendC::TPosition(address_.logicPos));
    }

protected:
    Operand make_operand(int64_t dtype) const {
        const Memory memory = get_memory();
        const int64_t address = int32_t(address_.bufferAddr);
        return {memory, buffer ? buffer : find_buffer(memory, address), address, dtype};
    }

private:
    SlotState& get_slot() const {
        return address_.bufferHandle ? *(SlotState*)address_.bufferHandle : get_state<SlotState>();
    }
};

template <typename T, bool is_comparison>
struct TensorExpression;  // see vector_operators.h

// An index that also stores the caller's line, since an operator cannot have default arguments.
struct LocatedIndex {
    template <typename T>
    CUBESIM_INLINE LocatedIndex(T index, Site = {}) : value(index) {}
    uint64_t value;
};

}  // namespace cubesim

namespace AscendC {

template <typename T>
class LocalTensor : public cubesim::UntypedTensor {
public:
    using PrimType = T;

    LocalTensor() = default;
    explicit LocalTensor(const TBuffAddr& address) { address_ = address; }
    LocalTensor(TPosition position, uint32_t address, uint32_t size, cubesim::Site = {}) {
        address_ = {uint32_t(cubesim::count_bytes<T>(size)), address, nullptr, uint8_t(position)};
        buffer = cubesim::declare_placed_buffer(position, address, address_.dataLen);
    }

    operator cubesim::Operand() const { return make_operand(cubesim::get_dtype_code<T>()); }

    template <typename U, bool is_comparison>
    void operator=(const cubesim::TensorExpression<U, is_comparison>& expression) const {
        expression.assign_to(*this);
    }

    CUBESIM_INLINE LocalTensor operator[](uint32_t offset) const {
        LocalTensor tensor = *this;
        const uint32_t offset_bytes = cubesim::count_bytes<T>(offset);
        tensor.address_.bufferAddr += offset_bytes;
        tensor.address_.dataLen -= offset_bytes;
        return tensor;
    }

    template <typename U>
    LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> tensor;
        static_cast<UntypedTensor&>(tensor) = *this;
        return tensor;
    }

    template <typename U>
    void SetAddrWithOffset(const LocalTensor<U>& source, uint32_t offset) {
        *this = source[offset].template ReinterpretCast<T>();
    }

    void InitBuffer(uint32_t address, uint32_t size, cubesim::Site = {}) {
        *this = LocalTensor(TPosition(address_.logicPos), address, size);
    }

    uint32_t GetSize() const { return uint64_t(address_.dataLen) * 8 / cubesim::element_bits<T>; }
    void SetSize(uint32_t size) { address_.dataLen = cubesim::count_bytes<T>(size); }

    // Its low 32 bits are the address on the chip. In UB, it is also a valid `__ubuf__` pointer.
    uint64_t GetPhyAddr(uint32_t offset = 0) const {
        const bool is_ub = get_memory() == cubesim::Memory::UB;
        return (is_ub ? uint64_t(cubesim::region_base) : 0) + (*this)[offset].address_.bufferAddr;
    }

    T GetValue(uint32_t index, cubesim::Site = {}) const {
        if constexpr (cubesim::is_cube_core) return T{};  // which has no UB
        return cubesim::read_scalar<T>((*this)[index]);
    }

    template <typename U>
    void SetValue(uint32_t index, U value, cubesim::Site = {}) const {
        if constexpr (cubesim::is_vector_core) cubesim::write_scalar((*this)[index], T(value));
    }

    T& operator()(cubesim::LocatedIndex index) const {
        if constexpr (cubesim::is_cube_core) return cubesim::get_state<T>();
        return *(T*)cubesim::get_host_pointer((*this)[index.value]);
    }
};

template <typename T>
class GlobalTensor : public cubesim::ShapeHolder {
public:
    using PrimType = T;

    T* address_ = nullptr;
    uint64_t size = 0;
    CacheMode cache_mode = CacheMode::CACHE_MODE_NORMAL;
    CacheRwMode cache_rw_mode = CacheRwMode::RW;

    void SetGlobalBuffer(T* pointer, uint64_t element_count = 0) {
        address_ = pointer;
        size = element_count;
    }

    operator cubesim::Operand() const {
        if (!address_) cubesim::fail("a GlobalTensor is used before SetGlobalBuffer, or is null");
        return address_;
    }

    CUBESIM_INLINE GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor tensor = *this;
        tensor.address_ = GetPhyAddr(offset);
        tensor.size -= offset;
        return tensor;
    }

    template <typename U>
    GlobalTensor<U> ReinterpretCast() const {
        GlobalTensor<U> tensor;
        tensor.SetGlobalBuffer((U*)address_,
                               size * cubesim::element_bits<T> / cubesim::element_bits<U>);
        tensor.cache_mode = cache_mode;
        tensor.cache_rw_mode = cache_rw_mode;
        return tensor;
    }

    template <CacheRwMode rw_mode = CacheRwMode::RW>
    void SetL2CacheHint(CacheMode mode) {
        cache_mode = mode;
        cache_rw_mode = rw_mode;
    }

    uint64_t GetSize() const { return size; }

    T* GetPhyAddr(uint64_t offset = 0) const {
        return (T*)(uint64_t(address_) + cubesim::count_bytes<T>(offset));
    }

    T GetValue(uint64_t index, cubesim::Site = {}) const {
        return cubesim::read_scalar<T>((*this)[index]);
    }

    void SetValue(uint64_t index, T value, cubesim::Site = {}) const {
        cubesim::write_scalar((*this)[index], value);
    }

    T& operator()(cubesim::LocatedIndex index) const {
        return *(T*)cubesim::get_host_pointer((*this)[index.value]);
    }
};

// Consecutive tensors from the start of one memory.
template <Hardware hardware = Hardware::UB>
class LocalMemAllocator {
public:
    uint32_t GetCurAddr() const { return address_; }

    template <TPosition position, typename T>
    LocalTensor<T> Alloc(uint32_t size, cubesim::Site = {}) {
        const LocalTensor<T> tensor(position, address_, size);
        address_ += (tensor.GetLength() + ONE_BLK_SIZE - 1) / ONE_BLK_SIZE * ONE_BLK_SIZE;
        return tensor;
    }
    template <typename T>
    LocalTensor<T> Alloc(uint32_t size, cubesim::Site = {}) {
        return Alloc<POSITIONS[int(hardware)], T>(size);
    }
    template <TPosition position, typename T, uint32_t size>
    LocalTensor<T> Alloc(cubesim::Site = {}) {
        return Alloc<position, T>(size);
    }
    template <typename T, uint32_t size>
    LocalTensor<T> Alloc(cubesim::Site = {}) {
        return Alloc<T>(size);
    }

private:
    static constexpr TPosition POSITIONS[] = {TPosition::GM, TPosition::VECCALC, TPosition::A1,
                                              TPosition::A2, TPosition::B2,      TPosition::CO1,
                                              TPosition::C2, TPosition::C2PIPE2GM};
    uint32_t address_ = 0;
};

}  // namespace AscendC
