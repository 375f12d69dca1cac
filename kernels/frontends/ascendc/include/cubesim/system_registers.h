// System variables and control registers.
#pragma once

namespace cubesim {

constexpr int NO_SATURATION_BIT = 48;  // the only bit of CTRL that A2 and A3 document

struct ControlRegister {
    uint64_t bits = uint64_t(1) << NO_SATURATION_BIT;
};

struct SystemCounter {
    int64_t value;
};

}  // namespace cubesim

inline int64_t get_ctrl() { return cubesim::get_state<cubesim::ControlRegister>().bits; }

inline void set_ctrl(uint64_t bits, cubesim::Site = {}) {
    if (bits != uint64_t(get_ctrl())) {
        cubesim::fail("changing the CTRL register or the saturation mode is not supported; the "
                      "platform's overflow_mode sets that mode for the whole kernel");
    }
}

namespace AscendC {

template <int8_t first_bit, int8_t last_bit>
int64_t GetCtrlSpr() {
    return uint64_t(get_ctrl()) << (63 - last_bit) >> (63 - last_bit + first_bit);
}

template <int8_t first_bit, int8_t last_bit>
void SetCtrlSpr(int64_t value, cubesim::Site = {}) {
    set_ctrl(get_ctrl() ^ uint64_t(GetCtrlSpr<first_bit, last_bit>() ^ value) << first_bit);
}

enum class SaturationMode : uint8_t { FLOAT, FLOAT8, INT, CAST };

template <SaturationMode mode>
bool GetSaturationFlag() {
    if (mode != SaturationMode::FLOAT) return mode != SaturationMode::INT;  // their defaults
    return !GetCtrlSpr<cubesim::NO_SATURATION_BIT, cubesim::NO_SATURATION_BIT>();
}

template <SaturationMode mode>
void SetSaturationFlag(bool saturates, cubesim::Site = {}) {
    set_ctrl(get_ctrl() ^ uint64_t(saturates != GetSaturationFlag<mode>()));
}

// A kernel runs before it is timed, so this counts its own calls.
inline int64_t GetSystemCycle(cubesim::Site = {}) {
    int64_t& value = cubesim::get_state<cubesim::SystemCounter>().value;
    if (!value) {
        constexpr char message[] = "GetSystemCycle returns the number of its calls, not the "
                                   "simulated time; read times from the result's timeline";
        cubesim::request("warn", message, sizeof(message) - 1);
    }
    return ++value;
}

inline int64_t GetProgramCounter(cubesim::Site = {}) {
    cubesim::fail("GetProgramCounter is not supported");
}

inline void GetArchVersion(uint32_t& version, cubesim::Site = {}) {
    cubesim::fail("GetArchVersion is not supported, because the manual does not give its value; "
                  "test __NPU_ARCH__ instead");
}

constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

// These take effect only in a SuperKernel, which fuses several kernels.
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_FIX, bool = false>
void SetNextTaskStart() {}

template <bool = false>
void WaitPreTaskEnd() {}

}  // namespace AscendC
