"""Call records for flags and barriers."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Slot
from cubesim.simulator.instructions import cross_core, sync
from cubesim.simulator.instructions.cross_core import CrossCoreSetFlag, CrossCoreWaitFlag
from cubesim.simulator.instructions.sync import PipeBarrier, SyncAll
from cubesim.simulator.machine import GM, NO_TENSOR, make_address
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.scalar_calls import acquire_slot


class SetFlag(NamedTuple):
    """Set a flag, and release `slot` if there is one."""

    source: int
    target: int
    flag_id: int
    slot: Slot

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, sync.SetFlag(*self[:], False))


class WaitFlag(NamedTuple):
    """Wait for a flag, and acquire `slot` if there is one."""

    source: int
    target: int
    flag_id: int
    slot: Slot

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, sync.WaitFlag(*self[:]))


class Barrier(NamedTuple):
    """Block a pipe, or the whole core."""

    pipe: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, PipeBarrier(self.pipe))


class AcquireSlot(NamedTuple):
    """Acquire a slot that has no earlier use to wait for."""

    pipe: int
    slot: Slot

    def emit(self, builder: Builder) -> None:
        if self.slot != NO_TENSOR:
            acquire_slot(builder, self.pipe, make_address(self.slot, GM))


class SyncAllCores(NamedTuple):
    """Block until every core of the kernel has arrived."""

    unused: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, SyncAll(0))


class SetCrossCoreFlag(NamedTuple):
    """Signal other cores."""

    mode: int
    pipe: int
    flag_id: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, CrossCoreSetFlag(*self[:]))


class WaitCrossCoreFlag(NamedTuple):
    """Wait for a signal from other cores."""

    flag_id: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, CrossCoreWaitFlag(self.flag_id))


class SetGmFlag(NamedTuple):
    """Signal the cores that poll a location in GM."""

    pipe: int
    flag_id: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, cross_core.SetGmFlag(*self[:]))


class WaitGmFlag(NamedTuple):
    """Poll a location in GM."""

    flag_id: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, cross_core.WaitGmFlag(self.flag_id))


CALLS = (
    SetFlag,
    WaitFlag,
    Barrier,
    AcquireSlot,
    SyncAllCores,
    SetCrossCoreFlag,
    WaitCrossCoreFlag,
    SetGmFlag,
    WaitGmFlag,
)
