// The template arguments of Matmul: types, MatmulConfig, static tilings, callbacks and policies.
#pragma once

enum class CubeFormat {
    ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR, COLUMN_MAJOR, ROW_MAJOR = ND
};
enum class LayoutMode { NONE, BSNGD, SBNGD, BNGS1S2, NORMAL };
enum class BatchMode { NONE, BATCH_LESS_THAN_L1, BATCH_LARGE_THAN_L1, SINGLE_LARGE_THAN_L1 };
enum class BatchOutMode { SINGLE_BATCH, MULTI_BATCH, DYNAMIC };
enum class IterateOrder { ORDER_M, ORDER_N, UNDEF };
enum class ScheduleType { INNER_PRODUCT, OUTER_PRODUCT };
enum class MatmulConfigMode { CONFIG_NORM, CONFIG_MDL, CONFIG_SPECIALMDL, CONFIG_IBSHARE };
enum IterateMode : uint8_t {
    ITERATE_MODE_NORMAL = 1, ITERATE_MODE_ALL = 2, ITERATE_MODE_BATCH = 4, ITERATE_MODE_N_BATCH = 8,
    ITERATE_MODE_DEFAULT = 255
};

// In the order of MatmulConfig.md. Most fields only remove code on the chip, and do nothing here.
struct MatmulConfig {
    bool doNorm = false, doBasicBlock = false, doMultiDataLoad = false;
    uint32_t basicM = 0, basicN = 0, basicK = 0;
    bool intrinsicsCheck = false, isNBatch = false, enVecND2NZ = false, doSpecialBasicBlock = false;
    uint32_t doMTE2Preload = 0, singleCoreM = 0, singleCoreN = 0, singleCoreK = 0;
    uint32_t stepM = 0, stepN = 0, baseMN = 0, singleCoreMN = 0;
    bool enUnitFlag = true, isPerTensor = false, hasAntiQuantOffset = false;
    bool doIBShareNorm = false, doSpecialMDL = false, enableInit = true;
    BatchMode batchMode = BatchMode::BATCH_LESS_THAN_L1;
    bool enableEnd = true, enableGetTensorC = true, enableSetOrgShape = true, enableSetBias = true;
    bool enableSetTail = true, enableQuantVector = true, enableSetDefineData = true;
    uint8_t iterateMode = ITERATE_MODE_DEFAULT;
    bool enableReuse = true, enableUBReuse = true, enableL1CacheUB = false;
    bool intraBlockPartSum = false;
    IterateOrder iterateOrder = IterateOrder::UNDEF;
    ScheduleType scheduleType = ScheduleType::INNER_PRODUCT;
    bool enableDoubleCache = false, isBiasBatch = true, enableStaticPadZeros = false;
    bool isPartialOutput = false, enableMixDualMaster = false, isA2B2Shared = false;
    bool isEnableChannelSplit = false, enableKdimReorderLoad = false, isCO1Shared = false;
    uint32_t sharedCO1BufferSize = 64 * 1024;
    BatchOutMode bmmOutMode = BatchOutMode::SINGLE_BATCH;
    bool enableL1BankConflictOptimise = false, enableRelu = false;
};

// The arguments of GetMMConfig.
struct MatmulShapeParams {
    uint32_t singleCoreM, singleCoreN, singleCoreK, basicM, basicN, basicK;

    constexpr void apply_to(MatmulConfig& config) const {
        config.singleCoreM = singleCoreM, config.singleCoreN = singleCoreN;
        config.singleCoreK = singleCoreK;
        config.basicM = basicM, config.basicN = basicN, config.basicK = basicK;
    }
};

struct MatmulQuantParams {
    bool isPerTensor, hasAntiQuantOffset;

    constexpr void apply_to(MatmulConfig& config) const {
        config.isPerTensor = isPerTensor, config.hasAntiQuantOffset = hasAntiQuantOffset;
    }
};

struct MatmulBatchParams {
    bool isNBatch;
    BatchMode batchMode;
    bool isBiasBatch = true;
    BatchOutMode bmmOutMode = BatchOutMode::SINGLE_BATCH;

