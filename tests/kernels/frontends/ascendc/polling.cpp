// Synchronization through GM. Core 0 produces `data`, and the others copy it to their row of `out`.
#include "kernel_operator.h"

using namespace AscendC;

constexpr int ROW = 8, FLAG_PITCH = 16;

struct Context {
    GlobalTensor<int32_t> flags, data, out;
    LocalTensor<int32_t> row{TPosition::VECCALC, 0, ROW}, scratch{TPosition::VECCALC, 1024, 1024};
    int core = GetBlockIdx(), core_count = GetBlockNum(), delay;

    __aicore__ void store(GlobalTensor<int32_t> dst, int32_t value) {
        PipeBarrier<PIPE_ALL>();
        for (int index = 0; index < ROW; ++index) row.SetValue(index, value);
        DataCopy(dst, row, ROW);
        PipeBarrier<PIPE_ALL>();
    }
    __aicore__ void produce(int32_t value) {
        for (int index = 0; index < delay; ++index) row.SetValue(0, index);
        store(data, value);
    }
    __aicore__ void add_data_to_out() {
        PipeBarrier<PIPE_ALL>();
        DataCopy(row, data, ROW);
        PipeBarrier<PIPE_ALL>();
        SetAtomicAdd<int32_t>();
        DataCopy(out[core * ROW], row, ROW);
        SetAtomicNone();
        PipeBarrier<PIPE_ALL>();
    }
    __aicore__ int32_t read_flag(int method, int index) {
        const GlobalTensor<int32_t> flag = flags[index * FLAG_PITCH];
        if (method == 0) return ReadGmByPassDCache(flag.GetPhyAddr());
        if (method == 1) return *(volatile __gm__ int32_t*)flag.GetPhyAddr();
        if (method == 2) {
            DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(flag);
            return flag.GetValue(0);
        }
        DataCopy(scratch, flag, ROW);
        return scratch.GetValue(0);
    }
    __aicore__ void write_flag(int method, int index, int32_t value) {
        if (method == 3) return store(flags[index * FLAG_PITCH], value);
        flags.SetValue(index * FLAG_PITCH, value);
    }
};

// `producer` is the first or the last core, so that its write precedes or follows the first read.
__aicore__ void poll_once(Context& context, int method, int producer, int32_t expected) {
    if (context.core == producer) {
        context.produce(7);
        return context.write_flag(method, 0, 1);
    }
    while (context.read_flag(method, 0) != expected) {}
    context.add_data_to_out();
}

__aicore__ void read_once(Context& context, int method) {
    if (context.core == 0) return context.write_flag(method, 0, 1);
    context.out.SetValue(context.core * ROW, context.read_flag(method, 0));
}

__aicore__ void signal_too_early(Context& context, int method) {
    if (context.core == 0) {
        context.write_flag(method, 0, 1);
        return context.produce(7);
    }
    while (!context.read_flag(method, 0)) {}
    context.add_data_to_out();
}

// Core 0 passes 1, 2, ..., 5 to core 1, which clears the flag each time.
__aicore__ void pass_with_handshake(Context& context, int method) {
    for (int value = 1; value <= 5 && context.core < 2; ++value) {
        while (context.read_flag(method, 0) != context.core) {}
        context.core ? context.add_data_to_out() : context.produce(value);
        context.write_flag(method, 0, !context.core);
    }
}

// Each core in turn produces its number plus 1, between two calls of `barrier(round)`.
template <typename Barrier>
__aicore__ void broadcast_in_turn(Context& context, Barrier barrier) {
    for (int turn = 0; turn < 3; ++turn) {
        if (context.core == turn) context.produce(turn + 1);
        barrier(2 * turn + 1);
        context.add_data_to_out();
        barrier(2 * turn + 2);
    }
}

__aicore__ void wait_for_all_flags(Context& context, int method, int round) {
    context.write_flag(method, context.core, round);
    for (int index = 0; index < context.core_count;) {
        index = context.read_flag(method, index) >= round ? index + 1 : 0;
    }
}

__aicore__ void wait_for_counter(Context& context, int method, int round) {
    SetAtomicAdd<int32_t>();
    context.store(context.flags, 1);
    SetAtomicNone();
    while (context.read_flag(method, 0) < round * context.core_count) {}
}

__aicore__ void pass_with_events(Context& context) {
    for (int value = 1; value <= 5 && context.core < 2; ++value) {
        if (context.core) IBWait(context.flags, context.scratch, 0, 0);
        context.core ? context.add_data_to_out() : context.produce(value);
        IBSet(context.flags, context.scratch, context.core, 0);
        if (!context.core) IBWait(context.flags, context.scratch, 1, 0);
    }
}

// Each core adds what its predecessor produced, in two rounds.
__aicore__ void run_in_order(Context& context) {
    InitDetermineComputeWorkspace(context.flags, context.scratch);
    for (int round = 0; round < 2; ++round) {
        WaitPreBlock(context.flags, context.scratch);
        if (round || context.core) context.add_data_to_out();
        context.produce(10 * round + context.core + 1);
        NotifyNextBlock(context.flags, context.scratch);
    }
}

__aicore__ void wait_for_group(Context& context) {
    GroupBarrier<PipeMode::MTE3_MODE> barrier((GM_ADDR)context.flags.GetPhyAddr(), 1, 3);
    if (context.core == 0) return context.produce(7), barrier.Arrive(0);
    barrier.Wait(context.core - 1);
    context.add_data_to_out();
}

__global__ __vector__ void run_case(__gm__ int32_t* flags, __gm__ int32_t* data,
                                    __gm__ int32_t* out, int selector, int method, int delay) {
    Context context;
    context.flags.SetGlobalBuffer(flags);
    context.data.SetGlobalBuffer(data);
    context.out.SetGlobalBuffer(out);
    context.delay = delay;
    const auto flag_barrier = [&](int round) { wait_for_all_flags(context, method, round); };
    const auto counter_barrier = [&](int round) { wait_for_counter(context, method, round); };
    const auto soft_barrier = [&](int) { SyncAll(context.flags, context.scratch); };
    switch (selector) {
        case 0: return poll_once(context, method, 0, 1);
        case 1: return poll_once(context, method, context.core_count - 1, 1);
        case 2: return poll_once(context, method, 0, 2);
        case 3: return read_once(context, method);
        case 4: return signal_too_early(context, method);
        case 5: return pass_with_handshake(context, method);
        case 6: return broadcast_in_turn(context, flag_barrier);
        case 7: return broadcast_in_turn(context, counter_barrier);
        case 8: return broadcast_in_turn(context, soft_barrier);
        case 9: return pass_with_events(context);
        case 10: return run_in_order(context);
        case 11: return wait_for_group(context);
        case 12: return IBWait(context.flags, context.scratch, 0, 0);
        case 13: {
            int32_t sum = 0;
            for (int index = 0; index < 100; ++index) sum += context.read_flag(method, 0) + 1;
            return context.store(context.out[context.core * ROW], sum);
        }
        case 14: {
            if (context.core == 0) context.produce(7);
            SyncAll();
            DataCopy(context.scratch, context.data, ROW);
            return context.store(context.out[context.core * ROW], context.scratch.GetValue(0));
        }
    }
}
