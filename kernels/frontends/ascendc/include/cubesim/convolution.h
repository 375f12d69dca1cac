// Conv3DBackpropInput and Conv3DBackpropFilter (lib/conv_backprop). The built-in kernels' loops do
// the work: this file only counts tiles, and checks that a task is one which those loops can run.
#pragma once

#include "cubesim/generated/convolution.h"

namespace cubesim {

using high_level::ceil_div;

// The start of L1 belongs to the convolution objects, and the user's buffers follow it.
struct ConvolutionL1 {
    int64_t end_byte;
};

inline void reserve_convolution_l1(AscendC::TPipe& pipe, int64_t size_bytes) {
    AscendC::TBufPool<AscendC::TPosition::A1> pool;
    pipe.InitBufPool(pool, 0);
    int64_t& end_byte = get_state<ConvolutionL1>().end_byte;
    if (!pool.start_byte) end_byte = 0;
    if (size_bytes <= end_byte) return;
    if (pool.start_byte != end_byte)
        fail("call a convolution object's Init before InitBuffer in L1");
    pipe.InitBufPool(pool, size_bytes - end_byte);
    end_byte = size_bytes;
}

// A tile's instructions are issued by GetTensorC, which is the first call to know its address.
template <typename Tiling, typename Element>
class ConvolutionObject {
public:
    struct {
        bool isFirstIter_ = true;
    } ctx;

    void SetGradOutput(const AscendC::GlobalTensor<Element>& tensor, Site = {}) {
        grad_output_ = tensor;
    }

protected:
    static constexpr int64_t C0 = AscendC::ONE_BLK_SIZE / sizeof(Element);

    void initialize(const Tiling* tiling, bool is_wgrad) {
        if (is_initialized_) fail("Init is called twice without End");
        struct {
            ConvolutionRequest request;
            Tiling tiling;
        } message = {{is_wgrad, get_dtype_code<Element>()}, tiling_ = *tiling};
        is_initialized_ = ctx.isFirstIter_ = true;
        if constexpr (is_vector_core) return;
        request("convolution", &message, sizeof(message), &reply_, sizeof(reply_));
        if (tiling_.hf32Flag) request_hf32(false);
        if (AscendC::TPipe* pipe = get_state<AscendC::TPipe*>())
            reserve_convolution_l1(*pipe, reply_.plan.l1_bytes);
    }

    // The objects of a core use the same buffers and flag ids, from the first Iterate until End.
    void acquire_flags() {
        for (int64_t index = 0; index < reply_.plan.flag_count; ++index) {
            const auto [source, target, flag_id] = reply_.flags[index];
            if (get_used_ids(source, target) >> flag_id & 1) {
                fail(
                    "a convolution object needs the first event ids of the cube's pipes; call End "
                    "on other objects, and FreeAllEvent on the cube's queues, before Iterate");
            }
            get_used_ids(source, target) |= 1 << flag_id;
            calls::SetFlag(source, target, flag_id, {});
        }
        has_flags_ = true;
    }

    void finish() {
        if (is_pending_) fail("call GetTensorC after the last Iterate, before End");
        for (int64_t index = 0; has_flags_ && index < reply_.plan.flag_count; ++index) {
            const auto [source, target, flag_id] = reply_.flags[index];
            get_used_ids(source, target) &= ~(1 << flag_id);
            calls::WaitFlag(source, target, flag_id, {});
        }
        is_initialized_ = has_flags_ = false;
    }

    // Return whether the task has another tile. `begin_task` returns its tile count.
    template <typename Function>
    bool advance(Function begin_task) {
        if constexpr (is_vector_core) return false;
        if (!is_initialized_) fail("call Init before Iterate, and End after the last one");
        if (is_pending_) fail("call GetTensorC after each Iterate that returns true");
        if (!grad_output_.word || !operand_.word) {
            fail("call SetGradOutput, and SetWeight or SetInput, before Iterate");
        }
        if (!has_flags_) acquire_flags();
        if (ctx.isFirstIter_) tile_count_ = begin_task(), tile_index_ = -1;
        ctx.isFirstIter_ = false;
        return is_pending_ = ++tile_index_ < tile_count_;
    }

    void begin_write(bool is_sequential) {
        if (!is_pending_) fail("call GetTensorC once after each Iterate that returns true");
        if (is_sequential) fail("a convolution object does not support enSequentialWrite");
        is_pending_ = false;
    }

