"""The tracking of each core's instructions, which finds on-chip faults and logs GM accesses."""

from collections.abc import Iterator

import numpy as np

from cubesim.platforms.support.integer_math import round_up
from cubesim.simulator.checks.definedness import BIT_SHIFTS, MATERIALIZED, WORD_BITS
from cubesim.simulator.checks.global_memory import (
    HostAccess,
    make_host_accesses,
)
from cubesim.simulator.checks.gm_log import GmLog
from cubesim.simulator.checks.races import CELL_SHIFTS
from cubesim.simulator.checks.regions import make_region_key
from cubesim.simulator.checks.state import (
    NO_FAULT,
    READ,
    WRITE,
    GmAccess,
    HazardState,
    Region,
    ShadowCell,
)
from cubesim.simulator.encoding import (
    dispatch_track,
    get_header_pipe,
    get_instruction_number,
    get_word_count,
)
from cubesim.simulator.engine import diagnostics
from cubesim.simulator.engine.validation import (
    ValidBatch,
    create_validation_contexts,
    validate_batches,
)
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.records import (
    Array,
    allocate_records,
    allocate_uninitialized_records,
    bind_row_spans,
    concatenate_records,
    view_span,
)
from cubesim.simulator.machine import GM, MEMORY_COUNT, UB
from cubesim.simulator.program.batches import Batch, Program
from cubesim.simulator.program.memory_plan import MemoryPlan
lazy from cubesim.simulator.checks.cross_core_log import CrossCoreLog

_LOG_CAPACITY = 256
_MAX_ADDED_REGIONS = 128


