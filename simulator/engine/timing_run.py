"""The timing state of one run, and the loading of verified batches into it."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, Protocol

import numpy as np

from cubesim.platforms.support.errors import DeadlockError, LimitError
from cubesim.simulator.cross_core import MAX_GM_FLAGS, MODE_COUNT
from cubesim.simulator.engine.pipes import get_end_cycle, is_drained
from cubesim.simulator.engine.validation import ValidBatch
from cubesim.simulator.engine.verifier import ProgramVerifier
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.host import get_default_thread_count
from cubesim.simulator.jit.records import (
    Array,
    allocate_records,
    allocate_uninitialized_records,
    bind_row_spans,
    bind_span,
    copy_records,
    view_span,
)
from cubesim.simulator.machine import CUBE, GM, MEMORY_COUNT, MTE1, ceil_div
from cubesim.simulator.program.batches import Program
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.reservation import Reservation
from cubesim.simulator.timing.memory import TICKS_PER_CYCLE
from cubesim.simulator.timing.occupancy import commit_pending_changes
from cubesim.simulator.timing.state import (
    INFINITE_CYCLE,
    MAX_CYCLES,
    MAX_PENDING_CHANGES,
    CacheLine,
    ChipState,
    CoreState,
    CrossCoreCounter,
    OccupancyChange,
    TransferRegion,
)
from cubesim.simulator.timing.trace import Observers, TimelineRecorder, TraceBuffer

L2State = Literal["cold", "warm"]
_MAX_INDEX_BITS = 24  # of the L2 line table
_LINE_TABLE_OVERSIZE = 4  # table entries per L2 line, to make index collisions rare
_MIN_REGION_COUNT, _MAX_REGION_COUNT = 1 << 10, 1 << 15
_LINES_PER_REGION = 16


class Verifier(Protocol):
    """The source of a run's batches; see `ProgramVerifier`."""

    def read_batch(self, core: int) -> ValidBatch: ...

    def finish(self) -> None: ...


class TimingRun:
    """The state that a driver advances. Only verified batches enter it.

    Args:
        program: The program to time.
        l2: The initial state of the L2 cache.
        keep_timeline: Retain every event in `recorder`. This replaces `observers`.
        observers: Event callbacks by core index; see `run_timing`.
        until_cycle: The cycle after which the observers need no more events.
        verifier: Replaces the `ProgramVerifier` of `program`.

    Attributes:
        state: A one-element array of ChipState.
        cores: A CoreState record per core.
        end_cycles: The end cycle of each core, valid after `finish`.
        always_live_bytes: For each memory, the bytes reserved outside queues.
    """

    def __init__(
        self,
        program: Program,
        l2: L2State,
        keep_timeline: bool = False,
        *,
        observers: Observers | None = None,
        until_cycle: int = INFINITE_CYCLE,
        verifier: Verifier | None = None,
    ) -> None:
        layout, platform = program.layout, program.layout.platform
        self.program, self.layout = program, layout
        self._verifier = verifier or ProgramVerifier(program, keep_timeline)
        self.state, self.cores = (
            allocate_records(ChipState),
            allocate_records(CoreState, len(layout.cores)),
        )
        self.end_cycles = np.zeros(len(layout.cores), np.int64)
        self.recorder = TimelineRecorder(len(layout.cores)) if keep_timeline else None
        observers = self.recorder.observers if self.recorder else observers
        self.trace = None if observers is None else TraceBuffer(self.cores, observers, until_cycle)
        self._batches: dict[int, ValidBatch] = {}  # keeps the cores' spans valid
        self._cross_core_counters: Array | None = None

        copy_records(self.state["parameters"], layout.packed_platform.parameters)
        self.state["hf32"] = layout.hf32
        bind_span(self.state["tensors"], layout.view_table)
        bind_span(self.state["cores"], self.cores)
        self._cache = _build_cache(self.state["memory"], layout, is_warm=l2 == "warm")
        self.cores["has_more_batches"] = True
        latencies = self.cores["pipes"]["latency_cycles"]
        latencies[:, MTE1] = platform.load_latency_cycles
        latencies[:, CUBE] = platform.mmad_latency_cycles
        self._reserve_buffers(program.reservation)

    def _reserve_buffers(self, reservation: Reservation) -> None:
        occupancy = self.cores["occupancy"]
        self._changes = allocate_uninitialized_records(
            OccupancyChange, *occupancy.shape, MAX_PENDING_CHANGES
        )
        bind_row_spans(occupancy["changes"], self._changes)
        self.always_live_bytes = reservation.always_live_bytes.max(axis=0)
        occupancy["reserved_bytes"] = reservation.reserved_bytes
        occupancy["pipe_mask"] = reservation.pipe_masks
        occupancy["live_bytes"] = occupancy["peak_bytes"] = reservation.always_live_bytes

    @property
    def fraction_done(self) -> float:
        """The mean of the fractions verified and loaded, which cross-core flags make differ."""
        loaded = sum(batch.fraction_done for batch in list(self._batches.values())) / len(
            self.cores
        )
        verified = (
            self._verifier.fraction_done if isinstance(self._verifier, ProgramVerifier) else 1
        )
        return (verified + loaded) / 2

    def prefetch_batches(self) -> AbstractContextManager[None]:
        """Return a context in which a second thread prepares batches, if a CPU is likely free."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        has_free_cpu = is_main_thread and get_default_thread_count() > 1
        if has_free_cpu and isinstance(self._verifier, ProgramVerifier):
            return self._verifier.prefetch_batches()
        return nullcontext()

    def load_batch(self, core: int) -> None:
        """Verify the next batch of `core`, and pass it to that core's scalar unit."""
        batch = self._verifier.read_batch(core)
        self._batches[core] = batch
        if batch.has_cross_core_flags and self._cross_core_counters is None:
            self._bind_cross_core_counters()
        _bind_batch(self.cores, core, batch.words, not batch.is_last)
        if self.trace:
            self.trace.reserve(core, batch.instruction_count)

    def _bind_cross_core_counters(self) -> None:
        core_count, id_count = len(self.cores), self.layout.platform.cross_core_flag_ids
        counters = allocate_records(CrossCoreCounter, core_count * id_count * MODE_COUNT)
        bind_row_spans(self.cores["cross_core_counters"], counters.reshape(core_count, -1))
        self.state["pairing"], self.cores["index"] = self.layout.core_pairing, range(core_count)
        self._cross_core_counters, self._gm_flag_cycles = counters, np.zeros(MAX_GM_FLAGS, np.int64)
        bind_span(self.state["gm_flag_cycles"], self._gm_flag_cycles)

    def finish(self) -> int:
        """Finalize the statistics and the checks, and return the total cycle count.

        Raises DeadlockError if any pipe queue is non-empty, HazardError for a fault in GM, and
        LimitError if the count reaches MAX_CYCLES.
        """
        if not _finalize_cores(self.cores, self.end_cycles):
            raise DeadlockError("the program stopped with instructions still in its pipe queues")
        self._verifier.finish()
        if self.trace:
            self.trace.flush()
        if (cycles := int(self.end_cycles.max(initial=0))) >= MAX_CYCLES:
            raise LimitError(
                f"this kernel would take over {MAX_CYCLES:.0e} simulated cycles, which is the "
                "limit; check the platform's rates, or simulate a part of the batch"
            )
        return cycles


