// Cases for test_runtime.py, selected by the argument `case_name`.
#include "kernel_operator.h"

using namespace AscendC;

enum Case {
    COMPUTED_READ, UNRELATED_READ, RAW_POINTERS, FLAGGED_READ, SYNC_ALL_READ, DEPENDENT_VECTORS,
    CORE_SIZES, RESET, MANY_TENSORS, SLOT_OVERFLOW, UB_OVERFLOW, EMPTY_DEQUE, NO_FREE_SLOT,
    WILD_POINTER, RECURSION, ENDLESS_LOOP, ENDLESS_CALLS, READ_PAST_END,
    WRITE_TO_INPUT, UNALLOCATED, SUM_WITHOUT_FLAG, SUM_BITS, ONE_SLOT, TWO_SLOTS, LEAKED_FLAG
};

template <HardEvent event>
__aicore__ inline void OrderPipes() {
    const event_t flag_id = event_t(GetTPipePtr()->FetchEventID(event));
    SetFlag<event>(flag_id);
    WaitFlag<event>(flag_id);
}

__aicore__ int Recurse(volatile int* depth) {
    volatile int frame[64] = {*depth};
    return Recurse(frame) + frame[1];
}

__aicore__ inline void CopyThroughQueue(TPipe& pipe, GlobalTensor<float> dst,
                                        GlobalTensor<float> src, uint32_t slot_bytes) {
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> passThrough;
    pipe.InitBuffer(passThrough, 2, slot_bytes);
    for (int offset = 0; offset < 64; offset += 16) {
        LocalTensor<float> tile = passThrough.AllocTensor<float>();
        DataCopy(tile, src[offset], 16);  // overflow
        passThrough.EnQue(tile);
        tile = passThrough.DeQue<float>();
        DataCopy(dst[offset], tile, 16);
        passThrough.FreeTensor(tile);
    }
}

__aicore__ inline void ScaleThroughQueues(TPipe& pipe, GlobalTensor<float> dst,
                                          GlobalTensor<float> src, int slot_count) {
    TQue<TPosition::VECIN, 1> inQueue;
    TQue<TPosition::VECOUT, 1> outQueue;
    pipe.InitBuffer(inQueue, slot_count, 32);
    pipe.InitBuffer(outQueue, slot_count, 32);
    for (int offset = 0; offset < 64; offset += 8) {
        LocalTensor<float> input = inQueue.AllocTensor<float>();
        DataCopy(input, src[offset], 8);
        inQueue.EnQue(input);
        LocalTensor<float> output = outQueue.AllocTensor<float>();
        inQueue.DeQue();
        for (int repeat = 0; repeat < 8; ++repeat) Muls(output, input, 2.0f, 8);
        inQueue.FreeTensor(input);
        outQueue.EnQue(output);
        DataCopy(dst[offset], outQueue.DeQue<float>(), 8);
        outQueue.FreeTensor(output);
    }
}

