"""Reads and writes of single elements of UB or GM by the scalar unit."""

from typing import NamedTuple

from cubesim.simulator.checks import races
from cubesim.simulator.checks.definedness import mark_defined, require_defined
from cubesim.simulator.checks.gm_log import log_access
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require_address,
    require_range,
    require_within_tensor,
    require_writable,
)
from cubesim.simulator.checks.state import READ, WRITE, HazardState
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import (
    GM,
    PIPE_COUNT,
    SCALAR,
    UB,
    get_memory,
    get_tensor,
    make_contiguous_footprint,
)
from cubesim.simulator.timing.state import (
    CACHED_ACCESS,
    DRAIN_WRITES,
    FLUSH_CACHE,
    FLUSH_LINE,
    SCALAR_WORK,
    ChipState,
    QueueEntry,
)
from cubesim.simulator.values.element_bits import store_bits
from cubesim.simulator.values.storage import Storage, must_commit_atomics, view_bytes

_MEMORY_MASK = 1 << GM | 1 << UB


class ReadScalar(NamedTuple):
    """Read one element. No later instruction issues until the value has arrived."""

    src: int

    def get_pipe(self) -> int:
        return SCALAR

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "src", self.src, _MEMORY_MASK)
        require_within_tensor(context, make_contiguous_footprint(context, self.src, 1))

    def track(self, hazards: HazardState) -> None:
        footprint = make_contiguous_footprint(hazards, self.src, 1)
        hazards.vector_clocks[SCALAR, SCALAR] = hazards.instruction
        if get_memory(self.src) == GM:
            log_access(hazards, footprint, READ)
        else:
            races.record_read(hazards, footprint)
            require_defined(hazards, footprint)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _set_access_cost(chip, entry, self.src)

    def execute(self, storage: Storage) -> None:
        """Do nothing: the front end has already obtained the value."""


class WriteScalar(NamedTuple):
    """Write the low bytes of `bits` to one element. Other pipes need a flag from SCALAR."""

    dst: int
    bits: int

    def get_pipe(self) -> int:
        return SCALAR

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, _MEMORY_MASK)
        footprint = make_contiguous_footprint(context, self.dst, 1)
        require_within_tensor(context, footprint)
        require_writable(context, footprint)

    def track(self, hazards: HazardState) -> None:
        footprint = make_contiguous_footprint(hazards, self.dst, 1)
        hazards.vector_clocks[SCALAR, SCALAR] = hazards.instruction
        if get_memory(self.dst) == GM:
            log_access(hazards, footprint, WRITE)
        else:
            races.record_write(hazards, footprint, True)
            mark_defined(hazards, footprint)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _set_access_cost(chip, entry, self.dst)

    def execute(self, storage: Storage) -> None:
        footprint = make_contiguous_footprint(storage, self.dst, 1)
        if not (get_memory(self.dst) == GM and must_commit_atomics(storage, footprint)):
            store_bits(view_bytes(storage, footprint), 0, footprint.block_bytes, self.bits)


class ControlCache(NamedTuple):
    """Flush or preload the scalar unit's data cache, or wait for the unit's earlier writes.

    The cache affects only time: the checks and the values treat it as coherent.
    """

    action: int  # FLUSH_LINE, PRELOAD_LINE, FLUSH_CACHE or DRAIN_WRITES
    src: int  # any address in the line, for the first two actions

    def get_pipe(self) -> int:
        return SCALAR

    def validate(self, context: ValidationContext) -> None:
        require_range(context, "action", self.action, FLUSH_LINE, DRAIN_WRITES)
        if self.action < FLUSH_CACHE:
            require_address(context, "src", self.src, 1 << GM)

    def track(self, hazards: HazardState) -> None:
        if self.action == DRAIN_WRITES:
            for pipe in range(PIPE_COUNT):
                hazards.vector_clocks[pipe, SCALAR] = hazards.instruction

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _set_access_cost(chip, entry, self.src)
        entry.action = self.action

    def execute(self, storage: Storage) -> None:
        """Do nothing: scalar accesses go directly to GM."""


@jitable
def _set_access_cost(chip: ChipState, entry: QueueEntry, address: int) -> None:
    if get_memory(address) == GM:
        offset_bytes = make_contiguous_footprint(chip, address, 1).start_byte
        entry.action = CACHED_ACCESS
        entry.start_byte = get_tensor(chip, address).start_byte + offset_bytes
    else:
        entry.action, entry.cycles = SCALAR_WORK, chip.parameters.scalar_ub_cycles
