// The Matmul object (lib/matmul_intf.h) and REGIST_MATMUL_OBJ.
#pragma once

#include "cubesim/matmul_config.h"
#include "cubesim/matmul_command.h"
#include "cubesim/matmul_transfers.h"
#include "cubesim/matmul_buffers.h"
#include "cubesim/matmul_engine.h"
#include "cubesim/matmul_tscm.h"
#include "cubesim/matmul_client.h"
#include "cubesim/matmul_validation.h"
#include "cubesim/matmul_object.h"
#include "cubesim/matmul_batches.h"

namespace cubesim {

constexpr MatmulApiStaticTiling get_static_tiling(const MatmulApiStaticTiling& tiling) {
    return tiling;
}
constexpr MatmulApiStaticTiling get_static_tiling(const MatmulConfig& config) {
    return {{}, config};
}

// Constant base blocks and steps override the tiling's. Constant shapes are defaults for it.
inline TCubeTiling merge_tilings(const TCubeTiling& constants, const TCubeTiling* tiling) {
    using T = TCubeTiling;
    constexpr int32_t T::* fields[] = {&T::baseM,   &T::baseN, &T::baseK, &T::depthA1,
                                       &T::depthB1, &T::stepM, &T::stepN, &T::stepKa,
                                       &T::stepKb,  &T::dbL0A, &T::dbL0B, &T::dbL0C};
    TCubeTiling merged = tiling ? *tiling : constants;
    for (const auto field : fields) {
        if (constants.*field > 0) merged.*field = constants.*field;
    }
    if (!tiling && !merged.M) {
        merged.M = merged.singleCoreM, merged.N = merged.singleCoreN;
        merged.Ka = merged.Kb = merged.singleCoreK;
    }
    return merged;
}

}  // namespace cubesim

namespace AscendC {

template <typename AType, typename BType, typename CType, typename BiasType = CType,
          const auto& config = CFG_NORM, typename Callbacks = MatmulCallBackFunc<>,
          template <const auto&, typename...> class Policy = Impl::Detail::MatmulPolicy>
class Matmul : public cubesim::BatchMatmulObject {
    using A = typename AType::T;
    using B = typename BType::T;
    using C = typename CType::T;
    using Bias = typename BiasType::T;
    using Site = cubesim::Site;
    using Sum = typename GetMmDstType<A>::Type;

    static constexpr MatmulApiStaticTiling CONSTANTS = cubesim::get_static_tiling(config);
    static constexpr cubesim::MatmulTraits TRAITS = {
        cubesim::element_bits<A>,
        cubesim::get_dtype_code<Sum>(),
        sizeof(Bias),
        sizeof(C),
        CONSTANTS.cfg.doMultiDataLoad || CONSTANTS.cfg.doSpecialMDL,
        CONSTANTS.cfg.enUnitFlag,
        CONSTANTS.cfg.isPartialOutput,
        BType::isSparse,
        sizeof(C) == 1 || (std::is_same_v<Sum, int32_t> && !std::is_same_v<C, int32_t>),
        CType::pos == TPosition::CO1,
        Policy<config>::TRIANGLE,
        {Callbacks::CopyA1, Callbacks::CopyB1}};
    static constexpr cubesim::MatmulFormats FORMATS = {
        {AType::format, BType::format, CType::format},
        {AType::layout, BType::layout, CType::layout},
        CType::pos == TPosition::GM,
        AType::ibShare && BType::ibShare,
        CONSTANTS.cfg};

public:
    Matmul() : BatchMatmulObject(TRAITS, FORMATS) { c_dtype_ = cubesim::get_dtype_code<C>(); }

    void Init(const TCubeTiling* tiling, TPipe* = nullptr, Site = {}) {
        if (const char* option = find_unsupported_option())
            cubesim::fail("Matmul does not support %s", option);
        initialize(cubesim::merge_tilings(CONSTANTS, tiling));
    }

    void SetTensorA(const GlobalTensor<A>& a, bool is_transposed = false, Site = {}) {
        set_input(0, a, is_transposed, false);
    }
    void SetTensorA(const LocalTensor<A>& a, bool is_transposed = false, Site = {}) {
        set_input(0, import_tensor(a), is_transposed, a.get_memory() == cubesim::Memory::UB);
    }
    void SetTensorB(const GlobalTensor<B>& b, bool is_transposed = false, Site = {}) {
        set_input(1, b, is_transposed, false);
    }
    void SetTensorB(const LocalTensor<B>& b, bool is_transposed = false, Site = {}) {
        set_input(1, import_tensor(b), is_transposed, b.get_memory() == cubesim::Memory::UB);
    }
    void SetTensorA(A, Site = {}) { cubesim::fail("a scalar SetTensorA is not supported"); }
    void SetTensorB(B, Site = {}) { cubesim::fail("a scalar SetTensorB is not supported"); }
    void SetSparseIndex(const GlobalTensor<uint8_t>& indices, Site = {}) {
        job_.inputs[1].indices = indices;
    }

