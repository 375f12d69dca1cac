// The state of a Matmul object that its calls change, and the commands that they become.
#pragma once

namespace cubesim {

// The template arguments that only the caller's side needs. Arrays are indexed by A, B, C.
struct MatmulFormats {
    CubeFormat formats[3];
    LayoutMode layouts[3];
    bool is_c_in_gm, is_shared;
    MatmulConfig config;
};

class MatmulObject {
public:
    MatmulObject(const MatmulTraits& traits, const MatmulFormats& formats)
        : engine(traits), traits_(traits), formats_(formats) {}
    ~MatmulObject() {
        if (!is_client() || object_index_) return;
        get_state<L1CopyForwarder>() = {};
        send_command(nullptr, 0);
    }

    void SetOrgShape(int m, int n, int k, Site = {}) { SetOrgShape(m, n, k, k); }
    void SetOrgShape(int m, int n, int a_k, int b_k, int c_n = 0, Site = {}) {
        tiling_.M = m, tiling_.N = n, tiling_.Ka = a_k, tiling_.Kb = b_k, c_columns_ = c_n;
        restart();
    }
    void SetSingleShape(int m, int n, int k) {
        job_.sizes[0] = m, job_.sizes[1] = n, job_.k = k, restart();
    }
    void SetTail(int m = -1, int n = -1, int k = -1) {
        SetSingleShape(m == -1 ? job_.sizes[0] : m, n == -1 ? job_.sizes[1] : n,
                       k == -1 ? job_.k : k);
    }

    void DisableBias() { job_.bias = {}; }
    void ClearBias() { DisableBias(); }
    void SetHF32(bool is_enabled = false, int32_t rounding = 0) {
        job_.uses_hf32 = is_enabled, job_.hf32_ties_away = rounding;
    }
    void SetQuantScalar(uint64_t word) {
        job_.scale_word = word, job_.has_scale_word = true, job_.scales = {};
    }
    void SetUserDefInfo(uint64_t value) { job_.user_info = value; }
    void SetSelfDefineData(uint64_t value) { job_.user_data = value; }
    void SetBatchNum(int32_t a_count, int32_t b_count) {
        batch_counts_[0] = a_count, batch_counts_[1] = b_count;
    }
    void SetLocalWorkspace(const AscendC::LocalTensor<uint8_t>&) {}  // A2 needs none
    void SetSubBlockIdx(uint8_t) {}
    uint8_t GetSubBlockIdx() const { return get_subblockid(); }

    template <typename T>
    void SetWorkspace(const AscendC::GlobalTensor<T>& tensor, Site = {}) {
        workspace_ = tensor;
    }
    template <typename T>
    void SetWorkspace(const T* address, int, Site = {}) {
        workspace_ = address;
    }

    void WaitIterateAll(Site = {}) {
        if (is_client()) replies_.wait_for_oldest("WaitIterateAll");
    }
    void WaitIterateBatch(Site = {}) {
        if (is_client()) replies_.wait_for_oldest("WaitIterateBatch");
    }
    void End(Site = {}) { engine.end(), restart(); }

    void connect(int index) {
        if (formats_.config.enableMixDualMaster)
            fail("enableMixDualMaster is supported only with ASCENDC_CUBE_ONLY");
        object_index_ = index;
    }

    MatmulEngine engine;

protected:
    bool is_client() const { return is_vector_core && object_index_ >= 0; }
    bool is_idle() const { return is_vector_core && !is_client(); }

    void initialize(const TCubeTiling& tiling) {
        tiling_ = tiling, c_columns_ = 0, is_initialized_ = true;
        job_.bias = {};
        SetSingleShape(tiling.singleCoreM, tiling.singleCoreN, tiling.singleCoreK);
        engine.discard_layout();
    }

    void restart() { iteration_ = -1, async_count_ = 0; }

    // Return where the cube core finds a tensor.
    template <typename T>
    Operand import_tensor(const AscendC::LocalTensor<T>& tensor) const {
        if (is_idle()) return {};
        if (tensor.get_memory() == Memory::L1) return tensor;
        if (is_cube_core || tensor.get_memory() != Memory::UB) {
            fail("a Matmul operand must be in GM, in L1, or in UB on a vector core");
        }
        return get_state<MatmulStaging>().upload_tensor(tensor, tensor.GetLength());
    }

    void set_input(int axis, Operand address, bool is_transposed, bool is_from_ub) {
        if (traits_.element_bits == 4) address = address.as<int8_t>();
        MatmulInput& input = job_.inputs[axis];
        input.address = address, input.k_is_rows = is_transposed != axis;
        input.is_nz = formats_.formats[axis] == CubeFormat::NZ;
        input.tscm = find_tscm_buffer(address);
        is_from_ub_[axis] = is_from_ub;
        restart();
    }