def _build_cache(memory: Array, layout: MemoryPlan, is_warm: bool) -> tuple[Array, Array]:
    """Initialize L2 and return its tables. A warm L2 holds the first lines that are accessed."""
    l2_bytes, line_bytes = layout.platform.l2_bytes, layout.platform.l2_line_bytes
    line_shift = line_bytes.bit_length() - 1
    total_lines = ceil_div(layout.end_bytes[GM], line_bytes)
    capacity_lines = l2_bytes >> line_shift
    index_bits = min(
        min(total_lines, _LINE_TABLE_OVERSIZE * capacity_lines).bit_length(), _MAX_INDEX_BITS
    )
    is_eviction_free = total_lines <= min(capacity_lines, 1 << index_bits)
    lines = allocate_records(CacheLine, min(1 << index_bits, total_lines))
    regions = allocate_records(
        TransferRegion, min(_MIN_REGION_COUNT + total_lines // _LINES_PER_REGION, _MAX_REGION_COUNT)
    )
    bind_span(memory["lines"], lines)
    bind_span(memory["regions"], regions)
    memory["line_shift"], memory["index_bits"] = line_shift, index_bits
    memory["capacity_lines"], memory["is_eviction_free"] = capacity_lines, is_eviction_free
    backlog_cycles = layout.platform.write_back_bytes / layout.platform.gm_bytes_per_cycle
    memory["max_backlog_ticks"] = min(backlog_cycles * TICKS_PER_CYCLE, INFINITE_CYCLE)
    if not is_warm:
        memory["absent_line_counts"] = (layout.table["size_bytes"] + line_bytes - 1) >> line_shift
    elif not is_eviction_free:
        memory["preloaded_line_count"] = capacity_lines
    return lines, regions


@jit_entry_point
def _bind_batch(cores: Array, core_index: int, words: Array, has_more_batches: bool) -> None:
    core = cores[core_index]
    core.words.address, core.words.length = words.ctypes.data, len(words)
    core.cursor, core.has_more_batches = 0, has_more_batches


@jit_entry_point
def _finalize_cores(cores: Array, end_cycles: Array) -> bool:
    """Fill in `end_cycles`, commit occupancy changes, and return whether every core finished."""
    is_finished = True
    for core_index in range(len(cores)):
        core = cores[core_index]
        is_fully_issued = core.cursor == len(view_span(core.words)) and not core.has_more_batches
        is_finished &= is_fully_issued and is_drained(core) and not core.is_at_sync
        end_cycles[core_index] = get_end_cycle(core)
        for memory in range(MEMORY_COUNT):
            commit_pending_changes(core.occupancy[memory], INFINITE_CYCLE)
    return is_finished
