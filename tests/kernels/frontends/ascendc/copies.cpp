// One case of test_copies.py for each value of `selector`.
#include "kernel_operator.h"

using namespace AscendC;

enum Case { COUNT, GAPS, PAD, PAD_REGISTER, ND_TO_NZ, NZ_TO_ND, SLICE, ATOMIC, MISALIGNED, UNCACHED,
            ODD_LENGTH, TO_L1, UNDEFINED_TAIL, OVERWRITE, OVERWRITE_AND_READ };

__global__ __vector__ void run_copy(GM_ADDR input, GM_ADDR output, int selector) {
    GlobalTensor<half> x, y;
    x.SetGlobalBuffer((__gm__ half*)input);
    y.SetGlobalBuffer((__gm__ half*)output);
    LocalTensor<half> ub(TPosition::VECCALC, 0, 1024), other(TPosition::VECCALC, 2048, 1024);
    const auto write_output = [&](uint32_t count) {
        PipeBarrier<PIPE_ALL>();
        DataCopy(y, ub, count);
    };
    const auto read_input = [&](const LocalTensor<half>& dst) {
        DataCopy(dst, x, 1024);
        PipeBarrier<PIPE_ALL>();
    };
    switch (selector) {
        case UNCACHED:
            x.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
            [[fallthrough]];
        case COUNT:
            read_input(other);
            DataCopy(ub, x[3], 47);
            return write_output(47);
        case GAPS:
            read_input(other);
            DataCopy(ub, other, {3, 2, 1, 0});
            PipeBarrier<PIPE_ALL>();
            return DataCopy(y, ub, {2, 3, 0, 1}, DataCopyEnhancedParams());
        case PAD:
            DataCopyPad(ub, x, {2, 22, 6, 0, 0}, {true, 2, 3, -1.5});
            return write_output(32);
        case PAD_REGISTER:
            SetPadValue(half(7));
            DataCopyPad(ub, x, DataCopyParams{1, 20, 0, 0}, DataCopyPadParams{false, 0, 6, 0});
            return write_output(16);
        case ND_TO_NZ:
            DataCopy(ub, x, Nd2NzParams{2, 3, 24, 200, 40, 3, 1, 96});
            return write_output(192);
        case NZ_TO_ND:
            read_input(ub);
            return DataCopy(y, ub, Nz2NdParamsFull{2, 4, 32, 1, 5, 32, 128});
        case SLICE: {
            const SliceInfo src[] = {{3, 39, 5, 1, 50}, {1, 3, 1, 1, 4}, {0, 1, 0, 1, 2}};
            const SliceInfo dst[] = {{0, 31, 0, 1, 32}, {0, 1, 0, 1, 2}, {0, 1, 0, 1, 2}};
            DataCopy(ub, x, dst, src, 3);
            return write_output(128);
        }
        case ATOMIC:
            read_input(ub);
            SetAtomicAdd<half>();
            DataCopyPad(y, ub, {1, 10, 0, 0, 0});
            SetAtomicMax<half>();
            DataCopy(y[16].ReinterpretCast<uint8_t>(), ub.ReinterpretCast<uint8_t>(), 32);
            SetAtomicMin<half>();
            DataCopy(y[32], ub, 16);
            SetAtomicNone();
            return DataCopy(y[48], ub, 16);
        case MISALIGNED:
            x.SetGlobalBuffer((__gm__ half*)(input + 1));
            DataCopyPad(ub, x, {1, 32, 0, 0, 0}, {});
            return write_output(16);
        case UNDEFINED_TAIL:
            DataCopy(ub, x, 16);
            return write_output(64);
        case OVERWRITE:
        case OVERWRITE_AND_READ:
            DataCopy(ub, x, 16);
            DataCopy(ub, x[16], 16);
            return write_output(selector == OVERWRITE ? 0 : 16);
        case ODD_LENGTH:
            return DataCopyPad(ub, x, {1, 7, 0, 0, 0}, {});
        case TO_L1:
            return DataCopy(LocalTensor<half>(TPosition::TSCM, 0, 16), ub, 16);
    }
}
