// DataCopy and DataCopyPad of equal blocks.
#pragma once

namespace cubesim {

// A GM operand, and whether the access skips L2 (SetL2CacheHint.md).
struct GmOperand {
    template <typename T>
    GmOperand(const AscendC::GlobalTensor<T>& tensor)
        : operand(tensor),
          bypasses_l2(tensor.cache_mode == AscendC::CacheMode::CACHE_MODE_DISABLE) {}
    explicit GmOperand(Operand address) : operand(address), bypasses_l2(false) {}

    Operand operand;
    bool bypasses_l2;
};

template <typename T>
uint64_t get_element_bits(T value) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T) < sizeof(bits) ? sizeof(T) : sizeof(bits));
    return bits;
}

// Convert the bits of a T to a record's scalar: the bits of a float32, or an integer.
template <typename T>
int64_t encode_element(uint64_t bits) {
    constexpr int64_t dtype = get_dtype_code<T>();
    if constexpr (dtype == FLOAT16_CODE) {
        return encode_word(float(__builtin_bit_cast(half, uint16_t(bits))));
    } else if constexpr (dtype == BFLOAT16_CODE || dtype == FLOAT32_CODE) {
        return int32_t(bits << (32 - 8 * sizeof(T)));
    } else {
        return sizeof(T) < sizeof(bits) ? bits % (uint64_t(1) << 8 * sizeof(T) % 64) : bits;
    }
}

// The types that this core has written to L1, as a mask of dtype codes; see get_cube_operand.
struct L1Dtypes {
    int64_t mask;
};

inline void record_written_dtype(Operand dst) {
    if (dst.get_memory() == Memory::L1) get_state<L1Dtypes>().mask |= 1 << dst.get_dtype();
}

// Lengths and gaps in bytes.
struct BlockBytes {
    int64_t block_count, block_bytes, src_gap_bytes, dst_gap_bytes;

    BlockBytes(int64_t count, int64_t size_bytes, int64_t src_gap, int64_t dst_gap)
        : block_count(count), block_bytes(size_bytes), src_gap_bytes(src_gap),
          dst_gap_bytes(dst_gap) {}
    BlockBytes(const AscendC::DataCopyParams& params)
        : BlockBytes(params.blockCount, params.blockLen * AscendC::ONE_BLK_SIZE,
                     params.srcStride * AscendC::ONE_BLK_SIZE,
                     params.dstStride * AscendC::ONE_BLK_SIZE) {}

    bool is_empty() const { return !block_count || !block_bytes; }

    calls::Blocks count_elements(int64_t element_bytes) const {
        return {block_bytes / element_bytes, block_count,
                (block_bytes + src_gap_bytes) / element_bytes,
                (block_bytes + dst_gap_bytes) / element_bytes};
    }
};

// REGIST_MATMUL_OBJ sets this on a vector core, whose cube core then runs its copies to L1.
struct L1CopyForwarder {
    void (*forward)(Operand dst, Operand src, int64_t element_bytes, BlockBytes blocks,
                    const AscendC::Nd2NzParams* conversion);
};

inline bool forward_l1_copy(Operand dst, Operand src, int64_t element_bytes, BlockBytes blocks,
                            const AscendC::Nd2NzParams* conversion = nullptr) {
    if (is_cube_core || dst.get_memory() != Memory::L1) return false;
    const auto forward = get_state<L1CopyForwarder>().forward;
    if (forward) forward(dst, src, element_bytes, blocks, conversion);
    return forward;
}

// Return the parameters of `count` contiguous elements, rounded down to blocks of `unit_bytes`.
template <typename T>
AscendC::DataCopyParams make_contiguous_params(uint32_t count, int64_t unit_bytes = 32) {
    const uint64_t length = count_bytes<T>(count) / unit_bytes;
    if (length > UINT16_MAX) fail("DataCopy: count exceeds every on-chip memory, got %u", count);
    return {1, uint16_t(length), 0, 0};
}

