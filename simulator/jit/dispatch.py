"""Intrinsics that store NamedTuples of integers as 64-bit words, and dispatch on the stored type.

An encoded record is a header word followed by its fields, with nested tuples flattened.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import FunctionType
from typing import TypeAliasType, get_type_hints

from numba.core import cgutils, types
from numba.core.errors import TypingError

from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.intrinsics import (
    BaseContext,
    IrBuilder,
    IrValue,
    Signature,
    TypingContext,
    get_element_pointer,
    intrinsic,
    set_alias_class,
)
from cubesim.simulator.jit.lazy_table import LazyFunctionTable, get_record_types
from cubesim.simulator.jit.records import Array, get_record_dtype

WORD_BYTES = 8

# Returns a record type's method by name. The function that it returns must stay referenced.
type MethodGetter = Callable[[type, str], Callable[..., object]]


def make_encoder(
    headers: Mapping[type, int], max_words: int, overflow_error: type[Exception]
) -> Callable[..., int]:
    """Create the intrinsic `encode(words, position, record)`, which returns the next position.

    It writes nothing if the record does not fit in `words`, and raises `overflow_error` if the
    next position also exceeds `max_words`.
    """

    @intrinsic
    def encode(
        _: TypingContext, words: types.Array, position: types.Type, record: types.Type
    ) -> object:
        if not _has_declared_types(record.instance_class, record):
            raise TypingError(f"the operands of an instruction must be integers, got {record}")
        header = headers[record.instance_class]

        def generate(
            context: BaseContext, ir: IrBuilder, _: Signature, arguments: IrValue
        ) -> IrValue:
            array, start, fields = arguments
            values = [start.type(header), *_flatten_fields(context, ir, record, fields)]
            end = ir.add(start, start.type(len(values)))
            capacity = context.make_array(words)(context, ir, array).nitems
            with ir.if_else(ir.icmp_signed("<=", end, capacity), likely=True) as (fits, overflows):
                with fits:
                    last = ir.sub(end, end.type(1))
                    first_word = get_element_pointer(context, ir, words, array, start, last)
                    for index, value in enumerate(values):
                        set_alias_class(ir.store(value, ir.gep(first_word, [start.type(index)])))
                with overflows, ir.if_then(ir.icmp_signed(">", end, end.type(max_words))):
                    context.call_conv.return_user_exc(ir, overflow_error, ())
            return end

        return types.int64(words, types.int64, record), generate

    return encode


def make_lazy_dispatcher(
    record_types: Sequence[type],
    inlined_types: Collection[type],
    opcode_mask: int,
    method_name: str,
    argument_types: Sequence[type],
    module: str,
    get_method: MethodGetter = getattr,
) -> Callable[..., int]:
    """Create a dispatcher that compiles the methods outside `inlined_types` on their first call.

    `argument_types` are the record classes of the method's arguments. The disk cache is keyed on
    `module`, which defines the opcodes.
    """

    def make_entry_point(opcode: int) -> Callable[..., None]:
        cls = record_types[opcode]
        dispatch = make_dispatcher({opcode: cls}, opcode_mask, method_name, get_method=get_method)
        # A closure would defeat the disk cache, whose key includes the pickled closure variables.
        namespace = {"__name__": __name__, "_dispatch": dispatch}
        function = FunctionType(_call_method.__code__, namespace)
        function.__qualname__ = f"{cls.__name__}_{method_name}"
        function.__module__ = module
        return jit_entry_point(function)

    def get_argument_types() -> tuple[types.Type, ...]:
        records = get_record_types(*argument_types)
        return types.int64[::1], types.int64, types.BaseTuple.from_types(records)

    name = f"cubesim_{method_name}"
    table = LazyFunctionTable(name, len(record_types), make_entry_point, get_argument_types)
    inlined = {opcode: cls for opcode, cls in enumerate(record_types) if cls in inlined_types}
    return make_dispatcher(inlined, opcode_mask, method_name, fallback=table, get_method=get_method)


_dispatch: Callable[..., int]  # each copy of `_call_method` has its own


def _call_method(words: Array, position: int, arguments: tuple[object, ...]) -> None:
    _dispatch(words, position, arguments)  # noqa: F821


def make_dispatcher(
    record_types: Mapping[int, type],
    opcode_mask: int,
    method_name: str,
    returns_integer: bool = False,
    fallback: LazyFunctionTable | None = None,
    get_method: MethodGetter = getattr,
) -> Callable[..., int]:
    """Create the intrinsic `dispatch(words, position, arguments)`.

    It decodes the record at `position` as `record_types[header & opcode_mask]`, and calls its
    method `method_name` with the tuple `arguments`. Other opcodes index the table `fallback`.
    """
    methods = {
        opcode: vars(jitable(get_method(cls, method_name)))["_numba_type_"]
        for opcode, cls in record_types.items()
    }
    result_type = types.int64 if returns_integer else types.none

    @intrinsic
    def dispatch(
        typing_context: TypingContext, words: types.Array, position: types.Type, extra: types.Type
    ) -> object:
        signatures = {
            opcode: methods[opcode].get_call_type(
                typing_context, (_get_numba_type(cls), *extra), {}
            )
            for opcode, cls in record_types.items()
        }

        def generate(
            context: BaseContext, ir: IrBuilder, _: Signature, arguments: IrValue
        ) -> IrValue:
            array, start, extra_values = arguments
            result = cgutils.alloca_once(ir, context.get_value_type(result_type))
            header = set_alias_class(ir.load(get_element_pointer(context, ir, words, array, start)))
            default_block, end_block = map(ir.append_basic_block, ("default", "end"))
            stored_opcode = ir.and_(header, header.type(opcode_mask))
            switch = ir.switch(stored_opcode, default_block)
            ir.position_at_end(default_block)
            if fallback:
                fallback.generate_call(context, ir, stored_opcode, arguments)
            ir.branch(end_block)
            for opcode, signature in signatures.items():
                block = ir.append_basic_block(record_types[opcode].__name__)
                switch.add_case(opcode, block)
                ir.position_at_end(block)
                field_count = get_record_dtype(record_types[opcode]).itemsize // WORD_BYTES
                last = ir.add(start, start.type(field_count))
                first_word = get_element_pointer(context, ir, words, array, start, last)
                fields = (
                    set_alias_class(ir.load(ir.gep(first_word, [start.type(1 + index)])))
                    for index in range(field_count)
                )
                record = _build_record(context, ir, signature.args[0], fields)
                call = context.get_function(methods[opcode], signature)
                value = call(ir, [record, *cgutils.unpack_tuple(ir, extra_values)])
                ir.store(context.cast(ir, value, signature.return_type, result_type), result)
                ir.branch(end_block)
            ir.position_at_end(end_block)
            return ir.load(result)

        return result_type(words, types.int64, extra), generate

    return dispatch


def _get_numba_type(cls: type) -> types.Type:
    if cls in (int, bool) or isinstance(cls, TypeAliasType):
        return types.int64
    return types.BaseTuple.from_types(list(map(_get_numba_type, get_type_hints(cls).values())), cls)


def _has_declared_types(cls: type, actual: types.Type) -> bool:
    if cls in (int, bool):
        return isinstance(actual, types.Integer | types.Boolean)
    is_same_class = getattr(actual, "instance_class", None) is cls
    field_types = get_type_hints(cls).values()
    return is_same_class and all(map(_has_declared_types, field_types, actual, strict=False))


def _flatten_fields(
    context: BaseContext, ir: IrBuilder, value_type: types.Type, value: IrValue
) -> Iterator[IrValue]:
    if isinstance(value_type, types.BaseTuple):
        for field_type, field in zip(value_type, cgutils.unpack_tuple(ir, value), strict=True):
            yield from _flatten_fields(context, ir, field_type, field)
    else:
        yield context.cast(ir, value, value_type, types.int64)


def _build_record(
    context: BaseContext, ir: IrBuilder, value_type: types.Type, words: Iterator[IrValue]
) -> IrValue:
    if isinstance(value_type, types.BaseTuple):
        fields = [_build_record(context, ir, field_type, words) for field_type in value_type]
        return context.make_tuple(ir, value_type, fields)
    return next(words)
