"""The statistics of a finished timing run, as immutable records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from cubesim.platforms.platform import MAX_FLAG_IDS
from cubesim.simulator.encoding import INSTRUCTIONS
from cubesim.simulator.engine.timing_run import TimingRun
from cubesim.simulator.instructions.sync import SetFlag
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import (
    BT,
    FB,
    GM,
    MEMORY_NAMES,
    OPTIONAL_PATHS,
    PATHS,
    PIPE_NAMES,
    SCALAR,
    flag_name,
    get_flag_index,
    get_memory,
)
from cubesim.simulator.program.memory_plan import VECTOR_CORE, MemoryPlan
from cubesim.simulator.program.queues import DYNAMIC_FLAG_ID, Queue

_FLAG_STALLS = {f"{pipe} flag": pipe for pipe in PIPE_NAMES}
_QUEUE_STALLS = {f"{pipe} queue full": pipe for pipe in PIPE_NAMES[:SCALAR]}
# The keys of PipeUsage.stall_cycles, indexed by the timing model's stall cause.
_PIPE_STALL_KEYS = (
    *list(_FLAG_STALLS)[:SCALAR],
    "issue",
    "barrier",
    *_FLAG_STALLS,
    "cross-core flag",
)
_SCALAR_STALL_KEYS = (*_QUEUE_STALLS, "issue", "barrier", *_FLAG_STALLS, "cross-core flag")
# Maps a key of PipeUsage.stall_cycles to the pipe waited for. Other causes have no entry.
BLOCKING_PIPE_NAMES = _FLAG_STALLS | _QUEUE_STALLS
# Maps a key of Measurements.traffic_bytes to its (source, destination) memories.
PATH_MEMORIES = {
    "->".join(MEMORY_NAMES[memory] for memory in path): path for path in (*PATHS, *OPTIONAL_PATHS)
}
# The pipes in data-flow order, as reports list them.
PIPE_ORDER = ("SCALAR", "MTE2", "MTE1", "CUBE", "FIXP", "VECTOR", "MTE3")


@attrs.frozen(kw_only=True)
class PipeUsage:
    """The activity of one pipe of one core. Busy, stall and idle cycles sum to `cycles`.

    Attributes:
        busy_cycles: Cycles with at least one instruction in flight.
        contention_cycles: The part of `busy_cycles` spent waiting for L2 or GM bandwidth.
        latency_cycles: The part of `busy_cycles` in which the pipe could start an instruction, and
            only the latency of earlier ones is outstanding.
        stall_cycles: Stall cycles by cause: "<pipe> flag", "<pipe> queue full", "issue",
            "barrier" or, for SCALAR, "cross-core flag".
        idle_cycles: Cycles after the pipe's last instruction.
    """

    busy_cycles: int
    contention_cycles: int
    latency_cycles: int
    stall_cycles: Mapping[str, int]
    idle_cycles: int


class OccupancyCurve(NamedTuple):
    """The live bytes of one memory over time, as a step function.

    Attributes:
        cycles: The cycles at which the value changes, in ascending order.
        live_bytes: `live_bytes[i]` is the value from `cycles[i]` to `cycles[i + 1]`.
    """

    cycles: Array
    live_bytes: Array


@attrs.frozen(kw_only=True)
class BufferUsage:
    """The occupancy of one on-chip memory.

    Attributes:
        capacity_bytes: The size of the memory in one core.
        reserved_bytes: The bytes allocated to buffers and queue slots.
        peak_bytes: The maximum live bytes on any core.
        mean_bytes: The time-averaged live bytes on the slowest core that has the memory.
        reserved_bytes_by_name: That core's buffers and queues, each with all of its slots.
        over_time: That core's occupancy curve; None unless `timeline=True`.
    """

    capacity_bytes: int
    reserved_bytes: int
    peak_bytes: int
    mean_bytes: float
    reserved_bytes_by_name: Mapping[str, int] = attrs.field(eq=False, repr=False)
    over_time: OccupancyCurve | None = attrs.field(eq=False, repr=False)


@attrs.frozen(kw_only=True)
class Measurements:
    """The simulated time and resource usage of one run.

    Attributes:
        cycles: The simulated cycles of the slowest core, excluding the launch.
        core_cycles: The end cycle of each core.
        cube_core_count: The number of cube cores, which come first. A coupled core is one.
        pipes: The slowest core's activity, by pipe name.
        pipes_by_core_type: The activity of the slowest core of each type, by "cube" or "vector"
            and then by pipe name. It has only the types that the kernel launches.
        slowest_core_by_type: The indices of those cores.
        flag_stall_cycles: The slowest core's stall cycles, by flag.
        single_slot_stall_cycles: By memory name, the cycles for which the producers and the
            consumers of queues with one slot both stall on each other.
        buffers: Occupancy, by memory name.
        instructions: Instruction counts of all cores, by instruction type.
        traffic_bytes: Bytes moved by all cores, by path, such as "GM->L1".
        l2_requested_bytes: Bytes requested from L2, rounded up to bursts.
        l2_missed_bytes: Bytes that missed in L2, rounded up to lines.
        read_totals: Counters of all cores' transfers from GM, by field of TransferTotals.
        write_totals: The same for transfers to GM.
        cube_macs: Multiply-accumulates that the cube units performed, including padding.
        timelines: One TimelineEvent array per core; None unless `timeline=True`.
    """

    cycles: int
    core_cycles: tuple[int, ...]
    cube_core_count: int
    pipes: Mapping[str, PipeUsage]
    pipes_by_core_type: Mapping[str, Mapping[str, PipeUsage]]
    slowest_core_by_type: Mapping[str, int]
    flag_stall_cycles: Mapping[str, int]
    single_slot_stall_cycles: Mapping[str, int]
    buffers: Mapping[str, BufferUsage]
    instructions: Mapping[str, int]
    traffic_bytes: Mapping[str, int]
    l2_requested_bytes: int
    l2_missed_bytes: int
    read_totals: Mapping[str, int] = attrs.field(eq=False, repr=False)
    write_totals: Mapping[str, int] = attrs.field(eq=False, repr=False)
    cube_macs: int
    timelines: tuple[Array, ...] | None = attrs.field(eq=False, repr=False)

    @property
    def is_mixed(self) -> bool:
        """Whether the kernel launches both cube cores and vector cores."""
        return len(self.pipes_by_core_type) > 1

    @property
    def labelled_pipes(self) -> Mapping[str, PipeUsage]:
        """`pipes` or, for a mixed kernel, both core types' pipes with keys like "cube MTE2"."""
        if not self.is_mixed:
            return self.pipes
        return {
            f"{core_type} {name}": usage
            for core_type, pipes in self.pipes_by_core_type.items()
            for name, usage in pipes.items()
        }