// Copy between GM and L1 or UB. A mixed kernel drops the copies of the other core type's memories.
CUBESIM_UNINSTRUMENTED inline void copy_blocks(Operand dst, Operand src, int64_t element_bytes,
                                               BlockBytes blocks, bool bypasses_l2) {
    if (blocks.is_empty() || forward_l1_copy(dst, src, element_bytes, blocks)) return;
    if (!has_memory(dst.get_memory()) || !has_memory(src.get_memory())) return;
    if constexpr (is_cube_core) record_written_dtype(dst);
    const AtomicRegister& atomic = get_state<AtomicRegister>();
    const int64_t mode = dst.get_memory() == Memory::GM ? atomic.mode : 0;
    if (mode) {
        dst = atomic.apply_type(dst), src = atomic.apply_type(src);
        element_bytes = atomic.element_bytes;
    } else if ((dst.get_offset() | src.get_offset()) & (element_bytes - 1)) {
        dst = dst.as<uint8_t>(), src = src.as<uint8_t>(), element_bytes = 1;
    }
    calls::CopyBlocks(dst, src, blocks.count_elements(element_bytes), mode, bypasses_l2);
}

struct Padding {
    int64_t left = 0, right = 0;  // in elements
    bool has_value = false;
    int64_t value_bits = 0;  // from encode_element
};

// Copy blocks of any length between GM and UB.
CUBESIM_UNINSTRUMENTED inline void copy_padded(Operand dst, Operand src, int64_t element_bytes,
                                               BlockBytes blocks, Padding padding,
                                               bool bypasses_l2) {
    if (blocks.is_empty() || is_cube_core) return;
    const bool writes_gm = dst.get_memory() == Memory::GM;
    const AtomicRegister& atomic = get_state<AtomicRegister>();
    const int64_t mode = writes_gm ? atomic.mode : 0;
    if (mode) {
        dst = atomic.apply_type(dst), src = atomic.apply_type(src);
        element_bytes = atomic.element_bytes;
    }
    if (blocks.block_bytes % element_bytes) {
        fail("DataCopyPad: blockLen counts bytes and must be a multiple of the element size %d, "
             "got %d", int(element_bytes), int(blocks.block_bytes));
    }
    Operand& gm = writes_gm ? dst : src;
    if (gm.get_offset() % element_bytes) gm = gm.as<uint8_t>();
    calls::CopyPadded(dst, src, blocks.block_bytes / element_bytes, blocks.block_count,
                      blocks.src_gap_bytes, blocks.dst_gap_bytes, padding.left, padding.right,
                      padding.has_value, padding.value_bits, mode, bypasses_l2);
}

[[noreturn]] inline void refuse_copy_to_l1(const char* name) {
    fail("%s from UB to L1 is not supported here: on A2 it is a message to the Matmul object's "
         "cube core. Use DataCopy after REGIST_MATMUL_OBJ, or copy through GM", name);
}

// The unit of blockLen and dstGap, from DataCopy_L1ToBiasTable.md and DataCopy_L1ToFixpipe.md.
constexpr int64_t get_copy_unit_bytes(Memory dst) {
    return dst == Memory::BT ? 64 : dst == Memory::FB ? 128 : AscendC::ONE_BLK_SIZE;
}

inline void copy_on_chip(Operand dst, Operand src, int64_t dst_bytes, int64_t src_bytes,
                         const AscendC::DataCopyParams& params) {
    const Memory target = dst.get_memory(), source = src.get_memory();
    if (!params.blockCount || !params.blockLen || !has_memory(source)) return;
    const int64_t unit_bytes = get_copy_unit_bytes(target);
    const int64_t elements = params.blockLen * unit_bytes / src_bytes;
    const calls::Blocks blocks = {elements, params.blockCount,
                                  elements + params.srcStride * AscendC::ONE_BLK_SIZE / src_bytes,
                                  elements + params.dstStride * unit_bytes / dst_bytes};
    if (source == Memory::UB && target == Memory::UB) {
        calls::CopyBlocks(dst, src, blocks, 0, false);
    } else if (source == Memory::L1 && target == Memory::BT) {
        calls::CopyBias(dst, src, blocks);
    } else if (source == Memory::L1 && target == Memory::FB) {
        calls::CopyScales(dst, src, blocks);
        insert_barrier(PIPE_FIX);  // the manual's examples use the words with no barrier
    } else if (source == Memory::UB && target == Memory::L1) {
        if (!forward_l1_copy(dst, src, src_bytes, params)) refuse_copy_to_l1("DataCopy");
    } else {
        fail("DataCopy between LocalTensors copies within UB, or from L1 to C2 or C2PIPE2GM; "
             "use LoadData for A2 and B2, and Fixpipe for CO1");
    }
}

