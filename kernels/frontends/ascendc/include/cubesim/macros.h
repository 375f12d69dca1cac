// The macros of the vendor's compiler and build. They are expanded when the user's file is
// preprocessed; the CUBESIM_ markers that they leave are read by the front end, then compiled away.
#pragma once

#define __NPU_ARCH__ 2201
#define __CCE_AICORE__ 220
#define __CCE__ 1
#define __CCE_IS_AICORE__ 1
#define __NPU_DEVICE__ 1
#ifdef CUBESIM_CUBE_CORE
#define __DAV_C220_CUBE__ 1
#define __DAV_CUBE__ 1
#else
#define __DAV_C220_VEC__ 1
#define __DAV_VEC__ 1
#endif

#define __aicore__ CUBESIM_DEVICE
#define __host_aicore__ CUBESIM_DEVICE
#define __global__ CUBESIM_DEVICE CUBESIM_GLOBAL
#define __vector__ CUBESIM_MIX(0, 1)
#define __cube__ CUBESIM_MIX(1, 0)
#define __mix__(cube_cores, vector_cores) CUBESIM_MIX(cube_cores, vector_cores)
#define KERNEL_TASK_TYPE_DEFAULT(task_type) CUBESIM_TASK_TYPE(default, task_type)
#define KERNEL_TASK_TYPE(tiling_key, task_type) CUBESIM_TASK_TYPE(tiling_key, task_type)

#define __host__
#define __gm__
#define __ubuf__
#define __local_mem__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __kfc_workspace__
#define __sync_alias__
#define __sync_noalias__
#define __check_sync_alias__
#define __schedmode__(...)
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __inout_pipe__(...)
#define __forceinline__ inline
#define __noinline__ noinline
#define __BLOCK_LOCAL__ thread_local
#define GM_ADDR uint8_t*
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define ASCEND_IS_AIC constexpr(cubesim::is_cube_core)
#define ASCEND_IS_AIV constexpr(cubesim::is_vector_core)
#define ASCEND_IS_NOT_AIC constexpr(!cubesim::is_cube_core)
#define ASCEND_IS_NOT_AIV constexpr(!cubesim::is_vector_core)

// These two are active only in the vendor's CPU debug mode.
#define ASSERT(...)
#define ASCENDC_ASSERT(...)

#if defined(ASCENDC_DUMP) && !ASCENDC_DUMP
#define ascendc_assert(...) void()
#else
#define ascendc_assert(condition, ...) \
    ((condition) ? void()              \
                 : (cubesim::Site(), cubesim::fail_assertion(#condition __VA_OPT__(,) __VA_ARGS__)))
#endif
#define assert(...) ascendc_assert(__VA_ARGS__)
#define PRELOAD(length)

// The members of a user's own buffer pool, which assigns the addresses itself
#define EXTERN_IMPL_BUFPOOL(pool_type, position, max_buffer_count)           \
public:                                                                      \
    static constexpr AscendC::TPosition POSITION = position;                 \
    void Init() { buffer_count_ = 0, next_byte_ = start_byte; }              \
    void Reset(cubesim::Site = {}) { range_.Reset(), Init(); }               \
    AscendC::TBufHandle GetBufHandle(uint8_t) const { return nullptr; }      \
    uint32_t GetCurAddr() const { return next_byte_; }                       \
    void SetCurAddr(uint32_t address) { next_byte_ = address; }              \
    uint8_t GetCurBufSize() const { return buffer_count_; }                  \
    void SetCurBufSize(uint8_t count) { buffer_count_ = count; }             \
    void bind_range(uint32_t address, uint32_t size_bytes) {                 \
        range_.bind_range(next_byte_ = start_byte = address, size_bytes);    \
    }                                                                        \
    uint32_t start_byte = 0;                                                 \
                                                                             \
private:                                                                     \
    AscendC::TBufPool<position, max_buffer_count> range_;                    \
    uint32_t next_byte_ = 0;                                                 \
    uint8_t buffer_count_ = 0

// Tiling data and tiling keys
#define REGISTER_TILING_DEFAULT(...) CUBESIM_DEFAULT_TILING(__VA_ARGS__)
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define REGISTER_NONE_TILING
#define GET_TILING_DATA(name, pointer) GET_TILING_DATA_WITH_STRUCT(CUBESIM_TILING, name, pointer)
#define GET_TILING_DATA_WITH_STRUCT(type, name, pointer) \
    type name = cubesim::load_tiling<type>(pointer)
#define GET_TILING_DATA_PTR_WITH_STRUCT(type, name, pointer) \
    GET_TILING_DATA_WITH_STRUCT(type, name##_value, pointer); \
    type* name = &name##_value
#define GET_TILING_DATA_MEMBER(type, member, name, pointer) \
    GET_TILING_DATA_WITH_STRUCT(type, name##_struct, pointer); \
    auto& name = name##_struct.member
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))

// A tiling struct as the host code declares it
#define BEGIN_TILING_DATA_DEF(name) struct name {
#define TILING_DATA_FIELD_DEF(type, name) type name;
#define TILING_DATA_FIELD_DEF_ARR(type, count, name) type name[count];
#define TILING_DATA_FIELD_DEF_STRUCT(type, name) type name;
#define END_TILING_DATA_DEF };
#define REGISTER_TILING_DATA_CLASS(...)

// The Matmul object. The pasted name depends on whether and how ASCENDC_CUBE_ONLY is defined.
#define CUBESIM_PASTE(left, right) left##right
#define CUBESIM_SELECT_REGISTER(mode) CUBESIM_PASTE(CUBESIM_REGISTER_, mode)
#define REGIST_MATMUL_OBJ(pipe, workspace, ...) \
    CUBESIM_SELECT_REGISTER(ASCENDC_CUBE_ONLY)(__VA_ARGS__)
#define REGIST_CUBE_OBJ REGIST_MATMUL_OBJ
#define CUBESIM_REGISTER_ASCENDC_CUBE_ONLY(...) \
    if (cubesim::connect_matmul_objects({}, GetSysWorkSpacePtr(), __VA_ARGS__)) return
#define CUBESIM_REGISTER_(...) cubesim::init_matmul_objects({}, __VA_ARGS__)
#define CUBESIM_REGISTER_1 CUBESIM_REGISTER_

// Template arguments are given in `entry`, so their declarations for the build are dropped.
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)

// ge::DataType, for ORIG_DTYPE_* in preprocessor conditions
#define DT_FLOAT 0
#define DT_FLOAT16 1
#define DT_INT8 2
#define DT_INT32 3
#define DT_UINT8 4
#define DT_INT16 6
#define DT_UINT16 7
#define DT_UINT32 8
#define DT_INT64 9
#define DT_UINT64 10
#define DT_DOUBLE 11
#define DT_BOOL 12
#define DT_BF16 27
#define DT_INT4 29
