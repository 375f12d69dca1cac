"""Flags and barriers."""

from typing import NamedTuple

from cubesim.simulator.checks import races
from cubesim.simulator.checks.definedness import release_slot
from cubesim.simulator.checks.flag_events import require_flag_event
from cubesim.simulator.checks.operands import ValidationContext, require, require_range
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.checks.unit_flag import release_accumulator
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    ALL_PIPES,
    CUBE,
    FIXP,
    FLAG_COUNT,
    GM,
    L0C,
    MAX_TENSORS,
    NO_TENSOR,
    SCALAR,
    get_flag_index,
)
from cubesim.simulator.parameters import get_parameters
from cubesim.simulator.timing.state import (
    ACQUIRE_SLOT,
    BARRIER,
    SET,
    STAGED,
    SYNC_ALL,
    UNIT_FLAG,
    WAIT,
    ChipState,
    QueueEntry,
)
from cubesim.simulator.values.storage import Storage


class SetFlag(NamedTuple):
    """Set a flag when the source pipe's earlier instructions have completed.

    `early` models the unit flag: the target pipe may start at the first results of those
    instructions, and then cannot finish before them.
    """

    source: int
    target: int
    flag_id: int
    slot: int  # id of the released tensor, or NO_TENSOR
    early: bool

    def get_pipe(self) -> int:
        return self.source

    def validate(self, context: ValidationContext) -> None:
        context.pending_set_counts[
            _validate_flag(context, self.source, self.target, self.flag_id, self.slot)
        ] += 1

    def track(self, hazards: HazardState) -> None:
        races.record_set_flag(hazards, get_flag_index(self.source, self.target, self.flag_id))
        if self.slot != NO_TENSOR:
            if hazards.checks_drains:
                release_accumulator(hazards, self.slot, self.early != 0, races.CELL_SHIFTS[L0C])
            release_slot(hazards, self.slot)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.slot, entry.early_trigger = (
            SET,
            self.slot,
            UNIT_FLAG if self.early else 0,
        )
        if self.source == FIXP and self.target == CUBE and chip.parameters.results_through_ub:
            entry.early_trigger = STAGED
        entry.flag = get_flag_index(self.source, self.target, self.flag_id)

    def execute(self, storage: Storage) -> None:
        """Do nothing: the execution order already respects the flags."""


class WaitFlag(NamedTuple):
    """Block the target pipe until a flag is set, then clear the flag. SCALAR stops issuing."""

    source: int
    target: int
    flag_id: int
    slot: int  # id of the acquired tensor, or NO_TENSOR

    def get_pipe(self) -> int:
        return self.target

    def validate(self, context: ValidationContext) -> None:
        index = _validate_flag(context, self.source, self.target, self.flag_id, self.slot)
        context.pending_set_counts[index] -= 1
        context.has_early_wait |= context.pending_set_counts[index] < 0

    def track(self, hazards: HazardState) -> None:
        races.record_wait_flag(hazards, get_flag_index(self.source, self.target, self.flag_id))

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.slot = WAIT, self.slot
        entry.flag = get_flag_index(self.source, self.target, self.flag_id)

    def execute(self, storage: Storage) -> None:
        """Do nothing: the execution order already respects the flags."""


@jitable
def _validate_flag(
    context: ValidationContext, source: int, target: int, flag_id: int, slot: int
) -> int:
    """Validate a flag's operands and return its index, clamped because jitted code continues."""
    message = "source and target must be two pipes of this core, got pipe {}"
    is_valid_source = _has_pipe(context, source)
    is_valid_target = _has_pipe(context, target) and target != source
    require(context, is_valid_source, message, source)
    require(context, is_valid_target, message, target)
    if is_valid_source and is_valid_target:
        require_flag_event(context, source, target)
    message = "tensor is not a slot of this queue, or flag_id is negative, got flag_id {}"
    require(context, flag_id >= 0, message, flag_id)
    require_range(
        context, "flag_id", flag_id, 0, get_parameters(context).flag_ids_per_direction - 1
    )
    _validate_slot(context, slot)
    return min(max(get_flag_index(source, target, flag_id), 0), FLAG_COUNT - 1)


@jitable
def _validate_slot(context: ValidationContext, slot: int) -> None:
    is_on_chip = 0 < slot < MAX_TENSORS and view_span(context.tensors)[slot].memory != GM
    require(context, slot == NO_TENSOR or is_on_chip, "tensor is not a slot of this queue")


@jitable
def _has_pipe(context: ValidationContext, pipe: int) -> bool:
    return 0 <= pipe <= SCALAR and context.pipes >> pipe & 1 == 1


class AcquireSlot(NamedTuple):
    """Count a slot as live, like a WaitFlag that acquires it but without a flag."""

    pipe: int
    slot: int

    def get_pipe(self) -> int:
        return self.pipe

    def validate(self, context: ValidationContext) -> None:
        message = "pipe must be a pipe of this core other than SCALAR, got {}"
        require(context, self.pipe != SCALAR and _has_pipe(context, self.pipe), message, self.pipe)
        _validate_slot(context, self.slot)

    def track(self, hazards: HazardState) -> None:
        """Do nothing: the instruction orders no access."""

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.slot = ACQUIRE_SLOT, self.slot

    def execute(self, storage: Storage) -> None:
        """Do nothing: the instruction changes no data."""


class PipeBarrier(NamedTuple):
    """Block a pipe, or the core with ALL_PIPES, until its earlier instructions have completed."""

    held: int

    def get_pipe(self) -> int:
        return self.held

    def validate(self, context: ValidationContext) -> None:
        message = "pipe must be a pipe of this core or ALL_PIPES, got {}"
        require(context, _has_pipe(context, self.held), message, self.held)

    def track(self, hazards: HazardState) -> None:
        if self.held == ALL_PIPES:
            races.record_core_barrier(hazards)
        else:
            hazards.vector_clocks[self.held, self.held] = hazards.instruction

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action = BARRIER

    def execute(self, storage: Storage) -> None:
        """Do nothing: instructions execute sequentially."""


class SyncAll(NamedTuple):
    """Block every core until all cores have completed their earlier instructions."""

    unused: int = 0  # jitted code cannot build an empty NamedTuple

    def get_pipe(self) -> int:
        return SCALAR

    def validate(self, context: ValidationContext) -> None:
        context.sync_count += 1

    def track(self, hazards: HazardState) -> None:
        races.record_core_barrier(hazards)
        hazards.phase += 1

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action = SYNC_ALL

    def execute(self, storage: Storage) -> None:
        storage.at_sync = True
