"""A Numba pipeline for built-in code, which takes half the time of the default one.

It omits the passes for features that built-in code does not use: closures, generators, `with`,
array expressions, `isinstance` and reference counting. User code gets the default pipeline.
"""

import gc
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import BuiltinFunctionType

from numba.core import cgutils, compiler, ir, typed_passes, types, typing, untyped_passes
from numba.core.analysis import dead_branch_prune
from numba.core.compiler_machinery import CompilerPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.rewrites import static_binop, static_getitem, static_raise
from numba.core.ssa import reconstruct_ssa
from numba.core.transforms import canonicalize_cfg
lazy from numba.cpython.builtins import do_minmax

from cubesim.simulator.jit.intrinsics import BaseContext, IrBuilder, IrValue, Signature, intrinsic
from cubesim.simulator.jit.libraries import EntryPointLibrary
from cubesim.simulator.jit.lowering import LeanLower

_REWRITES = (
    static_getitem.RewriteConstGetitems,
    static_getitem.RewriteConstSetitems,
    static_raise.RewriteConstRaises,
    static_binop.DetectStaticBinops,
)


def _make_extremum(comparison: Callable[..., bool]) -> Callable[..., IrValue]:
    """Create `min` or `max` as an intrinsic. Numba's own is compiled for each signature."""

    @intrinsic
    def select(typing_context: typing.Context, *operands: types.Type) -> object:
        def generate(
            context: BaseContext, builder: IrBuilder, _: Signature, values: IrValue
        ) -> IrValue:
            operand_values = cgutils.unpack_tuple(builder, values[0])
            if len(operands) == 1:
                operand_values = cgutils.unpack_tuple(builder, operand_values[0])
            return do_minmax(context, builder, operand_types, operand_values, comparison)

        operands = tuple(map(types.unliteral, operands))
        operand_types = operands[0].types if len(operands) == 1 else operands
        result_type = typing_context.unify_types(*operand_types)
        return result_type(types.StarArgTuple.from_types(operands)), generate

    return select


_INTRINSICS = {min: _make_extremum(operator.lt), max: _make_extremum(operator.gt)}


@register_pass(mutates_CFG=True, analysis_only=False)
class _PrepareForTyping(untyped_passes.InlineInlinables):  # type: ignore[misc]
    """Inline `jit_always_inline` functions, resolve constant operands, and convert to SSA form."""

    _name = "cubesim_prepare_for_typing"

    def run_pass(self, state: compiler.StateDict) -> bool:
        function_ir = state.func_ir
        function_ir.blocks = canonicalize_cfg(function_ir.blocks)
        references = [
            statement.value
            for block in function_ir.blocks.values()
            for statement in block.find_insts(ir.Assign)
            if isinstance(statement.value, ir.Global | ir.FreeVar)
        ]
        for reference in references:
            if isinstance(reference.value, BuiltinFunctionType):
                reference.value = _INTRINSICS.get(reference.value, reference.value)
        if any(hasattr(reference.value, "targetoptions") for reference in references):
            super().run_pass(state)
        if types.none in state.args:
            dead_branch_prune(function_ir, state.args)
        for rewrite in (rewrite_type(state) for rewrite_type in _REWRITES):
            for label in function_ir.blocks:
                while rewrite.match(function_ir, function_ir.blocks[label], None, None):
                    function_ir.blocks[label] = rewrite.apply()
        state.func_ir = reconstruct_ssa(function_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _MemoizingTypingContext:
    """A typing context that resolves each built-in function once per tuple of argument types."""

    def __init__(self, context: typing.Context) -> None:
        self._context, self._resolve_builtin = context, cache(context.resolve_function_type)

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_function_type(
        self, function: object, arguments: Sequence[types.Type], keywords: Mapping[str, types.Type]
    ) -> typing.Signature:
        if keywords or not isinstance(function, BuiltinFunctionType | types.Function):
            return self._context.resolve_function_type(function, arguments, keywords)
        return self._resolve_builtin(function, tuple(arguments), frozendict())


_get_memoizing_context = cache(_MemoizingTypingContext)


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInference(typed_passes.NopythonTypeInference):  # type: ignore[misc]
    _name = "cubesim_type_inference"

    def run_pass(self, state: compiler.StateDict) -> bool:
        memoizing_context = _get_memoizing_context(state.typingctx)
        state.typemap, state.return_type, state.calltypes, _ = typed_passes.type_inference_stage(
            memoizing_context, state.targetctx, state.func_ir, state.args, state.return_type
        )
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "cubesim_lowering"
    lowering_class = LeanLower

    def run_pass(self, state: compiler.StateDict) -> bool:
        state.func_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        if state.library is None:
            state.library = EntryPointLibrary(state.func_id.func_qualname)
        return bool(super().run_pass(state))


class _UncheckedPassManager(PassManager):  # type: ignore[misc]
    def _runPass(self, _: int, compiler_pass: CompilerPass, state: compiler.StateDict) -> None:  # noqa: N802
        """Run a pass without the liveness analysis that the base class repeats after each."""
        compiler_pass.run_pass(state)


class LeanCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        manager = _UncheckedPassManager("nopython")
        for compiler_pass in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            _PrepareForTyping,
            _TypeInference,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: object) -> compiler.CompileResult:
        with _pause_garbage_collector():
            return super().compile_extra(function)


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
