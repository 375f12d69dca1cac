"""`Block`, and for each built-in cube kernel its declarations, units of work and output ranges."""

from typing import NamedTuple

from cubesim.kernels.common.tasks import OutputRange, TaskSchedule
from cubesim.kernels.conv.fprop_dgrad import kernel as fprop_dgrad_kernel
from cubesim.kernels.conv.fprop_dgrad import plan as fprop_dgrad_plan
from cubesim.kernels.conv.fprop_dgrad.tiles import get_tile as get_fprop_dgrad_tile
from cubesim.kernels.conv.tensors import count_group_channels, get_plane_address
from cubesim.kernels.conv.wgrad import kernel as wgrad_kernel
from cubesim.kernels.conv.wgrad import plan as wgrad_plan
from cubesim.kernels.conv.wgrad.tiles import get_task as get_wgrad_task
from cubesim.kernels.matmul import fused as matmul_kernel
from cubesim.kernels.matmul import plan as matmul_plan
from cubesim.kernels.matmul import tiles as matmul_tiles
from cubesim.platforms.support.errors import ProblemError, TilingError
from cubesim.simulator.integers import PythonAddress
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import pack_record
from cubesim.simulator.jit.single_dispatch import jit_single_dispatch
from cubesim.simulator.machine import Address
from cubesim.simulator.program.batches import share
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Convolution
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, FpropDgradTiling
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.matmul.storage import get_stored_problem
from cubesim.tiling.matmul.tiling import MatmulTiling


# These classes select an implementation in jitted code, where `plan` is a record without a class.
class _MatmulLoops(NamedTuple):
    plan: matmul_kernel.FusedPlan


class _FpropDgradLoops(NamedTuple):
    plan: fprop_dgrad_plan.FpropDgradPlan


class _WgradLoops(NamedTuple):
    plan: wgrad_plan.WgradPlan


class Block(NamedTuple):
    """A built-in operator that `declare_block` has added to a kernel.

    Attributes:
        output: The address of the operator's output in GM.
        has_partial_sums: Whether tasks add to the output atomically, so that an element is final
            only after all tasks.
        schedule: Internal: the division into tasks.
        operator: Internal: the constants of the operator's loops.
    """

    output: Address
    has_partial_sums: bool
    schedule: TaskSchedule
    operator: _MatmulLoops | _FpropDgradLoops | _WgradLoops


def pack_block(block: Block) -> Block:
    """Return `block` as a constant for jitted code, which passes its plan by pointer."""
    operator = type(block.operator)(pack_record(block.operator.plan)[0])
    return block._replace(output=int(block.output), operator=operator)


def make_matmul_block(
    memory_plan: MemoryPlan, problem: Matmul, tiling: MatmulTiling, cores: int
) -> Block:
    """Declare a matmul's tensors and queues in `memory_plan`."""
    if problem.activation == "gelu":
        raise ProblemError(
            "a block runs only on cube cores, and activation='gelu' needs vector cores; pass "
            "activation=None, and apply GELU to each task's range in the kernel's body"
        )
    problem = get_stored_problem(problem, memory_plan.platform)
    tasks = matmul_tiles.make_task_grid(problem, tiling, cores)
    plan = matmul_kernel.make_fused_plan(memory_plan, problem, tiling, tasks)
    output, schedule = PythonAddress(plan.matmul.c.address), matmul_plan.get_schedule(plan.matmul)
    return Block(output, tasks.k.task_count > 1, schedule, _MatmulLoops(plan))


def make_fprop_dgrad_block(
    memory_plan: MemoryPlan, problem: Convolution, tiling: FpropDgradTiling, cores: int
) -> Block:
    """Declare the tensors and queues of a forward convolution or dgrad in `memory_plan`."""
    tasks = fprop_dgrad_plan.make_task_grid(problem, tiling)
    plan = fprop_dgrad_plan.make_plan(memory_plan, problem, tiling, tasks, cores)
    if plan.image.stack.sample_count > 1:
        raise TilingError(
            "with fold_batch=True a task spans several samples, which one OutputRange cannot "
            "describe; pass a tiling with fold_batch=False"
        )
    schedule = fprop_dgrad_kernel.get_schedule(plan)
    return Block(PythonAddress(plan.target.address), False, schedule, _FpropDgradLoops(plan))