    constexpr void apply_to(MatmulConfig& config) const {
        config.isNBatch = isNBatch, config.batchMode = batchMode;
        config.isBiasBatch = isBiasBatch, config.bmmOutMode = bmmOutMode;
    }
};

struct MatmulFuncParams {
    bool intrinsicsLimit, enVecND2NZ, enableDoubleCache, enableL1CacheUB;
    uint32_t doMTE2Preload;
    IterateOrder iterateOrder;
    ScheduleType scheduleType;
    bool enableReuse = true, enableUBReuse, isPartialOutput = false, isA2B2Shared = false;
    bool isEnableChannelSplit = false, enableKdimReorderLoad = false;
    bool enableL1BankConflictOptimise = false;

    constexpr void apply_to(MatmulConfig& config) const {
        config.intrinsicsCheck = intrinsicsLimit, config.enVecND2NZ = enVecND2NZ;
        config.enableDoubleCache = enableDoubleCache, config.enableL1CacheUB = enableL1CacheUB;
        config.doMTE2Preload = doMTE2Preload, config.iterateOrder = iterateOrder;
        config.scheduleType = scheduleType, config.enableReuse = enableReuse;
        config.enableUBReuse = enableUBReuse, config.isPartialOutput = isPartialOutput;
        config.isA2B2Shared = isA2B2Shared, config.isEnableChannelSplit = isEnableChannelSplit;
        config.enableKdimReorderLoad = enableKdimReorderLoad;
        config.enableL1BankConflictOptimise = enableL1BankConflictOptimise;
    }
};

template <MatmulConfigMode mode, typename... Parameters>
constexpr MatmulConfig GetMMConfig(Parameters&&... parameters) {
    MatmulConfig config;
    config.doNorm = mode == MatmulConfigMode::CONFIG_NORM;
    config.doMultiDataLoad = mode == MatmulConfigMode::CONFIG_MDL;
    config.doSpecialMDL = mode == MatmulConfigMode::CONFIG_SPECIALMDL;
    config.doIBShareNorm = mode == MatmulConfigMode::CONFIG_IBSHARE;
    config.enUnitFlag = config.doNorm || config.doIBShareNorm;
    (parameters.apply_to(config), ...);
    return config;
}

constexpr MatmulConfig GetNormalConfig(
    bool checks_limits = false, bool is_n_batch = false, bool converts_in_ub = false,
    BatchMode batch_mode = BatchMode::BATCH_LESS_THAN_L1, bool reuses_data = true,
    IterateOrder order = IterateOrder::UNDEF, ScheduleType schedule = ScheduleType::INNER_PRODUCT,
    bool has_unit_flag = true, bool is_dual_master = false,
    BatchOutMode output_mode = BatchOutMode::SINGLE_BATCH) {
    MatmulConfig config = GetMMConfig<MatmulConfigMode::CONFIG_NORM>(
        MatmulBatchParams{is_n_batch, batch_mode, true, output_mode},
        MatmulFuncParams{checks_limits, converts_in_ub, false, false, 0, order, schedule,
                         reuses_data, true});
    config.enUnitFlag = has_unit_flag, config.enableMixDualMaster = is_dual_master;
    return config;
}

constexpr MatmulConfig GetMDLConfig(
    bool checks_limits = false, bool is_n_batch = false, uint32_t preload = 0,
    bool converts_in_ub = false, bool is_per_tensor = false, bool has_offset = false,
    bool has_unit_flag = false, bool reuses_data = true, bool reuses_ub = true,
    bool caches_ub = false, bool is_dual_master = false, bool reorders_k = false,
    bool avoids_conflicts = false) {
    MatmulConfig config = GetMMConfig<MatmulConfigMode::CONFIG_MDL>(
        MatmulQuantParams{is_per_tensor, has_offset},
        MatmulFuncParams{checks_limits, converts_in_ub, false, caches_ub, preload,
                         IterateOrder::UNDEF, ScheduleType::INNER_PRODUCT, reuses_data, reuses_ub,
                         false, false, false, reorders_k, avoids_conflicts});
    config.isNBatch = is_n_batch;
    config.enUnitFlag = has_unit_flag, config.enableMixDualMaster = is_dual_master;
    return config;
}

