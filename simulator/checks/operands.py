"""Operand validation. Each instruction states its constraints with the `require` functions.

Jitted code only sets `is_invalid`, and continues. The invalid instruction is then validated again
by the interpreter, where the same functions format a message and raise InvalidOperandError.
"""

from collections.abc import Sequence

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_BYTES
from cubesim.simulator.jit.decorators import jitable, override_in_jit
from cubesim.simulator.jit.records import Array, Span, make_array_field, view_span
from cubesim.simulator.machine import (
    BT,
    DTYPE_NAMES,
    FB,
    FLAG_COUNT,
    GM,
    L0A,
    L0B,
    L0C,
    MEMORY_NAMES,
    NO_TENSOR,
    Footprint,
    TensorDescriptor,
    get_end_byte,
    get_memory,
    get_tensor,
    get_tensor_id,
    is_in_address_range,
    make_address,
)
from cubesim.simulator.parameters import PlatformParameters

MAX_OPERAND = (1 << 40) - 1  # keeps a pitch times a count within 64 bits


class ValidationContext:
    """The capabilities of one core, and the progress of validation through its instructions."""

    tensors: Span[TensorDescriptor]
    parameters: Span[PlatformParameters]
    pipes: int  # bit mask of this core's pipes
    memories: int  # bit mask of this core's memories
    vector_alignment_bytes: int
    is_invalid: bool
    instructions: int
    pipe: int  # of the latest instruction
    is_tracking: bool  # each valid instruction is tracked for hazards at once
    sync_count: int
    pending_set_counts: Array = make_array_field(int, FLAG_COUNT)
    has_cross_core_flags: bool
    has_early_wait: bool  # a WaitFlag precedes its SetFlag in program order


@jitable
def get_alignment_bytes(memory: int) -> int:
    if memory == L0C:
        return 2 * FRACTAL_BYTES
    if memory == L0A or memory == L0B:
        return FRACTAL_BYTES
    if memory == BT:
        return 2 * BLOCK_BYTES
    if memory == FB:
        return 4 * BLOCK_BYTES
    return 1 if memory == GM else BLOCK_BYTES


class InvalidOperandError(Exception):
    """The arguments are the message and, for an alignment or bounds error, the footprint."""


def require(context: ValidationContext, condition: bool, message: str, value: int = 0) -> None:
    """Require `condition`. `value` replaces a `{}` in `message`."""
    if not condition:
        raise InvalidOperandError(message.format(value), None)


def _require_footprint(
    context: ValidationContext, condition: bool, message: str, footprint: Footprint
) -> None:
    if not condition:
        raise InvalidOperandError(message, footprint)


@override_in_jit(require)
@override_in_jit(_require_footprint)
def _jitted_require(
    context: ValidationContext, condition: bool, message: str, value: object = 0
) -> None:
    if not condition:
        context.is_invalid = True


def require_range(
    context: ValidationContext, name: str, value: int, minimum: int, maximum: int
) -> None:
    message = f"{name} must be in [{minimum}, {maximum}], got {value}"
    require(context, minimum <= value <= maximum, message)


@override_in_jit(require_range)
def _jitted_require_range(
    context: ValidationContext, name: str, value: int, minimum: int, maximum: int
) -> None:
    if value < minimum or value > maximum:
        context.is_invalid = True


def require_dtype(context: ValidationContext, name: str, address: int, dtype_mask: int) -> None:
    """Require that the dtype of the operand `name` is in the bit mask `dtype_mask`."""
    dtype = get_tensor(context, address).dtype
    message = (
        f"{name} must have dtype {_format_mask(dtype_mask, DTYPE_NAMES)}, got {DTYPE_NAMES[dtype]}"
    )
    require(context, dtype_mask >> dtype & 1 == 1, message)


@override_in_jit(require_dtype)
def _jitted_require_dtype(
    context: ValidationContext, name: str, address: int, dtype_mask: int
) -> None:
    if not dtype_mask >> get_tensor(context, address).dtype & 1:
        context.is_invalid = True


@jitable
def require_same_dtype(context: ValidationContext, name: str, address: int, reference: int) -> None:
    require_dtype(context, name, address, 1 << get_tensor(context, reference).dtype)


def require_address(context: ValidationContext, name: str, address: int, memory_mask: int) -> None:
    """Require that the operand `name` is an address in a memory of the bit mask `memory_mask`."""
    message = f"{name} is not an address, got {address}; pass a tensor, or a tensor plus an offset"
    require(context, _is_address(context, address), message)
    memory = get_memory(address)
    message = (
        f"{name} must be in {_format_mask(memory_mask, MEMORY_NAMES)}, got {MEMORY_NAMES[memory]}"
    )
    require(context, memory_mask >> memory & 1 == 1, message)
    message = f"{name} is in {MEMORY_NAMES[memory]}, which this core type does not have"
    require(context, context.memories >> memory & 1 == 1, message)


@override_in_jit(require_address)
def _jitted_require_address(
    context: ValidationContext, name: str, address: int, memory_mask: int
) -> None:
    is_accessible = (memory_mask & context.memories) >> get_memory(address) & 1
    if not (_is_address(context, address) and is_accessible):
        context.is_invalid = True


@jitable
def _is_address(context: ValidationContext, address: int) -> bool:
    tensor_id, tensor = get_tensor_id(address), get_tensor(context, address)
    is_declared = tensor_id != NO_TENSOR and tensor.element_bytes > 0
    return is_declared and is_in_address_range(address, make_address(tensor_id, tensor.memory))


def _format_mask(mask: int, names: Sequence[str]) -> str:
    return " or ".join(name for bit, name in enumerate(names) if mask >> bit & 1) or "(none)"


@jitable
def require_in_bounds(context: ValidationContext, footprint: Footprint) -> None:
    """Require that `footprint` is aligned for its memory and within its tensor."""
    tensor = view_span(context.tensors)[footprint.tensor]
    pitch = footprint.pitch_bytes if footprint.blocks > 1 else 0
    require_range(context, "the pitch in bytes", pitch, 0, MAX_OPERAND)
    misalignment = (footprint.start_byte | pitch) & (get_alignment_bytes(tensor.memory) - 1)
    _require_footprint(context, misalignment == 0, "an operand is misaligned", footprint)
    require_within_tensor(context, footprint)


@jitable
def require_within_tensor(context: ValidationContext, footprint: Footprint) -> None:
    size_bytes = view_span(context.tensors)[footprint.tensor].size_bytes
    is_in_bounds = footprint.start_byte >= 0 and get_end_byte(footprint) <= size_bytes
    _require_footprint(context, is_in_bounds, "an operand overflows a tensor", footprint)


@jitable
def require_writable(context: ValidationContext, footprint: Footprint) -> None:
    is_writable = view_span(context.tensors)[footprint.tensor].writable
    require(context, is_writable, "the instruction writes to an input; declare dst as an output")


@jitable
def require_destination(context: ValidationContext, footprint: Footprint) -> None:
    """Require that `footprint` is in bounds and writable, and that its blocks are disjoint."""
    require_in_bounds(context, footprint)
    require_writable(context, footprint)
    if footprint.blocks > 1:
        pitch, block_bytes = footprint.pitch_bytes, footprint.block_bytes
        require_range(context, "the pitch of dst in bytes", pitch, block_bytes, MAX_OPERAND)
