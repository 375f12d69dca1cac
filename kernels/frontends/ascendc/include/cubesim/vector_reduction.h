// The reductions of the basic API, and their result registers (manual: reduction_compute).
#pragma once

namespace cubesim {

// Only a kernel that reads a result register keeps it up to date, as that needs tensor values. The
// function that reads one instantiates `enabler`, whose initializer runs when the library loads.
template <typename Register>
struct RegisterUse {
    static inline bool is_enabled = false;
    static inline const bool enabler = is_enabled = true;
};

template <typename Register>
Register& read_result_register(const char* name, const char* writer) {
    static_cast<void>(RegisterUse<Register>::enabler);
    Register& state = get_state<Register>();
    if constexpr (is_vector_core) {
        if (!state.is_written) fail("%s must follow a call of %s", name, writer);
        order_pipes(AscendC::HardEvent::V_S);
    }
    return state;
}

struct SumRegister {
    bool is_written = false;
    uint32_t bits = 0;
};

template <typename T>
void update_sum_register(Operand sum) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
    if (RegisterUse<SumRegister>::is_enabled) {
        get_state<SumRegister>() = {true, peek_scalar<Bits>(sum)};
    }
}

struct ExtremumRegister {
    bool is_written = false;
};

inline Operand get_extremum_operand() { return get_register_block(EXTREMUM_BLOCK); }

// Reduce all repeats into the register file: the value, then its index.
template <typename T>
void update_extremum_register(AscendC::ReduceType op, Operand src, const calls::Repeats& repeats) {
    if (op == AscendC::ReduceType::SUM || !RegisterUse<ExtremumRegister>::is_enabled) return;
    get_state<ExtremumRegister>().is_written = true;
    calls::VectorReduceGroups(int(op), int(ReduceScope::TOTAL),
                              int(AscendC::ReduceOrder::ORDER_VALUE_INDEX),
                              get_extremum_operand().as<T>(), src, repeats);
    AscendC::PipeBarrier<PIPE_V>();
}

// The strides of `repeats.dst_strides` count the results of one repeat.
template <typename T>
void emit_group_reduction(AscendC::ReduceType op, ReduceScope scope, Operand dst, Operand src,
                          const calls::Repeats& repeats,
                          AscendC::ReduceOrder order = AscendC::ReduceOrder::ORDER_ONLY_VALUE) {
    if constexpr (is_vector_core) {
        if (op == AscendC::ReduceType::SUM) order = AscendC::ReduceOrder::ORDER_ONLY_VALUE;
        if (scope == ReduceScope::REPEAT) update_extremum_register<T>(op, src, repeats);
        calls::VectorReduceGroups(int(op), int(scope), int(order), dst, src, repeats);
    }
}

template <typename T>
calls::Repeats make_reduction_repeats(bool is_set_mask, MaskArgument mask, int64_t repeat_count,
                                      int64_t dst_stride, calls::Strides src_strides) {
    return make_repeats(apply_mask(is_set_mask, mask, sizeof(T)), repeat_count, {1, dst_stride},
                        src_strides);
}

template <typename T>
void emit_total_reduction(AscendC::ReduceType op, Operand dst, Operand src, Operand work,
                          const calls::Repeats& repeats, bool with_index = false) {
    if constexpr (is_vector_core) {
        update_extremum_register<T>(op, src, repeats);
        calls::VectorReduceAll(int(op), dst, src, work, with_index, repeats);
        reset_mask_register();
    }
}

}  // namespace cubesim

namespace AscendC {

template <ReduceType reduceType, typename T, typename U, bool isSetMask = true>
void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, cubesim::MaskArgument mask,
                  int32_t repeatTime, int32_t dstRepStride, int32_t srcBlkStride,
                  int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX,
                  cubesim::Site = {}) {
    const auto repeats = cubesim::make_reduction_repeats<U>(
        isSetMask, mask, repeatTime, dstRepStride, {srcBlkStride, srcRepStride});
    cubesim::emit_group_reduction<U>(reduceType, cubesim::ReduceScope::REPEAT, dst, src, repeats,
                                     order);
}

