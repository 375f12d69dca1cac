// TSCM: L1 buffers that a vector core declares, and that its cube core fills and reads for it.
#pragma once

namespace cubesim {

// A DataCopy to TSCM, from GM.
struct TscmCopy {
    Operand dst, src;
    TscmBuffer tscm;
    int64_t element_bytes;
    BlockBytes blocks = {0, 0, 0, 0};
    bool converts_to_nz;
    AscendC::Nd2NzParams conversion;
};

// Return an empty buffer unless `address` is in a vector core's TSCM.
inline TscmBuffer find_tscm_buffer(Operand address) {
    if (is_cube_core || address.get_memory() != Memory::L1) return {};
    const BufferTable& table = get_state<BufferTable>();
    for (int64_t index = 0; index < get_min(table.count, table.CAPACITY); ++index) {
        const auto& [declaration, first_buffer] = table.entries[index];
        const int64_t slot = address.get_buffer() - first_buffer;
        if (slot >= 0 && slot < get_max(declaration.slot_count, 1)) {
            return {declaration.start_byte + slot * declaration.size_bytes, declaration.size_bytes};
        }
    }
    fail("a vector core's tensor in L1 must come from a TSCM queue");
}

// On a cube core, the L1 buffer that stands for each TSCM buffer of each client.
class TscmTable {
public:
    Operand relocate(int64_t client, Operand address, TscmBuffer tscm) {
        if (!tscm.size_bytes) return address;
        const Operand buffer = set_dtype(find_entry(client, tscm).address, address.get_dtype());
        return buffer.advance(address.get_offset() - tscm.start_byte);
    }

    void run_copy(int64_t client, const TscmCopy& copy) {
        const Operand dst = relocate(client, copy.dst, copy.tscm);
        order_pipes(AscendC::HardEvent::MTE1_MTE2);
        if (copy.converts_to_nz) {
            copy_nd_to_nz(dst, GmOperand(copy.src), copy.element_bytes, copy.conversion);
        } else {
            copy_blocks(dst, copy.src, copy.element_bytes, copy.blocks, false);
        }
        order_pipes(AscendC::HardEvent::MTE2_MTE1);
    }

private:
    struct Entry {
        int64_t client;
        TscmBuffer tscm;
        Operand address;
    };

    const Entry& find_entry(int64_t client, TscmBuffer tscm) {
        for (int index = 0; index < count_; ++index) {
            const Entry& entry = entries_[index];
            if (entry.client == client && entry.tscm.start_byte == tscm.start_byte &&
                entry.tscm.size_bytes == tscm.size_bytes) {
                return entry;
            }
        }
        if (count_ == CAPACITY) fail("the vector cores of a block can use at most 32 TSCM buffers");
        AscendC::TBufPool<AscendC::TPosition::A1> pool;
        GetTPipePtr()->InitBufPool(pool, tscm.size_bytes);
        const Declaration declaration = {int(Memory::L1), pool.start_byte, tscm.size_bytes};
        return entries_[count_++] = {client, tscm, declare_named_buffer("tscm", declaration)};
    }

    static constexpr int CAPACITY = 32;
    Entry entries_[CAPACITY];
    int count_ = 0;
};

}  // namespace cubesim

namespace AscendC {

template <TPosition source, int32_t depth, auto mask = 0>
class TSCM : public TQueBind<source, TPosition::TSCM, depth, mask> {
public:
    TSCM(cubesim::Site = {}) {
        bool is_shared = false;  // by both vector cores
        if constexpr (std::is_integral_v<decltype(mask)>) {
            is_shared = mask & 4;
        } else {
            is_shared = mask->scmBlockGroup;
        }
        if (is_shared) cubesim::fail("TSCM does not support scmBlockGroup, or bit 2 of its mask");
    }
};

}  // namespace AscendC