    struct Flag {
        int64_t source, target, flag_id;
    };

    struct {
        ConvolutionReply plan;
        Flag flags[3 * FLAG_ID_COUNT];
    } reply_ = {};
    Tiling tiling_;
    Operand grad_output_, operand_;
    int64_t tile_index_ = 0, tile_count_ = 0;
    bool has_flags_ = false;

private:
    static uint8_t& get_used_ids(int64_t source, int64_t target) {
        return get_state<FlagIdPool>().used_ids[int(make_event(pipe_t(source), pipe_t(target)))];
    }

    bool is_initialized_ = false, is_pending_ = false;
};

template <typename Type>
void require_conv_format(const char* name, ConvCommonApi::ConvFormat format,
                         const char* format_name) {
    if (Type::format != format || Type::pos != ConvCommonApi::TPosition::GM) {
        fail("%s must have TPosition::GM and ConvFormat::%s", name, format_name);
    }
}

}  // namespace cubesim

namespace ConvBackpropApi {

using ConvCommonApi::ConvFormat, ConvCommonApi::TPosition;

template <TPosition position, ConvFormat tensor_format, typename Element>
struct ConvType {
    using Type = Element;
    static constexpr TPosition pos = position;
    static constexpr ConvFormat format = tensor_format;
};

struct Conv3dConfig {};
inline constexpr Conv3dConfig CONV3D_CFG_DEFAULT = {};

template <typename Weight, typename InputSize, typename GradOutput, typename GradInput,
          const Conv3dConfig& = CONV3D_CFG_DEFAULT>
class Conv3DBackpropInput
    : public cubesim::ConvolutionObject<TConv3DBackpropInputTiling, typename GradOutput::Type> {
    using Element = typename GradOutput::Type;
    using Base = cubesim::ConvolutionObject<TConv3DBackpropInputTiling, Element>;
    using Site = cubesim::Site;
    using Base::C0, Base::reply_, Base::tiling_;

public:
    void Init(const TConv3DBackpropInputTiling* tiling, Site = {}) {
        cubesim::require_conv_format<Weight>("Weight", ConvFormat::FRACTAL_Z_3D, "FRACTAL_Z_3D");
        cubesim::require_conv_format<GradOutput>("GradOutput", ConvFormat::NDC1HWC0, "NDC1HWC0");
        cubesim::require_conv_format<GradInput>("GradInput", ConvFormat::NDC1HWC0, "NDC1HWC0");
        if (!std::is_same_v<typename Weight::Type, Element> ||
            !std::is_same_v<typename GradInput::Type, Element>) {
            cubesim::fail("Weight, GradOutput and GradInput must have the same element type");
        }
        this->initialize(tiling, false);
        SetSingleShape(tiling_.singleCoreM, count_k(), tiling_.singleCoreCin);
        SetStartPosition(0, -int32_t(tiling_.backpropPadUp));
    }

    void SetWeight(const AscendC::GlobalTensor<typename Weight::Type>& weight, Site = {}) {
        this->operand_ = weight;
    }
    void SetSingleShape(uint64_t m, uint64_t k, uint32_t n) {
        m_ = m, k_ = k, n_ = cubesim::ceil_div(n, C0) * C0;
    }

    // `row` counts the rows of GradOutput with the stride's zeros inserted, so it can be negative.
    void SetStartPosition(uint32_t depth, int32_t row) { depth_ = depth, row_ = row; }

    template <bool sync = true>
    bool Iterate(bool = false, Site = {}) {
        return this->advance([this] { return begin_task(); });
    }

    template <bool sync = true>
    void GetTensorC(const AscendC::GlobalTensor<typename GradInput::Type>& output,
                    uint8_t atomic = 0, bool is_sequential = false, Site = {}) {
        if constexpr (cubesim::is_vector_core) return;
        this->begin_write(is_sequential);
        if (atomic) cubesim::fail("Conv3DBackpropInput does not support enAtomic");
        const int64_t m_tiles = cubesim::ceil_div(m_, tiling_.baseM),
                      n_tiles = cubesim::ceil_div(n_, tiling_.baseN);
        const int64_t index = this->tile_index_;
        const int64_t m_index = tiling_.iterateOrder ? index % m_tiles : index / n_tiles;
        const int64_t n_index = tiling_.iterateOrder ? index / m_tiles : index % n_tiles;
        const int64_t m = m_index + 1 < m_tiles ? tiling_.baseM : m_ - m_index * tiling_.baseM;
        const int64_t n = n_index + 1 < n_tiles ? tiling_.baseN : n_ - n_index * tiling_.baseN;
        for (int64_t tap = 0; tap < tiling_.dk; ++tap) {
            cubesim::calls::ComputeDgradTap(output, this->grad_output_, this->operand_,
                                            reply_.plan.plan_index, depth_, get_first_row(),
                                            m_index, n_index, m, n, tap);
        }
        if (n_tiles > 1 || index + 1 == this->tile_count_) free_weights();
    }

    template <bool sync = true>
    void IterateAll(const AscendC::GlobalTensor<typename GradInput::Type>& output,
                    uint8_t atomic = 0, Site = {}) {
        while (Iterate()) GetTensorC(output, atomic);
        this->ctx.isFirstIter_ = true;
    }

    void End(Site = {}) { free_weights(), this->finish(); }

private:
    int64_t count_k() const {
        return int64_t(tiling_.dk) * tiling_.cout1 * tiling_.hk * tiling_.wk * C0;
    }
    int64_t get_first_row() const { return row_ + int32_t(tiling_.backpropPadUp); }

    void free_weights() const {
        if (this->has_flags_) cubesim::calls::FreeDgradWeights(reply_.plan.plan_index);
    }

    int64_t begin_task() const {
        const int64_t first_row = get_first_row(), max_m = (tiling_.hi - first_row) * tiling_.wi;
        if (depth_ >= tiling_.di || first_row < 0 || first_row >= tiling_.hi) {
            cubesim::fail(
                "SetStartPosition needs curDinStartIdx below di=%u, and curHoStartIdx + "
                "backpropPadUp in [0, hi=%u); got %d and %d",
                tiling_.di, tiling_.hi, int(depth_), int(first_row));
        }
        if (m_ < 1 || m_ > max_m || k_ != count_k() || n_ < 1 || n_ > tiling_.cin1 * C0) {
            cubesim::fail(
                "SetSingleShape needs M in [1, %lld], which is the rest of the plane; K = "
                "dk * cout1 * hk * wk * c0 = %lld; and N in [1, %lld]; got %lld, %lld and %lld",
                (long long)max_m, (long long)count_k(), (long long)(tiling_.cin1 * C0),
                (long long)m_, (long long)k_, (long long)n_);
        }
        free_weights();
        return cubesim::ceil_div(m_, tiling_.baseM) * cubesim::ceil_div(n_, tiling_.baseN);
    }

    int64_t m_ = 0, k_ = 0, n_ = 0, depth_ = 0, row_ = 0;
};

template <typename Input, typename WeightSize, typename GradOutput, typename GradWeight>
class Conv3DBackpropFilter
    : public cubesim::ConvolutionObject<TConv3DBpFilterTiling, typename GradOutput::Type> {
    using Element = typename GradOutput::Type;
    using Base = cubesim::ConvolutionObject<TConv3DBpFilterTiling, Element>;
    using Site = cubesim::Site;
    using Base::C0, Base::reply_, Base::tiling_;

public:
    void Init(const TConv3DBpFilterTiling* tiling, Site = {}) {
        cubesim::require_conv_format<Input>("Input", ConvFormat::NDC1HWC0, "NDC1HWC0");
        cubesim::require_conv_format<GradOutput>("GradOutput", ConvFormat::NDC1HWC0, "NDC1HWC0");
        cubesim::require_conv_format<GradWeight>("GradWeight", ConvFormat::FRACTAL_Z_3D,
                                                 "FRACTAL_Z_3D");
        if (!std::is_same_v<typename Input::Type, Element> ||
            !std::is_same_v<typename GradWeight::Type, float>) {
            cubesim::fail(
                "Input and GradOutput must have the same element type, and GradWeight float");
        }
        this->initialize(tiling, true);
        SetSingleShape(tiling_.singleCoreCout, count_max_n(), tiling_.singleCoreHo * tiling_.wo);
        SetStartPosition(0);
    }

    void SetInput(const AscendC::GlobalTensor<typename Input::Type>& input, Site = {}) {
        this->operand_ = input;
    }
    void SetSingleShape(uint64_t m, uint64_t n, uint64_t k) {
        m_ = cubesim::ceil_div(m, C0) * C0, n_ = n, k_ = k;
    }
    void SetStartPosition(uint32_t row) { row_ = row; }

    template <bool sync = true>
    bool Iterate(bool = false, Site = {}) {
        return this->advance([this] { return begin_task(); });
    }

    template <bool sync = true>
    void GetTensorC(const AscendC::GlobalTensor<typename GradWeight::Type>& output,
                    uint8_t atomic = 1, bool is_sequential = false, Site = {}) {
        if constexpr (cubesim::is_vector_core) return;
        this->begin_write(is_sequential);
        if (atomic > 1) cubesim::fail("enAtomic must be 0 or 1, got %d", atomic);
        for (int64_t step = 0; step * tiling_.baseK < k_; step += cubesim::WGRAD_STEPS_PER_CALL) {
            cubesim::calls::ComputeWgradSteps(
                output, this->grad_output_, this->operand_, reply_.plan.plan_index, m_,
                n_ / count_block_n(), row_, k_ / tiling_.wo, get_padded_index(), step, atomic);
        }
    }

    template <bool sync = true>
    void IterateAll(const AscendC::GlobalTensor<typename GradWeight::Type>& output,
                    uint8_t atomic = 1, Site = {}) {
        while (Iterate()) GetTensorC(output, atomic);
        this->ctx.isFirstIter_ = true;
    }

    void End(Site = {}) { this->finish(); }

private:
    int64_t count_block_n() const { return tiling_.hk * tiling_.wk * C0; }
    int64_t count_max_n() const {
        return cubesim::ceil_div(tiling_.singleCoreCin, C0) * count_block_n();
    }

    // Return the tile's index in the order of the built-in kernel, whose groups are all complete.
    int64_t get_padded_index() const {
        const int64_t counts[] = {cubesim::ceil_div(m_, tiling_.baseM),
                                  cubesim::ceil_div(n_, tiling_.baseN)};
        const int64_t sizes[] = {reply_.plan.group_m_tiles, reply_.plan.group_n_tiles};
        const int outer = tiling_.iterateOrder, inner = 1 - outer;
        const auto get_size = [&](int axis, int64_t group) {
            const int64_t remainder = counts[axis] - group * sizes[axis];
            return remainder < sizes[axis] ? remainder : sizes[axis];
        };
        const int64_t outer_group = this->tile_index_ / (sizes[outer] * counts[inner]);
        int64_t index = this->tile_index_ % (sizes[outer] * counts[inner]);
        const int64_t inner_group = index / (get_size(outer, outer_group) * sizes[inner]);
        index %= get_size(outer, outer_group) * sizes[inner];
        const int64_t group =
            outer_group * cubesim::ceil_div(counts[inner], sizes[inner]) + inner_group;
        const int64_t inner_size = get_size(inner, inner_group);
        return (group * sizes[outer] + index / inner_size) * sizes[inner] + index % inner_size;
    }

    int64_t begin_task() const {
        const int64_t max_m = tiling_.cout1G * C0, max_k = (tiling_.ho - row_) * tiling_.wo;
        if (row_ >= tiling_.ho) {
            cubesim::fail("SetStartPosition needs hoStartIdx below ho=%u, got %d", tiling_.ho,
                          int(row_));
        }
        if (m_ < 1 || m_ > max_m || n_ < 1 || n_ > count_max_n() || n_ % count_block_n() ||
            k_ < 1 || k_ > max_k || k_ % tiling_.wo) {
            cubesim::fail(
                "SetSingleShape needs M in [1, %lld]; N a multiple of hk * wk * c0 = %lld up "
                "to %lld; and K a multiple of wo=%u up to %lld; got %lld, %lld and %lld",
                (long long)max_m, (long long)count_block_n(), (long long)count_max_n(), tiling_.wo,
                (long long)max_k, (long long)m_, (long long)n_, (long long)k_);
        }
        return cubesim::ceil_div(m_, tiling_.baseM) * cubesim::ceil_div(n_, tiling_.baseN);
    }

    int64_t m_ = 0, n_ = 0, k_ = 0, row_ = 0;
};

}  // namespace ConvBackpropApi
