// Sorting. Results are 8-byte records: a score, and a uint32 index at byte 4 (manual: Sort32).
#pragma once

namespace AscendC {

constexpr int32_t MRG_SORT_ELEMENT_LEN = 4;

template <typename T>
struct MrgSortSrcList {
    MrgSortSrcList() {}
    MrgSortSrcList(const LocalTensor<T>& first, const LocalTensor<T>& second,
                   const LocalTensor<T>& third, const LocalTensor<T>& fourth)
        : src1(first), src2(second), src3(third), src4(fourth) {}

    LocalTensor<T> src1, src2, src3, src4;
};

struct MrgSort4Info {
    MrgSort4Info() {}
    MrgSort4Info(const uint16_t lengths[], bool stops_when_exhausted, uint16_t valid_bits,
                 uint16_t repeat_count)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
          ifExhaustedSuspension(stops_when_exhausted), validBit(valid_bits),
          repeatTimes(repeat_count) {}

    uint16_t elementLengths[MRG_SORT_ELEMENT_LEN] = {};
    bool ifExhaustedSuspension = false;
    uint16_t validBit = 0;
    uint8_t repeatTimes = 1;
};

}  // namespace AscendC

namespace cubesim {

constexpr int64_t SORT_RECORD_BYTES = 8;
constexpr int64_t SORT_GROUP_LENGTH = 32;
constexpr int64_t MERGE_QUEUES = AscendC::MRG_SORT_ELEMENT_LEN;

// The records that the last MrgSort with ifExhaustedSuspension took from each queue.
struct MergeRegister {
    bool is_written = false;
    uint16_t counts[MERGE_QUEUES] = {};
};

struct MergeQueues {
    Operand starts[MERGE_QUEUES];
    int64_t lengths[MERGE_QUEUES] = {};
    int64_t count = 0;
};

// Return whether a merge takes record `index` of `queue` no later than the last record of `other`.
// A tie goes to the earlier queue, and NaN is the highest score.
template <typename T>
bool is_merged_before_end(const MergeQueues& queues, int64_t queue, int64_t index, int64_t other) {
    const auto get_score = [&](int64_t source, int64_t record) {
        return static_cast<float>(
            peek_scalar<T>(queues.starts[source].advance(record * SORT_RECORD_BYTES)));
    };
    const float score = get_score(queue, index), last = get_score(other, queues.lengths[other] - 1);
    const bool is_nan = score != score, is_last_nan = last != last;
    if (score == last || (is_nan && is_last_nan)) return queue <= other;
    return is_nan || score > last;
}

// Find where a merge stops from the queues' scores. The values engine verifies the total.
template <typename T>
MergeRegister count_merged_records(const MergeQueues& queues) {
    MergeRegister result{true};
    int64_t exhausted = 0;
    for (int64_t queue = 0; queue < queues.count; ++queue) {
        if (queues.lengths[queue] == 0) return result;
        if (is_merged_before_end<T>(queues, queue, queues.lengths[queue] - 1, exhausted)) {
            exhausted = queue;
        }
    }
    for (int64_t queue = 0; queue < queues.count; ++queue) {
        int64_t low = 0, high = queues.lengths[queue];
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (is_merged_before_end<T>(queues, queue, middle, exhausted)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        result.counts[queue] = low;
    }
    return result;
}

template <typename T>
void emit_merge(Operand dst, const MergeQueues& queues, int64_t repeat_count, bool stops) {
    if constexpr (is_vector_core) {
        int64_t merged_count = -1;
        if (stops) {
            const MergeRegister& state = get_state<MergeRegister>() =
                count_merged_records<T>(queues);
            merged_count = state.counts[0] + state.counts[1] + state.counts[2] + state.counts[3];
        }
        const auto& [starts, lengths, queue_count] = queues;
        calls::VectorMrgSort(dst, starts[0], starts[1], starts[2], starts[3],
                             {lengths[0], lengths[1], lengths[2], lengths[3]}, queue_count,
                             repeat_count, stops, merged_count);
    }
}

// Merge each four consecutive runs of `run_length` records. The last runs may be shorter or absent.
template <typename T>
void merge_runs(Operand dst, Operand src, int64_t record_count, int64_t run_length) {
    const int64_t group_length = MERGE_QUEUES * run_length;
    for (int64_t first = 0; first < record_count;) {
        MergeQueues queues;
        for (int64_t start = first; start < record_count && queues.count < MERGE_QUEUES;
             start += run_length, ++queues.count) {
            const int64_t remaining = record_count - start;
            queues.starts[queues.count] = src.advance(start * SORT_RECORD_BYTES);
            queues.lengths[queues.count] = remaining < run_length ? remaining : run_length;
        }
        const int64_t full_groups = (record_count - first) / group_length;
        const int64_t repeat_count = full_groups > 0 ? full_groups : 1;
        if (queues.count == 1) queues.starts[queues.count++] = src;  // an empty second queue
        emit_merge<T>(dst.advance(first * SORT_RECORD_BYTES), queues, repeat_count, false);
        first += repeat_count * group_length;
    }
}

}  // namespace cubesim

namespace AscendC {

template <typename T>
void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
            const LocalTensor<uint32_t>& src1, int32_t repeatTime, cubesim::Site = {}) {
    if constexpr (cubesim::is_vector_core)
        cubesim::calls::VectorSort32(dst, src0, src1, repeatTime);
}

template <typename T>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const MrgSort4Info& params,
             cubesim::Site = {}) {
    if (params.validBit != 3 && params.validBit != 7 && params.validBit != 15) {
        cubesim::fail("MrgSort: validBit must be 3, 7 or 15, got %d", params.validBit);
    }
    const LocalTensor<T>* tensors[] = {&src.src1, &src.src2, &src.src3, &src.src4};
    cubesim::MergeQueues queues;
    for (; params.validBit >> queues.count & 1; ++queues.count) {
        const int64_t length = queues.lengths[queues.count] = params.elementLengths[queues.count];
        queues.starts[queues.count] = length > 0 ? *tensors[queues.count] : dst;
    }
    cubesim::emit_merge<T>(dst, queues, params.repeatTimes, params.ifExhaustedSuspension);
}

