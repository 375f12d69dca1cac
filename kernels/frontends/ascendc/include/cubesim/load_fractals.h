// Loads of complete fractals, and Fill.
#pragma once

namespace cubesim {

constexpr int64_t FRACTAL_BYTES = AscendC::BYTE_PER_FRACTAL;

// L0 holds only the cube's types, so another type is loaded as the one that has its size. Kernels
// also load bfloat16_t as half, which is recognized if they have written no half to L1.
template <typename T, template <typename> class Tensor>
Operand get_cube_operand(const Tensor<T>& tensor) {
    const Operand operand = tensor;
    if (sizeof(T) != 2) return sizeof(T) == 1 ? operand.as<int8_t>() : operand.as<float>();
    const int64_t written = get_state<L1Dtypes>().mask & (1 << FLOAT16_CODE | 1 << BFLOAT16_CODE);
    const bool is_bfloat16 = std::is_same_v<T, bfloat16_t> || written == 1 << BFLOAT16_CODE;
    return is_bfloat16 ? operand.as<bfloat16_t>() : operand.as<half>();
}

// Apply encode_element with the type of a result of get_cube_operand.
inline int64_t encode_cube_element(Operand operand, uint64_t bits) {
    switch (operand.get_dtype()) {
        case FLOAT16_CODE: return encode_element<half>(bits);
        case BFLOAT16_CODE: return encode_element<bfloat16_t>(bits);
        case FLOAT32_CODE: return encode_element<float>(bits);
        default: return int8_t(bits);
    }
}

// Copy fractals from GM to L1. A DataCopy cannot repeat a block or descend, nor skip 2 MB or more.
inline void copy_fractals(Operand dst, Operand src, int64_t element_bytes,
                          const AscendC::LoadData2DParams& params, bool bypasses_l2) {
    const int64_t src_pitch = (params.addrMode ? -FRACTAL_BYTES : FRACTAL_BYTES) * params.srcStride;
    const int64_t dst_pitch = FRACTAL_BYTES * (params.dstGap + 1);
    const bool is_one_copy = src_pitch > 0 && src_pitch <= UINT16_MAX * AscendC::ONE_BLK_SIZE;
    const int64_t step = is_one_copy ? params.repeatTimes : 1;
    for (int64_t fractal = 0; fractal < params.repeatTimes; fractal += step) {
        const BlockBytes blocks(step, FRACTAL_BYTES, is_one_copy ? src_pitch - FRACTAL_BYTES : 0,
                                dst_pitch - FRACTAL_BYTES);
        copy_blocks(dst.advance(fractal * dst_pitch), src.advance(fractal * src_pitch),
                    element_bytes, blocks, bypasses_l2);
    }
}

// The latest loads that have no other call between them. Repeating one of them writes the same
// bytes again, which is no race whatever the order, so the two are ordered here.
class LoadSequence {
public:
    CUBESIM_UNINSTRUMENTED void load(Operand dst, Operand src,
                                     const AscendC::LoadData2DParams& params) {
        const Load load = {dst.word, src.word,
                           params.repeatTimes | params.ifTranspose << 8 |
                               int64_t(params.srcStride) << 16 | int64_t(params.dstGap) << 32};
        if (count_recorded_words() != end_word_) count_ = 0;
        for (int index = 0; index < count_; ++index) {
            const Load& earlier = loads_[index];
            if (earlier.dst == load.dst && earlier.src == load.src && earlier.shape == load.shape) {
                insert_barrier(PIPE_MTE1);
                count_ = 0;
            }
        }
        calls::LoadFractals(dst, src, params.repeatTimes, params.srcStride, params.dstGap + 1,
                            params.ifTranspose);
        if (count_ < CAPACITY) loads_[count_++] = load;
        end_word_ = count_recorded_words();
    }

private:
    static constexpr int CAPACITY = 16;
    struct Load { int64_t dst, src, shape; };

