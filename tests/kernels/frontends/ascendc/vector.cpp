// One case of test_vector.py for each value of `selector`. Each writes `z` from `a` and `b`.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t LENGTH = 512;
enum Case {
    OPERATORS,
    PERSISTENT_MASK,
    COUNTER_MODE,
    BIT_MASK,
    REGISTER_SELECT,
    ADDRESS_SELECT,
    SCALAR_SELECT,
    RESULT_REGISTERS,
    KEPT_COUNT,
    EXHAUSTED_MERGE,
    FULL_SORT,
    INT4,
    DEQ_SCALE,
    BLOCK_TRANSPOSE,
    OLD_REDUCTIONS,
    INTRINSICS,
    CONSTANT_PATTERN,
    MISSING_DEQ_SCALE,
    ODD_INT4_COUNT,
    UNWRITTEN_REGISTER
};

__aicore__ inline void run_case(int selector, LocalTensor<float> z, LocalTensor<float> a,
                                LocalTensor<float> b, LocalTensor<float> work) {
    const BinaryRepeatParams dense;
    const auto bits = work.ReinterpretCast<uint8_t>();
    const auto words = work.ReinterpretCast<uint32_t>();
    const auto halves = work[LENGTH].ReinterpretCast<half>();
    uint64_t count = 0;
    switch (selector) {
        case OPERATORS:
            z = a * b;
            z = z - a;
            return;
        case PERSISTENT_MASK:
            Add(z, a, b, 10, 2, dense);
            Muls<float, false>(z[128], a, 2.0f, MASK_PLACEHOLDER, 1, {});
            Abs(z[192], a, 3);
            return Adds<float, float, false>(z[256], a, 1.0f, MASK_PLACEHOLDER, 1, {});
        case COUNTER_MODE:
            SetMaskCount();
            SetVectorMask<float, MaskMode::COUNTER>(70);
            Sub<float, false>(z, a, b, MASK_PLACEHOLDER, 1, dense);
            return Max(z[128], a, b, 100, 1, dense);
        case BIT_MASK: {
            uint64_t mask[1] = {0x8000000000000005};
            return Duplicate(z, 9.0f, mask, 2, 1, 8);
        }
        case REGISTER_SELECT:
            Compare(a, b, CMPMODE::GT, 64, dense);
            Select<float, SELMODE::VSEL_CMPMASK_SPR>(z, a, b, 2, dense);
            Compare(a, b, CMPMODE::LT, 64, dense);
            return Select<float, SELMODE::VSEL_CMPMASK_SPR>(z[128], a, b, 1, dense);
        case ADDRESS_SELECT:
            Compare(bits, a, b, CMPMODE::LE, LENGTH);
            Duplicate(words[LENGTH], uint32_t(bits.GetPhyAddr()), 8);
            SetCmpMask(words[LENGTH]);
            return Select<float, SELMODE::VSEL_TENSOR_TENSOR_MODE>(z, a, b, 8, dense);
        case SCALAR_SELECT:
            CompareScalar(bits, a, 0.0f, CMPMODE::GE, LENGTH);
            Duplicate(z, 7.0f, 8);
            SetCmpMask(z);
            return Select(z, bits, a, 8, dense);
        case RESULT_REGISTERS: {
            float value, index;
            ReduceSum(work, a, work[LENGTH], 300);
            WholeReduceMax(work, b, 64, 8, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE);
            GetReduceMaxMinCount(value, index);
            z.SetValue(0, GetAccVal<float>());
            z.SetValue(1, value);
            return z.SetValue(2, float(*reinterpret_cast<uint32_t*>(&index)));
        }
        case KEPT_COUNT:
            Compares(bits, a, 0.0f, CMPMODE::GT, LENGTH);
            GatherMask(z[8], a, words, true, 300, {1, 1, 8, 0}, count);
            z.SetValue(0, float(count));
            GatherMask(work, a, 2, false, 0, {1, 3, 8, 0}, count);
            return z.SetValue(1, float(count));
        case EXHAUSTED_MERGE: {
            const uint16_t lengths[4] = {32, 20, 32, 0};
            uint32_t taken[4];
            CreateVecIndex(z.ReinterpretCast<int32_t>(), 0, 96);
            Sort32(work, a, z.ReinterpretCast<uint32_t>(), 3);
            MrgSort<float, true>(work[LENGTH], {work, work[64], work[128], {}}, lengths, taken, 7,
                                 1);
            Duplicate(z, -1.0f, 96);
            for (int queue = 0; queue < 4; ++queue) z.SetValue(queue, float(taken[queue]));
            GatherMask(z[8], work[LENGTH], 1, true, 2 * (taken[0] + taken[1] + taken[2]),
                       {1, 1, 8, 0}, count);
            return;
        }
        case FULL_SORT: {
            const auto indices = b.ReinterpretCast<int32_t>();
            LocalTensor<float> scores, temporary = work[LENGTH];
            CreateVecIndex(indices, 0, 160);
            Concat(scores, a, temporary, 10);
            Sort<float, true>(work, scores, b.ReinterpretCast<uint32_t>(), temporary, 5);
            Extract(z, b.ReinterpretCast<uint32_t>(), work, 5);
            return Cast(z[GetSortOffset<float>(80)], indices, RoundMode::CAST_NONE, 160);
        }
        case INT4:
            Cast(halves, a, RoundMode::CAST_NONE, LENGTH);
            Cast(work.ReinterpretCast<int4b_t>(), halves, RoundMode::CAST_FLOOR, 300);
            Cast(halves, work.ReinterpretCast<int4b_t>(), RoundMode::CAST_NONE, 300);
            return Cast(z, halves, RoundMode::CAST_NONE, 300);
        case DEQ_SCALE: SetDeqScale(half(0.25)); [[fallthrough]];
        case MISSING_DEQ_SCALE:
            Cast(work.ReinterpretCast<int32_t>(), a, RoundMode::CAST_TRUNC, LENGTH);
            Cast(halves, work.ReinterpretCast<int32_t>(), RoundMode::CAST_NONE, 256);
            CastDeq(halves[256], work.ReinterpretCast<int32_t>()[256], 256);
            return Cast(z, halves, RoundMode::CAST_NONE, LENGTH);
        case BLOCK_TRANSPOSE: {
            uint64_t dst[16], src[16];
            for (int block = 0; block < 16; ++block) {
                dst[block] = z[8 * block].GetPhyAddr();
                src[block] = a[8 * block].GetPhyAddr();
            }
            return TransDataTo5HD<float>(dst, src, {});
        }
        case OLD_REDUCTIONS:
            WholeReduceSum(z, a, 10, 4, 1, 1, 8);
            BlockReduceMin(z[8], a, 2, 64, 1, 1, 8);
            PairReduceSum(z[32], a, 1, 64, 1, 1, 8);
            ReduceMax(z[72], a, work, 64, 2, 8);
            return RepeatReduceSum(z[64], a, 3, 5, 0, 1, 2, 1);
        case INTRINSICS: {
            const auto dst = (__ubuf__ float*)z.GetPhyAddr(), src = (__ubuf__ float*)a.GetPhyAddr();
            set_mask_count();
            set_vector_mask(0, 100);
            vmuls(dst, src, 3.0f, 1, 1, 1, 8, 8);
            vadd(dst, dst, src, 1, 1, 1, 1, 8, 8, 8);
            vconv_f322f32f(dst, dst, 1, 1, 1, 8, 8);
            vcadd(nullptr, src, 1, 1, 1, 8, true);
            set_mask_norm();
            set_vector_mask(0, 3);
            const int64_t sum = get_acc_val();
            return vector_dup(dst + 128, *reinterpret_cast<const float*>(&sum), 1, 1, 1, 8, 8);
        }
        case CONSTANT_PATTERN:
            Duplicate(words, 0x11111111u, 8);
            GatherMask(z, a, words, false, 0, {1, 2, 8, 0}, count);
            return Duplicate(z[count], 5.0f, 8);
        case ODD_INT4_COUNT:
            return Cast(work.ReinterpretCast<int4b_t>(), halves, RoundMode::CAST_RINT, 33);
        case UNWRITTEN_REGISTER: return z.SetValue(0, GetReduceRepeatSumSpr<float>());
    }
}

__global__ __vector__ void run_vector(GM_ADDR input, GM_ADDR output, int selector) {
    GlobalTensor<float> x, y;
    x.SetGlobalBuffer((__gm__ float*)input);
    y.SetGlobalBuffer((__gm__ float*)output);
    LocalMemAllocator<Hardware::UB> allocator;
    const auto a = allocator.Alloc<float>(LENGTH);
    const auto b = allocator.Alloc<float>(LENGTH);
    const auto z = allocator.Alloc<float>(LENGTH);
    const auto work = allocator.Alloc<float>(2 * LENGTH);
    DataCopy(a, x, LENGTH);
    DataCopy(b, x[LENGTH], LENGTH);
    Duplicate(z, -1.0f, LENGTH);
    PipeBarrier<PIPE_ALL>();
    run_case(selector, z, a, b, work);
    PipeBarrier<PIPE_ALL>();
    DataCopy(y, z, LENGTH);
}
