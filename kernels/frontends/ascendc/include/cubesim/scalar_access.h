// Scalar reads and writes of UB and GM, through tensors and through raw pointers.
//
// The host memory behind such a pointer is only a cache. The compiler calls a hook before each load
// and store, which fetches the data from the simulator and records the access.
#pragma once

namespace cubesim {

struct ScalarCache {
    static constexpr int CAPACITY = 1024;
    static constexpr int MAX_HIT_COUNT = 4096;  // so that the simulator sees a core that spins
    struct Block {
        const uint8_t* start;
        int64_t epoch;
        int32_t valid_bytes;
        int32_t hit_count;
    };
    Block blocks[CAPACITY];
    int64_t scalar_word_count;  // of records that leave the cache valid
    uint8_t* pending_store;
    int64_t pending_bytes;
    int64_t pending_location;
    TensorAccess tensor_accesses[MAX_GM_TENSORS];
};

inline ScalarCache scalar_cache;

inline int64_t count_recorded_words() {
    return current_core->flushed_word_count + (current_core->cursor - current_core->words);
}

// Return a value that changes whenever writable data may have changed.
inline int64_t get_epoch() {
    return (status->switch_count << 40) + count_recorded_words() - scalar_cache.scalar_word_count;
}

inline TensorAccess get_tensor_access(Operand operand) {
    if (operand.get_memory() != Memory::GM) return TensorAccess::WRITABLE;
    return scalar_cache.tensor_accesses[operand.get_buffer()];
}

inline uint8_t* get_host_pointer(Operand operand) {
    const bool is_gm = operand.get_memory() == Memory::GM;
    if (!is_gm && operand.get_memory() != Memory::UB) fail("a scalar access must be to UB or GM");
    const int64_t region = is_gm ? 1 + operand.get_buffer() : 0;
    uint8_t* pointer = get_region_start(region) + operand.get_offset();
    if (find_region(pointer + sizeof(int64_t)) != region || operand.get_offset() < 0) {
        request("out_of_bounds", &operand, sizeof(operand));
    }
    return pointer;
}

// Make the host copy of `size` bytes current. They do not cross a block boundary.
inline const uint8_t* fetch_bytes(Operand operand, int64_t size) {
    uint8_t* pointer = get_host_pointer(operand);
    const uint64_t number = uint64_t(pointer) / READ_BLOCK_BYTES;
    uint8_t* start = (uint8_t*)(number * READ_BLOCK_BYTES);
    ScalarCache::Block& block = scalar_cache.blocks[number % (ScalarCache::CAPACITY - 3)];
    const TensorAccess access = get_tensor_access(operand);
    if (block.start != start || access == TensorAccess::UNCACHED ||
        (access == TensorAccess::WRITABLE && block.epoch != get_epoch()) ||
        (access != TensorAccess::CONSTANT && ++block.hit_count > ScalarCache::MAX_HIT_COUNT)) {
        const int32_t length = request("read", &operand, sizeof(operand), start, READ_BLOCK_BYTES);
        block = {start, get_epoch(), length, 0};
    }
    if (pointer + size > start + block.valid_bytes) {
        request("out_of_bounds", &operand, sizeof(operand));
    }
    return pointer;
}

// The record comes first, so that the simulator sees the synchronization that is inserted for it.
inline const uint8_t* read_bytes(Operand operand, int64_t size) {
    if (!current_core->limit) record_pending_store();
    if (operand.get_offset() % size) fail("a scalar read of %d bytes is misaligned", int(size));
    if (get_tensor_access(operand) != TensorAccess::CONSTANT) {
        const int64_t word_count = count_recorded_words();
        calls::ReadScalar(operand);
        scalar_cache.scalar_word_count += count_recorded_words() - word_count;
    }
    return fetch_bytes(operand, size);
}

inline void write_bytes(Operand operand, int64_t bits, int64_t size) {
    if (!current_core->limit) record_pending_store();
    if (operand.get_offset() % size) fail("a scalar write of %d bytes is misaligned", int(size));
    const int64_t word_count = count_recorded_words();
    calls::WriteScalar(operand, bits);
    scalar_cache.scalar_word_count += count_recorded_words() - word_count;
    __builtin_memcpy(get_host_pointer(operand), &bits, size);
}

template <typename T>
T read_scalar(Operand operand) {
    std::remove_cv_t<T> value;
    __builtin_memcpy(&value, read_bytes(operand, sizeof(T)), sizeof(T));
    return value;
}

template <typename T>
void write_scalar(Operand operand, T value) {
    int64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T) < sizeof(bits) ? sizeof(T) : sizeof(bits));
    write_bytes(operand, bits, sizeof(T));
}

