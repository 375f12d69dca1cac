"""Builder calls for front ends whose kernels run scalar code. `cubesim.kernel` omits them."""

from cubesim.simulator.instructions.scalar_access import ReadScalar, WriteScalar
from cubesim.simulator.instructions.sync import AcquireSlot
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import Address, get_tensor_id
from cubesim.simulator.program.builder import Builder, emit_instruction


@jitable
def read_scalar(builder: Builder, src: Address) -> None:
    """Check and time a read of the element at `src`, in UB or GM. The caller has its value."""
    emit_instruction(builder, ReadScalar(src))


@jitable
def write_scalar(builder: Builder, dst: Address, bits: int) -> None:
    """Write the low bytes of the int64 `bits` to the element at `dst`, in UB or GM."""
    emit_instruction(builder, WriteScalar(dst, bits))


@jitable
def acquire_slot(builder: Builder, pipe: int, tensor: Address) -> None:
    """Count a queue slot as live from when `pipe` reaches this call, without a wait."""
    emit_instruction(builder, AcquireSlot(pipe, get_tensor_id(tensor)))
