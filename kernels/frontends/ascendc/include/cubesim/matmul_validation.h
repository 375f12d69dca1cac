// The checks of a Matmul object's tiling and inputs (TCubeTiling_struct.md).
#pragma once

namespace cubesim {

inline void validate_input(const MatmulTraits& traits, const TCubeTiling& tiling,
                           const MatmulJob& job, int axis) {
    const MatmulInput& input = job.inputs[axis];
    const char name = "AB"[axis];
    if (!input.address.word && !traits.callbacks[axis])
        fail("call SetTensor%c before Iterate", name);
    if (input.address.get_memory() == Memory::L1 && (!input.is_nz || traits.element_bits == 4)) {
        fail("%c in L1 must have CubeFormat::NZ, and cannot be int4b_t", name);
    }
    const int64_t lines = axis ? tiling.baseN : tiling.baseM;
    const int64_t slot_count = tiling.dbL0A > 1 && tiling.dbL0B > 1 ? 2 : 1;
    const int64_t size_bytes = lines * tiling.baseK * traits.element_bits / 8 * slot_count;
    if (size_bytes > AscendC::TOTAL_L0A_SIZE) {
        raise_error("capacity",
                    "L0%c needs %lld bytes and has 65,536; reduce base%c, baseK or dbL0%c", name,
                    (long long)size_bytes, "MN"[axis], name);
    }
    if (input.is_nz && input.k_is_rows && job.sizes[axis] > lines && lines % traits.get_c0()) {
        fail("base%c must be a multiple of %d for this NZ %c", "MN"[axis], int(traits.get_c0()),
             name);
    }
}

inline void validate_job(const MatmulTraits& traits, const TCubeTiling& tiling,
                         const MatmulJob& job) {
    const int64_t c0 = traits.get_c0();
    if (tiling.iterateOrder != 0 && tiling.iterateOrder != 1) {
        fail(
            "iterateOrder must be 0 or 1, got %d; if the tiling is given as bytes, give its "
            "fields as a dict",
            tiling.iterateOrder);
    }
    if (tiling.baseM < 1 || tiling.baseN < 1 || tiling.baseK < 1 || tiling.baseM % FRACTAL_LINES ||
        tiling.baseN % FRACTAL_LINES || tiling.baseK % c0) {
        fail(
            "baseM and baseN must be positive multiples of 16, and baseK of %d, got %d, %d and "
            "%d",
            int(c0), tiling.baseM, tiling.baseN, tiling.baseK);
    }
    if (job.sizes[0] < 1 || job.sizes[1] < 1 || job.k < 1) {
        fail("singleCoreM, singleCoreN and singleCoreK must be at least 1, got %d, %d and %d",
             int(job.sizes[0]), int(job.sizes[1]), int(job.k));
    }
    if (get_max(tiling.stepM, tiling.stepN) > MatrixCache::MAX_GROUP_TILES) {
        fail("stepM and stepN must be at most 64, got %d and %d", tiling.stepM, tiling.stepN);
    }
    for (int axis = 0; axis < 2; ++axis) validate_input(traits, tiling, job, axis);
    const MatmulInput& b = job.inputs[1];
    if (traits.is_sparse &&
        (!b.indices.word || b.k_is_rows || job.bias.word || b.address.get_memory() != Memory::GM ||
         tiling.baseK % SPARSE_STRIP_K)) {
        fail(
            "SparseMatmulType needs SetSparseIndex, a transposed B in GM, no bias, and a baseK "
            "that is a multiple of 64");
    }
}

}  // namespace cubesim