def collect_measurements(timing_run: TimingRun) -> Measurements:
    """Convert the counters of a finished run to a Measurements record."""
    state = timing_run.state[0]
    slowest_core = int(timing_run.end_cycles.argmax())
    cycles, core = int(timing_run.end_cycles[slowest_core]), timing_run.cores[slowest_core]
    timelines = timing_run.recorder.take_timelines() if timing_run.recorder else None
    flag_stalls, traffic = core["flags"]["stall_cycles"], state["traffic_bytes"].tolist()
    counts = zip(INSTRUCTIONS, state["instruction_counts"].tolist(), strict=False)
    slowest_cores = _find_slowest_core_by_type(timing_run)
    pipe_usage = {
        index: compute_pipe_usage(timing_run.cores[index], cycles)
        for index in slowest_cores.values()
    }
    return Measurements(
        cycles=cycles,
        core_cycles=tuple(timing_run.end_cycles.tolist()),
        cube_core_count=_count_cube_cores(timing_run),
        pipes=pipe_usage[slowest_core],
        pipes_by_core_type={name: pipe_usage[index] for name, index in slowest_cores.items()},
        slowest_core_by_type=slowest_cores,
        flag_stall_cycles={
            flag_name(flag): int(flag_stalls[flag]) for flag in flag_stalls.nonzero()[0].tolist()
        },
        single_slot_stall_cycles=_count_single_slot_stalls(timing_run),
        buffers=_compute_buffer_usage(timing_run, slowest_cores, timelines),
        instructions={
            instruction_type.__name__: count for instruction_type, count in counts if count
        },
        traffic_bytes={
            key: traffic[source][target]
            for key, (source, target) in PATH_MEMORIES.items()
            if traffic[source][target] or (source, target) in PATHS
        },
        l2_requested_bytes=int(state["memory"]["requested_bytes"]),
        l2_missed_bytes=int(state["memory"]["missed_bytes"]),
        read_totals=_convert_to_dict(state["memory"]["read_totals"]),
        write_totals=_convert_to_dict(state["memory"]["write_totals"]),
        cube_macs=int(state["cube_macs"]),
        timelines=timelines,
    )


