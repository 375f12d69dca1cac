// Printing and assertions. They take no simulated cycles, and are not checked for races.
#pragma once

namespace cubesim {

// C's variadic functions do not promote the 16-bit floats.
template <typename T>
auto promote_argument(T value) {
    if constexpr (AscendC::Std::is_one_of_v<T, half, bfloat16_t>) {
        return float(value);
    } else {
        return value;
    }
}

template <typename... Values>
[[noreturn]] void fail_assertion(const char* condition, const char* format = "", Values... values) {
    char detail[512];
    __builtin_snprintf(detail, sizeof(detail), format, promote_argument(values)...);
    fail("the assertion `%s` fails%s%s", condition, detail[0] ? ": " : "", detail);
}

inline void dump_tensor(Operand tensor, uint32_t label, uint32_t count) {
    const DumpRequest dump{tensor.word, label, count};
    request("dump", &dump, sizeof(dump));
}

}  // namespace cubesim

namespace AscendC {

template <typename... Values>
void printf(const char* format, Values... values) {
    __builtin_printf(format, cubesim::promote_argument(values)...);
}

template <typename... Values>
void PRINTF(const char* format, Values... values) {
    AscendC::printf(format, values...);
}

inline void DumpTensor(cubesim::Operand tensor, uint32_t label, uint32_t count,
                       cubesim::Site = {}) {
    cubesim::dump_tensor(tensor, label, count);
}

inline void DumpTensor(cubesim::Operand tensor, uint32_t label, uint32_t count, const ShapeInfo&,
                       cubesim::Site = {}) {
    cubesim::dump_tensor(tensor, label, count);
}

template <typename Tensor>
void DumpAccChkPoint(const Tensor& tensor, uint32_t label, uint32_t offset, uint32_t count,
                     cubesim::Site = {}) {
    cubesim::dump_tensor(tensor[offset], label, count);
}

inline void Trap(cubesim::Site = {}) { cubesim::fail("the kernel calls Trap"); }

// These mark regions for the vendor's profiler.
inline void PrintTimeStamp(uint32_t) {}
inline void MetricsProfStart() {}
inline void MetricsProfStop() {}

}  // namespace AscendC

using AscendC::printf;
using AscendC::PRINTF;

inline void trap(cubesim::Site = {}) { AscendC::Trap(); }
