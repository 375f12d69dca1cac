// Writes from L0C: Fixpipe, DataCopy with DataCopyCO12DstParams, and their registers.
#pragma once

// A2 has the modes up to VREQ8. A leading V means one quantization word for each column.
enum QuantMode_t {
    NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE, REQ8, VREQ8,
    QF322FP8_PRE, VQF322FP8_PRE, QF322HIF8_PRE, VQF322HIF8_PRE, QF322HIF8_PRE_HYBRID,
    VQF322HIF8_PRE_HYBRID, QS322BF16_PRE, VQS322BF16_PRE, QF322F16_PRE, VQF322F16_PRE,
    QF322BF16_PRE, VQF322BF16_PRE, QF322F32_PRE, VQF322F32_PRE
};

namespace AscendC {

using ::QuantMode_t;

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};
inline constexpr FixpipeConfig CFG_COLUMN_MAJOR = {CO2Layout::COLUMN_MAJOR};

struct FixpipeParamsV220 {
    constexpr FixpipeParamsV220() {}
    constexpr FixpipeParamsV220(uint16_t n, uint16_t m, uint16_t src_stride, uint32_t dst_stride,
                                bool relu, QuantMode_t mode = NoQuant, int64_t word = 0,
                                uint16_t count = 1, uint16_t src_matrix_stride = 0,
                                uint16_t dst_matrix_pitch = 0, uint8_t unit_flag = 0)
        : nSize(n), mSize(m), srcStride(src_stride), dstStride(dst_stride), quantPre(mode),
          deqScalar(word), ndNum(count), srcNdStride(src_matrix_stride),
          dstNdStride(dst_matrix_pitch), reluEn(relu), unitFlag(unit_flag) {}

    uint16_t nSize = 0, mSize = 0;
    uint16_t srcStride = 0;  // in rows
    uint32_t dstStride = 0;  // in elements for ROW_MAJOR, and in 32-byte blocks for NZ
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    uint16_t ndNum = 1;
    uint16_t srcNdStride = 0;  // in fractals
    uint16_t dstNdStride = 0;
    bool reluEn = false;
    uint8_t unitFlag = 0;
    union { bool isChannelSplit = false, channelSplit; };
};

struct DataCopyCO12DstParams {
    constexpr DataCopyCO12DstParams() {}
    constexpr DataCopyCO12DstParams(uint16_t n, uint16_t m, uint32_t dst_stride,
                                    uint16_t src_stride, QuantMode_t mode, uint8_t relu,
                                    bool splits, bool is_row_major)
        : nSize(n),
          mSize(m),
          dstStride(dst_stride),
          srcStride(src_stride),
          quantPre(mode),
          reluPre(relu),
          channelSplit(splits),
          nz2ndEn(is_row_major) {}

    uint8_t sid = 0;
    uint16_t nSize = 0, mSize = 0;
    uint32_t dstStride = 0;
    uint16_t srcStride = 0;
    uint8_t unitFlag = 0, clipReluPre = 0, eltWiseOp = 0;
    QuantMode_t quantPre = NoQuant;
    uint8_t reluPre = 0;
    bool channelSplit = false, nz2ndEn = false;
};

}  // namespace AscendC

