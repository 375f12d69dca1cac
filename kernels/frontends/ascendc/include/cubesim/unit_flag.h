// unitFlag (UnitFlag.md). Each fractal of L0C has a bit. An Mmad waits for it to be clear and a
// Fixpipe for it to be set, and mode 3 inverts it afterwards.
//
// Here each inversion becomes a flag that is set at the instruction's first results, and the next
// access to those fractals waits for that flag.
#pragma once

namespace cubesim {

using FractalMask = unsigned __int128;  // a bit for each fractal of L0C

constexpr int64_t ACCUMULATOR_FRACTAL_BYTES = 1024;
constexpr int UNIT_FLAG_INVERTS = 3;

inline FractalMask make_fractal_mask(int64_t start_byte, int64_t size_bytes) {
    const auto make_prefix = [](int64_t count) {
        return count <= 0 ? 0 : count >= 128 ? ~FractalMask(0) : (FractalMask(1) << count) - 1;
    };
    return make_prefix((start_byte + size_bytes - 1) / ACCUMULATOR_FRACTAL_BYTES + 1) &
           ~make_prefix(start_byte / ACCUMULATOR_FRACTAL_BYTES);
}

// The flags in flight from one pipe to the other. They take ids 6 and 7, which the manual reserves.
template <pipe_t source, pipe_t target>
class UnitFlagChannel {
public:
    void signal(FractalMask fractals) {
        if (set_count_ - wait_count_ == ID_COUNT) wait_for_oldest();
        pending_[set_count_ % ID_COUNT] = fractals;
        calls::SetUnitFlag(source, target, get_id(set_count_++));
    }

    // Wait for every flag up to the last that covers one of `fractals`. Return what that covers.
    FractalMask wait(FractalMask fractals) {
        FractalMask covered = 0;
        while ((pending_[0] | pending_[1]) & fractals) covered = wait_for_oldest();
        return covered;
    }

private:
    static constexpr int ID_COUNT = 2;

    static int64_t get_id(uint64_t count) { return FLAG_ID_COUNT - 1 - count % ID_COUNT; }

    FractalMask wait_for_oldest() {
        const FractalMask fractals = pending_[wait_count_ % ID_COUNT];
        pending_[wait_count_ % ID_COUNT] = 0;
        calls::WaitFlag(source, target, get_id(wait_count_++), {});
        return fractals;
    }

    FractalMask pending_[ID_COUNT];
    uint64_t set_count_, wait_count_;
};

class UnitFlags {
public:
    static bool is_enabled(int mode) {
        if (mode == 1 || mode > UNIT_FLAG_INVERTS) fail("unitFlag must be 0, 2 or 3, got %d", mode);
        return mode;
    }

    void begin_mmad(FractalMask fractals) {
        if (fractals & set_bits_) {
            fail(
                "this Mmad would wait forever: an earlier Mmad with unitFlag 3 wrote its part of "
                "L0C, and no Fixpipe with unitFlag 3 has read all of that; give only the last Mmad "
                "of a sum unitFlag 3, and read the whole result");
        }
        if (fractals & drained_) signal_drained();
        to_cube_.wait(fractals);
    }

    void end_mmad(FractalMask fractals, int mode) {
        if (mode != UNIT_FLAG_INVERTS || !fractals) return;
        set_bits_ |= fractals;
        to_fixpipe_.signal(fractals);
    }

    void begin_fixpipe(FractalMask fractals) {
        if (const FractalMask tile = to_fixpipe_.wait(fractals)) tile_ = tile;
        // An earlier Fixpipe of the tile may have read other rows of the same fractals.
        if (fractals & ~(set_bits_ | drained_)) {
            fail("this Fixpipe would wait forever: its unitFlag requires that an earlier Mmad with "
                 "unitFlag 3 wrote all of its source");
        }
    }

    // A tile that several Fixpipes read is signalled once, after the last of them.
    void end_fixpipe(FractalMask fractals, int mode) {
        if (mode != UNIT_FLAG_INVERTS) return;
        set_bits_ &= ~fractals;
        drained_ |= fractals;
        if (!(set_bits_ & tile_)) signal_drained();
    }

    void clear_bits() { end_fixpipe(set_bits_, UNIT_FLAG_INVERTS); }

    void wait_for_all() {
        to_fixpipe_.wait(~FractalMask(0));
        to_cube_.wait(~FractalMask(0));
    }

private:
    void signal_drained() {
        if (drained_) to_cube_.signal(drained_);
        drained_ = 0;
    }

    FractalMask set_bits_;
    FractalMask drained_;  // cleared, and not yet signalled
    FractalMask tile_;  // the result that Fixpipe is reading
    UnitFlagChannel<PIPE_M, PIPE_FIX> to_fixpipe_;
    UnitFlagChannel<PIPE_FIX, PIPE_M> to_cube_;
};

inline void finish_unit_flags() { get_state<UnitFlags>().wait_for_all(); }

}  // namespace cubesim
