"""Records of the timing model. Times are integer cycles since the start of the run."""

from cubesim.platforms.platform import (
    MAX_CROSS_CORE_COUNTER,
    MAX_QUEUE_DEPTH,
    MAX_SCALAR_CACHE_LINES,
)
from cubesim.simulator.cross_core import CorePairing
from cubesim.simulator.jit.records import Array, Index, Int16, Span, make_array_field
from cubesim.simulator.machine import (
    FLAG_COUNT,
    MAX_TENSORS,
    MEMORY_COUNT,
    QUEUED_PIPE_COUNT,
    SCALAR,
    Footprint,
    TensorDescriptor,
)
from cubesim.simulator.parameters import PlatformParameters

INFINITE_CYCLE = 1 << 62
MAX_CYCLES = 10**14  # (cycle, core, pipe) must fit in one 64-bit sort key

# The action of an entry when it reaches the head of its queue.
# SIGNALLED_WAIT is a WAIT that holds its SetFlag's timestamps, because the flag was set again.
COMPUTE, TRANSFER, SET, WAIT, BARRIER, SYNC_ALL, SIGNALLED_WAIT = range(7)
CROSS_CORE_SET, CROSS_CORE_WAIT, ACQUIRE_SLOT = range(7, 10)
# These occupy the scalar unit: for the entry's cycles, or for an operation on its data cache.
SCALAR_WORK, CACHED_ACCESS, FLUSH_LINE, PRELOAD_LINE, FLUSH_CACHE, DRAIN_WRITES = range(10, 16)

# Stall causes. Values below SCALAR are pipe indices: a pipe waits for that pipe's flag, or the
# scalar unit waits for a free entry in that pipe's queue.
NOT_ISSUED = SCALAR
AT_BARRIER = SCALAR + 1
SCALAR_FLAG = AT_BARRIER + 1  # plus the source pipe, for a flag to or from SCALAR
CROSS_CORE_FLAG = SCALAR_FLAG + SCALAR + 1
STALL_CAUSE_COUNT = CROSS_CORE_FLAG + 1

# Reasons for a SetFlag to fire before its pipe completes. UNIT_FLAG models the Mmad unit flag.
# STAGED releases an accumulator as soon as its results are staged in UB.
UNIT_FLAG, STAGED = 1, 2

REPEAT_COST_INDEX_BITS = 8
MAX_OPCODES = 64
MAX_PENDING_CHANGES = 2 * MAX_TENSORS


class QueueEntry:
    """An instruction in a pipe's queue, reduced to what timing needs."""

    action: Int16
    flag: Index
    slot: Index  # the tensor that a wait acquires or a set releases
    early_trigger: Int16  # SetFlag only: 0, UNIT_FLAG or STAGED
    instruction_number: int
    issue_cycle: int
    start_cycle: int
    cycles: int  # compute time, or streaming time through the core's port
    first_result_cycles: int  # delay from start_cycle until an early SetFlag can fire
    set_cycle: int  # SIGNALLED_WAIT and cross-core flags only
    min_end_cycle: int  # SIGNALLED_WAIT only
    mode: Int16  # CROSS_CORE_SET only
    gm_flag_id: int  # if `flag` is GM_FLAG
    # Transfers only: the footprint in GM.
    tensor: Index
    access: Int16
    start_byte: int
    block_bytes: int
    blocks: int
    pitch_bytes: int
    requested_bytes: int


class PipeState:
    """The instruction queue, clocks and counters of one pipe."""

    # The queue is a ring buffer of queue_depth entries.
    head: Index
    tail: Index
    queued_count: int
    is_blocked: bool  # SimPy driver only: the process has no scheduled wakeup
    free_cycle: int  # when the next entry can start
    done_cycle: int  # when all started entries are complete
    first_result_cycle: int  # when the latest entry produced its first result
    min_end_cycle: int  # lower bound on the next entry's end, imposed by the unit flag
    latency_cycles: int  # from the end of a COMPUTE entry to its completion
    busy_cycles: int
    contention_cycles: int  # the part of busy_cycles spent waiting for L2 or GM bandwidth
    occupied_cycles: int  # the part of busy_cycles in which no further entry can start
    transferred_bytes: int  # to or from GM
    stall_cycles: Array = make_array_field(int, STALL_CAUSE_COUNT)
    entries: Array = make_array_field(QueueEntry, MAX_QUEUE_DEPTH)


class FlagTiming:
    """The state and timestamps of one synchronization flag."""

    is_set: bool
    stall_cause: Index  # of a pipe that waits for it
    waiting_pipe_mask: Index  # the pipe that is blocked on it, if any
    set_cycle: int
    min_end_cycle: int
    stall_cycles: int
    last_stall_cycles: int  # of the latest wait


class CrossCoreSignal:
    """The sets that have arrived for one increment of a counter."""

    set_count: int
    has_fired: bool  # every sender's set has arrived
    cycle: int  # of the latest arrival


class CrossCoreCounter:
    """One core's sets of a cross-core flag in one mode, and the signals that it receives."""

    set_count: int
    wait_count: int
    signals: Array = make_array_field(CrossCoreSignal, MAX_CROSS_CORE_COUNTER)  # a ring buffer


class OccupancyChange:
    """A signed change in live bytes at a cycle."""

    cycle: int
    live_bytes: int