template <ReduceType reduceType, typename T, typename U, bool isSetMask = true>
void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src,
                     cubesim::MaskArgument mask, int32_t repeatTime, int32_t dstRepStride,
                     int32_t srcBlkStride, int32_t srcRepStride, cubesim::Site = {}) {
    const auto repeats = cubesim::make_reduction_repeats<U>(
        isSetMask, mask, repeatTime, dstRepStride, {srcBlkStride, srcRepStride});
    cubesim::emit_group_reduction<U>(reduceType, cubesim::ReduceScope::BLOCK, dst, src, repeats);
}

template <ReduceType reduceType, typename T, typename U, bool isSetMask = true>
void ReducePairElem(const LocalTensor<T>& dst, const LocalTensor<U>& src,
                    cubesim::MaskArgument mask, int32_t repeatTime, int32_t dstRepStride,
                    int32_t srcBlkStride, int32_t srcRepStride, cubesim::Site = {}) {
    if (reduceType != ReduceType::SUM) {
        cubesim::fail("ReducePairElem supports only ReduceType::SUM");
    }
    const auto repeats = cubesim::make_reduction_repeats<U>(
        isSetMask, mask, repeatTime, dstRepStride, {srcBlkStride, srcRepStride});
    cubesim::emit_group_reduction<U>(reduceType, cubesim::ReduceScope::PAIR, dst, src, repeats);
}

// The names before CANN 9.1. All but WholeReduce take the repeat count before the mask.
#define CUBESIM_DEFINE_WHOLE_REDUCE(name, op)                                                   \
    template <typename T, bool isSetMask = true>                                                \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, cubesim::MaskArgument mask, \
              int32_t repeatTime, int32_t dstRepStride, int32_t srcBlkStride,                   \
              int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX,         \
              cubesim::Site = {}) {                                                             \
        ReduceRepeat<ReduceType::op, T, T, isSetMask>(dst, src, mask, repeatTime, dstRepStride, \
                                                      srcBlkStride, srcRepStride, order);       \
    }

#define CUBESIM_DEFINE_GROUP_REDUCE(name, function, op)                                     \
    template <typename T, bool isSetMask = true>                                            \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeatTime,     \
              cubesim::MaskArgument mask, int32_t dstRepStride, int32_t srcBlkStride,       \
              int32_t srcRepStride, cubesim::Site = {}) {                                   \
        function<ReduceType::op, T, T, isSetMask>(dst, src, mask, repeatTime, dstRepStride, \
                                                  srcBlkStride, srcRepStride);              \
    }

CUBESIM_DEFINE_WHOLE_REDUCE(WholeReduceSum, SUM)
CUBESIM_DEFINE_WHOLE_REDUCE(WholeReduceMax, MAX)
CUBESIM_DEFINE_WHOLE_REDUCE(WholeReduceMin, MIN)
CUBESIM_DEFINE_GROUP_REDUCE(BlockReduceSum, ReduceDataBlock, SUM)
CUBESIM_DEFINE_GROUP_REDUCE(BlockReduceMax, ReduceDataBlock, MAX)
CUBESIM_DEFINE_GROUP_REDUCE(BlockReduceMin, ReduceDataBlock, MIN)
CUBESIM_DEFINE_GROUP_REDUCE(PairReduceSum, ReducePairElem, SUM)

template <typename T, bool isSetMask = true>
void RepeatReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeatTime,
                     int32_t mask, int32_t /* dstBlkStride */, int32_t srcBlkStride,
                     int32_t dstRepStride, int32_t srcRepStride, cubesim::Site = {}) {
    WholeReduceSum<T, isSetMask>(dst, src, mask, repeatTime, dstRepStride, srcBlkStride,
                                 srcRepStride);
}

