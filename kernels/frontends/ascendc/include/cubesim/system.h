// The core's identity, and the workspaces.
#pragma once

inline int64_t get_block_idx() { return block_idx; }
inline int64_t get_block_num() { return block_num; }
inline int64_t get_subblockid() { return cubesim::current_core->launch.sub_block_index; }
inline int64_t get_subblockdim() { return cubesim::current_core->launch.sub_block_count; }
inline uint64_t get_para_base() { return uint64_t(cubesim::parameter_base); }

namespace AscendC {

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;

inline int64_t GetBlockNum() { return block_num; }
inline int64_t GetSubBlockIdx() { return get_subblockid(); }
inline int64_t GetSubBlockNum() { return get_subblockdim(); }
inline int64_t GetTaskRatio() { return get_subblockdim(); }
inline int64_t GetTaskRation() { return get_subblockdim(); }
inline int64_t GetBlockIdx() { return block_idx * get_subblockdim() + get_subblockid(); }

inline void InitSocState() {}

// The system workspace is a separate tensor, so the user's starts at the start of the argument.
inline uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace; }
inline void SetSysWorkspace(uint8_t*) {}
inline void SetSysWorkspaceForce(uint8_t*) {}

}  // namespace AscendC

constexpr int32_t g_coreType = cubesim::is_cube_core ? AscendC::AIC : AscendC::AIV;

inline uint8_t* GetSysWorkSpacePtr() {
    return cubesim::get_region_start(1 + cubesim::current_core->launch.system_workspace);
}

namespace AscendC {
using ::g_coreType;
using ::GetSysWorkSpacePtr;
}