def _count_cube_cores(timing_run: TimingRun) -> int:
    return len(timing_run.end_cycles) - timing_run.layout.cores.count(VECTOR_CORE)


def _find_slowest_core_by_type(timing_run: TimingRun) -> dict[str, int]:
    """Return the first slowest core of each type. A coupled core counts as a cube core."""
    end_cycles = timing_run.end_cycles
    cube_count = _count_cube_cores(timing_run)
    ranges = {"cube": (0, cube_count), "vector": (cube_count, len(end_cycles))}
    return {
        core_type: start + int(end_cycles[start:end].argmax())
        for core_type, (start, end) in ranges.items()
        if start < end
    }


def compute_pipe_usage(core: np.void, cycles: int) -> dict[str, PipeUsage]:
    """Return the usage by pipe name of a CoreState record, in a run of `cycles` cycles."""
    pipes = core["pipes"]
    busy = [*pipes["busy_cycles"].tolist(), int(core["scalar_busy_cycles"])]
    contention = [*pipes["contention_cycles"].tolist(), 0]
    latency = [*(pipes["busy_cycles"] - pipes["occupied_cycles"]).tolist(), 0]
    stalls = [*pipes["stall_cycles"].tolist(), core["scalar_stall_cycles"].tolist()]
    usage = {}
    for name in PIPE_ORDER:
        pipe = PIPE_NAMES.index(name)
        causes = _SCALAR_STALL_KEYS if pipe == SCALAR else _PIPE_STALL_KEYS
        usage[name] = PipeUsage(
            busy_cycles=busy[pipe],
            contention_cycles=contention[pipe],
            latency_cycles=latency[pipe],
            stall_cycles={
                cause: count for cause, count in zip(causes, stalls[pipe], strict=True) if count
            },
            idle_cycles=cycles - busy[pipe] - sum(stalls[pipe]),
        )
    return usage


def _convert_to_dict(record: np.void) -> dict[str, int]:
    return dict(zip(record.dtype.names or (), record.tolist(), strict=True))


def _list_single_slot_flags(layout: MemoryPlan) -> Iterator[tuple[int, int, int, range]]:
    """Yield the (memory, producer, consumer, flag ids) of the queues that have one slot."""
    dynamic_queues = defaultdict[tuple[int, int], list[Queue]](list)
    for queue in layout.queues:
        pipes = queue.producer, queue.consumer
        if queue.first_flag_id == DYNAMIC_FLAG_ID:
            dynamic_queues[pipes].append(queue)
        elif queue.slots == 1:
            yield (
                get_memory(queue.first_slot),
                *pipes,
                range(queue.first_flag_id, queue.first_flag_id + 1),
            )
    # These share the flag ids of their two pipes, so their stalls cannot be told apart.
    for pipes, queues in dynamic_queues.items():
        if all(queue.slots == 1 for queue in queues):
            for memory in {get_memory(queue.first_slot) for queue in queues}:
                yield memory, *pipes, range(MAX_FLAG_IDS)


