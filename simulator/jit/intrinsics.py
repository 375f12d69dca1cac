"""Numba intrinsics, and helpers for the code generators that implement them."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numba
from llvmlite import ir as llvm
from numba.core import cgutils, typing
from numba.core import types as types
from numba.core.base import BaseContext as BaseContext
from numba.core.typing import Signature as Signature
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.np.arrayobj import populate_array

type TypingContext = typing.Context
# llvmlite has no type information.
type IrValue = Any
type IrType = Any
type IrBuilder = Any

_STACK_WORD_COUNT = 256
_PREFETCH_HINTS = (0, 3, 1)  # read access, maximum locality, data cache


def intrinsic(definition: Callable[..., object]) -> Callable[..., IrValue]:
    """Apply `numba.extending.intrinsic`, with a signature that mypy can check."""
    function: Callable[..., IrValue] = numba.extending.intrinsic(definition)
    return function


def jit_as_integer[E: IntEnum](enum_type: type[E]) -> type[E]:
    """Type the members of `enum_type` as int64, so that they need no separate specialization."""
    numba.extending.typeof_impl.register(enum_type)(lambda member, context: types.int64)
    return enum_type


def get_element_pointer(
    context: BaseContext, ir: IrBuilder, array_type: types.Array, array: IrValue, *indices: IrValue
) -> IrValue:
    """Generate the address of `array[indices[0]]`.

    Also pass the last index that will be accessed, so that NUMBA_BOUNDSCHECK covers the range.
    """
    fields = context.make_array(array_type)(context, ir, array)
    if numba.config.BOUNDSCHECK:
        for index in indices:
            cgutils.do_boundscheck(context, ir, index, fields.nitems)
    return ir.gep(fields.data, indices[:1])


def set_alias_class(access: IrValue, name: str = "array element") -> IrValue:
    """Declare that a load or store shares no memory with those of other names, and return it."""
    module, offset = access.module, cgutils.intp_t(0)
    node = module.add_metadata([name, module.add_metadata(["cubesim"]), offset])
    access.set_metadata("tbaa", module.add_metadata([node, node, offset]))
    return access


def emit_prefetch(ir: IrBuilder, pointer: IrValue) -> None:
    address = ir.bitcast(pointer, cgutils.voidptr_t)
    function_type = llvm.FunctionType(llvm.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(ir.module, function_type, "llvm.prefetch.p0")
    ir.call(function, [address, *map(cgutils.int32_t, _PREFETCH_HINTS)])


@intrinsic
def prefetch(typing_context: TypingContext, array: types.Array, index: types.Type) -> object:
    """Prefetch `array[index]` into the host's cache. `index` may be out of bounds."""

    def generate(context: BaseContext, ir: IrBuilder, _: Signature, arguments: IrValue) -> None:
        data = context.make_array(array)(context, ir, arguments[0]).data
        emit_prefetch(ir, ir.gep(data, arguments[1:]))

    return types.none(array, types.int64), generate


@intrinsic
def cast_to_int64(typing_context: TypingContext, value: types.Type) -> object:
    """Cast an integer of any type to int64. Other values are unchanged."""
    result_type = types.int64 if isinstance(value, types.Integer) else value

    def generate(context: BaseContext, ir: IrBuilder, _: Signature, arguments: IrValue) -> IrValue:
        return context.cast(ir, arguments[0], value, result_type)

    return result_type(value), generate


def allocate_local(ir: IrBuilder, value_type: IrType) -> IrValue:
    """Generate a pointer to a local variable of the function."""
    return cgutils.alloca_once(ir, value_type)


@intrinsic
def allocate_stack_words(_: TypingContext) -> object:
    """Return 256 uninitialized int64 words that live until the calling function returns."""
    array_type, word_type = types.int64[::1], llvm.IntType(64)

    def generate(context: BaseContext, ir: IrBuilder, _: Signature, __: IrValue) -> IrValue:
        array, item_bytes = context.make_array(array_type)(context, ir), word_type(8)
        data = cgutils.alloca_once(ir, word_type, _STACK_WORD_COUNT)
        populate_array(array, data, [word_type(_STACK_WORD_COUNT)], [item_bytes], item_bytes, None)
        return array._getvalue()

    return array_type(), generate


def select_by_argument_types[F: Callable[..., object]](function: object) -> Callable[[F], F]:
    """Register a function of Numba types that returns the jitted implementation of `function`."""
    register: Callable[[F], F] = numba.extending.overload(function, prefer_literal=True)
    return register