class HazardPass:
    """One pass over the cores' instruction streams, in fast or exact mode."""

    def __init__(self, program: Program, is_exact: bool) -> None:
        layout, core_count = program.layout, len(program.layout.cores)
        self.is_exact, self._program = is_exact, program
        self.finished_cores: set[int] = set()
        self.gm_logs = [GmLog(is_merging=not is_exact) for _ in range(core_count)]
        self._contexts, self.states = (
            create_validation_contexts(layout),
            allocate_records(HazardState, core_count),
        )
        first_bits = _compute_table_offsets(layout.storage_bytes, BIT_SHIFTS)
        first_cells = _compute_table_offsets(layout.storage_bytes, CELL_SHIFTS)
        self._defined_bits = np.zeros((core_count, first_bits[-1] // WORD_BITS), np.int64)
        for tensor_id in layout.find_tensors_by_role("input"):
            if (tensor := layout.tensors[tensor_id]).memory == UB:  # initialized by the host
                self.states["defined_prefix"][:, tensor_id] = MATERIALIZED
                bits = self._defined_bits.view(np.uint8)[
                    :, (first_bits[UB] + tensor.start_byte) // 8 :
                ]
                bits[:, : tensor.size_bytes // 8] = 0xFF
        self._regions = _create_regions(layout, self.states, is_exact)
        cell_count = first_cells[-1] if is_exact else len(layout.tensors) + self._regions.shape[1]
        self._cells = allocate_records(ShadowCell, core_count * cell_count)
        self._logs = allocate_uninitialized_records(GmAccess, core_count, _LOG_CAPACITY)
        states = self.states
        states["core"], states["is_exact"] = range(core_count), is_exact
        states["first_defined_bit"], states["first_cell"] = first_bits[:-1], first_cells[:-1]
        if is_exact:
            states["defined_prefix"] = MATERIALIZED
        states["checks_drains"] = layout.requires_full_drains
        states["has_persistent_buffers"] = layout.has_persistent_buffers
        states["is_workspace"][:, layout.find_tensors_by_role("workspace")] = True
        if layout.carved_tensor_ids and not program.reservation.has_aliases:
            states["is_unread"][:, list(layout.carved_tensor_ids)] = True
        layout.bind_tables(states)
        bind_row_spans(states["gm_accesses"], self._logs)
        bind_row_spans(states["defined"], self._defined_bits)
        bind_row_spans(states["cells"], self._cells.reshape(core_count, -1))

    def iterate_batches(
        self, core: int, batches: Iterator[Batch] | None = None
    ) -> Iterator[ValidBatch]:
        batches = batches or self._program.iter_batches(core)
        return validate_batches(self._program, core, self._contexts, batches)

    def iterate_tracked_batches(
        self, core: int, batches: Iterator[Batch] | None = None
    ) -> Iterator[ValidBatch]:
        """Apply `iterate_batches` and most of `check_batch`, which each batch still needs."""
        batches = batches or self._program.iter_batches(core)
        return validate_batches(self._program, core, self._contexts, batches, self)

    def flush_gm_log(self, core: int, access_count: int) -> None:
        """Move the accesses that jitted code has logged to the GmLog of `core`."""
        self.gm_logs[core].extend(self._logs[core, :access_count])

    def check_batch(self, core: int, batch: ValidBatch) -> bool:
        """Return whether the batch has no fault. In exact mode a fault raises HazardError."""
        words, start = batch.executable_words, batch.tracked_word_count
        if start < len(words) and not self.check_words(core, words[start:], self.gm_logs[core]):
            return False
        if batch.is_last:
            self.finish_core(core)
        return True

    def check_words(self, core: int, words: Array, gm_log: GmLog | CrossCoreLog) -> bool:
        """Apply `check_batch` to a part of a batch, and append its GM accesses to `gm_log`."""
        cursor = 0
        while cursor < len(words):
            cursor, logged_count, fault = _track_batch(self.states, core, words, cursor)
            if fault != NO_FAULT:
                if self.is_exact:
                    raise diagnostics.make_core_error(
                        self._program, core, self.states["fault"][core]
                    )
                return False
            if logged_count:
                gm_log.extend(self._logs[core, :logged_count])
        return True

    def list_gm_accesses(self, core: int, words: Array) -> Array:
        """Return the GmAccess records of instructions that are not validated, ignoring faults."""
        log, batch = GmLog(is_merging=False), Batch(words.copy(), False)
        (valid_batch,) = self.iterate_batches(core, iter([batch]))
        words, cursor = valid_batch.words, 0
        while cursor < len(words):
            self.states["fault"]["code"][core] = NO_FAULT
            cursor, logged_count, _ = _track_batch(self.states, core, words, cursor)
            log.extend(self._logs[core, :logged_count])
        return concatenate_records([log.to_bytes()], GmAccess)

    def finish_core(self, core: int) -> None:
        """Record that `core` has ended. Raises HazardError if one of its flags is still set."""
        if set_by := _find_unconsumed_set(self.states, core):
            raise diagnostics.make_leaked_flag_error(self._program, core, set_by)
        self.finished_cores.add(core)


def list_host_accesses(layout: MemoryPlan) -> Array:
    """Return the host's initialization of writable GM and its reads of the outputs, as GmAccess."""
    accesses = []
    for tensor_id, role in layout.roles.items():
        tensor, logical_bytes = layout.tensors[tensor_id], layout.get_logical_bytes(tensor_id)
        if tensor.memory != GM or role == "input":
            continue
        first_byte = 0 if role == "inout" else logical_bytes
        if first_byte < tensor.size_bytes:
            accesses.append(
                HostAccess(tensor_id, WRITE, first_byte, tensor.size_bytes - first_byte)
            )
        if role == "output":
            accesses.append(HostAccess(tensor_id, READ, 0, logical_bytes))
    return make_host_accesses(accesses)


def _create_regions(layout: MemoryPlan, states: Array, is_exact: bool) -> Array:
    """Give each carved tensor one region, and bind each core's row of regions to its state."""
    tensor_ids = [] if is_exact else sorted(layout.carved_tensor_ids)
    capacity = len(tensor_ids) + _MAX_ADDED_REGIONS if tensor_ids else 0
    regions = allocate_records(Region, len(states) * capacity).reshape(len(states), capacity)
    if tensor_ids:
        regions["cell"] = len(layout.tensors) + np.arange(capacity)
        regions["start_key"][:, : len(tensor_ids)] = [make_region_key(id_, 0) for id_ in tensor_ids]
        states["has_regions"][:, tensor_ids], states["region_count"] = True, len(tensor_ids)
        bind_row_spans(states["regions"], regions)
    return regions


def _compute_table_offsets(sizes_bytes: list[int], shifts: tuple[int, ...]) -> list[int]:
    """Return each memory's offset in a table of 2**shift-byte units, then the table's length."""
    offsets = [0]
    for memory in range(MEMORY_COUNT):
        unit_count = 0 if memory == GM else sizes_bytes[memory] >> shifts[memory]
        offsets.append(offsets[-1] + round_up(unit_count, WORD_BITS))
    return offsets


@jit_entry_point
def _track_batch(states: Array, core: int, words: Array, cursor: int) -> tuple[int, int, int]:
    """Track instructions until the batch ends, the GM log is full, or a fault occurs.

    Returns (cursor, logged access count, fault code).
    """
    state = states[core]
    state.gm_access_count = 0
    log_capacity = len(view_span(state.gm_accesses))
    while cursor < len(words) and state.gm_access_count < log_capacity and not state.fault.code:
        header = words[cursor]
        state.instruction, state.pipe = get_instruction_number(header), get_header_pipe(header)
        dispatch_track(words, cursor, (state,))
        cursor += get_word_count(header)
    return cursor, state.gm_access_count, state.fault.code


@jit_entry_point
def _find_unconsumed_set(states: Array, core: int) -> int:
    """Return the number of the last SetFlag that no WaitFlag consumed, or 0."""
    flags, set_by = states[core].flags, 0
    for index in range(len(flags)):
        set_by = max(set_by, flags[index].set_by)
    return set_by