constexpr MatmulConfig GetSpecialMDLConfig(bool checks_limits = false, bool is_n_batch = false,
                                           uint32_t preload = 0, bool converts_in_ub = false,
                                           bool is_per_tensor = false, bool has_offset = false) {
    MatmulConfig config =
        GetMDLConfig(checks_limits, is_n_batch, preload, converts_in_ub, is_per_tensor, has_offset);
    config.doMultiDataLoad = false, config.doSpecialMDL = true;
    return config;
}

constexpr MatmulConfig GetIBShareNormConfig(bool checks_limits = false, bool is_n_batch = false,
                                            bool converts_in_ub = false,
                                            BatchMode batch_mode = BatchMode::BATCH_LESS_THAN_L1,
                                            bool has_two_caches = false,
                                            bool has_unit_flag = true) {
    MatmulConfig config = GetNormalConfig(checks_limits, is_n_batch, converts_in_ub, batch_mode);
    config.doNorm = false, config.doIBShareNorm = true;
    config.enableDoubleCache = has_two_caches, config.enUnitFlag = has_unit_flag;
    return config;
}

constexpr MatmulConfig GetBasicConfig(uint32_t m, uint32_t n, uint32_t k,
                                      bool checks_limits = false, bool is_n_batch = false,
                                      BatchMode batch_mode = BatchMode::BATCH_LESS_THAN_L1) {
    MatmulConfig config = GetNormalConfig(checks_limits, is_n_batch, false, batch_mode);
    config.doNorm = config.enUnitFlag = false, config.doBasicBlock = true;
    config.basicM = m, config.basicN = n, config.basicK = k;
    return config;
}

inline constexpr MatmulConfig CFG_NORM = GetNormalConfig();
inline constexpr MatmulConfig CFG_MDL = GetMDLConfig();
inline constexpr MatmulConfig CFG_IBSHARE_NORM = GetIBShareNormConfig();
inline constexpr MatmulConfig MM_CFG_BB = GetBasicConfig(128, 128, 128);

// Its positive fields override those of the tiling that Init receives.
struct MatmulApiStaticTiling : TCubeTiling {
    MatmulConfig cfg = CFG_NORM;
};

struct DataCopyOutParams {
    uint16_t cBurstNum, burstLen, srcStride;
    uint32_t dstStride;
    uint16_t oriNSize;
    bool enUnitFlag;
    uint64_t quantScalar, cbufWorkspaceAddr;
};

namespace cubesim {

using high_level::ceil_div, high_level::get_max, high_level::get_min, high_level::round_up;
using high_level::set_dtype;

enum class MatmulTriangle { NONE, UPPER, LOWER };

using CopyInCallback = void (*)(const AscendC::LocalTensor<int8_t>&, const void*, int, int, int,
                                int, uint64_t, uint64_t);
using CopyOutCallback = void (*)(const void*, const AscendC::LocalTensor<int8_t>&, const void*,
                                 uint64_t, uint64_t);

}  // namespace cubesim

