// Operands of call records, and the declarations of the on-chip buffers that they refer to.
#pragma once

namespace cubesim {

// A type that the simulator lacks is moved as the unsigned integer of its size.
template <typename Element>
constexpr int64_t get_dtype_code() {
    using T = std::remove_cv_t<Element>;
    if constexpr (std::is_void_v<T>) {
        return UINT8_CODE;
    } else if constexpr (std::is_same_v<T, half>) {
        return FLOAT16_CODE;
    } else if constexpr (std::is_same_v<T, bfloat16_t>) {
        return BFLOAT16_CODE;
    } else if constexpr (std::is_same_v<T, float>) {
        return FLOAT32_CODE;
    } else {
        constexpr bool is_signed = std::is_integral_v<T> && std::is_signed_v<T>;
        switch (sizeof(T)) {
            case 2: return is_signed ? INT16_CODE : UINT16_CODE;
            case 4: return is_signed ? INT32_CODE : UINT32_CODE;
            case 8: return is_signed ? INT64_CODE : UINT64_CODE;
            default: return is_signed ? INT8_CODE : UINT8_CODE;
        }
    }
}

constexpr Memory get_memory(AscendC::TPosition position) {
    constexpr Memory memories[] = {Memory::GM,  Memory::UB,  Memory::L1, Memory::L0A,
                                   Memory::L0B, Memory::L0C, Memory::BT, Memory::FB};
    return memories[int(AscendC::GetPhyType(position))];
}

constexpr bool has_memory(Memory memory) {
    return memory == Memory::GM || (memory == Memory::UB) == is_vector_core;
}

// The buffers that this core has declared, most recent last.
struct BufferTable {
    static constexpr int CAPACITY = 256;
    struct Entry {
        Declaration declaration;
        int64_t first_buffer;
    };
    Entry entries[CAPACITY];
    int64_t count;
    uint32_t ub_end_byte;  // of the buffers in use
};

// Return the buffer index of a declaration's first slot.
inline uint16_t declare_buffer(Declaration declaration) {
    BufferTable& table = get_state<BufferTable>();
    declaration.location = status->location;
    for (int64_t index = 0; index < table.count && index < table.CAPACITY; ++index) {
        const BufferTable::Entry& entry = table.entries[index];
        if (entry.declaration.start_byte == declaration.start_byte &&
            !__builtin_memcmp(&entry.declaration, &declaration, offsetof(Declaration, location))) {
            return entry.first_buffer;
        }
    }
    int64_t first_buffer = 0;
    request("declare", &declaration, sizeof(declaration), &first_buffer, sizeof(first_buffer));
    table.entries[table.count++ % table.CAPACITY] = {declaration, first_buffer};
    return first_buffer;
}

// Return the latest buffer that contains an address, or else one that extends to the memory's end.
inline uint16_t find_buffer(Memory memory, int64_t address) {
    const BufferTable& table = get_state<BufferTable>();
    const int64_t first_index = table.count > table.CAPACITY ? table.count - table.CAPACITY : 0;
    for (int64_t index = table.count - 1; index >= first_index; --index) {
        const auto& [declaration, first_buffer] = table.entries[index % table.CAPACITY];
        const int64_t offset = address - declaration.start_byte;
        const int64_t slot_count = declaration.slot_count ? declaration.slot_count : 1;
        if (declaration.memory == int(memory) && offset >= 0 &&
            offset < declaration.size_bytes * slot_count) {
            return first_buffer + offset / declaration.size_bytes;
        }
    }
    return declare_buffer({int(memory), address, INT32_MAX, 0, -1});
}

// Return 0 for UB, 1 + i for GM tensor i, and -1 for any other host address. A tensor starts in the
// middle of its region, so that a pointer before it is attributed to it too.
inline int64_t find_region(const volatile void* pointer) {
    const Launch& launch = current_core->launch;
    const uint64_t region = (uint64_t(pointer) - uint64_t(region_base)) >> launch.region_shift;
    return region <= uint64_t(launch.gm_tensor_count) ? region : -1;
}

inline uint8_t* get_region_start(int64_t region) {
    const int64_t shift = current_core->launch.region_shift;
    return region ? region_base + (region << shift) + (int64_t(1) << (shift - 1)) : region_base;
}

// An address in one buffer, with the element type that a call uses.
struct Operand {
    int64_t word = 0;

    Operand() = default;

    CUBESIM_INLINE Operand(Memory memory, int64_t buffer, int64_t offset_bytes, int64_t dtype) {
        constexpr int64_t limit = OFFSET_BIAS / 2;
        const int64_t offset = uint64_t(offset_bytes + limit) < 2 * limit ? offset_bytes : limit;
        word = buffer << BUFFER_SHIFT | int64_t(memory) << MEMORY_SHIFT | dtype << DTYPE_SHIFT |
               (offset + OFFSET_BIAS);
    }

    // From a `__gm__` or `__ubuf__` pointer.
    template <typename T>
    Operand(T* pointer) : Operand(from_pointer(pointer, get_dtype_code<T>())) {}

    static Operand from_pointer(const volatile void* pointer, int64_t dtype) {
        const int64_t region = find_region(pointer);
        if (region < 0) fail("the pointer %p is neither in an argument tensor nor in UB", pointer);
        const int64_t offset = (const uint8_t*)pointer - get_region_start(region);
        if (region) return {Memory::GM, region - 1, offset, dtype};
        return {Memory::UB, find_buffer(Memory::UB, offset), offset, dtype};
    }

    Memory get_memory() const { return Memory(word >> MEMORY_SHIFT & ((1 << MEMORY_BITS) - 1)); }
    int64_t get_buffer() const { return word >> BUFFER_SHIFT; }
    int64_t get_offset() const { return (word & (2 * OFFSET_BIAS - 1)) - OFFSET_BIAS; }
    int64_t get_dtype() const { return word >> DTYPE_SHIFT & ((1 << DTYPE_BITS) - 1); }

    template <typename T>
    Operand as() const {
        return {get_memory(), get_buffer(), get_offset(), get_dtype_code<T>()};
    }

    Operand advance(int64_t bytes) const {
        return {get_memory(), get_buffer(), get_offset() + bytes, get_dtype()};
    }
};

CUBESIM_INLINE int64_t encode_word(int64_t value) { return value; }
CUBESIM_INLINE int64_t encode_word(bool value) { return value; }
CUBESIM_INLINE int64_t encode_word(float value) { return __builtin_bit_cast(int32_t, value); }
CUBESIM_INLINE int64_t encode_word(Operand operand) { return operand.word; }

}  // namespace cubesim
