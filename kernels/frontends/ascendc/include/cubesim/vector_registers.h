// Access to the vector unit's registers that hold computed data.
#pragma once

namespace cubesim {

// The register file is a tensor of 32-byte blocks just past the end of UB, so the values engine
// computes its contents and the race check covers it.
enum RegisterBlock { COMPARE_MASK_BLOCK, EXTREMUM_BLOCK = 2, SUM_BLOCK, FIRST_SPILL_BLOCK = 8 };

inline Operand get_register_block(int64_t block) {
    const int64_t start = AscendC::TOTAL_UB_SIZE;
    const int64_t buffer = declare_buffer(
        {int(Memory::UB), start, REGISTER_FILE_BYTES, 1, REGISTER_FILE, REGISTER_FILE});
    return {Memory::UB, buffer, start + block * BLOCK_BYTES, UINT8_CODE};
}

// Return the value that the vector unit will read at `operand`. No scalar read is recorded.
template <typename T>
CUBESIM_UNINSTRUMENTED T peek_scalar(Operand operand) {
    T value{};
    if constexpr (is_vector_core) {
        if (operand.get_offset() % sizeof(T)) fail("an operand must start on a 32-byte boundary");
        __builtin_memcpy(&value, fetch_bytes(operand, sizeof(T)), sizeof(T));
    }
    return value;
}

// Whether the kernel has asked for 16-bit floating-point results to saturate.
struct SaturationRequest {
    bool is_active = false;
};

CUBESIM_UNINSTRUMENTED inline void validate_overflow_mode(Operand dst) {
    if (get_state<SaturationRequest>().is_active &&
        (dst.get_dtype() == FLOAT16_CODE || dst.get_dtype() == BFLOAT16_CODE)) {
        fail(
            "16-bit results after SetOverflow(0) are not supported; the platform's overflow_mode "
            "sets that mode for the whole kernel");
    }
}

// Convert a result of GetPhyAddr, of which only the low 32 bits matter.
template <typename T>
Operand get_ub_operand(uint64_t address) {
    return reinterpret_cast<T*>(region_base + static_cast<uint32_t>(address));
}

}  // namespace cubesim

namespace AscendC {

struct AscendCUtils {
    static constexpr int32_t GetBitSize(int32_t size_bytes) { return 8 * size_bytes; }
    static constexpr int32_t GetC0Size() { return cubesim::BLOCK_BYTES; }
    static constexpr int32_t GetC0Count(int32_t element_bytes) {
        return GetC0Size() / element_bytes;
    }

    template <typename T>
    static void SetMask(uint64_t high, uint64_t low) {
        SetVectorMask<T>(high, low);
    }
    template <typename T>
    static void SetMask(int32_t element_count) {
        SetVectorMask<T>(element_count);
    }

    static void SetOverflow(uint64_t produces_infinity) {
        cubesim::get_state<cubesim::SaturationRequest>().is_active = !produces_infinity;
    }
};

}  // namespace AscendC