inline void GetMrgSortResult(uint16_t& list1, uint16_t& list2, uint16_t& list3, uint16_t& list4,
                             cubesim::Site = {}) {
    const uint16_t* counts = cubesim::read_result_register<cubesim::MergeRegister>(
                                 "GetMrgSortResult", "MrgSort with ifExhaustedSuspension")
                                 .counts;
    list1 = counts[0], list2 = counts[1], list3 = counts[2], list4 = counts[3];
}

template <typename T, bool isExhaustedSuspension = false>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& sortList,
             const uint16_t elementCountList[4], uint32_t sortedNum[4], uint16_t validBit,
             int32_t repeatTime, cubesim::Site = {}) {
    MrgSort(dst, sortList,
            {elementCountList, isExhaustedSuspension, validBit, uint16_t(repeatTime)});
    if constexpr (isExhaustedSuspension) {
        uint16_t counts[cubesim::MERGE_QUEUES];
        GetMrgSortResult(counts[0], counts[1], counts[2], counts[3]);
        for (int queue = 0; queue < cubesim::MERGE_QUEUES; ++queue) {
            sortedNum[queue] = counts[queue];
        }
    }
}

// Both return elements of T, which is how kernels index tensors with them.
template <typename T>
constexpr uint32_t GetSortLen(uint32_t elemCount) {
    return elemCount * (cubesim::SORT_RECORD_BYTES / sizeof(T));
}

template <typename T>
constexpr uint32_t GetSortOffset(uint32_t elemOffset) {
    return GetSortLen<T>(elemOffset);
}

// Sort32 reads plain scores, so `concat` becomes a view of `src`.
template <typename T>
void Concat(LocalTensor<T>& concat, const LocalTensor<T>& src, const LocalTensor<T>& /* tmp */,
            int32_t /* repeatTime */) {
    concat = src;
}

template <typename T, bool isFullSort>
void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& concat,
          const LocalTensor<uint32_t>& index, const LocalTensor<T>& tmp, int32_t repeatTime,
          cubesim::Site = {}) {
    using namespace cubesim;
    Sort32(dst, concat, index, repeatTime);
    if constexpr (isFullSort && is_vector_core) {
        const int64_t record_count = repeatTime * SORT_GROUP_LENGTH;
        bool is_in_tmp = false;
        for (int64_t run = SORT_GROUP_LENGTH; run < record_count; run *= MERGE_QUEUES) {
            PipeBarrier<PIPE_V>();
            merge_runs<T>(is_in_tmp ? dst : tmp, is_in_tmp ? tmp : dst, record_count, run);
            is_in_tmp = !is_in_tmp;
        }
        if (is_in_tmp) {
            PipeBarrier<PIPE_V>();
            calls::VectorCopy(dst, tmp, make_count_repeats(GetSortLen<T>(record_count)));
        }
    }
}

// Each repeat splits 32 records.
template <typename T>
void Extract(const LocalTensor<T>& dstValue, const LocalTensor<uint32_t>& dstIndex,
             const LocalTensor<T>& sorted, int32_t repeatTime, cubesim::Site = {}) {
    constexpr uint8_t EVEN = 1, ODD = 2, FIRST_OF_FOUR = 3;
    const GatherMaskParams params(1, repeatTime, cubesim::REPEAT_BLOCKS, 0);
    uint64_t kept_count;
    GatherMask(dstValue, sorted, sizeof(T) == 4 ? EVEN : FIRST_OF_FOUR, false, 0, params,
               kept_count);
    GatherMask(dstIndex, sorted.template ReinterpretCast<uint32_t>(), ODD, false, 0, params,
               kept_count);
}

}  // namespace AscendC