def _get_flag_slice(source: int, target: int, flag_ids: range) -> slice:
    start = get_flag_index(source, target, flag_ids.start)
    return slice(start, start + len(flag_ids))


def _count_single_slot_stalls(timing_run: TimingRun) -> dict[str, int]:
    """Return by memory the smaller of the producers' and consumers' stalls, on the worst core."""
    flags, stalls = timing_run.cores["flags"], dict[str, Array]()
    for memory, producer, consumer, flag_ids in _list_single_slot_flags(timing_run.layout):
        filled = flags[:, _get_flag_slice(producer, consumer, flag_ids)]
        freed = flags[:, _get_flag_slice(consumer, producer, flag_ids)]
        # The last wait for a free slot is the kernel's epilogue, which delays no work.
        cycles = [filled["stall_cycles"], freed["stall_cycles"] - freed["last_stall_cycles"]]
        name = MEMORY_NAMES[memory]
        stalls[name] = stalls.get(name, 0) + np.array(cycles).sum(axis=-1)
    return {name: int(cycles.min(axis=0).max()) for name, cycles in stalls.items()}


def _compute_buffer_usage(
    timing_run: TimingRun, slowest_cores: Mapping[str, int], timelines: tuple[Array, ...] | None
) -> dict[str, BufferUsage]:
    layout, occupancy = timing_run.layout, timing_run.cores["occupancy"]
    peak_bytes = occupancy["peak_bytes"].max(axis=0).tolist()
    reserved_bytes, byte_cycles = occupancy["reserved_bytes"], occupancy["byte_cycles"]
    cycles = max(int(timing_run.end_cycles.max()), 1)
    cores, bytes_by_name = (
        list(slowest_cores.values()),
        timing_run.program.reservation.bytes_by_name,
    )
    usage = {}
    for memory, name in enumerate(MEMORY_NAMES):
        if memory == GM or (memory in (BT, FB) and not layout.end_bytes[memory]):
            continue
        core = cores[0] if memory in layout.cores[cores[0]].memories else cores[-1]
        base_bytes = int(timing_run.always_live_bytes[memory])
        usage[name] = BufferUsage(
            capacity_bytes=layout.capacity_bytes(memory),
            reserved_bytes=int(reserved_bytes[core, memory]),
            peak_bytes=peak_bytes[memory],
            mean_bytes=base_bytes + int(byte_cycles[core, memory]) / cycles,
            reserved_bytes_by_name=dict(bytes_by_name[core][memory]),
            over_time=compute_occupancy_curve(layout, timelines[core], memory, base_bytes)
            if timelines
            else None,
        )
    return usage


def get_occupancy_changes(layout: MemoryPlan, events: Array, memory: int) -> tuple[Array, Array]:
    """Return (cycles, signed byte counts) of the slot acquisitions and releases in `memory`."""
    slot_bytes = np.array(
        [
            sum(
                layout.tensors[tensor_id].size_bytes
                for tensor_id in layout.get_slot_tensors(slot)
                if layout.tensors[tensor_id].memory == memory
            )
            for slot in range(len(layout.tensors))
        ]
    )
    sizes = slot_bytes[events["slot"]]
    event_indices = sizes.nonzero()
    is_release = events["opcode"][event_indices] == INSTRUCTIONS.index(SetFlag)
    return events["end_cycle"][event_indices], np.where(is_release, -1, 1) * sizes[event_indices]


def compute_occupancy_curve(
    layout: MemoryPlan, timeline: Array, memory: int, base_bytes: int
) -> OccupancyCurve:
    """Compute the live bytes of `memory` from one core's events, starting at `base_bytes`."""
    times, changes = get_occupancy_changes(layout, timeline, memory)
    cycles, cycle_indices = np.unique(np.append(times, 0), return_inverse=True)
    deltas = np.bincount(cycle_indices, np.append(changes, base_bytes))
    return OccupancyCurve(cycles, deltas.astype(np.int64).cumsum())
