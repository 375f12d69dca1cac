// The scalar utilities, tensor lists, custom pools and debugging calls.
#include "kernel_operator.h"

using namespace AscendC;

static_assert(Std::get<1>(Std::make_tuple(1, 2.5f)) == 2.5f && Std::ceil_div(7, 2) == 4);
static_assert(Std::is_floating_point<half>::value && Std::make_index_sequence<3>::size() == 3);
static_assert(AlignUp(33, 32) == 64 && CeilDivision(5, 0) == 0 && min(2, 3u) == 2);

struct StridedPool {
    template <typename Queue>
    __aicore__ void InitBuffer(Queue& queue, uint8_t count, uint32_t size_bytes) {
        queue.InitStartBufHandle(GetBufHandle(0), count, size_bytes);
        for (int index = 0; index < count; ++index) {
            queue.InitBufHandle(this, index, GetBufHandle(0), GetCurAddr(), size_bytes);
            SetCurAddr(GetCurAddr() + 2 * size_bytes);
        }
    }
    EXTERN_IMPL_BUFPOOL(StridedPool, TPosition::VECCALC, 4);
};

__global__ __vector__ void run_case(GM_ADDR list_address, __gm__ int64_t* out, int selector) {
    ListTensorDesc list(list_address);
    const __gm__ float* floats = list.GetDataPtr<float>(0);
    const __gm__ int64_t* integers = list.GetDataPtr<int64_t>(1);
    GlobalTensor<float> tensor;
    tensor.SetGlobalBuffer(list.GetDataPtr<float>(0));
    for (int index = 0; index < 12 && selector == 0; ++index) {
        *out++ = ScalarCast<float, int32_t, RoundMode::CAST_RINT>(floats[index]);
        *out++ = Cast<float, int32_t, RoundMode::CAST_FLOOR>(floats[index]);
        *out++ = Cast<float, int32_t, RoundMode::CAST_CEIL>(floats[index]);
        *out++ = Cast<float, int32_t, RoundMode::CAST_ROUND>(floats[index]);
        const half odd = Cast<float, half, RoundMode::CAST_ODD>(floats[index]);
        *out++ = __builtin_bit_cast(uint16_t, odd);
        *out++ = __builtin_bit_cast(uint16_t, ToBfloat16(floats[index]));
        *out++ = __builtin_bit_cast(int32_t, sqrt(abs(floats[index])));
    }
    for (int index = 0; index < 5 && selector == 1; ++index) {
        *out++ = ScalarCountLeadingZero(integers[index]);
        *out++ = ScalarGetCountOfValue<0>(integers[index]);
        *out++ = ScalarGetSFFValue<1>(integers[index]);
        *out++ = CountBitsCntSameAsSignBit(integers[index]);
    }
    for (int index = 0; index < list.GetSize() && selector == 2; ++index) {
        uint64_t extents[2];
        TensorDesc<float> descriptor;
        descriptor.SetShapeAddr(extents);
        list.GetDesc(descriptor, index);
        *out++ = descriptor.GetDim();
        for (int axis = 0; axis < descriptor.GetDim(); ++axis) *out++ = descriptor.GetShape(axis);
    }
    if (selector == 3) {
        TPipe pipe;
        StridedPool pool;
        TQue<TPosition::VECIN, 1> queue;
        pipe.InitBufPool(pool, 256);
        pool.InitBuffer(queue, 2, 32);
        for (int index = 0; index < 3; ++index) {
            const LocalTensor<float> slot = queue.AllocTensor<float>();
            *out++ = uint32_t(slot.GetPhyAddr());
            queue.FreeTensor(slot);
        }
        pool.Reset();
    }
    if (selector == 4) {
        const LocalTensor<float> local(TPosition::VECCALC, 64, 8);
        DataCopy(local, tensor, 8);
        printf("%d %.1f %s\n", 5, half(1.5), "text");
        DumpTensor(local, 9, 2);
        PRINTF("done\n");
    }
    assert(selector != 5, "selector is %d", selector);
    if (selector == 6) Trap();
    if (selector == 7) SetSaturationFlag<SaturationMode::FLOAT>(true);
    if (selector == 8) out[0] = GetSystemCycle(), out[1] = GetCtrlSpr<48, 48>();
}
