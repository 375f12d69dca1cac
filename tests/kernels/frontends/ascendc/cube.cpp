// One case of test_cube.py for each value of `selector`. Every case first copies `image` to L1, and
// the test lays out the operands there: a at byte 0, b at B_BYTE, and anything else at EXTRA_BYTE.
#include "kernel_operator.h"

using namespace AscendC;

enum Case { ROW_MAJOR, FROM_GM, DESCENDING, BIAS, FILL, HF32, INT4, SPARSE, CONVOLUTION, REPEATED,
            PER_COLUMN, SCALAR_WORD, FIXPIPE_BUFFER, MATRICES, UNIT_FLAG, FLAGS, NO_FLAGS,
            PARTIAL_READ, UNSET_BITS, WRONG_MODE, PADDED, UNWRITTEN, IN_PLACE, BFLOAT16_AS_HALF };

constexpr uint32_t IMAGE_BYTES = 3 * 8192, B_BYTE = 8192, EXTRA_BYTE = 2 * 8192;

__aicore__ inline void Synchronize() { PipeBarrier<PIPE_ALL>(); }

template <typename T, typename Sum = float>
struct Operands {
    LocalTensor<T> a1{TPosition::A1, 0, 8192 / sizeof(T)};
    LocalTensor<T> b1{TPosition::B1, B_BYTE, 8192 / sizeof(T)};
    LocalTensor<T> a{TPosition::A2, 0, 16384 / sizeof(T)}, b{TPosition::B2, 0, 16384 / sizeof(T)};
    LocalTensor<Sum> c{TPosition::CO1, 0, 8192};

    __aicore__ void LoadBoth(uint8_t a_fractals, uint8_t b_fractals) {
        LoadData(a, a1, {0, a_fractals, 1, 0, 0, false, 0});
        LoadData(b, b1, {0, b_fractals, 1, 0, 0, false, 0});
    }

    __aicore__ void Multiply(uint16_t m, uint16_t n, uint16_t k) {
        Synchronize();
        Mmad(c, a, b, {m, n, k, 0, false, true});
        Synchronize();
    }

    __aicore__ void Write(GM_ADDR output, uint16_t m, uint16_t n) {
        GlobalTensor<Sum> y;
        y.SetGlobalBuffer((__gm__ Sum*)output);
        Fixpipe(y, c, {n, m, uint16_t((m + 15) / 16 * 16), n, false});
    }
};