struct PadValueRegister {
    bool is_set;
    uint64_t bits;
};

template <typename T>
void read_padded(Operand dst, GmOperand src, const AscendC::DataCopyExtParams& params,
                 const AscendC::DataCopyPadParams& pad) {
    const PadValueRegister& fallback = get_state<PadValueRegister>();
    const Padding padding = {pad.leftPadding, pad.rightPadding, pad.isPad || fallback.is_set,
                             encode_element<T>(pad.isPad ? pad.paddingValue : fallback.bits)};
    const BlockBytes blocks(params.blockCount, params.blockLen, params.srcStride,
                            int64_t(params.dstStride) * AscendC::ONE_BLK_SIZE);
    copy_padded(dst, src.operand, sizeof(T), blocks, padding, src.bypasses_l2);
}

inline AscendC::DataCopyExtParams widen_params(const AscendC::DataCopyParams& params) {
    return {params.blockCount, params.blockLen, params.srcStride, params.dstStride, 0};
}

}  // namespace cubesim

namespace AscendC {

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& params,
              cubesim::Site = {}) {
    const cubesim::GmOperand gm(src);
    cubesim::copy_blocks(dst, gm.operand, sizeof(T), params, gm.bypasses_l2);
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params,
              cubesim::Site = {}) {
    const cubesim::GmOperand gm(dst);
    cubesim::copy_blocks(gm.operand, src, sizeof(T), params, gm.bypasses_l2);
}

template <typename T, typename U = T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyParams& params,
              cubesim::Site = {}) {
    cubesim::copy_on_chip(dst, src, sizeof(T), sizeof(U), params);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, uint32_t count,
              cubesim::Site = {}) {
    DataCopy(dst, src, cubesim::make_contiguous_params<T>(count));
}

template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
              cubesim::Site = {}) {
    DataCopy(dst, src, cubesim::make_contiguous_params<T>(count));
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
              cubesim::Site = {}) {
    const int64_t unit_bytes = cubesim::get_copy_unit_bytes(dst.get_memory());
    DataCopy(dst, src, cubesim::make_contiguous_params<T>(count, unit_bytes));
}

template <typename T, template <typename> class Target, template <typename> class Source,
          typename U>
void DataCopy(const Target<T>& dst, const Source<U>& src, const DataCopyParams& params,
              const DataCopyEnhancedParams&, cubesim::Site = {}) {
    DataCopy(dst, src, params);
}

template <typename T, TPosition position = TPosition::MAX>
void SetPadValue(T value) {
    cubesim::get_state<cubesim::PadValueRegister>() = {true, cubesim::get_element_bits(value)};
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& pad,
                 cubesim::Site = {}) {
    const uint64_t bits = cubesim::get_element_bits(pad.paddingValue);
    cubesim::read_padded<T>(dst, src, params, {pad.isPad, pad.leftPadding, pad.rightPadding, bits});
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyParams& params, const DataCopyPadParams& pad, cubesim::Site = {}) {
    cubesim::read_padded<T>(dst, src, cubesim::widen_params(params), pad);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& params, cubesim::Site = {}) {
    const cubesim::GmOperand gm(dst);
    const cubesim::BlockBytes blocks(params.blockCount, params.blockLen,
                                     int64_t(params.srcStride) * ONE_BLK_SIZE, params.dstStride);
    cubesim::copy_padded(gm.operand, src, sizeof(T), blocks, {}, gm.bypasses_l2);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyParams& params, cubesim::Site = {}) {
    DataCopyPad(dst, src, cubesim::widen_params(params));
}

template <typename T, typename Params = DataCopyExtParams>
void DataCopyPad(const LocalTensor<T>&, const LocalTensor<T>&, const Params&, const Nd2NzParams&,
                 cubesim::Site = {}) {
    if (cubesim::is_vector_core) cubesim::refuse_copy_to_l1("DataCopyPad");
}

}  // namespace AscendC
