// Synchronization between cores.
#pragma once

namespace cubesim {

// A cube core serves the Matmul commands of its vector cores in the order of this count.
struct CrossCoreWaits {
    int64_t count;
};

}  // namespace cubesim

namespace AscendC {

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t flag_id, cubesim::Site = {}) {
    cubesim::calls::SetCrossCoreFlag(mode, pipe, flag_id);
}

// On A2 and A3, the wait blocks the scalar unit whatever its template arguments are.
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t flag_id, cubesim::Site = {}) {
    ++cubesim::get_state<cubesim::CrossCoreWaits>().count;
    cubesim::calls::WaitCrossCoreFlag(flag_id);
}

// A2 and A3 always synchronize all pipes.
struct SyncAllConfig {
    pipe_t triggerPipe, waitPipe;
};
inline constexpr SyncAllConfig DEFAULT_SYNC_ALL_CONFIG = {PIPE_ALL, PIPE_ALL};

template <bool is_vector_only = true, const SyncAllConfig& = DEFAULT_SYNC_ALL_CONFIG>
void SyncAll(cubesim::Site = {}) {
    constexpr uint16_t flag_id = 14;  // reserved for SyncAll; see the manual's CrossCoreSetFlag
    const cubesim::Launch& launch = cubesim::current_core->launch;
    if (!is_vector_only || !launch.cube_core_count || !launch.vector_core_count) {
        cubesim::calls::SyncAllCores(0);
    } else if (cubesim::is_vector_core) {
        PipeBarrier<PIPE_ALL>();
        CrossCoreSetFlag<0, PIPE_MTE3>(flag_id);
        CrossCoreWaitFlag(flag_id);
    }
}

inline void SetSyncBaseAddr(uint64_t) {}

}  // namespace AscendC
