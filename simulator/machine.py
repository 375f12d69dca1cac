"""Identifiers of a core's pipes, memories, dtypes and flags, and the tensor address format."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES, DTYPES
from cubesim.platforms.platform import MAX_CROSS_CORE_FLAG_IDS, MAX_FLAG_IDS
from cubesim.platforms.support import integer_math
from cubesim.simulator.integers import widen_integer
from cubesim.simulator.jit.decorators import jitable, override_in_jit
from cubesim.simulator.jit.intrinsics import jit_as_integer, trailing_zeros
from cubesim.simulator.jit.records import Array, Span, get_record_dtype, view_span


def ceil_div(value: int, divisor: int) -> int:
    """Divide and round up.

    Args:
        value: The dividend, an integer of any type.
        divisor: A positive integer.

    Returns:
        The smallest integer that is at least `value / divisor`.
    """
    quotient: int = integer_math.ceil_div(widen_integer(value), widen_integer(divisor))
    return quotient


def round_up(value: int, multiple: int) -> int:
    """Round up to a multiple.

    Args:
        value: An integer of any type.
        multiple: A positive integer.

    Returns:
        The smallest multiple of `multiple` that is at least `value`.
    """
    rounded: int = integer_math.round_up(widen_integer(value), widen_integer(multiple))
    return rounded


override_in_jit(round_up)(integer_math.round_up)


@override_in_jit(ceil_div)
@override_in_jit(integer_math.ceil_div)
def _ceil_div(value: int, divisor: int) -> int:
    """Shift if `divisor` is a power of two, since Numba's `//` is slow even for constants."""
    if divisor & (divisor - 1):
        return (value + divisor - 1) // divisor
    shift: int = trailing_zeros(divisor) & 63
    return (value + divisor - 1) >> shift


@jit_as_integer
class Pipe(IntEnum):
    """An execution unit of a core. Pipes run concurrently, and flags order them.

    Attributes:
        MTE2: Copies from GM to L1 or UB.
        MTE1: Loads from L1 to L0A or L0B.
        CUBE: Matrix multiplication.
        FIXP: Writes from L0C to GM.
        MTE3: Copies from L1 or UB to GM.
        VECTOR: Vector instructions.
        SCALAR: Issues instructions to the other pipes. It has no queue.
    """

    MTE2 = 0
    MTE1 = 1
    CUBE = 2
    FIXP = 3
    MTE3 = 4
    VECTOR = 5
    SCALAR = 6


MTE2, MTE1, CUBE, FIXP, MTE3, VECTOR, ALL_PIPES = Pipe  # a barrier on all pipes blocks SCALAR
# A built-in int, because the SimPy driver passes it to an entry point on its hot path, and Numba
# takes microseconds to resolve the type of an enum argument.
SCALAR = Pipe.SCALAR.value
PIPE_NAMES = tuple(pipe.name for pipe in Pipe)
PIPE_COUNT = len(PIPE_NAMES)
QUEUED_PIPE_COUNT = SCALAR

GM, L1, L0A, L0B, L0C, UB, BT, FB = range(8)  # BT is the bias table, FB the Fixpipe buffer
MEMORY_NAMES = ("GM", "L1", "L0A", "L0B", "L0C", "UB", "BT", "FB")
MEMORY_COUNT = len(MEMORY_NAMES)
PATHS = ((GM, L1), (L1, L0A), (L1, L0B), (L0C, GM), (L1, GM), (GM, UB), (UB, GM))
# Results list the traffic of these paths only if it is not zero.
OPTIONAL_PATHS = ((L1, BT), (L0C, L1), (UB, UB), (L1, FB), (GM, L0A), (GM, L0B))

DTYPE_NAMES = tuple(DTYPES)
FLOAT16, BFLOAT16, FLOAT32, INT8, INT32 = map(
    DTYPE_NAMES.index, ("float16", "bfloat16", "float32", "int8", "int32")
)
UINT8, INT16, UINT16, UINT32, INT64, UINT64 = map(
    DTYPE_NAMES.index, ("uint8", "int16", "uint16", "uint32", "int64", "uint64")
)
ELEMENT_BYTES = tuple(dtype.itemsize for dtype in DTYPES.values())  # indexed by dtype code
FLOAT_DTYPE_MASK = 1 << FLOAT16 | 1 << BFLOAT16 | 1 << FLOAT32