namespace AscendC {

using ::BatchMode, ::CubeFormat, ::DataCopyOutParams, ::IterateOrder, ::LayoutMode, ::ScheduleType;
using ::CFG_IBSHARE_NORM, ::CFG_MDL, ::CFG_NORM, ::MatmulApiStaticTiling, ::MatmulConfig;
using ::GetMDLConfig, ::GetMMConfig, ::GetNormalConfig, ::MatmulConfigMode, ::MatmulShapeParams;

template <TPosition position, CubeFormat matrix_format, typename Element,
          bool is_transposed = false, LayoutMode batch_layout = LayoutMode::NONE,
          bool is_shared = false, TPosition source = TPosition::GM>
struct MatmulType {
    using T = Element;
    static constexpr TPosition pos = position, srcPos = source;
    static constexpr CubeFormat format = matrix_format;
    static constexpr LayoutMode layout = batch_layout;
    static constexpr bool isTrans = is_transposed, ibShare = is_shared, isSparse = false;
};

template <TPosition position, TPosition index_position, CubeFormat format, typename Element,
          bool is_transposed = false, LayoutMode layout = LayoutMode::NONE, bool is_shared = false>
struct SparseMatmulType : MatmulType<position, format, Element, is_transposed, layout, is_shared> {
    static constexpr bool isSparse = true;
};

// The type of L0C for an input type.
template <typename T>
struct GetMmDstType {
    using Type = std::conditional_t<cubesim::element_bits<T> <= 8, int32_t, float>;
};
template <typename T>
using GetDstType = GetMmDstType<T>;

template <cubesim::CopyOutCallback copy_out = nullptr, cubesim::CopyInCallback copy_a = nullptr,
          cubesim::CopyInCallback copy_b = nullptr>
struct MatmulCallBackFunc {
    static constexpr cubesim::CopyOutCallback DataCopyOut = copy_out;
    static constexpr cubesim::CopyInCallback CopyA1 = copy_a, CopyB1 = copy_b;
};

namespace Impl {

constexpr int32_t L1_SIZE = TOTAL_L1_SIZE, QUEUE_DEPTH = 1;

namespace Detail {

template <const auto&, typename...>
struct MatmulPolicy {
    static constexpr auto TRIANGLE = cubesim::MatmulTriangle::NONE;
};
template <const auto& config, typename...>
struct NBuffer33MatmulPolicy : MatmulPolicy<config> {};
template <const auto&, typename...>
struct TrianUpperMatmulPolicy {
    static constexpr auto TRIANGLE = cubesim::MatmulTriangle::UPPER;
};
template <const auto&, typename...>
struct TrianLowerMatmulPolicy {
    static constexpr auto TRIANGLE = cubesim::MatmulTriangle::LOWER;
};

}  // namespace Detail
}  // namespace Impl

// The manual does not give the vendor's rule. This one gives A and B two equal chunks each, of as
// many steps as fit.
template <typename AType, typename BType, typename CType, typename BiasType>
constexpr MatmulApiStaticTiling GetMatmulApiTiling(const MatmulConfig& config,
                                                   int32_t l1_bytes = Impl::L1_SIZE) {
    using namespace cubesim;
    MatmulApiStaticTiling tiling;
    tiling.cfg = config;
    if (!config.basicM || !config.basicN || !config.basicK) return tiling;
    tiling.singleCoreM = config.singleCoreM, tiling.singleCoreN = config.singleCoreN;
    tiling.singleCoreK = config.singleCoreK;
    tiling.baseM = config.basicM, tiling.baseN = config.basicN, tiling.baseK = config.basicK;
    const int64_t line_bytes = count_bytes<typename AType::T>(tiling.baseK);
    const int64_t a_bytes = round_up(tiling.baseM, 32) * line_bytes;
    const int64_t b_bytes = round_up(tiling.baseN, 32) * line_bytes;
    const int64_t column_bytes = sizeof(typename BiasType::T) + sizeof(uint64_t);  // bias and scale
    const int64_t free_bytes = l1_bytes - round_up(tiling.baseN, 64) * column_bytes;
    int64_t steps = free_bytes / (a_bytes + b_bytes) / 2;
    if (config.singleCoreK) steps = get_min(steps, ceil_div(config.singleCoreK, tiling.baseK));
    tiling.stepM = tiling.stepN = 1;
    tiling.stepKa = tiling.stepKb = get_max(steps, 1);
    tiling.depthA1 = tiling.depthB1 = 2 * tiling.stepKa;
    tiling.dbL0A = 1 + (2 * a_bytes <= TOTAL_L0A_SIZE);
    tiling.dbL0B = 1 + (2 * b_bytes <= TOTAL_L0B_SIZE);
    tiling.dbL0C = 1 + (2 * sizeof(float) * tiling.baseM * tiling.baseN <= TOTAL_L0C_SIZE);
    tiling.isBias = config.enableSetBias;
    return tiling;
}

}  // namespace AscendC

namespace matmul {
using namespace AscendC;
}
