// The start of a core, and the values of the entry's arguments.
//
// To obtain a value, the kernel describes its type's layout, and the simulator replies with bytes.
#pragma once

namespace cubesim {

// The text of an "argument" request: a line of "path offset size kind" for each scalar.
class Layout {
public:
    Layout(const void* object, int argument, int size) : object_((const char*)object) {
        length = __builtin_snprintf(text, sizeof(text), "%d %d\n", argument, size);
    }

    template <typename T>
    void describe(const T& value) {
        if constexpr (std::is_array_v<T>) {
            for (size_t index = 0; index < std::extent_v<T>; ++index) {
                char name[24];
                __builtin_snprintf(name, sizeof(name), "%d", int(index));
                describe_member(name, value[index]);
            }
        } else if constexpr (std::is_class_v<T> || std::is_union_v<T>) {
            __builtin_dump_struct(&value, *this);
        } else if constexpr (std::is_enum_v<T>) {
            append_scalar(&value, sizeof(T), get_kind<std::underlying_type_t<T>>());
        } else {
            append_scalar(&value, sizeof(T), get_kind<T>());
        }
    }

    // These overloads receive the printf-style calls of __builtin_dump_struct.
    void operator()(const char* format) {
        if (format[0] == ' ') enter_scope();
        if (format[0] == '}') leave_scope();
    }
    void operator()(const char* format, const char*) {
        if (format[2] == '}') leave_scope();
    }
    void operator()(const char*, const char*, const char*) {}
    void operator()(const char*, const char*, const char*, const char* name) { next_scope_ = name; }
    template <typename T>
    void operator()(const char* format, const char*, const char*, const char* name,
                    const T& value) {
        if constexpr (std::is_pointer_v<T> && !std::is_void_v<std::remove_pointer_t<T>>) {
            if constexpr (__is_complete_type(std::remove_pointer_t<T>)) {
                if (format[10] == '*') return describe_member(name, *value);  // the field's address
            }
        }
        describe_member(name, value);
    }
    template <typename Width, typename T>
    void operator()(const char*, const char*, const char*, const char*, Width, T) {}  // a bit-field

    char text[1 << 18];
    int length;

private:
    template <typename T>
    static constexpr char get_kind() {
        if (std::is_pointer_v<T>) return 'p';
        if (std::is_same_v<T, bool>) return '?';
        if (std::is_same_v<T, bfloat16_t>) return 'b';
        if (!std::is_integral_v<T>) return 'f';
        return std::is_signed_v<T> ? 'i' : 'u';
    }

    template <typename T>
    void describe_member(const char* name, const T& value) {
        next_scope_ = name;
        enter_scope();
        describe(value);
        leave_scope();
    }

    void enter_scope() {
        const int end = path_ends_[depth_];
        const int added =
            next_scope_ ? __builtin_snprintf(path_ + end, 128, ".%.100s", next_scope_) : 0;
        if (depth_ == MAX_DEPTH - 1) fail("a struct argument is nested too deeply");
        path_ends_[++depth_] = end + added;
        next_scope_ = nullptr;
    }

    void leave_scope() { path_[path_ends_[--depth_]] = 0; }

    void append_scalar(const void* address, int size, char kind) {
        const int capacity = sizeof(text) - length, offset = (const char*)address - object_;
        length += __builtin_snprintf(text + length, capacity, "$%s %d %d %c\n", path_,
                                     offset, size, kind);
        if (length >= int(sizeof(text))) fail("a struct argument has too many elements");
    }