    // Complete the job, whose inputs L1 does not yet hold.
    void begin_job() {
        if (!is_initialized_)
            fail("the Matmul object has no tiling; pass one to REGIST_MATMUL_OBJ or Init");
        validate_job(traits_, tiling_, job_);
        const int64_t steps[][3] = {{tiling_.stepM, tiling_.stepKa, tiling_.depthA1},
                                    {tiling_.stepN, tiling_.stepKb, tiling_.depthB1}};
        const int64_t full_shapes[][2] = {{tiling_.M, tiling_.Ka}, {tiling_.N, tiling_.Kb}};
        MatmulLayout& layout = job_.layout;
        for (int axis = 0; axis < 2; ++axis) {
            const int64_t group_tiles = get_max(steps[axis][0], 1),
                          k_steps = get_max(steps[axis][1], 1);
            const int64_t depth = get_max(steps[axis][2] / group_tiles, 1);
            const int64_t slot_count = depth >= 2 * k_steps ? 2 : 1;
            layout.axes[axis] = {
                axis ? tiling_.baseN : tiling_.baseM, group_tiles,
                traits_.copies_whole_chunks ? k_steps : depth / slot_count,
                job_.inputs[axis].address.get_memory() == Memory::L1 ? 0 : slot_count};
            const int64_t shape[] = {job_.sizes[axis], job_.k};
            job_.inputs[axis].pitch =
                get_pitch(axis, is_from_ub_[axis] ? shape : full_shapes[axis]);
        }
        job_.inputs[1].index_rows = round_up(tiling_.N, FRACTAL_LINES);
        layout.base_k = tiling_.baseK;
        const bool transposes_squares = job_.inputs[1].k_is_rows && traits_.element_bits <= 8;
        layout.column_multiple = transposes_squares ? traits_.get_c0() : 1;
        layout.l0_slot_count = tiling_.dbL0A > 1 && tiling_.dbL0B > 1 ? 2 : 1;
        layout.l0c_slot_count = tiling_.dbL0C > 1 ? 2 : 1;
        layout.has_bias |= job_.bias.word != 0;
        job_.outer_axis = !tiling_.iterateOrder;
        job_.version = 2 * ++job_count_ + get_subblockid();
    }

    // `shape` is (lines, k). The rows of an ND matrix in UB start on 32-byte boundaries.
    int64_t get_pitch(int axis, const int64_t* shape) const {
        const MatmulInput& input = job_.inputs[axis];
        const int64_t rows = shape[input.k_is_rows], columns = shape[!input.k_is_rows];
        if (rows < 1 || columns < 1)
            fail(
                "Matmul needs M, N, Ka and Kb of at least 1; set them in the tiling or with "
                "SetOrgShape");
        if (input.is_nz) return round_up(rows, FRACTAL_LINES);
        return is_from_ub_[axis] ? round_up(columns, traits_.get_c0()) : columns;
    }

    // `rows` and `columns` are the shape of the matrix at `address`, or 0 to pack each tile.
    MatmulOutput make_output(Operand address, int64_t rows, int64_t columns, int atomic) const {
        if (atomic > 3) fail("enAtomic must be in [0, 3], got %d", atomic);
        constexpr int64_t modes[] = {0, ATOMIC_ADD, ATOMIC_MAX, ATOMIC_MIN};
        const int64_t c0 = AscendC::ONE_BLK_SIZE / traits_.c_bytes;
        if (formats_.formats[2] == CubeFormat::NZ) {
            const int64_t strip_columns =
                formats_.config.isEnableChannelSplit ? c0 : get_max(c0, FRACTAL_LINES);
            return {address, strip_columns, rows, get_min(strip_columns, FRACTAL_LINES),
                    0,       modes[atomic]};
        }
        const int64_t multiple = formats_.formats[2] == CubeFormat::ND_ALIGN ? c0 : 1;
        return {address, 0, round_up(columns, multiple), multiple, 0, modes[atomic]};
    }

    MatmulOutput make_gm_output(Operand address, int atomic, bool is_packed) const {
        const int64_t columns = c_columns_ ? c_columns_ : tiling_.N;
        return make_output(address, is_packed ? 0 : tiling_.M, is_packed ? 0 : columns, atomic);
    }

    int64_t count_result_bytes(int64_t rows, int64_t columns) const {
        const MatmulOutput output = make_output({}, 0, 0, 0);
        return rows * round_up(columns, output.column_multiple) * traits_.c_bytes;
    }