    void SetBias(const GlobalTensor<Bias>& bias, Site = {}) { job_.bias = bias; }
    void SetBias(const LocalTensor<Bias>& bias, Site = {}) { job_.bias = import_vector(bias); }
    void SetQuantVector(const GlobalTensor<uint64_t>& words, Site = {}) { job_.scales = words; }
    void SetQuantVector(const LocalTensor<uint64_t>& words, Site = {}) {
        job_.scales = import_vector(words);
    }

    template <bool sync = true>
    bool Iterate(bool accumulates = false, Site = {}) {
        return iterate(sync, accumulates);
    }
    template <bool sync = true, typename T>
    bool Iterate(bool accumulates, const LocalTensor<T>& c, Site = {}) {
        return iterate(true, accumulates, c);
    }

    template <bool sync = true>
    void GetTensorC(const GlobalTensor<C>& c, uint8_t atomic = 0, bool is_packed = false,
                    Site = {}) {
        write_to_gm(c, atomic, is_packed);
    }
    template <bool sync = true>
    void GetTensorC(const LocalTensor<C>& c, uint8_t atomic = 0, bool is_packed = false,
                    Site = {}) {
        write_to_ub(c, c, atomic, is_packed);
    }
    template <bool sync = true>
    void GetTensorC(const GlobalTensor<C>&, const LocalTensor<C>&, uint8_t = 0, bool = false,
                    Site = {}) {
        cubesim::fail("GetTensorC to both GM and UB is not supported");
    }
    template <bool sync = true>
    GlobalTensor<C> GetTensorC(uint8_t = 0, bool = false, Site = {}) {
        if (!is_client() || !async_count_ || first_reply_id_ < 0) {
            cubesim::fail(
                "GetTensorC without a tensor needs a vector core's Iterate<false>, and a C "
                "type in VECIN or SetWorkspace");
        }
        return make_tensor(fetch_tile());
    }
    void AsyncGetTensorC(const LocalTensor<C>& c, Site = {}) { write_to_ub(c, c, 0, true); }
    void WaitGetTensorC() {}

    template <bool sync = true>
    void IterateAll(const GlobalTensor<C>& c, uint8_t atomic = 0, bool is_packed = false,
                    bool is_awaited = false, bool is_fake = false, Site = {}) {
        if (!is_fake) return iterate_all(c, atomic, is_packed, sync, is_awaited);
        if (is_client()) run(make_command(-1, 0, false, {}), sync, is_awaited);
    }
    template <bool sync = true>
    void IterateAll(const LocalTensor<C>& c, uint8_t atomic = 0, Site = {}) {
        iterate_all_to_ub(c, c, atomic);
    }

    // A client passes the numbers of matrices; a cube core gives them to SetBatchNum.
    template <bool sync = true, bool is_awaited = false, template <typename> class Target>
    void IterateBatch(const Target<C>& c, uint32_t first, uint32_t second, bool is_packed,
                      uint32_t a_stride = 0, uint32_t b_stride = 0, uint32_t = 0,
                      bool accumulates = false, uint8_t atomic = 0, Site = {}) {
        cubesim::BatchCall call = {
            {first, second}, {a_stride, b_stride}, atomic, is_packed, accumulates};
        if (!is_client() && batch_counts_[0]) {
            call = {{batch_counts_[0], batch_counts_[1]},
                    {a_stride, b_stride},
                    int(second),
                    is_packed,
                    first != 0};
        }
        if constexpr (std::is_same_v<Target<C>, LocalTensor<C>>) {
            iterate_batch_to_ub(c, c, call);
        } else {
            iterate_batch(c, call, sync, is_awaited);
        }
    }

    template <bool sync = true, bool is_awaited = false>
    void IterateNBatch(uint32_t loop_count, uint32_t a_count, uint32_t b_count, bool is_packed,
                       uint32_t a_stride = 0, uint32_t b_stride = 0, uint32_t = 0, Site = {}) {
        iterate_batches(loop_count, {{a_count, b_count}, {a_stride, b_stride}, 0, is_packed}, sync,
                        is_awaited);
    }