template <typename T>
__aicore__ GlobalTensor<T> View(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

// Four tiles of 64 by 64, each the sum of two products, in two alternating accumulators.
__aicore__ void RunTiles(GM_ADDR output, int selector) {
    Operands<half> x;
    x.LoadBoth(16, 16);
    Synchronize();
    const uint8_t last = selector == FLAGS || selector == NO_FLAGS ? 0 : 3, first = last & 2;
    for (int tile = 0; tile < 4; ++tile) {
        const LocalTensor<float> c = x.c[tile % 2 * 4096];
        if (selector == FLAGS && tile >= 2) WaitFlag<HardEvent::FIX_M>(tile % 2);
        Mmad(c, x.a, x.b, {64, 64, 64, first, false, true});
        Mmad(c, x.a, x.b, {64, 64, 64, selector == UNSET_BITS ? first : last, false, false});
        if (selector == FLAGS) {
            SetFlag<HardEvent::M_FIX>(0);
            WaitFlag<HardEvent::M_FIX>(0);
        }
        for (int half_tile = 0; half_tile < (selector == PARTIAL_READ ? 1 : 2); ++half_tile) {
            Fixpipe(View<float>(output)[tile * 4096 + half_tile * 32], c[half_tile * 2048],
                    {32, 64, 64, 64, false, NoQuant, 0, 1, 0, 0, last});
        }
        if (selector == FLAGS && tile < 2) SetFlag<HardEvent::FIX_M>(tile);
    }
}

__aicore__ void RunQuantization(GM_ADDR output, int selector, uint64_t word) {
    Operands<int8_t, int32_t> x;
    const LocalTensor<uint64_t> words(TPosition::C1, EXTRA_BYTE, 48);
    x.LoadBoth(1, 3);
    x.Multiply(16, 48, 32);
    if (selector == PER_COLUMN) {
        Fixpipe<int8_t, int32_t, CFG_NZ>(View<int8_t>(output), x.c, words,
                                         {48, 16, 16, 16, false, VREQ8});
    } else if (selector == IN_PLACE) {
        const LocalTensor<half> result(TPosition::C1, EXTRA_BYTE, 768);
        Fixpipe<half, int32_t, CFG_NZ>(result, x.c, words, {48, 16, 16, 16, false, VDEQF16});
        Synchronize();
        DataCopy(View<half>(output), result, 768);
    } else if (selector == SCALAR_WORD) {
        Fixpipe(View<int8_t>(output), x.c, FixpipeParamsV220(48, 16, 16, 48, true, REQ8, word));
    } else {
        const LocalTensor<uint64_t> buffer(TPosition::C2PIPE2GM, 128, 48);
        DataCopy(buffer, words, 48);
        SetFixPipeConfig(buffer);
        SetFixpipeNz2ndFlag(1, 0, 0);
        DataCopy(View<half>(output), x.c,
                 DataCopyCO12DstParams(48, 16, 48, 16, VDEQF16, 0, 0, true));
    }
}

__global__ __cube__ void run_cube(GM_ADDR image, GM_ADDR output, int selector, uint64_t word) {
    DataCopy(LocalTensor<uint8_t>(TPosition::A1, 0, IMAGE_BYTES), View<uint8_t>(image),
             IMAGE_BYTES);
    Synchronize();
    Operands<half> x;
    const uint8_t pads[] = {1, 0, 0, 1}, no_pads[] = {0, 0, 0, 0};
    switch (selector) {
        case ROW_MAJOR:
            DataCopy(x.a1, View<half>(image), Nd2NzParams{1, 30, 40, 0, 40, 32, 1, 0});
            DataCopy(x.b1, View<half>(image + B_BYTE), Nd2NzParams{1, 40, 16, 0, 16, 48, 1, 0});
            Synchronize();
            LoadData(x.a, x.a1,
                     LoadData3DParamsV2<half>(no_pads, 1, 32, 48, 40, 32, 0, 0, 1, 1, 1, 1, 1, 1,
                                              false, false, 0));
            LoadDataWithTranspose(x.b, x.b1, {0, 3, 1, 0, 0});
            x.Multiply(30, 16, 40);
            return x.Write(output, 30, 16);
        case FROM_GM:
            LoadData(x.a, View<half>(image), {1, 2, 2, 0, 0, false, 0});
            LoadData(x.b, View<half>(image + B_BYTE), {0, 2, 1, 0, 0, false, 0});
            x.Multiply(16, 16, 32);
            return x.Write(output, 16, 16);
        case DESCENDING:
            LoadData(x.a1, View<half>(image), {4, 3, 2, 0, 0, false, 1});
            Synchronize();
            return DataCopy(View<half>(output), x.a1, 768);
        case BIAS: {
            const LocalTensor<float> bias(TPosition::C2, 0, 32);
            DataCopy(bias, LocalTensor<half>(TPosition::C1, EXTRA_BYTE, 32), {1, 1, 0, 0});
            x.LoadBoth(1, 2);
            Synchronize();
            Mmad(x.c, x.a, x.b, bias, {16, 32, 16, 0, false, false});
            Mmad(x.c[512], x.a, x.b, {16, 32, 16, 0, true, false});
            Synchronize();
            return x.Write(output, 16, 64);
        }
        case FILL:
            InitConstValue(x.b1, {2, 4, 4, 3});
            Fill(x.a, InitConstValueParams<half>(1, 1, 0, 0.5));
            Synchronize();
            LoadData(x.b, x.b1, {0, 1, 1, 0, 0, false, 0});
            x.Multiply(16, 16, 16);
            return x.Write(output, 16, 16);
        case HF32: {
            Operands<float> floats;
            SetHF32Mode(HF32Mode::ENABLE);
            floats.LoadBoth(1, 1);
            floats.Multiply(16, 16, 8);
            return floats.Write(output, 16, 16);
        }
        case INT4: {
            Operands<int4b_t, int32_t> nibbles;
            LoadData(nibbles.a, nibbles.a1, {0, 2, 1, 0, 0, false, 0});
            LoadDataWithTranspose(nibbles.b, nibbles.b1, {0, 2, 1, 3, 0});
            nibbles.Multiply(16, 64, 101);
            return nibbles.Write(output, 16, 64);
        }
        case SPARSE: {
            Operands<int8_t, int32_t> bytes;
            LoadData(bytes.a, bytes.a1, {0, 8, 1, 0, 0, false, 0});
            LoadDataWithSparse(bytes.b, bytes.b1,
                               LocalTensor<uint8_t>(TPosition::B1, EXTRA_BYTE, 512),
                               {0, 4, 0, 0, 0, false, 0});
            Synchronize();
            MmadWithSparse(bytes.c, bytes.a, bytes.b, {32, 32, 128, 0, false, true});
            Synchronize();
            return bytes.Write(output, 32, 32);
        }
        case CONVOLUTION:
            SetFmatrix(4, 8, pads, FmatrixMode::FMATRIX_LEFT);
            SetLoadDataPaddingValue(half(2));
            LoadData(x.a, x.a1, LoadData3DParamsV2Pro(16, false, false, false, false, false,
                                                      32 << 16 | 64, 0x010102020101));
            LoadData(x.b, x.b1, {0, 4, 1, 0, 0, false, 0});
            x.Multiply(32, 16, 64);
            return x.Write(output, 32, 16);
        case REPEATED:
            SetLoadDataRepeat({2, 2, 1});
            LoadData(x.a, x.a1,
                     LoadData3DParamsV2<half>(no_pads, 1, 32, 64, 16, 32, 0, 0, 1, 1, 1, 1, 1, 1,
                                              false, false, 0));
            LoadData(x.b, x.b1, {0, 2, 1, 0, 0, false, 0});
            x.Multiply(32, 16, 32);
            return x.Write(output, 32, 16);
        case MATRICES:
            x.LoadBoth(1, 2);
            x.Multiply(16, 32, 16);
            SetAtomicAdd<half>();
            return Fixpipe(View<half>(output), x.c,
                           {16, 16, 16, 16, true, F322F16, 0, 2, 1, 256, 0});
        case PADDED: {
            // The accumulator is declared for 16 columns, and the bias is loaded for 16.
            const LocalTensor<float> bias(TPosition::C2, 0, 16), c(TPosition::CO1, 65536, 256);
            DataCopy(bias, LocalTensor<float>(TPosition::C1, EXTRA_BYTE, 16), 16);
            x.LoadBoth(1, 2);
            x.LoadBoth(1, 2);
            Synchronize();
            Mmad(c, x.a, x.b, bias, {10, 32, 16, 0, false, false});
            Synchronize();
            return Fixpipe(View<float>(output), c, {16, 16, 16, 16, false});
        }
        case BFLOAT16_AS_HALF: {
            Operands<bfloat16_t> actual;
            DataCopy(actual.a1, View<bfloat16_t>(image), 256);
            Synchronize();
            x.LoadBoth(1, 1);
            actual.Multiply(16, 16, 16);
            return actual.Write(output, 16, 16);
        }
        case UNWRITTEN:
            x.LoadBoth(1, 1);
            x.Multiply(16, 16, 16);
            return x.Write(output, 16, 32);
        case WRONG_MODE:
            return Fixpipe(View<half>(output), x.c, {16, 16, 16, 16, false});
        case PER_COLUMN:
        case SCALAR_WORD:
        case IN_PLACE:
        case FIXPIPE_BUFFER: return RunQuantization(output, selector, word);
        default: return RunTiles(output, selector);
    }
}