template <typename T, bool isSetMask = true>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src,
               const LocalTensor<T>& sharedTmpBuffer, int32_t count, cubesim::Site = {}) {
    using namespace cubesim;
    const MaskRegister previous_mask = get_state<MaskRegister>();
    const calls::Repeats repeats = isSetMask ? make_count_repeats(count) : make_repeats(get_mask());
    emit_total_reduction<T>(ReduceType::SUM, dst, src, sharedTmpBuffer, repeats);
    if (!isSetMask) get_state<MaskRegister>() = previous_mask;
    if (repeats.mask.low != 0) update_sum_register<T>(dst);
    order_pipes(HardEvent::V_S);  // on the chip, the scalar unit waits for the sum and stores it
}

template <typename T>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src,
               const LocalTensor<T>& sharedTmpBuffer, cubesim::MaskArgument mask,
               int32_t repeatTime, int32_t srcRepStride, cubesim::Site = {}) {
    const auto repeats =
        cubesim::make_reduction_repeats<T>(true, mask, repeatTime, 1, {1, srcRepStride});
    cubesim::emit_total_reduction<T>(ReduceType::SUM, dst, src, sharedTmpBuffer, repeats);
}

#define CUBESIM_DEFINE_REDUCE_EXTREMUM(name, op)                                              \
    template <typename T>                                                                     \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                           \
              const LocalTensor<T>& sharedTmpBuffer, int32_t count, bool calIndex = false,    \
              cubesim::Site = {}) {                                                           \
        cubesim::emit_total_reduction<T>(ReduceType::op, dst, src, sharedTmpBuffer,           \
                                         cubesim::make_count_repeats(count), calIndex);       \
    }                                                                                         \
    template <typename T>                                                                     \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                           \
              const LocalTensor<T>& sharedTmpBuffer, cubesim::MaskArgument mask,              \
              int32_t repeatTime, int32_t srcRepStride, bool calIndex = false,                \
              cubesim::Site = {}) {                                                           \
        const auto repeats =                                                                  \
            cubesim::make_reduction_repeats<T>(true, mask, repeatTime, 1, {1, srcRepStride}); \
        cubesim::emit_total_reduction<T>(ReduceType::op, dst, src, sharedTmpBuffer, repeats,  \
                                         calIndex);                                           \
    }

CUBESIM_DEFINE_REDUCE_EXTREMUM(ReduceMax, MAX)
CUBESIM_DEFINE_REDUCE_EXTREMUM(ReduceMin, MIN)

template <typename T>
T GetReduceRepeatSumSpr(cubesim::Site = {}) {
    using Register = std::conditional_t<true, cubesim::SumRegister, T>;  // instantiated on use
    const uint64_t bits =
        cubesim::read_result_register<Register>("GetReduceRepeatSumSpr", "ReduceSum with a count")
            .bits;
    T value;
    __builtin_memcpy(&value, &bits, sizeof(T));
    return value;
}

// `maxMinIndex` receives the bits of an unsigned integer.
template <typename T>
void GetReduceRepeatMaxMinSpr(T& maxMinValue, T& maxMinIndex, cubesim::Site = {}) {
    using namespace cubesim;
    using Register = std::conditional_t<true, ExtremumRegister, T>;  // instantiated on use
    read_result_register<Register>("GetReduceRepeatMaxMinSpr",
                                   "ReduceRepeat, ReduceMax or ReduceMin");
    if constexpr (is_vector_core) {
        maxMinValue = peek_scalar<T>(get_extremum_operand());
        maxMinIndex = peek_scalar<T>(get_extremum_operand().advance(sizeof(T)));
    }
}

// The names before CANN 9. Without a type, the result is the register's bits.
template <typename T = int64_t>
T GetAccVal(cubesim::Site = {}) {
    return GetReduceRepeatSumSpr<T>();
}

template <typename T>
void GetReduceMaxMinCount(T& maxMinValue, T& maxMinIndex, cubesim::Site = {}) {
    GetReduceRepeatMaxMinSpr(maxMinValue, maxMinIndex);
}

}  // namespace AscendC