    template <bool sync = true>
    GlobalTensor<C> GetBatchTensorC(uint32_t a_count, uint32_t b_count, bool = false, Site = {}) {
        return make_tensor(fetch_batch(cubesim::get_max(a_count, b_count), sync));
    }
    template <bool sync = true>
    void GetBatchTensorC(const LocalTensor<C>& c, uint32_t a_count, uint32_t b_count, bool = false,
                         Site = {}) {
        validate_ub_target(c, 0), require_dense_results("GetBatchTensorC to UB");
        const int64_t count = cubesim::get_max(a_count, b_count);
        const int64_t size_bytes = count * count_result_bytes(job_.sizes[0], job_.sizes[1]);
        download(c, c, fetch_batch(count, sync), 1, size_bytes, size_bytes);
    }
    template <bool sync = true, typename... Arguments>
    auto GetBatchC(const Arguments&... arguments) {
        return GetBatchTensorC<sync>(arguments...);
    }

private:
    static constexpr const char* find_unsupported_option() {
        constexpr auto is_known = [](CubeFormat format) {
            return format == CubeFormat::ND || format == CubeFormat::NZ ||
                   format == CubeFormat::ND_ALIGN || format == CubeFormat::VECTOR;
        };
        if (!is_known(AType::format) || !is_known(BType::format) || !is_known(CType::format)) {
            return "a CubeFormat other than ND, NZ, ND_ALIGN and VECTOR";
        }
        if (!std::is_same_v<A, B>) return "different types for A and B";
        if (Callbacks::DataCopyOut != nullptr) return "the DataCopyOut callback";
        if (CONSTANTS.cfg.intraBlockPartSum) return "intraBlockPartSum";
        return CONSTANTS.cfg.enableRelu ? "enableRelu on A2" : nullptr;
    }

    template <typename T>
    cubesim::Operand import_vector(const LocalTensor<T>& tensor) const {
        if (tensor.get_memory() != cubesim::Memory::UB)
            cubesim::fail("the bias and the scales must be in GM or UB");
        return import_tensor(tensor);
    }

    static GlobalTensor<C> make_tensor(cubesim::Operand address) {
        GlobalTensor<C> tensor;
        tensor.SetGlobalBuffer((C*)cubesim::get_gm_pointer(address));
        return tensor;
    }
};

inline void clearWorkspace(uint8_t*) {}

// The object without REGIST_MATMUL_OBJ, which runs on the cube core that calls it.
template <typename AType, typename BType, typename CType, typename BiasType = CType,
          const auto& config = CFG_NORM, typename Callbacks = MatmulCallBackFunc<>,
          template <const auto&, typename...> class Policy = Impl::Detail::MatmulPolicy>
using MatmulImpl = Matmul<AType, BType, CType, BiasType, config, Callbacks, Policy>;

}  // namespace AscendC

namespace cubesim {

// The arguments of REGIST_MATMUL_OBJ are objects, each followed by its tiling unless it is alone.
template <typename Object>
void init_matmul_objects(Site, Object&) {}

template <typename Object, typename... Others>
void init_matmul_objects(Site, Object& object, const TCubeTiling* tiling, Others&&... others) {
    object.Init(tiling);
    if constexpr (sizeof...(Others) > 0) init_matmul_objects({}, others...);
}

// Return whether this is a cube core that has served its vector cores until they ended.
template <typename... Arguments>
bool connect_matmul_objects(Site, uint8_t* workspace, Arguments&&... arguments) {
    init_matmul_objects({}, arguments...);
    const Launch& launch = current_core->launch;
    if (!launch.vector_core_count) return false;
    if (!launch.cube_core_count) fail("a kernel with a Matmul object needs cube cores");
    MatmulEngine* engines[sizeof...(Arguments)];
    int count = 0;
    const auto connect = [&](auto& argument) {
        if constexpr (std::is_base_of_v<MatmulObject,
                                        std::remove_reference_t<decltype(argument)>>) {
            argument.connect(count);
            engines[count++] = &argument.engine;
        }
    };
    (connect(arguments), ...);
    if constexpr (is_cube_core) {
        serve_clients(engines);
    } else {
        const int64_t size_bytes = SYSTEM_WORKSPACE_BYTES / launch.vector_core_count / 512 * 512;
        const int64_t client = launch.core_index - launch.cube_core_count;
        get_state<MatmulStaging>() = {Operand(workspace + client * size_bytes), size_bytes};
        get_state<L1CopyForwarder>().forward = send_l1_copy;
    }
    return is_cube_core;
}

}  // namespace cubesim