    static constexpr int MAX_DEPTH = 32;
    const char* object_;
    const char* next_scope_ = nullptr;
    char path_[MAX_DEPTH * 128] = "";
    int path_ends_[MAX_DEPTH] = {};
    int depth_ = 0;
};

template <typename T>
struct Storage {
    alignas(T) char bytes[sizeof(T)];
    T& get() { return *reinterpret_cast<T*>(bytes); }
};

// Return argument `index` as a T. The request ends with T's default value, for omitted fields.
template <typename T>
T load_value(const char* request_name, int index) {
    static Storage<T> value;
    static int loaded_index = -1;
    if (loaded_index != index) {
        Storage<T> storage{};
        if constexpr (std::is_class_v<T> && std::is_default_constructible_v<T>) {
            const T initial{};
            __builtin_memcpy(&storage, &initial, sizeof(T));
        }
        Layout layout(&storage, index, sizeof(T));
        layout.describe(storage.get());
        if (layout.length + sizeof(T) > sizeof(layout.text)) fail("a struct argument is too large");
        __builtin_memcpy(layout.text + layout.length, &storage, sizeof(T));
        request(request_name, layout.text, layout.length + sizeof(T), &storage, sizeof(T));
        value = storage;
        loaded_index = index;
    }
    return value.get();
}

// Return the struct at a GM address.
template <typename T>
T load_tiling(const void* pointer, Site = {}) {
    const Operand operand((const uint8_t*)pointer);
    if (get_tensor_access(operand) == TensorAccess::CONSTANT && !operand.get_offset()) {
        return load_value<std::remove_cv_t<T>>("constant", operand.get_buffer());
    }
    prepare_load(pointer, sizeof(T));
    return *(const T*)pointer;
}

// Fetch the first block of a struct argument, so that the runtime's own loads can read it too.
inline void prefetch_constant(const volatile void* pointer) {
    if (find_region(pointer) < 1) return;
    const Operand operand = Operand::from_pointer(pointer, UINT8_CODE);
    if (get_tensor_access(operand) == TensorAccess::CONSTANT) fetch_bytes(operand, 0);
}

// Return argument `index`. If it is a pointer to a struct that the user gave by its fields, then
// `Struct` is that struct's type, unless the pointer's own type says it.
template <typename Parameter, int index, typename Struct = void>
Parameter load_argument() {
    using Value = std::remove_cv_t<std::remove_reference_t<Parameter>>;
    static Storage<Value> storage;
    static bool is_loaded;
    if (!is_loaded) {
        const Value value = load_value<Value>("argument", index);
        if constexpr (std::is_pointer_v<Value> && !std::is_void_v<Struct>) {
            using Pointee = std::remove_cv_t<std::remove_pointer_t<Value>>;
            load_tiling<std::conditional_t<std::is_class_v<Pointee>, Pointee, Struct>>(value);
        }
        if constexpr (std::is_pointer_v<Value>) prefetch_constant(value);
        __builtin_memcpy(&storage, &value, sizeof(Value));
        is_loaded = true;
    }
    return storage.get();
}

inline const void* parameter_base;

// Lay out the launch's parameters, each at its natural alignment, for get_para_base.
template <typename... Values>
void store_parameters(Values... values) {
    alignas(16) static char bytes[(1 + ... + (sizeof(Values) + alignof(Values)))];
    size_t end = 0;
    ((end += -end % alignof(Values), __builtin_memcpy(bytes + end, &values, sizeof(Values)),
      end += sizeof(Values)),
     ...);
    parameter_base = bytes;
}

inline void finish_queues();
inline void finish_unit_flags();
inline void insert_barrier(pipe_t);

inline void run_core(const Launch* launch, uint8_t* regions, Status* page,
                     RequestFunction function, void (*call_entry)()) {
    Core core;
    core.cursor = core.words;
    core.limit = core.words + CHUNK_WORDS;
    core.flushed_word_count = 0;
    core.launch = *launch;
    region_base = regions;
    status = page;
    request_function = function;
    activate_core(&core);
    if (!region_bytes) {
        request("start", &regions, sizeof(regions), scalar_cache.tensor_accesses, MAX_GM_TENSORS);
        region_bytes = (1 + launch->gm_tensor_count) << launch->region_shift;
    }
    call_entry();
    finish_queues();
    finish_unit_flags();
    const int64_t core_count = launch->cube_core_count + launch->vector_core_count;
    const bool has_next_block = launch->block_index + core_count < launch->block_count;
    if (has_next_block) insert_barrier(PIPE_ALL);
    flush_records();
}

}  // namespace cubesim
