// IterateBatch and IterateNBatch, as one product after another (IterateBatch.md).
#pragma once

namespace cubesim {

struct BatchCall {
    int64_t counts[2];   // the matrices of A and of B; the smaller count is broadcast
    int64_t strides[2];  // between those matrices; 0 if the layout gives it
    int atomic;
    bool is_packed, accumulates;

    int64_t count_results() const { return get_max(counts[0], counts[1]); }
};

class BatchMatmulObject : public MatmulObject {
public:
    using MatmulObject::MatmulObject;

protected:
    // Compute batch `loop` of a sequence of batches, and return the id of its reply.
    int64_t submit_batch(Operand c, const BatchCall& call, int64_t loop, int64_t reply_count,
                         bool is_dense = false) {
        begin_job(), restart();
        validate_batch(call);
        const MatmulJob first_job = job_;
        int64_t reply_id = -1;
        for (int64_t index = 0; index < call.count_results(); ++index) {
            for (int axis = 0; axis < 2; ++axis) {
                const int64_t count = call.counts[axis];
                const Matrix matrix =
                    find_input(axis, loop * count + index * count / call.count_results(), call);
                job_.inputs[axis].address = first_job.inputs[axis].address.advance(
                    matrix.offset * traits_.element_bits / 8);
                job_.inputs[axis].pitch = matrix.pitch;
            }
            const int64_t result_index = loop * call.count_results() + index;
            if (job_.bias.word && formats_.config.isBiasBatch) {
                job_.bias =
                    first_job.bias.advance(result_index * job_.sizes[1] * traits_.bias_bytes);
            }
            const Matrix result = find_result(result_index, is_dense);
            const MatmulOutput output = make_output(c.advance(result.offset * traits_.c_bytes),
                                                    job_.sizes[0], result.pitch, call.atomic);
            reply_id = submit(make_whole_command(output),
                              index + 1 == call.count_results() ? reply_count : 0);
        }
        job_ = first_job;
        return reply_id;
    }

    void iterate_batch(Operand c, const BatchCall& call, bool is_synchronous, bool is_awaited) {
        if (is_idle()) return;
        const int64_t flag_id = submit_batch(c, call, 0, is_synchronous || is_awaited);
        if (is_client() && is_synchronous) calls::WaitGmFlag(flag_id);
        if (is_client() && !is_synchronous && is_awaited) replies_.add_reply(flag_id);
    }

    void iterate_batch_to_ub(const UntypedTensor& tensor, Operand target, const BatchCall& call) {
        if (is_idle()) return;
        validate_ub_target(target, call.atomic);
        const int64_t size_bytes =
            call.count_results() * count_result_bytes(job_.sizes[0], job_.sizes[1]);
        const Operand source = get_workspace(size_bytes);
        calls::WaitGmFlag(submit_batch(source, call, 0, 1, call.is_packed));
        if (!call.is_packed) require_dense_results("IterateBatch to UB");
        download(tensor, target, source, 1, size_bytes, size_bytes);
    }

    // Without `is_synchronous` or `is_awaited`, GetBatchTensorC waits for each batch.
    void iterate_batches(int64_t loop_count, const BatchCall& call, bool is_synchronous,
                         bool is_awaited) {
        if (is_idle()) return;
        if (!workspace_.word) fail("call SetWorkspace before IterateNBatch");
        batch_replies_ = {}, fetched_batch_count_ = 0;
        for (int64_t loop = 0; loop < loop_count; ++loop) {
            const int64_t flag_id = submit_batch(get_workspace(0), call, loop, 1);
            if (!is_client()) continue;
            if (!is_synchronous && !is_awaited) batch_replies_.add_reply(flag_id);
            if (loop + 1 < loop_count) continue;
            if (is_synchronous) calls::WaitGmFlag(flag_id);
            if (!is_synchronous && is_awaited) replies_.add_reply(flag_id);
        }
    }

    // Wait for the next batch of IterateNBatch, and return its address.
    Operand fetch_batch(int64_t matrix_count, bool is_synchronous) {
        if (is_client() && !is_synchronous) batch_replies_.wait_for_oldest("GetBatchTensorC");
        return get_workspace(0).advance(
            find_result(fetched_batch_count_++ * matrix_count, false).offset * traits_.c_bytes);
    }

    void require_dense_results(const char* name) const {
        if (is_interleaved(2))
            fail("%s is supported only with LayoutMode NORMAL or BNGS1S2 for C", name);
    }

private:
    struct Matrix {
        int64_t offset, pitch;  // in elements
    };

    bool is_interleaved(int operand) const {
        return formats_.layouts[operand] == LayoutMode::BSNGD ||
               formats_.layouts[operand] == LayoutMode::SBNGD;
    }

    // `shape` is the operand's (B, S, N, G, D) in the tiling.
    Matrix find_interleaved(int operand, const int32_t* shape, int64_t index) const {
        const int64_t heads = int64_t(shape[2]) * shape[3], row_elements = heads * shape[4];
        if (row_elements < 1)
            fail("LayoutMode BSNGD and SBNGD need the tiling's %cLayoutInfo fields",
                 "ABC"[operand]);
        if (formats_.layouts[operand] == LayoutMode::SBNGD)
            return {index * shape[4], shape[0] * row_elements};
        return {index / heads * shape[1] * row_elements + index % heads * shape[4], row_elements};
    }

    Matrix find_input(int axis, int64_t index, const BatchCall& call) const {
        if (is_interleaved(axis))
            return find_interleaved(axis, axis ? &tiling_.BLayoutInfoB : &tiling_.ALayoutInfoB,
                                    index);
        const MatmulInput& input = job_.inputs[axis];
        const int64_t shape[] = {job_.sizes[axis], job_.k}, pitch = get_pitch(axis, shape);
        const int64_t rows = shape[input.k_is_rows], columns = shape[!input.k_is_rows];
        const int64_t elements = pitch * (input.is_nz ? round_up(columns, traits_.get_c0()) : rows);
        return {index * (call.strides[axis] ? call.strides[axis] : elements), pitch};
    }

    Matrix find_result(int64_t index, bool is_dense) const {
        if (is_interleaved(2) && !is_dense)
            return find_interleaved(2, &tiling_.CLayoutInfoB, index);
        return {index * count_result_bytes(job_.sizes[0], job_.sizes[1]) / traits_.c_bytes,
                job_.sizes[1]};
    }

    void validate_batch(const BatchCall& call) const {
        const int64_t min_count = get_min(call.counts[0], call.counts[1]);
        if (min_count < 1 || call.count_results() % min_count) {
            fail("one of batchA and batchB must be a positive multiple of the other, got %d and %d",
                 int(call.counts[0]), int(call.counts[1]));
        }
        if (call.accumulates) fail("IterateBatch with enPartialSum is not supported");
        if (call.is_packed && job_.count_iterations(traits_) > 1) {
            fail("IterateBatch with enSequentialWrite is supported only for one base block");
        }
        if (formats_.layouts[2] != LayoutMode::NORMAL && tiling_.CLayoutInfoG == 1 &&
            get_max(tiling_.ALayoutInfoG, tiling_.BLayoutInfoG) > 1) {
            fail("IterateBatch does not support the sum over G that CLayoutInfoG=1 asks for");
        }
    }

    PendingReplies batch_replies_;
    int64_t fetched_batch_count_ = 0;
};

}  // namespace cubesim