// Split a raw access into the widest aligned elements, and call `access(operand, pointer, size)`.
template <typename Access>
void split_raw_access(const uint8_t* pointer, int64_t size, Access access) {
    constexpr int64_t dtypes[] = {UINT8_CODE, UINT16_CODE, UINT32_CODE, UINT64_CODE};
    for (const uint8_t* end = pointer + size; pointer < end;) {
        int shift = __builtin_ctzll(uint64_t(pointer) | 8);
        while (end - pointer < (1 << shift)) --shift;
        access(Operand::from_pointer(pointer, dtypes[shift]), pointer, 1 << shift);
        pointer += 1 << shift;
    }
}

// A hook runs before its store, so the value is recorded at the core's next event.
inline void record_pending_store() {
    const int64_t location = status->location;
    current_core->limit = current_core->words + CHUNK_WORDS;
    status->location = scalar_cache.pending_location;
    const auto write = [](Operand operand, const uint8_t* data, int size) {
        int64_t bits = 0;
        __builtin_memcpy(&bits, data, size);
        write_bytes(operand, bits, size);
    };
    split_raw_access(scalar_cache.pending_store, scalar_cache.pending_bytes, write);
    status->location = location;
}

__attribute__((noinline)) inline void prepare_load(const void* pointer, int64_t size) {
    const auto read = [](Operand operand, const uint8_t*, int size) { read_bytes(operand, size); };
    split_raw_access((const uint8_t*)pointer, size, read);
}

__attribute__((noinline)) inline void prepare_store(void* pointer, int64_t size) {
    if (!current_core->limit) record_pending_store();
    Operand::from_pointer(pointer, UINT8_CODE);  // declares its buffer while no store is pending
    scalar_cache.pending_store = (uint8_t*)pointer;
    scalar_cache.pending_bytes = size;
    scalar_cache.pending_location = status->location;
    current_core->limit = nullptr;
}

inline uint64_t region_bytes;  // of all regions; 0 while the library initializes

CUBESIM_INLINE bool is_device_pointer(const void* pointer) {
    return __builtin_expect(uint64_t(pointer) - uint64_t(region_base) < region_bytes, 0);
}

}  // namespace cubesim

// The hooks of clang's -fsanitize=thread.
#define CUBESIM_ACCESS_HOOKS(prefix, size)                                            \
    extern "C" void __tsan_##prefix##read##size(void* pointer) {                    \
        if (cubesim::is_device_pointer(pointer)) cubesim::prepare_load(pointer, size); \
    }                                                                                 \
    extern "C" void __tsan_##prefix##write##size(void* pointer) {                   \
        if (cubesim::is_device_pointer(pointer)) cubesim::prepare_store(pointer, size); \
    }
CUBESIM_ACCESS_HOOKS(, 1)
CUBESIM_ACCESS_HOOKS(, 2)
CUBESIM_ACCESS_HOOKS(, 4)
CUBESIM_ACCESS_HOOKS(, 8)
CUBESIM_ACCESS_HOOKS(, 16)
CUBESIM_ACCESS_HOOKS(unaligned_, 2)
CUBESIM_ACCESS_HOOKS(unaligned_, 4)
CUBESIM_ACCESS_HOOKS(unaligned_, 8)
CUBESIM_ACCESS_HOOKS(unaligned_, 16)

extern "C" void __tsan_init() {}
extern "C" void __tsan_vptr_read(void*) {}
extern "C" void __tsan_vptr_update(void*, void*) {}

extern "C" void* __tsan_memmove(void* dst, const void* src, size_t size) {
    if (cubesim::is_device_pointer(src)) cubesim::prepare_load(src, size);
    if (cubesim::is_device_pointer(dst)) cubesim::prepare_store(dst, size);
    return __builtin_memmove(dst, src, size);
}

extern "C" void* __tsan_memcpy(void* dst, const void* src, size_t size) {
    return __tsan_memmove(dst, src, size);
}

extern "C" void* __tsan_memset(void* dst, int value, size_t size) {
    if (cubesim::is_device_pointer(dst)) cubesim::prepare_store(dst, size);
    return __builtin_memset(dst, value, size);
}