class Occupancy:
    """Live bytes of one memory. Pipes report changes out of order; `changes` sorts them."""

    reserved_bytes: int
    live_bytes: int
    peak_bytes: int
    byte_cycles: float
    pipe_mask: int  # the pipes that acquire or release slots in this memory
    pending_count: int
    changes: Span[OccupancyChange]  # MAX_PENDING_CHANGES of them, which need no zeroing


class TimelineEvent:
    """One instruction on the timeline."""

    opcode: int
    pipe: int
    fetch_cycle: int  # the scalar unit is busy from fetch_cycle to issue_cycle
    issue_cycle: int
    start_cycle: int
    end_cycle: int
    flag: int
    slot: int


class CoreState:
    """The scalar unit, pipes, flags and buffer occupancy of one core."""

    index: int
    words: Span[int]
    cursor: int
    has_more_batches: bool
    is_at_sync: bool
    runnable_pipe_mask: int  # includes every pipe whose head entry can execute
    requesting_pipe_mask: int  # the pipes that have stopped at a transfer
    barrier_instruction: int  # number of the latest instruction that blocked all pipes
    scalar_cycle: int
    scalar_busy_cycles: int
    scalar_stall_cycles: Array = make_array_field(int, STALL_CAUSE_COUNT)
    timeline: Span[TimelineEvent]
    timeline_start: int  # number of instructions that precede timeline[0]
    pipes: Array = make_array_field(PipeState, QUEUED_PIPE_COUNT)
    flags: Array = make_array_field(FlagTiming, FLAG_COUNT)
    cross_core_counters: Span[CrossCoreCounter]  # by flag id, then mode; bound on first use
    occupancy: Array = make_array_field(Occupancy, MEMORY_COUNT)
    # By set, and then from the most recently used: a line's index plus 1, or 0
    scalar_cache_tags: Array = make_array_field(int, MAX_SCALAR_CACHE_LINES)


class CacheLine:
    """An entry of the direct-mapped table that approximates L2's LRU state."""

    tag: int
    last_use_fill_count: int


class TransferRegion:
    """The byte range of a recent transfer, used to detect transfers of the identical range."""

    start_byte: int
    end_byte: int
    block_bytes: int
    end_cycle: int  # when the latest transfer finished streaming
    done_cycle: int
    expiry_fill_count: int  # the lines count as recently used until fill_count reaches this


class TransferTotals:
    """Sums over the transfers of one direction."""

    transfer_count: int
    miss_count: int  # transfers with a miss in L2
    scattered_miss_count: int  # those of non-contiguous blocks
    missed_bytes: int
    l2_bytes: int  # requested bytes, with the factors for bank conflicts and atomics
    engine_cycles: int  # the duration without contention
    request_bound_cycles: int  # its part in transfers that the request rate limits
    collision_cycles: int  # waiting for another transfer of the same range
    latency_cycles: int


class MemorySystem:
    """The state of L2 and GM. Clocks count ticks (fractional cycles) to limit rounding error."""

    l2_free_tick: int  # for reads
    l2_write_free_tick: int
    gm_free_tick: int
    backlog_ticks: int  # GM time needed to write back the dirty lines
    max_backlog_ticks: int
    lines: Span[CacheLine]
    regions: Span[TransferRegion]
    line_shift: int
    index_bits: int
    capacity_lines: int
    fill_count: int
    preloaded_line_count: int  # remaining misses that a warm start converts to hits
    is_eviction_free: bool
    absent_line_counts: Array = make_array_field(int, MAX_TENSORS)
    requested_bytes: int
    missed_bytes: int
    read_missed_bytes: int
    read_totals: TransferTotals
    write_totals: TransferTotals
    bypassed_bytes: int  # the part of read_missed_bytes that was not allocated in L2


class RepeatCost:
    """A memoized result of `compute_repeat_cycles`, with its arguments."""

    cycles: float  # 0 in an empty entry
    repeat_count: int
    has_sources: bool
    footprints: Array = make_array_field(int, 3, len(Footprint._fields))


class ChipState:
    """The state that all cores share, and the chip-wide counters."""

    parameters: PlatformParameters
    tensors: Span[TensorDescriptor]
    cores: Span[CoreState]
    pairing: CorePairing
    gm_flag_cycles: Span[int]  # by flag id: its arrival cycle plus 1, or 0; bound on first use
    hf32: bool
    memory: MemorySystem
    granted_cycle: int
    sync_arrival_count: int
    sync_cycle: int
    # A SyncAll has completed or a signal has fired, so the driver must resume a range of cores.
    has_resumable_cores: bool
    first_resumable_core: int
    end_resumable_core: int
    instruction_counts: Array = make_array_field(int, MAX_OPCODES)
    traffic_bytes: Array = make_array_field(int, MEMORY_COUNT, MEMORY_COUNT)
    cube_macs: int
    repeat_costs: Array = make_array_field(RepeatCost, 1 << REPEAT_COST_INDEX_BITS)
    scalar_entry: QueueEntry  # scratch entry for an instruction that the scalar unit executes
    # SimPy driver only: the pipes that the latest step unblocked, and their wakeup cycles.
    wakeup_pipes: Array = make_array_field(int, QUEUED_PIPE_COUNT)
    wakeup_cycles: Array = make_array_field(int, QUEUED_PIPE_COUNT)
