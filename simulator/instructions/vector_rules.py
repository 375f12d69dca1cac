"""The rules that the count form and the hardware form of an elementwise instruction share."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_capability
from cubesim.simulator.checks.definedness import WORD_BITS, get_bit_index
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_dtype,
)
from cubesim.simulator.checks.state import LIVE_SCRATCH, HazardState, record_fault
from cubesim.simulator.checks.strided_overlap import are_disjoint
from cubesim.simulator.instructions.vector_compute import Operation, validate_operation
from cubesim.simulator.instructions.vector_ops import (
    OPERATION_NAMES,
    VECTOR_OPS,
    CompareMode,
    disassemble_mode,
    get_traits,
)
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.intrinsics import jit_as_integer
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    FLOAT_DTYPE_MASK,
    INT8,
    MAX_TENSORS,
    NO_TENSOR,
    UB,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    Address,
    Footprint,
    TensorContext,
    TensorDescriptor,
    get_element_offset,
    get_tensor,
    get_tensor_id,
    get_view_dtype,
)
from cubesim.simulator.parameters import get_parameters

INVALID_COMPARISON = -1  # an opcode; `mode` holds the value that is no CompareMode
_COMPARE_MASK_DTYPES = 1 << INT8 | 1 << UINT8
_SELECT_MASK_DTYPES = _COMPARE_MASK_DTYPES | 1 << UINT16 | 1 << UINT32 | 1 << UINT64


@jit_as_integer
class SelectMode(IntEnum):
    """How `select` reads its mask tensor.

    Attributes:
        ELEMENT_MASK: Each element has its own bit (Ascend C's VSEL_TENSOR_TENSOR_MODE).
        FIXED_MASK: Every repeat reuses the bits of the first (VSEL_CMPMASK_SPR).
    """

    ELEMENT_MASK = 0
    FIXED_MASK = 1


FIXED_MASK = SelectMode.FIXED_MASK.value


@jit_noinline
def validate_operands(context: ValidationContext, operation: Operation) -> None:
    """Validate everything but the extents of the operands."""
    traits = get_traits(operation.op)
    message = "mode must be LT, LE, GT, GE, EQ or NE, got {}"
    require(context, traits.dtype_mask != 0, message, operation.mode)
    require_address(context, "dst", operation.dst, 1 << UB)
    require_address(context, "a", operation.a, 1 << UB)
    require_address(context, "b", operation.b, 1 << UB)
    require_address(context, "mask", operation.mask, 1 << UB)
    if traits.writes_mask:
        require_dtype(context, "mask", operation.dst, _COMPARE_MASK_DTYPES)
    if traits.reads_mask:
        require_dtype(context, "mask", operation.mask, _SELECT_MASK_DTYPES)
        message = "mode must be ELEMENT_MASK or FIXED_MASK, got {}"
        require(context, 0 <= operation.mode <= FIXED_MASK, message, operation.mode)
    validate_operation(context, operation)


@jitable
def require_zero_count_support(context: ValidationContext) -> None:
    require_capability(
        context,
        get_parameters(context).is_zero_count_noop,
        "does not guarantee that a count, mask or repeat count of 0 does nothing; skip the call",
    )


@jitable
def require_disjoint_mask(context: ValidationContext, mask: Footprint, operand: Footprint) -> None:
    message = "the mask tensor must not overlap the dst of Select or a source of Compare"
    require(context, are_disjoint(context, mask, operand), message)


@jitable
def has_fixed_mask(operation: Operation) -> bool:
    return get_traits(operation.op).reads_mask and operation.mode == FIXED_MASK


@jitable
def get_widest_element_bytes(context: TensorContext, operation: Operation) -> int:
    """Return the element size that determines the number of elements in a repeat."""
    dst, a = get_tensor(context, operation.dst), get_tensor(context, operation.a)
    return max(dst.element_bytes, a.element_bytes, 1)


@jitable
def make_mask_footprint(context: TensorContext, address: Address, bit_count: int) -> Footprint:
    start_byte = get_element_offset(address) * get_tensor(context, address).element_bytes
    size_bytes = (bit_count + 7) >> 3
    return Footprint(get_tensor_id(address), start_byte, size_bytes, 1, size_bytes)


@jit_noinline
def track_select_scratch(hazards: HazardState) -> None:
    """Record Select's write to the end of UB, which is a fault if that range has defined data."""
    parameters = get_parameters(hazards)
    scratch_start_byte = parameters.ub_bytes - parameters.select_scratch_bytes
    for tensor_id in range(1, MAX_TENSORS if parameters.select_scratch_bytes else 0):
        tensor = view_span(hazards.tensors)[tensor_id]
        if tensor.element_bytes == 0:  # the end of the table
            return
        start_byte = max(scratch_start_byte - tensor.start_byte, 0) & -BLOCK_BYTES
        size_bytes = tensor.size_bytes - start_byte
        if tensor.memory != UB or size_bytes <= 0 or tensor.start_byte >= parameters.ub_bytes:
            continue
        for byte in range(start_byte, tensor.size_bytes, BLOCK_BYTES):
            bit = get_bit_index(hazards, tensor_id, byte)
            bits = view_span(hazards.defined)[bit // WORD_BITS] >> bit % WORD_BITS
            if bits & ((1 << BLOCK_BYTES) - 1):
                record_fault(hazards, LIVE_SCRATCH, tensor_id, 0)
        races.record_write(
            hazards, Footprint(tensor_id, start_byte, size_bytes, 1, size_bytes), True
        )


class EncodedScalar(NamedTuple):
    """A scalar operand in a listing. Its value depends on the dtype of the tensor at `address`."""

    bits: int
    address: Address

    def decode(self, tensors: Sequence[TensorDescriptor]) -> object:
        tensor_id, dtype = get_tensor_id(self.address), get_view_dtype(self.address)
        if dtype is None:
            dtype = tensors[tensor_id if tensor_id < len(tensors) else NO_TENSOR].dtype
        if FLOAT_DTYPE_MASK >> dtype & 1:
            return np.int64(self.bits).astype(np.int32).view(np.float32)
        return self.bits % (1 << 64) if dtype == UINT64 else self.bits


def disassemble_operation(operation: Operation) -> tuple[str, dict[str, object]]:
    """Return the mnemonic and the operands that the operation uses."""
    op, traits = operation.op, get_traits(operation.op)
    name = OPERATION_NAMES.get(op, str(operation.mode))
    is_comparison = op in CompareMode or op not in VECTOR_OPS
    operands = {
        "dst": (operation.dst, True),
        "mask": (operation.mask, traits.reads_mask),
        "a": (operation.a, is_comparison or traits.arity > 0),
        "b": (operation.b, not operation.uses_scalar),
        "scalar": (
            EncodedScalar(operation.scalar_bits, operation.a),
            operation.uses_scalar and traits.arity != 1,
        ),
    }
    used_operands = {field: value for field, (value, is_used) in operands.items() if is_used}
    if is_comparison:
        return "Compare", used_operands | {"mode": name}
    return name, used_operands | disassemble_mode(op, operation.mode)
