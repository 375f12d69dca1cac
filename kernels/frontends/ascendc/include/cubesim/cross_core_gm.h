// Synchronization between vector cores through a workspace in GM.
//
// On the chip these calls poll the workspace. Here its address only identifies a sequence of
// rounds, each with flags of its own, so it needs no initial contents and is not modified.
#pragma once

namespace cubesim {

// The next round of one participant. Flag `index` of a round is set once, by one core.
class GmRound {
public:
    GmRound(Operand workspace, int64_t participant, int64_t flag_count) {
        const RoundRequest round{workspace.as<uint8_t>().word, participant, flag_count};
        request("round", &round, sizeof(round), first_ids_, sizeof(first_ids_));
        insert_barrier(PIPE_ALL);
    }

    void set_flag(int64_t index) const { calls::SetGmFlag(PIPE_S, first_ids_[0] + index); }

    void wait_for_flags(int64_t first_index, int64_t count = 1) const {
        for (int64_t index = first_index; index < first_index + count; ++index) {
            calls::WaitGmFlag(first_ids_[0] + index);
        }
    }

    void wait_for_previous_round(int64_t index) const {
        if (first_ids_[1] >= 0) calls::WaitGmFlag(first_ids_[1] + index);
    }

private:
    int64_t first_ids_[2];  // of this round, and of the previous one or -1
};

inline int64_t get_vector_core_count() { return current_core->launch.vector_core_count; }

// The participants and the flags of IBSet and IBWait.
enum : int64_t { PRODUCER, CONSUMER };

// Each (block, event) has a 32-byte slot in the workspace; see the manual's IBSet.
inline GmRound begin_event_round(const AscendC::GlobalTensor<int32_t>& workspace, bool is_mixed,
                                 int64_t block_index, int64_t event_id, int64_t participant) {
    const int64_t slot = event_id * block_num * (is_mixed ? 2 : 1) + block_index;
    return {Operand(workspace).advance(slot * AscendC::ONE_BLK_SIZE), participant, 2};
}

}  // namespace cubesim

namespace AscendC {

template <bool is_vector_only = true>
void IBSet(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&, int32_t block_index,
           int32_t event_id, cubesim::Site = {}) {
    if (cubesim::is_cube_core) return;
    const auto round = cubesim::begin_event_round(workspace, !is_vector_only, block_index, event_id,
                                                  cubesim::PRODUCER);
    round.wait_for_previous_round(cubesim::CONSUMER);
    round.set_flag(cubesim::PRODUCER);
}

template <bool is_vector_only = true>
void IBWait(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&,
            int32_t block_index, int32_t event_id, cubesim::Site = {}) {
    if (cubesim::is_cube_core) return;
    const auto round = cubesim::begin_event_round(workspace, !is_vector_only, block_index, event_id,
                                                  cubesim::CONSUMER);
    round.wait_for_flags(cubesim::PRODUCER);
    round.set_flag(cubesim::CONSUMER);
}

template <bool is_vector_only = true>
void SyncAll(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&,
             int32_t used_core_count = 0, cubesim::Site = {}) {
    if (cubesim::is_cube_core) return;
    const int64_t core_count = cubesim::get_vector_core_count();
    if (used_core_count < 0 || used_core_count > core_count) {
        cubesim::fail("usedCores of SyncAll must be in [0, %d], got %d", int(core_count),
                      used_core_count);
    }
    const cubesim::GmRound round(workspace, GetBlockIdx(), core_count);
    round.set_flag(GetBlockIdx());
    round.wait_for_flags(0, used_core_count ? used_core_count : core_count);
}

inline void InitDetermineComputeWorkspace(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&,
                                          cubesim::Site = {}) {
    if (cubesim::is_vector_core) PipeBarrier<PIPE_ALL>();
}

// The first core of a round follows the last core of the previous round.
inline void WaitPreBlock(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&,
                         cubesim::Site = {}) {
    if (cubesim::is_cube_core) return;
    const int64_t index = GetBlockIdx(), core_count = cubesim::get_vector_core_count();
    const cubesim::GmRound round(workspace, core_count + index, core_count);
    index ? round.wait_for_flags(index - 1) : round.wait_for_previous_round(core_count - 1);
}

inline void NotifyNextBlock(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&,
                            cubesim::Site = {}) {
    if (cubesim::is_cube_core) return;
    const int64_t index = GetBlockIdx();
    cubesim::GmRound(workspace, index, cubesim::get_vector_core_count()).set_flag(index);
}

enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE, MAX };

template <PipeMode mode>
class GroupBarrier {
public:
    GroupBarrier(uint8_t* workspace, uint32_t arrive_count, uint32_t wait_count)
        : workspace_(workspace), arrive_count_(arrive_count), wait_count_(wait_count) {}

    void Arrive(uint32_t index, cubesim::Site = {}) const {
        if (cubesim::is_cube_core) return;
        validate_index("arriveIndex", index, arrive_count_);
        cubesim::GmRound(workspace_, index, arrive_count_).set_flag(index);
    }

    void Wait(uint32_t index, cubesim::Site = {}) const {
        if (cubesim::is_cube_core) return;
        validate_index("waitIndex", index, wait_count_);
        const cubesim::GmRound round(workspace_, arrive_count_ + index, arrive_count_);
        round.wait_for_flags(0, arrive_count_);
    }

    // The manual gives no formula. This is one 512-byte line for each core of the larger group.
    uint64_t GetWorkspaceLen() const {
        return 512 * uint64_t(arrive_count_ > wait_count_ ? arrive_count_ : wait_count_);
    }

private:
    static void validate_index(const char* name, uint32_t index, uint32_t count) {
        if (index >= count) {
            cubesim::fail("%s of GroupBarrier must be below %u, got %u", name, count, index);
        }
    }

    uint8_t* workspace_;
    uint32_t arrive_count_, wait_count_;
};

}  // namespace AscendC