    MatmulCommand make_command(int64_t first, int64_t count, bool computes,
                               const MatmulOutput& output) const {
        const bool is_shared = formats_.is_shared && get_subblockdim() > 1;
        return {job_, output, {}, object_index_, first, count, computes, false, false, is_shared};
    }

    MatmulCommand make_whole_command(const MatmulOutput& output) const {
        return make_command(job_.find_next(traits_, -1), job_.count_iterations(traits_), true,
                            output);
    }

    // Return the id of the first reply.
    int64_t submit(const MatmulCommand& command, int64_t reply_count) {
        if constexpr (is_cube_core) engine.execute(command, 0);
        return is_client() ? send_command(&command, reply_count) : -1;
    }

    void run(const MatmulCommand& command, bool is_synchronous = true, bool is_awaited = false) {
        const int64_t flag_id = submit(command, is_synchronous || is_awaited);
        if (is_client() && is_synchronous) calls::WaitGmFlag(flag_id);
        if (is_client() && !is_synchronous && is_awaited) replies_.add_reply(flag_id);
    }

    // Advance to the next tile, and return false after the last one.
    bool advance() {
        if (iteration_ < 0) begin_job();
        iteration_ = job_.find_next(traits_, iteration_);
        return iteration_ >= 0;
    }

    bool iterate(bool is_synchronous, bool accumulates, Operand accumulator = {}) {
        if (is_idle()) return false;
        if (formats_.config.scheduleType == ScheduleType::OUTER_PRODUCT) {
            fail("ScheduleType::OUTER_PRODUCT is supported only with IterateAll");
        }
        if (is_client() && !is_synchronous && !accumulates) return iterate_asynchronously();
        if (!advance()) return false;
        job_.layout.has_bias |= job_.bias.word != 0;
        MatmulCommand command = make_command(iteration_, 1, true, {});
        command.accumulates = accumulates, command.accumulator = accumulator;
        run(command, is_synchronous);
        written_iteration_ = iteration_;
        return true;
    }

    // The first call starts every tile, into a workspace, unless GetTensorC will name a place in
    // GM.
    bool iterate_asynchronously() {
        if (async_count_) return ++async_iterate_count_ < async_count_ || (restart(), false);
        begin_job();
        for (int64_t index = -1; (index = job_.find_next(traits_, index)) >= 0;) ++async_count_;
        async_iterate_count_ = async_fetch_count_ = 0, iteration_ = first_reply_id_ = -1;
        if (formats_.is_c_in_gm && !workspace_.word) return true;
        const int64_t tile_bytes = count_result_bytes(tiling_.baseM, tiling_.baseN);
        async_address_ = get_workspace(tile_bytes * async_count_);
        MatmulCommand command = make_whole_command(make_output(async_address_, 0, 0, 0));
        command.output.tile_stride_bytes = tile_bytes, command.replies_per_tile = true;
        first_reply_id_ = submit(command, async_count_);
        return true;
    }

    Operand get_workspace(int64_t size_bytes) const {
        if (workspace_.word) return set_dtype(workspace_, c_dtype_);
        return get_state<MatmulStaging>().get_result_address(size_bytes, c_dtype_);
    }

    // Select the next tile of an asynchronous Iterate, and return its address if it has one.
    Operand fetch_tile() {
        if (async_fetch_count_ >= async_count_) {
            fail("GetTensorC<false> is called more often than Iterate<false> has tiles");
        }
        written_iteration_ = iteration_ = job_.find_next(traits_, iteration_);
        const int64_t index = async_fetch_count_++;
        if (first_reply_id_ < 0) return {};
        calls::WaitGmFlag(first_reply_id_ + index);
        return async_address_.advance(index * count_result_bytes(tiling_.baseM, tiling_.baseN));
    }

    void write_to_gm(Operand address, int atomic, bool is_packed) {
        if (is_idle()) return;
        if (async_count_ && fetch_tile().word) {
            fail("GetTensorC to GM after Iterate<false> needs a C type in GM, and no SetWorkspace");
        }
        if (written_iteration_ < 0) fail("GetTensorC needs a result in L0C; call Iterate first");
        run(make_command(written_iteration_, 1, async_count_,
                         make_gm_output(address, atomic, is_packed)));
    }