def make_wgrad_block(
    memory_plan: MemoryPlan,
    problem: Conv3dBackpropFilter,
    tiling: Conv3dBackpropFilterTiling,
    cores: int,
) -> Block:
    """Declare wgrad's tensors and queues in `memory_plan`."""
    tasks = wgrad_plan.make_task_grid(problem, tiling)
    plan = wgrad_plan.make_plan(memory_plan, problem, tiling, tasks, cores)
    output, schedule = PythonAddress(plan.grad_weight.address), wgrad_kernel.get_schedule(plan)
    return Block(output, plan.uses_atomic_add, schedule, _WgradLoops(plan))


@jit_single_dispatch
def emit_operator_unit(operator: _MatmulLoops, builder: Builder, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`, with the built-in operator's function."""
    matmul_kernel.emit_unit(builder, operator.plan, core, unit)


@emit_operator_unit.register(_FpropDgradLoops)
@jitable
def _emit_fprop_dgrad(operator: _FpropDgradLoops, builder: Builder, core: int, unit: int) -> None:
    fprop_dgrad_kernel.emit_unit(builder, operator.plan, core, unit)


@emit_operator_unit.register(_WgradLoops)
@jitable
def _emit_wgrad(operator: _WgradLoops, builder: Builder, core: int, unit: int) -> None:
    wgrad_kernel.emit_unit(builder, operator.plan, core, unit)


@jit_single_dispatch
def get_operator_range(operator: _MatmulLoops, core: int, index: int) -> OutputRange:
    """Return the output range of task `index` of `core`."""
    tasks = operator.plan.matmul.tasks
    tile = matmul_tiles.get_tile(tasks, index * tasks.cores + core, 0)
    rows = min(tasks.m.task_extent, tasks.m.length - tile.first_m)
    columns = min(tasks.n.task_extent, tasks.n.length - tile.first_n)
    return OutputRange(matmul_tiles.get_c_offset(tasks, tile), rows, columns, tasks.n.length)


@get_operator_range.register(_FpropDgradLoops)
@jitable
def _get_fprop_dgrad_range(operator: _FpropDgradLoops, core: int, index: int) -> OutputRange:
    """Return the rows of all stride phases, including the positions that are only zeroed."""
    plan = operator.plan
    tasks, target, c0, step = plan.tasks, plan.target, plan.image.c0, plan.height.step
    tile = get_fprop_dgrad_tile(plan, share(tasks.task_count, plan.cores, core)[0] + index, 0)
    first_row = tile.first_pixel // plan.image.width.positions * step
    rows = min(tasks.row_count * step, plan.height.output_extent - first_row)
    channels = min(tasks.channels, count_group_channels(target, tile.group) - tile.first_channel)
    plane = get_plane_address(target, tile.batch, tile.depth, tile.group, tile.first_channel)
    row_elements = plan.width.output_extent * c0
    offset = plane - target.address + first_row * row_elements
    return OutputRange(offset, max(channels // c0, 0), rows * row_elements, target.pixel_count * c0)


@get_operator_range.register(_WgradLoops)
@jitable
def _get_wgrad_range(operator: _WgradLoops, core: int, index: int) -> OutputRange:
    plan = operator.plan
    task = get_wgrad_task(plan, share(plan.tasks.task_count, plan.cores, core)[0] + index)
    rows = task.channel_blocks * task.taps.row_count * task.taps.column_count
    if min(task.channel_blocks, task.m, task.segments) <= 0:
        return OutputRange(0, 0, 0, 0)
    offset, c0 = task.grad_weight - plan.grad_weight.address, plan.image.c0
    return OutputRange(offset, rows, task.m * c0, plan.weight_row_count * c0)