# Timelines expose flag indices, so the flags to SCALAR take an extra row after those from SCALAR.
_TO_SCALAR_ROW = SCALAR + 1
FIRST_CROSS_CORE_FLAG = (_TO_SCALAR_ROW + 1) * QUEUED_PIPE_COUNT * MAX_FLAG_IDS
GM_FLAG = FIRST_CROSS_CORE_FLAG + MAX_CROSS_CORE_FLAG_IDS  # stands for all flags in GM
FLAG_COUNT = GM_FLAG + 1
MAX_TENSORS = 256
NO_TENSOR = 0  # entry 0 of the tensor table is empty, so a small integer is an invalid address

# An address packs, from the high bits: view, tensor id, memory, element offset. So `tensor + 16` is
# Ascend C's `tensor[16]`. The offset is biased so that a negative one borrows from no other field.
# View 0 has the declared dtype, and each other view has the same bytes as elements of one dtype.
type Address = int
_OFFSET_BITS = 48
_MEMORY_BITS = 3
_OFFSET_BIAS = 1 << (_OFFSET_BITS - 1)
TENSOR_ADDRESS_STRIDE = 1 << (_OFFSET_BITS + _MEMORY_BITS)
_VIEW_COUNT = 16
_VIEW_ADDRESS_STRIDE = MAX_TENSORS * TENSOR_ADDRESS_STRIDE
_VIEW_MASK = (_VIEW_COUNT - 1) * _VIEW_ADDRESS_STRIDE
# Indexed by dtype code. Each has two or more bits set, so that one stray bit is an invalid address.
_VIEWS = tuple(view for view in range(_VIEW_COUNT) if view.bit_count() > 1)


class TensorDescriptor(NamedTuple):
    """A tensor in GM, or one slot of an on-chip buffer."""

    memory: int
    start_byte: int
    size_bytes: int
    dtype: int
    element_bytes: int
    writable: bool
    companion: int  # the next tensor that is acquired and released with this one


_DTYPE_COLUMNS = slice(
    TensorDescriptor._fields.index("dtype"), TensorDescriptor._fields.index("element_bytes") + 1
)
# [view]: the dtype and the element size, which is 0 for an invalid view
_VIEW_DTYPES = np.zeros((_VIEW_COUNT, 1, 2), np.int64)
_VIEW_DTYPES[_VIEWS, 0] = list(enumerate(ELEMENT_BYTES))


class TensorContext(Protocol):
    """A state record that has the program's tensor table, as `make_view_table` returns it."""

    tensors: Span[TensorDescriptor]


class Footprint(NamedTuple):
    """The bytes that an instruction accesses in one tensor: equal blocks at a fixed pitch."""

    tensor: int
    start_byte: int  # from the start of the tensor
    block_bytes: int
    blocks: int
    pitch_bytes: int


@jitable
def make_address(tensor: int, memory: int) -> Address:
    return tensor * TENSOR_ADDRESS_STRIDE + (memory << _OFFSET_BITS) + _OFFSET_BIAS


@jitable
def get_tensor_id(address: Address) -> int:
    return (address >> (_OFFSET_BITS + _MEMORY_BITS)) & (MAX_TENSORS - 1)


@jitable
def get_memory(address: Address) -> int:
    return (address >> _OFFSET_BITS) & ((1 << _MEMORY_BITS) - 1)


@jitable
def get_element_offset(address: Address) -> int:
    return (address & ((1 << _OFFSET_BITS) - 1)) - _OFFSET_BIAS


@jitable
def is_in_address_range(address: Address, base_address: Address) -> bool:
    """Return whether `address` differs from `base_address` only in its offset and a valid view."""
    difference = (address ^ base_address) >> _OFFSET_BITS << _OFFSET_BITS
    return difference == 0 or (difference & ~_VIEW_MASK == 0 and difference & (difference - 1) != 0)


@jitable
def make_view_address(address: Address, dtype: int, element_offset: int) -> Address:
    """Return the address of an element of the tensor of `address`, viewed as `dtype`."""
    tensor_start = (address & ~_VIEW_MASK) - get_element_offset(address)
    return tensor_start + _VIEWS[dtype] * _VIEW_ADDRESS_STRIDE + element_offset


def get_view_dtype(address: Address) -> int | None:
    """Return the dtype code of a reinterpreted address, or None for any other."""
    view = (address & _VIEW_MASK) // _VIEW_ADDRESS_STRIDE
    return _VIEWS.index(view) if view in _VIEWS else None


