"""The lowering of built-in code to LLVM IR, with shorter IR for its most frequent operations."""

import operator

from llvmlite import ir as llvm
from numba.core import cgutils, ir, lowering, types

from cubesim.simulator.jit.intrinsics import (
    IrBuilder,
    IrValue,
    Signature,
    get_element_pointer,
    set_alias_class,
)


class LeanLower(lowering.Lower):  # type: ignore[misc]
    """Lowers integer arithmetic, calls, and accesses to records and arrays directly.

    It assumes that two fields never share memory with each other or with an array, and that no
    variable index into a record's array or an array of records is negative.
    """

    def alloca(self, name: str, value_type: types.Type) -> IrValue:
        return cgutils.alloca_once(self.builder, self.context.get_value_type(value_type))

    def lower_binop(self, result_type: types.Type, binop: ir.Expr, function: object) -> IrValue:
        signature = self.fndesc.calltypes[binop]
        if function is operator.pow or signature.args != (types.int64, types.int64):
            return super().lower_binop(result_type, binop, function)
        values = [self._cast_var(operand, types.int64) for operand in (binop.lhs, binop.rhs)]
        if function is operator.floordiv or function is operator.mod:
            value = _generate_divmod(self.builder, *values)[function is operator.mod]
        else:
            value = self.context.get_function(function, signature)(self.builder, values)
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def lower_call(self, result_type: types.Type, call: ir.Expr) -> IrValue:
        function_type, signature = self.typeof(call.func.name), self.fndesc.calltypes[call]
        if not isinstance(function_type, types.Opaque) or signature.recvr:
            return super().lower_call(result_type, call)
        values = self.fold_call_args(function_type, signature, call.args, call.vararg, call.kws)
        value = self.context.get_function(function_type, signature)(self.builder, values, self.loc)
        if value is None:
            return self.context.get_dummy_value()
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def lower_expr(self, result_type: types.Type, expression: ir.Expr) -> IrValue:
        if expression.op != "getattr" or not self._is_number_field(
            expression.value, expression.attr
        ):
            return super().lower_expr(result_type, expression)
        pointer, field_type = self._get_field_pointer(expression.value, expression.attr)
        value = set_alias_class(self.builder.load(pointer), expression.attr)
        return self.context.cast(self.builder, value, field_type, result_type)

    def lower_inst(self, statement: ir.Stmt) -> None:
        if isinstance(statement, ir.SetAttr) and self._is_number_field(
            statement.target, statement.attr
        ):
            pointer, field_type = self._get_field_pointer(statement.target, statement.attr)
            value = self._cast_var(statement.value, field_type)
            set_alias_class(self.builder.store(value, pointer), statement.attr)
        else:
            super().lower_inst(statement)

    def lower_getitem(
        self,
        result_type: types.Type,
        expression: ir.Expr,
        array: ir.Var,
        index: ir.Var,
        signature: Signature,
    ) -> IrValue:
        if not (pointer := self._get_item_pointer(array, index)):
            return super().lower_getitem(result_type, expression, array, index, signature)
        item_type = self.typeof(array.name).dtype
        if isinstance(item_type, types.Record):
            return pointer
        value = set_alias_class(self.builder.load(pointer))
        return self.context.cast(self.builder, value, item_type, result_type)

    def lower_setitem(
        self, array: ir.Var, index: ir.Var, value: ir.Var, signature: Signature
    ) -> None:
        item_type = getattr(self.typeof(array.name), "dtype", None)
        if item_type == types.int64 and (pointer := self._get_item_pointer(array, index)):
            set_alias_class(self.builder.store(self._cast_var(value, item_type), pointer))
        else:
            super().lower_setitem(array, index, value, signature)

    def _is_number_field(self, record: ir.Var, name: str) -> bool:
        record_type = self.typeof(record.name)
        has_field = isinstance(record_type, types.Record) and name in record_type.fields
        return has_field and isinstance(record_type.typeof(name), types.Number)

    def _get_field_pointer(self, record: ir.Var, name: str) -> tuple[IrValue, types.Type]:
        record_type = self.typeof(record.name)
        field_type, offset = record_type.typeof(name), record_type.offset(name)
        data_type = self.context.get_data_type(field_type)
        pointer = cgutils.get_record_member(
            self.builder, self.loadvar(record.name), offset, data_type
        )
        return pointer, field_type

    def _get_item_pointer(self, array: ir.Var, index: ir.Var) -> IrValue | None:
        """Generate the address of one record or int64 in a contiguous array, else return None."""
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        if not isinstance(array_type, types.Array) or array_type.layout != "C":
            return None
        has_records = isinstance(array_type.dtype, types.Record)
        is_nested = isinstance(array_type, types.NestedArray)
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = index_type.types if is_tuple else (index_type,)
        if (
            not (has_records or (is_nested and array_type.dtype == types.int64))
            or len(index_types) != array_type.ndim
            or (is_tuple and not is_nested)
            or not all(isinstance(part, types.Integer) for part in index_types)
            or any(getattr(part, "literal_value", 0) < 0 for part in index_types)
        ):
            return None
        builder, value = self.builder, self.loadvar(index.name)
        parts = cgutils.unpack_tuple(builder, value) if is_tuple else [value]
        offset, *others = (
            self.context.cast(builder, part, part_type, types.int64)
            for part, part_type in zip(parts, index_types, strict=True)
        )
        for axis, part in enumerate(others, start=1):
            offset = builder.add(builder.mul(offset, part.type(array_type.shape[axis])), part)
        return get_element_pointer(
            self.context, builder, array_type, self.loadvar(array.name), offset
        )


def _generate_divmod(
    builder: IrBuilder, dividend: IrValue, divisor: IrValue
) -> tuple[IrValue, IrValue]:
    """Generate Python's `divmod` of int64 values. A zero divisor gives zeros."""
    integer = dividend.type
    constant = divisor.constant if isinstance(divisor, llvm.Constant) else 0
    if constant > 0 and constant.bit_count() == 1:
        shift = integer(constant.bit_length() - 1)
        return builder.ashr(dividend, shift), builder.and_(dividend, integer(constant - 1))
    can_trap = builder.icmp_unsigned("<", builder.add(divisor, integer(1)), integer(2))  # 0 or -1
    safe_divisor = builder.select(can_trap, integer(1), divisor)
    quotient, remainder = builder.sdiv(dividend, safe_divisor), builder.srem(dividend, safe_divisor)
    rounds_down = builder.and_(
        builder.icmp_signed("!=", remainder, integer(0)),
        builder.icmp_signed("<", builder.xor(remainder, divisor), integer(0)),
    )
    quotient = builder.add(quotient, builder.sext(rounds_down, integer))
    return (
        builder.select(can_trap, builder.mul(dividend, divisor), quotient),
        builder.select(rounds_down, builder.add(remainder, divisor), remainder),
    )