    // Without `is_packed`, `target` is the whole singleCoreM x singleCoreN matrix.
    void write_to_ub(const UntypedTensor& tensor, Operand target, int atomic, bool is_packed) {
        if (is_idle()) return;
        validate_ub_target(target, atomic);
        Operand source = async_count_ ? fetch_tile() : Operand();
        if (written_iteration_ < 0) fail("GetTensorC needs a result in L0C; call Iterate first");
        const MatmulTile tile = job_.get_tile(traits_, written_iteration_);
        const int64_t size_bytes = count_result_bytes(tile.sizes[0], tile.sizes[1]);
        if (!source.word) {
            source = get_state<MatmulStaging>().get_result_address(size_bytes, c_dtype_);
            run(make_command(written_iteration_, 1, async_count_, make_output(source, 0, 0, 0)));
        }
        if (is_packed || async_count_)
            return download(tensor, target, source, 1, size_bytes, size_bytes);
        const int64_t line_bytes = make_output({}, 0, 0, 0).strip_columns * traits_.c_bytes;
        if (line_bytes) {
            const int64_t offset =
                tile.firsts[1] * traits_.c_bytes * job_.sizes[0] + tile.firsts[0] * line_bytes;
            const int64_t strip_bytes = tile.sizes[0] * line_bytes;
            return download(tensor, target.advance(offset), source, size_bytes / strip_bytes,
                            strip_bytes, job_.sizes[0] * line_bytes);
        }
        const int64_t pitch = count_result_bytes(1, job_.sizes[1]);
        download(tensor, target.advance(tile.firsts[0] * pitch + tile.firsts[1] * traits_.c_bytes),
                 source, tile.sizes[0], size_bytes / tile.sizes[0], pitch);
    }

    void validate_ub_target(Operand target, int atomic) const {
        if (!is_client() || target.get_memory() != Memory::UB || atomic) {
            fail(
                "a Matmul result in a LocalTensor needs a vector core, a tensor in UB, and "
                "enAtomic 0");
        }
    }

    // Copy packed rows from GM to UB, where the vector unit may use them at once.
    void download(const UntypedTensor& tensor, Operand target, Operand source, int64_t row_count,
                  int64_t row_bytes, int64_t pitch_bytes) const {
        if (row_bytes == pitch_bytes) pitch_bytes = row_bytes *= row_count, row_count = 1;
        if (row_count > 1 && pitch_bytes % AscendC::ONE_BLK_SIZE) {
            fail("the rows of C in UB must take a multiple of 32 bytes; use CubeFormat::ND_ALIGN");
        }
        const bool is_input_slot =
            tensor.GetBufferHandle() && tensor.GetPosition() == int(AscendC::TPosition::VECIN);
        if (!is_input_slot) order_pipes(AscendC::HardEvent::V_MTE2);
        copy_rows(target, source, traits_.c_bytes, row_count, row_bytes,
                  round_up(pitch_bytes, AscendC::ONE_BLK_SIZE), row_bytes, false);
        order_pipes(AscendC::HardEvent::MTE2_V);
        get_state<MatmulStaging>().has_pending_read = true;
    }

    void iterate_all(Operand address, int atomic, bool is_packed, bool is_synchronous,
                     bool is_awaited) {
        if (is_idle()) return;
        begin_job(), restart();
        if (is_packed && job_.count_iterations(traits_) > 1) {
            fail("IterateAll with enSequentialWrite is supported only for one base block");
        }
        run(make_whole_command(make_gm_output(address, atomic, is_packed)), is_synchronous,
            is_awaited);
    }

    void iterate_all_to_ub(const UntypedTensor& tensor, Operand target, int atomic) {
        if (is_idle()) return;
        validate_ub_target(target, atomic);
        begin_job(), restart();
        const int64_t size_bytes = count_result_bytes(job_.sizes[0], job_.sizes[1]);
        const Operand source = get_workspace(size_bytes);
        run(make_whole_command(make_output(source, job_.sizes[0], job_.sizes[1], 0)));
        download(tensor, target, source, 1, size_bytes, size_bytes);
    }

    const MatmulTraits& traits_;
    const MatmulFormats& formats_;
    TCubeTiling tiling_;
    MatmulJob job_ = {};
    Operand workspace_, async_address_;
    PendingReplies replies_;
    int64_t c_dtype_ = 0, c_columns_ = 0, batch_counts_[2] = {}, job_count_ = 0;
    int64_t iteration_ = -1, written_iteration_ = -1;
    int64_t async_count_ = 0, async_iterate_count_ = 0, async_fetch_count_ = 0,
            first_reply_id_ = -1;
    int object_index_ = -1;  // among those that REGIST_MATMUL_OBJ has connected
    bool is_initialized_ = false, is_from_ub_[2] = {};
};

}  // namespace cubesim
