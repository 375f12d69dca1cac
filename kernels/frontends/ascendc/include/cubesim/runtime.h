// The running core: its record buffer, its requests to the simulator, and its source location.
#pragma once

// The vendor compiler's built-in variables.
inline int64_t block_idx, block_num;

namespace cubesim {

#ifdef CUBESIM_CUBE_CORE
constexpr bool is_cube_core = true;
#else
constexpr bool is_cube_core = false;
#endif
constexpr bool is_vector_core = !is_cube_core;

// A page that the simulator can read after a crash.
struct Status {
    int64_t location;
    int64_t switch_count;  // incremented whenever another core starts to run
};

using RequestFunction = int64_t (*)(const char*, const void*, int64_t, void*, int64_t);

struct Core {
    int64_t* cursor;
    int64_t* limit;  // null while a store through a raw pointer awaits its record
    int64_t flushed_word_count;
    Launch launch;
    int64_t words[CHUNK_WORDS];
};

inline Core* current_core;
inline Status* status;
inline RequestFunction request_function;
inline uint8_t* region_base;  // UB, then each GM tensor, at intervals of 2**region_shift bytes

// A default argument of this type stores the caller's line, unless the caller is this header.
struct Site {
    struct Tag {};  // keeps an integer argument from converting to a Site
    CUBESIM_INLINE Site(Tag = {}, int line = __builtin_LINE()) {
        if (line >= FIRST_USER_LINE) store(line - FIRST_USER_LINE);
    }
    static void store(int location) { status->location = location; }
};

// This core's instance of T.
template <typename T>
T& get_state() {
    static thread_local T state{};
    return state;
}

inline void activate_core(Core* core) {
    current_core = core;
    block_idx = core->launch.block_index;
    block_num = core->launch.block_count;
}

inline void record_pending_store();

inline void flush_records() {
    Core& core = *current_core;
    if (!core.limit) record_pending_store();
    const int64_t word_count = core.cursor - core.words;
    if (word_count) request_function("flush", core.words, word_count * sizeof(int64_t), nullptr, 0);
    core.flushed_word_count += word_count;
    core.cursor = core.words;
}

// Send `data` to the simulator's handler `name`, and return the length of its reply.
// Other cores may run in between.
inline int64_t request(const char* name, const void* data, int64_t size, void* reply = nullptr,
                       int64_t capacity = 0) {
    Core* core = current_core;
    flush_records();
    const int64_t length = request_function(name, data, size, reply, capacity);
    activate_core(core);
    return length;
}

template <typename... Values>
[[noreturn]] void raise_error(const char* name, const char* format, Values... values) {
    char message[1024];
    const int length = __builtin_snprintf(message, sizeof(message), format, values...);
    request(name, message, length < int(sizeof(message)) ? length : sizeof(message) - 1);
    __builtin_trap();
}

// Raise KernelBodyError at the current location.
template <typename... Values>
[[noreturn]] void fail(const char* format, Values... values) {
    raise_error("fail", format, values...);
}

// Append a record's header, and return the words for its fields.
inline int64_t* begin_record(int64_t opcode, int64_t field_count) {
    Core& core = *current_core;
    if (__builtin_expect(core.cursor + field_count >= core.limit, 0)) {
        if (!core.limit) record_pending_store();
        if (core.cursor + field_count >= core.limit) flush_records();
    }
    int64_t* record = core.cursor;
    core.cursor += 1 + field_count;
    record[0] = opcode | status->location << OPCODE_BITS;
    return record + 1;
}

// Make the cube round float32 operands to HF32, in the whole program.
inline void request_hf32(bool ties_away) { request("hf32", &ties_away, 1); }

}  // namespace cubesim
