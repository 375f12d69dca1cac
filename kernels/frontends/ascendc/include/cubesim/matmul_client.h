// A mixed kernel's vector cores send their Matmul commands to their cube core. As on the chip, a
// command is announced through GM by MTE3, and tensors in UB travel through the system workspace.
#pragma once

namespace cubesim {

constexpr int64_t SYSTEM_WORKSPACE_BYTES = 16 << 20;  // GetLibApiWorkSpaceSize on A2 and A3

struct MatmulMessage {
    MatmulEnvelope envelope;
    MatmulCommand command;
    TscmCopy copy;  // which replaces the command if it has a `dst`
};

// A vector core's part of the system workspace: an image of its UB, and then space for results.
struct MatmulStaging {
    Operand address;
    int64_t size_bytes;
    bool has_pending_read;  // by MTE2, which the cube core's next write must follow

    Operand get_result_address(int64_t result_bytes, int64_t dtype) const {
        if (AscendC::TOTAL_UB_SIZE + result_bytes > size_bytes) {
            fail(
                "the result takes %lld bytes, and this core's part of the system workspace has "
                "%lld; call SetWorkspace",
                (long long)result_bytes,
                (long long)get_max(size_bytes - AscendC::TOTAL_UB_SIZE, 0));
        }
        return set_dtype(address, dtype).advance(AscendC::TOTAL_UB_SIZE);
    }

    // Copy a tensor from UB, and return its address in GM.
    Operand upload_tensor(Operand tensor, int64_t tensor_bytes) const {
        const Operand target = address.advance(tensor.get_offset());
        const int64_t count = round_up(tensor_bytes, AscendC::ONE_BLK_SIZE);
        order_pipes(AscendC::HardEvent::V_MTE3), order_pipes(AscendC::HardEvent::MTE2_MTE3);
        calls::CopyBlocks(target, tensor.as<uint8_t>(), {count, 1, count, count}, 0, false);
        return set_dtype(target, tensor.get_dtype());
    }
};

// Return the id of the first of `reply_count` flags in GM that the cube core will set.
inline int64_t send_command(const MatmulCommand* command, int64_t reply_count,
                            const TscmCopy& copy = {}) {
    const Launch& launch = current_core->launch;
    MatmulMessage message = {
        {launch.sub_block_index, get_state<CrossCoreWaits>().count, reply_count, status->location}};
    if (command) message.command = *command, message.copy = copy;
    int64_t flag_id = 0;
    request("matmul_send", &message, command ? sizeof(message) : sizeof(message.envelope), &flag_id,
            sizeof(flag_id));
    if (!command) return -1;
    bool& has_pending_read = get_state<MatmulStaging>().has_pending_read;
    if (has_pending_read) order_pipes(AscendC::HardEvent::MTE2_MTE3), has_pending_read = false;
    calls::SetGmFlag(PIPE_MTE3, flag_id);
    return flag_id + 1;
}

// A source in UB is staged in GM, so the call waits until the cube core has read it.
inline void send_l1_copy(Operand dst, Operand src, int64_t element_bytes, BlockBytes blocks,
                         const AscendC::Nd2NzParams* conversion) {
    const bool is_from_ub = src.get_memory() == Memory::UB;
    if (is_from_ub) {
        const int64_t pitch = blocks.block_bytes + blocks.src_gap_bytes;
        src = get_state<MatmulStaging>().upload_tensor(
            src, blocks.block_count * pitch - blocks.src_gap_bytes);
    }
    const MatmulCommand command = {};
    const TscmCopy copy = {dst,
                           src,
                           find_tscm_buffer(dst),
                           element_bytes,
                           blocks,
                           conversion != nullptr,
                           conversion ? *conversion : AscendC::Nd2NzParams()};
    const int64_t flag_id = send_command(&command, is_from_ub, copy);
    if (is_from_ub) calls::WaitGmFlag(flag_id);
}

// `client` is the sub-block whose message must come next, or -1. Return false once all have ended.
inline bool receive_command(MatmulMessage& message, int64_t client) {
    if (!request("matmul_receive", &client, sizeof(client), &message, sizeof(message)))
        return false;
    Site::store(message.envelope.location);
    calls::WaitGmFlag(message.envelope.flag_id);
    return true;
}

inline void send_reply(const MatmulMessage& message) {
    const pipe_t pipe = message.copy.dst.word                 ? PIPE_MTE2
                        : message.command.output.address.word ? PIPE_FIX
                                                              : PIPE_M;
    const int64_t count = message.envelope.reply_count;
    for (int64_t index = 0; index < count; ++index)
        calls::SetGmFlag(pipe, message.envelope.flag_id + 1 + index);
}

// A client keeps the cube core from its Iterate until its GetTensorC.
inline void serve_clients(MatmulEngine* const* engines) {
    MatmulMessage message, twin;
    TscmTable tscm_table;
    int64_t client = -1;
    while (receive_command(message, client)) {
        MatmulCommand& command = message.command;
        client = message.envelope.sub_block_index;
        const bool is_paired = command.is_shared && receive_command(twin, 1 - client);
        if (is_paired && (twin.envelope.sub_block_index == client || !twin.command.is_shared)) {
            fail("with ibShare on both A and B, both vector cores must make the same Matmul calls");
        }
        if (message.copy.dst.word) tscm_table.run_copy(client, message.copy);
        for (MatmulInput& input : command.job.inputs) {
            input.address = tscm_table.relocate(client, input.address, input.tscm);
        }
        if (command.iteration_count) {
            engines[command.object_index]->execute(command, message.envelope.flag_id + 1);
        }
        if (!command.replies_per_tile) send_reply(message);
        if (is_paired) send_reply(twin);
        if (!get_state<SharedCubeBuffers>().held_fractals) client = -1;
    }
}

// The flags that asynchronous calls have yet to wait for, oldest first.
class PendingReplies {
public:
    void add_reply(int64_t flag_id) {
        if (end_ - start_ == CAPACITY)
            fail("at most 64 asynchronous Matmul calls can await a wait");
        flag_ids_[end_++ % CAPACITY] = flag_id;
    }

    void wait_for_oldest(const char* name) {
        if (start_ == end_) {
            raise_error("deadlock",
                        "%s waits forever; call it once after each asynchronous call "
                        "whose waitIterateAll or waitIterateBatch is true",
                        name);
        }
        calls::WaitGmFlag(flag_ids_[start_++ % CAPACITY]);
    }

private:
    static constexpr int CAPACITY = 64;
    int64_t flag_ids_[CAPACITY], start_ = 0, end_ = 0;
};

}  // namespace cubesim
