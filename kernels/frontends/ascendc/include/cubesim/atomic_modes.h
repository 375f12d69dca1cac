// The register that makes writes to GM atomic (SetAtomicAdd.md and its siblings).
#pragma once

namespace cubesim {

struct AtomicRegister {
    int64_t mode = 0;
    int64_t dtype = FLOAT32_CODE;  // which applies whatever the element type of a copy is
    int64_t element_bytes = sizeof(float);

    template <typename T>
    void set_type() {
        dtype = get_dtype_code<T>();
        element_bytes = sizeof(T);
    }

    Operand apply_type(Operand operand) const {
        return {operand.get_memory(), operand.get_buffer(), operand.get_offset(), dtype};
    }
};

template <typename T>
void set_atomic_mode(int64_t mode) {
    get_state<AtomicRegister>().mode = mode;
    get_state<AtomicRegister>().set_type<T>();
}

}  // namespace cubesim

namespace AscendC {

template <typename T>
void SetAtomicAdd() { cubesim::set_atomic_mode<T>(cubesim::ATOMIC_ADD); }

template <typename T>
void SetAtomicMax() { cubesim::set_atomic_mode<T>(cubesim::ATOMIC_MAX); }

template <typename T>
void SetAtomicMin() { cubesim::set_atomic_mode<T>(cubesim::ATOMIC_MIN); }

template <typename T>
void SetAtomicType() { cubesim::get_state<cubesim::AtomicRegister>().set_type<T>(); }

inline void DisableDmaAtomic() { cubesim::get_state<cubesim::AtomicRegister>().mode = 0; }
inline void SetAtomicNone() { DisableDmaAtomic(); }

}  // namespace AscendC
