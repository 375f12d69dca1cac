// The scalar unit's caches. They affect only time: a read never returns a stale cache line.
#pragma once

#include "cubesim/generated/scalar.h"

namespace cubesim {

inline void control_cache(CacheAction action, Operand line = {}) {
    calls::ControlCache(int(action), line);
}

}  // namespace cubesim

inline void icache_preload(int64_t) {}

namespace AscendC {

enum class CacheLine : uint64_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst : uint64_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class MemDsbT { ALL, DDR, UB, SEQ };

template <typename T, CacheLine extent, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, cubesim::Site = {}) {
    if constexpr (extent == CacheLine::ENTIRE_DATA_CACHE) {
        cubesim::control_cache(cubesim::CacheAction::FLUSH_CACHE);
    } else {
        cubesim::control_cache(cubesim::CacheAction::FLUSH_LINE, tensor);
    }
}

// A2 and A3 do not cache UB.
template <typename T, CacheLine, DcciDst = DcciDst::CACHELINE_UB>
void DataCacheCleanAndInvalid(const LocalTensor<T>&) {}

template <typename T>
void DataCachePreload(const GlobalTensor<uint64_t>& src, T offset_bytes, cubesim::Site = {}) {
    const cubesim::Operand line = cubesim::Operand(src).advance(offset_bytes);
    cubesim::control_cache(cubesim::CacheAction::PRELOAD_LINE, line);
}

// The instruction cache is not modeled.
inline void ICachePreLoad(int64_t) {}
inline int64_t GetICachePreloadStatus() { return 0; }

template <MemDsbT>
void DataSyncBarrier(cubesim::Site = {}) {
    cubesim::control_cache(cubesim::CacheAction::DRAIN_WRITES);
}

// An access that bypasses the cache is timed as a miss.
template <typename T>
std::remove_cv_t<T> ReadGmBypassDCache(T* pointer, cubesim::Site = {}) {
    cubesim::control_cache(cubesim::CacheAction::FLUSH_LINE, pointer);
    return cubesim::read_scalar<std::remove_cv_t<T>>(pointer);
}

template <typename T>
void WriteGmBypassDCache(T* pointer, std::remove_cv_t<T> value, cubesim::Site = {}) {
    cubesim::control_cache(cubesim::CacheAction::FLUSH_LINE, pointer);
    cubesim::write_scalar(pointer, value);
}

template <typename T>
std::remove_cv_t<T> ReadGmByPassDCache(T* pointer, cubesim::Site = {}) {
    return ReadGmBypassDCache(pointer);
}

template <typename T>
void WriteGmByPassDCache(T* pointer, std::remove_cv_t<T> value, cubesim::Site = {}) {
    WriteGmBypassDCache(pointer, value);
}

}  // namespace AscendC