namespace cubesim {

struct FixpipeRegisters {
    uint64_t word;
    Operand scales;
    uint16_t matrix_count, src_matrix_stride, dst_matrix_pitch;
    bool has_matrix_count;
};

constexpr bool is_per_column(QuantMode_t mode) {
    return mode == VDEQF16 || mode == VQF322B8_PRE || mode == VREQ8;
}

// The chip does not derive the mode from the types (Fixpipe_L0CToGM.md).
constexpr bool converts_types(QuantMode_t mode, int64_t src, int64_t dst) {
    const bool is_to_byte = dst == INT8_CODE || dst == UINT8_CODE;
    switch (mode) {
        case NoQuant: return src == dst;
        case F322F16: return src == FLOAT32_CODE && dst == FLOAT16_CODE;
        case F322BF16: return src == FLOAT32_CODE && dst == BFLOAT16_CODE;
        case DEQF16:
        case VDEQF16: return src == INT32_CODE && dst == FLOAT16_CODE;
        case QF322B8_PRE:
        case VQF322B8_PRE: return src == FLOAT32_CODE && is_to_byte;
        case REQ8:
        case VREQ8: return src == INT32_CODE && is_to_byte;
        default: return false;
    }
}

inline void validate_result(Operand dst, Operand src, Operand scales,
                            const AscendC::FixpipeParamsV220& params) {
    if (!converts_types(params.quantPre, src.get_dtype(), dst.get_dtype())) {
        fail("quantPre does not convert the type of src to that of dst; use NoQuant for equal "
             "types, F322F16, F322BF16 or QF322B8_PRE from float, and DEQF16 or REQ8 from int32_t");
    }
    if (is_per_column(params.quantPre) && !scales.word) {
        fail("this quantPre needs a word for each column: pass cbufWorkspace to Fixpipe, or call "
             "SetFixPipeConfig before DataCopy");
    }
    if (params.nSize > AscendC::BLOCK_CUBE && params.srcStride % AscendC::BLOCK_CUBE) {
        fail("srcStride must be Mmad's m rounded up to a multiple of 16, got %d", params.srcStride);
    }
    const AtomicRegister& atomic = get_state<AtomicRegister>();
    if (atomic.mode && dst.get_memory() == Memory::GM && atomic.dtype != dst.get_dtype()) {
        fail("an atomic write from L0C must have the type of dst; set it with SetAtomicType");
    }
}

inline FractalMask make_result_mask(int64_t start_byte, const AscendC::FixpipeParamsV220& params) {
    constexpr int64_t line_bytes = ACCUMULATOR_FRACTAL_BYTES / AscendC::BLOCK_CUBE;
    FractalMask fractals = 0;
    for (int64_t strip = 0; strip * AscendC::BLOCK_CUBE < params.nSize; ++strip) {
        fractals |= make_fractal_mask(start_byte + strip * params.srcStride * line_bytes,
                                      params.mSize * line_bytes);
    }
    return fractals;
}

inline void write_result(Operand dst, Operand src, Operand scales, int64_t element_bytes,
                         AscendC::CO2Layout format, const AscendC::FixpipeParamsV220& params) {
    if (format == AscendC::CO2Layout::COLUMN_MAJOR) fail("A2 does not support CFG_COLUMN_MAJOR");
    const bool is_gm = dst.get_memory() == Memory::GM;  // the other path has only NZ
    const bool is_row_major = is_gm && format == AscendC::CO2Layout::ROW_MAJOR;
    const int64_t matrix_count = is_row_major ? params.ndNum : 1;
    if (!params.mSize || !params.nSize || !matrix_count) return;
    validate_result(dst, src, scales, params);
    record_written_dtype(dst);
    const bool splits = is_gm && params.isChannelSplit && dst.get_dtype() == FLOAT32_CODE;
    const int64_t layout = is_row_major ? LAYOUT_ND : splits ? LAYOUT_NZ_SPLIT : LAYOUT_NZ;
    const int64_t pitch =
        params.dstStride * (is_row_major ? 1 : AscendC::ONE_BLK_SIZE / element_bytes);
    const int64_t src_rows = params.nSize > AscendC::BLOCK_CUBE ? params.srcStride : params.mSize;
    const int64_t atomic = is_gm ? get_state<AtomicRegister>().mode : 0;
    const bool has_unit_flag = UnitFlags::is_enabled(params.unitFlag);
    const bool is_scalar = !is_per_column(params.quantPre);
    for (int64_t matrix = 0; matrix < matrix_count; ++matrix) {
        const Operand target = dst.advance(matrix * params.dstNdStride * element_bytes);
        const Operand source = src.advance(matrix * params.srcNdStride * ACCUMULATOR_FRACTAL_BYTES);
        const FractalMask fractals =
            has_unit_flag ? make_result_mask(source.get_offset(), params) : 0;
        if (fractals) get_state<UnitFlags>().begin_fixpipe(fractals);
        if (params.quantPre < DEQF16) {
            calls::WriteResult(target, source, params.mSize, params.nSize, pitch, layout, src_rows,
                               atomic, params.reluEn);
        } else {
            calls::WriteQuantizedResult(target, source, params.mSize, params.nSize, pitch, layout,
                                        src_rows, atomic, params.reluEn,
                                        is_scalar ? Operand() : scales,
                                        is_scalar ? params.deqScalar : 0);
        }
        if (fractals) get_state<UnitFlags>().end_fixpipe(fractals, params.unitFlag);
    }
}

inline void copy_result(Operand dst, Operand src, int64_t element_bytes,
                        const AscendC::DataCopyCO12DstParams& params) {
    const FixpipeRegisters& registers = get_state<FixpipeRegisters>();
    if (params.reluPre > 1 || params.clipReluPre || params.eltWiseOp) {
        fail("DataCopy: A2 supports a reluPre of 0 or 1, and neither clipReluPre nor eltWiseOp");
    }
    if (params.nz2ndEn && dst.get_memory() == Memory::GM && !registers.has_matrix_count) {
        fail("DataCopy: nz2ndEn requires an earlier SetFixpipeNz2ndFlag");
    }
    AscendC::FixpipeParamsV220 combined(params.nSize, params.mSize, params.srcStride,
                                        params.dstStride, params.reluPre, params.quantPre,
                                        registers.word, registers.matrix_count,
                                        registers.src_matrix_stride, registers.dst_matrix_pitch,
                                        params.unitFlag);
    combined.isChannelSplit = params.channelSplit;
    const auto format = params.nz2ndEn ? AscendC::CO2Layout::ROW_MAJOR : AscendC::CO2Layout::NZ;
    write_result(dst, src, registers.scales, element_bytes, format, combined);
}

}  // namespace cubesim