    CUBESIM_UNINSTRUMENTED static int64_t count_recorded_words() {
        return current_core->flushed_word_count + (current_core->cursor - current_core->words);
    }

    Load loads_[CAPACITY];
    int count_;
    int64_t end_word_;
};

inline void validate_ascending_load(const AscendC::LoadData2DParams& params) {
    if (params.addrMode) fail("LoadData: addrMode must be 0 unless it loads from GM to L1");
}

}  // namespace cubesim

namespace AscendC {

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& params,
              cubesim::Site = {}) {
    using namespace cubesim;
    if constexpr (is_cube_core) {
        validate_ascending_load(params);
        const Operand source = get_cube_operand(src).advance(params.startIndex * FRACTAL_BYTES);
        get_state<LoadSequence>().load(get_cube_operand(dst), source, params);
    }
}

template <typename T>
void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const LoadData2DParams& params,
              cubesim::Site = {}) {
    using namespace cubesim;
    if (is_vector_core || !params.repeatTimes) return;
    const GmOperand gm(src);
    const int64_t start_byte = params.startIndex * FRACTAL_BYTES;
    if (dst.get_memory() == Memory::L1) {
        return copy_fractals(dst, gm.operand.advance(start_byte), sizeof(T), params,
                             gm.bypasses_l2);
    }
    validate_ascending_load(params);
    if (params.ifTranspose) fail("LoadData: ifTranspose needs a src in L1");
    calls::LoadFractalsFromGm(get_cube_operand(dst), get_cube_operand(src).advance(start_byte),
                              params.repeatTimes, params.srcStride, params.dstGap + 1,
                              gm.bypasses_l2);
}

template <typename T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& params, cubesim::Site = {}) {
    using namespace cubesim;
    constexpr bool is_int4 = element_bits<T> == 4;
    constexpr int64_t square_fractals = is_int4 ? 4 : sizeof(T) == 2 ? 1 : 2;
    const int64_t step = params.addrMode ? 1 : params.repeatTimes;
    for (int64_t square = 0; is_cube_core && square < params.repeatTimes; square += step) {
        const int64_t first_fractal =
            (params.startIndex - square * params.srcStride) * square_fractals;
        calls::LoadSquares(
            get_cube_operand(dst).advance(square * (params.dstGap + 1) * FRACTAL_BYTES),
            get_cube_operand(src).advance(first_fractal * FRACTAL_BYTES), step,
            params.srcStride * square_fractals, params.dstGap + 1, params.dstFracGap + 1, is_int4);
    }
}

template <typename T = int8_t, typename U = uint8_t>
void LoadDataWithSparse(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                        const LocalTensor<U>& indices, const LoadData2DParams& params,
                        cubesim::Site = {}) {
    using namespace cubesim;
    if (is_vector_core || !params.repeatTimes) return;
    const int64_t start_byte = params.startIndex * FRACTAL_BYTES;
    calls::LoadSparseFractals(dst, Operand(src).advance(start_byte),
                              Operand(indices).advance(start_byte / 4), params.repeatTimes);
}

template <typename T, typename U = T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<U>& params, cubesim::Site = {}) {
    using namespace cubesim;
    if (is_vector_core || !params.repeatTimes || !params.blockNum) return;
    const bool is_l1 = dst.get_memory() == Memory::L1;
    const int64_t unit = (is_l1 ? ONE_BLK_SIZE : FRACTAL_BYTES) / sizeof(T);
    const uint64_t bits = get_element_bits(params.initValue);
    const Operand target = is_l1 ? Operand(dst) : get_cube_operand(dst);
    if (bits) record_written_dtype(target);
    calls::FillBlocks(target, is_l1 ? encode_element<T>(bits) : encode_cube_element(target, bits),
                      params.blockNum * unit, params.repeatTimes,
                      (params.blockNum + params.dstGap) * unit);
}

template <typename T, typename U = T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<U>& params,
                    cubesim::Site = {}) {
    Fill(dst, params);
}

}  // namespace AscendC
