"""State that Python and jitted code share: NumPy records, declared as annotated classes.

Jitted code passes a record as one pointer and reads its fields by name.
"""

import math
from collections.abc import Sequence
from enum import EnumType
from functools import cache
from typing import Annotated, Any, TypeAliasType, get_args, get_origin, get_type_hints

import numpy as np
from numba.core import types
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from cubesim.simulator.jit.intrinsics import (
    BaseContext,
    IrBuilder,
    IrValue,
    Signature,
    TypingContext,
    set_alias_class,
)
from cubesim.simulator.jit.page_pool import allocate_zeroed_bytes

Array = NDArray[Any]

# Integer fields are 64-bit by default. Narrow types keep frequently accessed records small.
Int16 = Annotated[int, np.int16]
# Unsigned, because Numba checks a signed index for negative wraparound at every access.
Index = Annotated[int, np.uint16]


class Span[Item]:
    """A field that points to an array of any length. The record's owner keeps the array alive."""


def make_array_field(item: type, *shape: int) -> Any:
    """Declare a field that stores an array of a fixed shape inside the record."""
    return np.dtype((get_record_dtype(item), shape))


@cache
def get_record_dtype(record_type: Any) -> np.dtype[Any]:
    """Return the NumPy dtype of an annotated class, a NamedTuple, a Span or a scalar type."""
    if isinstance(record_type, TypeAliasType):
        return get_record_dtype(record_type.__value__)
    if getattr(record_type, "__origin__", None) is Span:
        item = get_record_dtype(record_type.__args__[0])
        return np.dtype([("address", np.int64), ("length", np.int64), ("item", item, (0,))])
    if record_type in (Int16, Index):
        narrow_dtype: np.dtype[Any] = np.dtype(record_type.__metadata__[0])
        return narrow_dtype
    if (
        get_origin(record_type) is Annotated
    ):  # a tuple of a fixed length: Annotated[tuple[Item, ...], 8]
        tuple_type, length = get_args(record_type)
        return np.dtype((get_record_dtype(get_args(tuple_type)[0]), length))
    if record_type in (int, bool) or isinstance(record_type, EnumType):
        return np.dtype(np.int64)
    if record_type is float or issubclass(record_type, np.generic):
        scalar_dtype: np.dtype[Any] = np.dtype(record_type)
        return scalar_dtype
    fields = []
    for name, annotation in get_type_hints(record_type, include_extras=True).items():
        declared = getattr(record_type, name, None)
        fields.append(
            (name, declared if isinstance(declared, np.dtype) else get_record_dtype(annotation))
        )
    return np.dtype(fields, align=True)


def allocate_records(record_type: type, count: int = 1) -> Array:
    """Allocate zeroed records, as bytes because `np.zeros` visits every nested field."""
    dtype = get_record_dtype(record_type)
    return np.ndarray(count, dtype, allocate_zeroed_bytes(count * dtype.itemsize))


def allocate_uninitialized_records(record_type: type, *shape: int) -> Array:
    """Allocate records that jitted code writes before it reads them."""
    dtype = get_record_dtype(record_type)
    return np.ndarray(shape, dtype, np.empty(math.prod(shape) * dtype.itemsize, np.uint8))


def concatenate_records(parts: Sequence[bytes], record_type: type) -> Array:
    """Build a record array from serialized records, far faster than `np.concatenate`."""
    return np.frombuffer(bytearray().join(parts), get_record_dtype(record_type))


def copy_records(target: Array, source: Array) -> None:
    """Copy records as bytes, because NumPy's assignment visits every nested field."""
    opaque_dtype = np.dtype((np.void, source.itemsize))
    target.view(opaque_dtype)[...] = source.view(opaque_dtype)


def bind_span(span: Array, target: Array) -> None:
    """Point a Span field, such as `records["cells"]`, to the contiguous array `target`."""
    span["address"] = target.ctypes.data
    span["length"] = target.size


def bind_row_spans(spans: Array, target: Array) -> None:
    """Point each of `spans` to its row of `target`, which has one more axis and equal row pitch."""
    start, pitch = target.ctypes.data, target.strides[-2] or 1  # an empty row may have no pitch
    spans["address"] = np.arange(start, start + spans.size * pitch, pitch).reshape(spans.shape)
    spans["length"] = target.shape[-1]


def flatten_tuple(values: tuple[object, ...]) -> list[object]:
    leaves: list[object] = []
    for value in values:
        if isinstance(value, tuple):
            leaves += flatten_tuple(value)
        else:
            leaves.append(value)
    return leaves


def pack_record(values: tuple[object, ...]) -> Array:
    """Convert a nested NamedTuple of integers to an array of one record."""
    return np.array(flatten_tuple(values), np.int64).view(get_record_dtype(type(values)))


def view_span[Item](span: Span[Item]) -> Any:
    """Return the array that `span` points to. In interpreted code the field is that array."""
    return span


@type_callable(view_span)  # type: ignore[untyped-decorator]
def _infer_view_type(typing_context: TypingContext) -> object:
    return lambda span: types.Array(span.typeof("item").dtype, 1, "C")


@lower_builtin(view_span, types.Record)  # type: ignore[untyped-decorator]
def _lower_view(
    context: BaseContext, ir: IrBuilder, signature: Signature, arguments: IrValue
) -> IrValue:
    (span_type,), array_type = signature.args, signature.return_type
    address, length = (
        set_alias_class(
            context.get_getattr(span_type, field)(context, ir, span_type, arguments[0], field),
            field,
        )
        for field in ("address", "length")
    )
    item = context.get_data_type(array_type.dtype)
    item_bytes = context.get_constant(types.intp, context.get_abi_sizeof(item))
    array = context.make_array(array_type)(context, ir)
    data = ir.inttoptr(address, item.as_pointer())
    populate_array(array, data, [length], [item_bytes], item_bytes, meminfo=None)
    return array._getvalue()