// Each block has 64 elements of every tensor.
__global__ __aicore__ void run_case(__gm__ float* x, __gm__ int32_t* indices, __gm__ float* y,
                                    __gm__ float* workspace, Case case_name) {
    const int64_t start = 64 * GetBlockIdx();
    GlobalTensor<float> xGm, yGm, workspaceGm;
    GlobalTensor<int32_t> indicesGm;
    xGm.SetGlobalBuffer(x + start);
    yGm.SetGlobalBuffer(y + start);
    workspaceGm.SetGlobalBuffer(workspace);
    indicesGm.SetGlobalBuffer(indices + start);
    TPipe pipe;
    if (case_name == CORE_SIZES || case_name == SLOT_OVERFLOW || case_name == UB_OVERFLOW) {
        const uint32_t slot_bytes[] = {64 + 64 * uint32_t(GetBlockIdx()), 32, 100000};
        const int index = case_name == CORE_SIZES ? 0 : case_name - SLOT_OVERFLOW + 1;
        return CopyThroughQueue(pipe, yGm, xGm, slot_bytes[index]);
    }
    if (case_name == ONE_SLOT || case_name == TWO_SLOTS) {
        return ScaleThroughQueues(pipe, yGm, xGm, case_name == ONE_SLOT ? 1 : 2);
    }
    TBuf<> valueBuffer, indexBuffer;
    TQue<TPosition::VECIN, 1> queue;
    pipe.InitBuffer(valueBuffer, 256);
    pipe.InitBuffer(indexBuffer, 256);
    pipe.InitBuffer(queue, 1, 256);
    LocalTensor<float> values = valueBuffer.Get<float>();
    LocalTensor<int32_t> localIndices = indexBuffer.Get<int32_t>();
    DataCopy(values, xGm, 64);
    DataCopy(localIndices, indicesGm, 64);
    OrderPipes<HardEvent::MTE2_V>();
    volatile int zero = 0;
    switch (case_name) {
        case COMPUTED_READ:
        case FLAGGED_READ: {
            Muls(values, values, 2.0f, 64);
            if (case_name == FLAGGED_READ) OrderPipes<HardEvent::V_S>();
            const float first = values.GetValue(0);  // computed read
            if (case_name == FLAGGED_READ) OrderPipes<HardEvent::S_V>();
            Adds(values, values, first, 64);
            break;
        }
        case UNRELATED_READ:
            Adds(values, values, float(localIndices(3)), 64);
            break;
        case RAW_POINTERS:
            OrderPipes<HardEvent::MTE2_S>();
            for (int index = 0; index < 64; ++index) {
                ((__ubuf__ float*)values.GetPhyAddr())[index] += x[indices[start + index]];
            }
            break;
        case SYNC_ALL_READ:
            Muls(values, values, 3.0f, 64);
            OrderPipes<HardEvent::V_MTE3>();
            DataCopy(workspaceGm[start], values, 64);
            SyncAll();
            Duplicate(values, workspaceGm.GetValue((start + 64) % (64 * GetBlockNum())), 64);
            break;
        case DEPENDENT_VECTORS:
            Muls(values, values, 2.0f, 64);
            Adds(values, values, 1.0f, 64);
            break;
        case RESET:
            pipe.Reset();
            return CopyThroughQueue(pipe, yGm, xGm, 64);
        case MANY_TENSORS:
            for (int index = 0; index < 400; ++index) {
                Duplicate(LocalTensor<float>(TPosition::VECCALC, 1024 + 64 * index, 8), 1.0f, 8);
            }
            Adds(values, values, LocalTensor<float>(TPosition::VECCALC, 1024 + 64 * 399, 8)(0), 64);
            break;
        case SUM_WITHOUT_FLAG:
            ReduceSum(values, values, localIndices.ReinterpretCast<float>(), 64);
            return DataCopy(yGm, values, 64);
        case SUM_BITS: {
            ReduceSum(values, values, localIndices.ReinterpretCast<float>(), 64);
            const uint64_t bits = GetAccVal();
            Duplicate(values, 0.0f, 64);
            AscendCUtils::SetMask<float>(AscendCUtils::GetC0Count(sizeof(float)));
            Duplicate<float, false>(values, *(const float*)&bits, MASK_PLACEHOLDER, 1, 1, 8);
            break;
        }
        case LEAKED_FLAG: SetFlag<HardEvent::V_MTE2>(EVENT_ID3); break;
        case EMPTY_DEQUE: queue.DeQue<float>(); break;
        case NO_FREE_SLOT: queue.AllocTensor<float>(), queue.AllocTensor<float>(); break;
        case WILD_POINTER: *(volatile int*)(8 + zero) = 1; break;
        case RECURSION: Recurse(&zero); break;
        case ENDLESS_LOOP: while (!zero) {} break;
        case ENDLESS_CALLS: while (!zero) PipeBarrier<PIPE_V>(); break;
        case READ_PAST_END: zero = indicesGm.GetValue(1000); break;
        case WRITE_TO_INPUT: x[0] = 1; break;
        case UNALLOCATED: Duplicate(LocalTensor<float>(), 0.0f, 8); break;
    }
    OrderPipes<HardEvent::V_MTE3>();
    DataCopy(yGm, values, 64);
}
