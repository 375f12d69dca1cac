"""The unary elementwise kernel.

for each tile of this core:         one unit of work
  copy in the inputs, and cast them to the compute dtype
  apply the function
  cast the result, and copy it out
"""

from typing import NamedTuple

from cubesim.kernels.common import activations
from cubesim.kernels.common.vector_steps import emit_unary_step
from cubesim.kernels.elementwise.streaming import Stream, declare_stream
from cubesim.simulator.instructions.vector_ops import CAST
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import NO_TENSOR, TENSOR_ADDRESS_STRIDE, round_up
from cubesim.simulator.program.batches import (
    JittedProgram,
    Program,
    SamplingRules,
    make_batch_emitter,
    share,
)
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.copy_calls import data_copy
from cubesim.simulator.program.queues import (
    NEXT_SLOT,
    alloc_tensor,
    free_tensor,
    hand_over,
    slot_of,
)
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.elementwise.unary_model import UnaryModel
from cubesim.tiling.elementwise.unary_problem import (
    Cast,
    Gelu,
    GeluGrad,
    Relu,
    ReluGrad,
    Silu,
    SiluGrad,
    Unary,
)

_PROBLEM_TYPES = Relu, Silu, Gelu, ReluGrad, SiluGrad, GeluGrad, Cast
RELU, SILU, GELU, RELU_GRAD, SILU_GRAD, GELU_GRAD, CONVERT = range(len(_PROBLEM_TYPES))


class UnaryPlan(NamedTuple):
    """The constants that the jitted kernel reads. An unused address is NO_TENSOR."""

    stream: Stream
    function: int
    dy: int  # in GM
    dy_slot: int
    wide_input: int  # the input in the compute dtype, and then the result
    wide_dy: int
    scratch0: int
    scratch1: int
    mask: int


def build_program(
    problem: Unary, model: UnaryModel, tiling: ElementwiseTiling, cores: int
) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cores."""
    declarations = declare_stream(model, tiling, cores)
    buffer_names = "dy", "wide_input", "wide_dy", "scratch0", "scratch1", "mask"
    plan = UnaryPlan(
        declarations.stream,
        _PROBLEM_TYPES.index(type(problem)),
        declarations.gm_addresses.get("dy", NO_TENSOR),
        *(declarations.ub_addresses.get(name, NO_TENSOR) for name in buffer_names),
    )
    unit_counts = declarations.unit_counts
    rules = SamplingRules([(units,) for units in unit_counts])
    return JittedProgram(declarations.memory_plan, _emit_batch, plan, unit_counts, rules)


@jitable
def emit_unit(builder: Builder, plan: UnaryPlan, core: int, unit: int) -> None:
    """Emit tile `unit` of `core`. The inputs' padding, if any, is computed like their data."""
    stream = plan.stream
    offset = (share(stream.task_count, stream.cores, core)[0] + unit) * stream.tile_elements
    count = round_up(min(stream.tile_elements, stream.row_elements - offset), stream.copy_multiple)
    source = alloc_tensor(builder, stream.loads, NEXT_SLOT)
    dy = plan.dy_slot + slot_of(stream.loads, source) * TENSOR_ADDRESS_STRIDE
    data_copy(builder, source, stream.input + offset, count)
    if plan.dy != NO_TENSOR:
        data_copy(builder, dy, plan.dy + offset, count)
    hand_over(builder, stream.loads, source)
    if plan.wide_input == NO_TENSOR:
        target = alloc_tensor(builder, stream.stores, NEXT_SLOT)
        _emit_function(builder, plan, target, source, dy, count)
        free_tensor(builder, stream.loads, source)
    else:
        emit_unary_step(builder, CAST, plan.wide_input, source, count)
        if plan.dy != NO_TENSOR:
            emit_unary_step(builder, CAST, plan.wide_dy, dy, count)
        free_tensor(builder, stream.loads, source)
        if plan.function != CONVERT:
            _emit_function(builder, plan, plan.wide_input, plan.wide_input, plan.wide_dy, count)
        target = alloc_tensor(builder, stream.stores, NEXT_SLOT)
        emit_unary_step(builder, CAST, target, plan.wide_input, count)
    hand_over(builder, stream.stores, target)
    data_copy(builder, stream.output + offset, target, count)
    free_tensor(builder, stream.stores, target)


_emit_batch = make_batch_emitter(emit_unit)


@jit_noinline
def _emit_function(
    builder: Builder, plan: UnaryPlan, dst: int, src: int, dy: int, count: int
) -> None:
    scratch = plan.scratch0, plan.scratch1
    if plan.function == RELU:
        activations.emit_relu(builder, dst, src, plan.scratch0, count)
    elif plan.function == SILU:
        activations.emit_silu(builder, dst, src, plan.scratch0, count)
    elif plan.function == GELU:
        activations.emit_gelu(builder, dst, src, plan.scratch0, count)
    elif plan.function == RELU_GRAD:
        activations.emit_relu_grad(builder, dst, src, dy, (plan.scratch0, plan.mask), count)
    elif plan.function == SILU_GRAD:
        activations.emit_silu_grad(builder, dst, src, dy, scratch, count)
    elif plan.function == GELU_GRAD:
        activations.emit_gelu_grad(builder, dst, src, dy, scratch, count)
    else:
        emit_unary_step(builder, CAST, dst, src, count)