namespace AscendC {

inline void SetFixpipeNz2ndFlag(uint16_t count, uint16_t src_stride, uint16_t dst_pitch) {
    auto& registers = cubesim::get_state<cubesim::FixpipeRegisters>();
    registers = {registers.word, registers.scales, count, src_stride, dst_pitch, true};
}

inline void SetFixpipePreQuantFlag(uint64_t word) {
    cubesim::get_state<cubesim::FixpipeRegisters>().word = word;
}

template <typename T, bool sets_relu = false>
void SetFixPipeConfig(const LocalTensor<T>& scales, bool clears_unit_flags = false,
                      cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_cube_core) {
        if (sets_relu) fail("SetFixPipeConfig: A2 does not support setRelu");
        const bool has_scales = TPosition(scales.GetPosition()) == TPosition::C2PIPE2GM;
        get_state<FixpipeRegisters>().scales =
            has_scales ? Operand(scales).as<uint64_t>() : Operand();
        if (clears_unit_flags) get_state<UnitFlags>().clear_bits();
    }
}

// The manual reserves the first tensor.
template <typename T>
void SetFixPipeConfig(const LocalTensor<T>&, const LocalTensor<T>& scales,
                      bool clears_unit_flags = false, cubesim::Site = {}) {
    SetFixPipeConfig(scales, clears_unit_flags);
}

// `Target` is GlobalTensor, or LocalTensor for L1.
template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR,
          typename S = uint64_t, template <typename> class Target>
void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const LocalTensor<S>& scales,
             const FixpipeParamsV220& params, cubesim::Site = {}) {
    if constexpr (cubesim::is_cube_core) {
        if (config.format == CO2Layout::ROW_MAJOR) {
            SetFixpipeNz2ndFlag(params.ndNum, params.srcNdStride, params.dstNdStride);
        }
        const bool has_scales = scales.GetPosition() != int32_t(TPosition::MAX);
        cubesim::write_result(dst, src, has_scales ? scales : cubesim::Operand(), sizeof(T),
                              config.format, params);
    }
}

template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR,
          template <typename> class Target>
void Fixpipe(const Target<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& params,
             cubesim::Site = {}) {
    Fixpipe<T, U, config>(dst, src, LocalTensor<uint64_t>(), params);
}

template <typename T, typename U, template <typename> class Target>
void DataCopy(const Target<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& params,
              cubesim::Site = {}) {
    if constexpr (cubesim::is_cube_core) cubesim::copy_result(dst, src, sizeof(T), params);
}

}  // namespace AscendC