def make_view_table(tensors: Sequence[TensorDescriptor]) -> Array:
    """Return a record for each (view, tensor id), so that jitted `get_tensor` is one lookup.

    The first MAX_TENSORS records are the tensors as declared.
    """
    table = np.zeros((_VIEW_COUNT, MAX_TENSORS, len(TensorDescriptor._fields)), np.int64)
    table[:, : len(tensors)] = tensors
    table[1:, 1 : len(tensors), _DTYPE_COLUMNS] = _VIEW_DTYPES[1:]
    return table.view(get_record_dtype(TensorDescriptor)).ravel()


def get_tensor(context: TensorContext, address: Address) -> TensorDescriptor:
    """Return the descriptor of the tensor of `address`, with the dtype of the address's view."""
    tensor: TensorDescriptor = view_span(context.tensors)[get_tensor_id(address)]
    if not (address & _VIEW_MASK and tensor.element_bytes):
        return tensor
    if (dtype := get_view_dtype(address)) is None:
        return tensor._replace(element_bytes=0)  # marks an invalid address
    return tensor._replace(dtype=dtype, element_bytes=ELEMENT_BYTES[dtype])


@override_in_jit(get_tensor)
def _jitted_get_tensor(context: TensorContext, address: Address) -> TensorDescriptor:
    index = (address >> (_OFFSET_BITS + _MEMORY_BITS)) & (_VIEW_COUNT * MAX_TENSORS - 1)
    tensor: TensorDescriptor = view_span(context.tensors)[index]
    return tensor


@jitable
def get_element_shift(element_bytes: int) -> int:
    """Return log2 of an element size of 1, 2, 4 or 8 bytes."""
    return (element_bytes >> 1) - (element_bytes >> 3)


@jitable
def get_c0(tensor: TensorDescriptor) -> int:
    """Return the elements per 32-byte block."""
    return BLOCK_BYTES >> get_element_shift(tensor.element_bytes)


@jitable
def count_blocks(tensor: TensorDescriptor, elements: int) -> int:
    return ceil_div(elements * tensor.element_bytes, BLOCK_BYTES)


@jitable
def make_strided_footprint(
    context: TensorContext, address: Address, block_elements: int, blocks: int, pitch: int
) -> Footprint:
    element_bytes = get_tensor(context, address).element_bytes
    return Footprint(
        get_tensor_id(address),
        get_element_offset(address) * element_bytes,
        block_elements * element_bytes,
        blocks,
        pitch * element_bytes,
    )


@jitable
def make_contiguous_footprint(context: TensorContext, address: Address, elements: int) -> Footprint:
    return make_strided_footprint(context, address, elements, 1, elements)


@jitable
def get_end_byte(footprint: Footprint) -> int:
    last_block = footprint.start_byte + (footprint.blocks - 1) * footprint.pitch_bytes
    return last_block + footprint.block_bytes


@jitable
def get_flag_index(source: int, target: int, flag_id: int) -> int:
    if target == SCALAR:
        return (_TO_SCALAR_ROW * QUEUED_PIPE_COUNT + source) * MAX_FLAG_IDS + flag_id
    return (source * QUEUED_PIPE_COUNT + target) * MAX_FLAG_IDS + flag_id


def get_flag_pipes(index: int) -> tuple[int, int]:
    """Return the (source, target) pipes of a flag index. Both are SCALAR if it is cross-core."""
    if index >= FIRST_CROSS_CORE_FLAG:
        return SCALAR, SCALAR
    row, column = divmod(index // MAX_FLAG_IDS, QUEUED_PIPE_COUNT)
    return (column, SCALAR) if row == _TO_SCALAR_ROW else (row, column)


def flag_name(index: int) -> str:
    """Format a flag index.

    Args:
        index: A value of the timeline's `flag` column, other than -1.

    Returns:
        The source pipe, target pipe and flag id, such as "MTE2->MTE1 #0", or "cross-core #0".
    """
    if index == GM_FLAG:
        return "cross-core GM"
    if index >= FIRST_CROSS_CORE_FLAG:
        return f"cross-core #{index - FIRST_CROSS_CORE_FLAG}"
    source, target = get_flag_pipes(index)
    return f"{PIPE_NAMES[source]}->{PIPE_NAMES[target]} #{index % MAX_FLAG_IDS}"
