"""Call records for the scalar unit's accesses to UB and GM."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Source
from cubesim.simulator.instructions import scalar_access
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.scalar_calls import read_scalar, write_scalar
from cubesim.simulator.timing import state


class ReadScalar(NamedTuple):
    """Read one element. The kernel has obtained its value with a request."""

    src: Source

    def emit(self, builder: Builder) -> None:
        read_scalar(builder, self.src)


class WriteScalar(NamedTuple):
    """Write one element."""

    dst: Destination
    bits: int

    def emit(self, builder: Builder) -> None:
        write_scalar(builder, self.dst, self.bits)


class ControlCache(NamedTuple):
    """Operate on the scalar unit's data cache."""

    action: int  # a CacheAction
    src: Source

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, scalar_access.ControlCache(*self[:]))


def generate_header() -> str:
    """Return the enumeration of ControlCache's actions."""
    names = ("FLUSH_LINE", "PRELOAD_LINE", "FLUSH_CACHE", "DRAIN_WRITES")
    actions = ", ".join(f"{name} = {getattr(state, name)}" for name in names)
    return f"namespace cubesim {{ enum class CacheAction {{ {actions} }}; }}"


CALLS = (ReadScalar, WriteScalar, ControlCache)
