// Flags and barriers within a core.
#pragma once

enum event_t : int8_t {
    EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7
};

namespace cubesim {

constexpr int FLAG_ID_COUNT = 8;

constexpr AscendC::HardEvent make_event(pipe_t source, pipe_t target) {
    return AscendC::HardEvent(source * PIPE_RADIX + target);
}
constexpr pipe_t get_source(AscendC::HardEvent event) { return pipe_t(int(event) / PIPE_RADIX); }
constexpr pipe_t get_target(AscendC::HardEvent event) { return pipe_t(int(event) % PIPE_RADIX); }

// A mixed kernel is compiled for both core types, and each drops the other's flags and barriers.
constexpr bool has_pipe(pipe_t pipe) {
    const bool is_cube_pipe = pipe == PIPE_MTE1 || pipe == PIPE_M || pipe == PIPE_FIX;
    return is_cube_core ? pipe != PIPE_V : !is_cube_pipe;
}

constexpr bool has_event(AscendC::HardEvent event) {
    return has_pipe(get_source(event)) && has_pipe(get_target(event));
}

inline void insert_barrier(pipe_t pipe) {
    if (pipe == PIPE_ALL) {
        calls::Barrier(PIPE_S);  // the simulator's code for all pipes
    } else if (pipe != PIPE_S && has_pipe(pipe)) {
        calls::Barrier(pipe);
    }
}

// An event from a pipe to itself is a barrier.
inline void set_event(AscendC::HardEvent event, int64_t flag_id, Operand slot = {}) {
    const pipe_t source = get_source(event), target = get_target(event);
    if (!has_event(event)) return;
    source == target ? insert_barrier(source) : calls::SetFlag(source, target, flag_id, slot);
}

inline void wait_event(AscendC::HardEvent event, int64_t flag_id, Operand slot = {}) {
    const pipe_t source = get_source(event), target = get_target(event);
    if (has_event(event) && source != target) calls::WaitFlag(source, target, flag_id, slot);
}

// The flag ids that queues and AllocEventID hold, as a bit mask for each event.
struct FlagIdPool {
    uint8_t used_ids[int(AscendC::HardEvent::MAX)];

    int8_t find_free_id(AscendC::HardEvent event) const {
        const int flag_id = __builtin_ctz(~uint32_t(used_ids[int(event)]));
        if (flag_id == FLAG_ID_COUNT) {
            fail("all 8 event ids of this HardEvent are in use; release one with ReleaseEventID, "
                 "or give the queues of this position at most 8 buffers in all");
        }
        return flag_id;
    }

    int8_t allocate_id(AscendC::HardEvent event) {
        const int8_t flag_id = find_free_id(event);
        used_ids[int(event)] |= 1 << flag_id;
        return flag_id;
    }

    void release_id(AscendC::HardEvent event, int flag_id) {
        used_ids[int(event)] &= ~(1u << (flag_id & 31));
    }
};

// Make the target pipe of `event` wait for the earlier instructions of its source pipe.
inline void order_pipes(AscendC::HardEvent event) {
    const int8_t flag_id = get_state<FlagIdPool>().find_free_id(event);
    set_event(event, flag_id);
    wait_event(event, flag_id);
}

}  // namespace cubesim

inline void pipe_barrier(pipe_t pipe, cubesim::Site = {}) { cubesim::insert_barrier(pipe); }

inline void set_flag(pipe_t source, pipe_t target, int32_t flag_id, cubesim::Site = {}) {
    cubesim::set_event(cubesim::make_event(source, target), flag_id);
}

inline void wait_flag(pipe_t source, pipe_t target, int32_t flag_id, cubesim::Site = {}) {
    cubesim::wait_event(cubesim::make_event(source, target), flag_id);
}

namespace AscendC {

using TEventID = int8_t;

template <HardEvent event>
void SetFlag(int32_t flag_id, cubesim::Site = {}) {
    cubesim::set_event(event, flag_id);
}

template <HardEvent event>
void WaitFlag(int32_t flag_id, cubesim::Site = {}) {
    cubesim::wait_event(event, flag_id);
}

template <pipe_t pipe>
void PipeBarrier(cubesim::Site = {}) {
    cubesim::insert_barrier(pipe);
}

template <pipe_t source, pipe_t target>
struct TQueSync {
    void SetFlag(TEventID flag_id, cubesim::Site = {}) { set_flag(source, target, flag_id); }
    void WaitFlag(TEventID flag_id, cubesim::Site = {}) { wait_flag(source, target, flag_id); }
};

}  // namespace AscendC
