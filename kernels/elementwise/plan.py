"""The buffers and tile traversal orders of the elementwise kernel."""

from typing import Annotated, NamedTuple

from cubesim.platforms.platform import Platform
from cubesim.simulator.instructions.axis import AxisShape
from cubesim.simulator.machine import MTE2, MTE3, NO_TENSOR, UB, VECTOR, ceil_div, round_up
from cubesim.simulator.program.memory_plan import MemoryPlan, TensorRole
from cubesim.simulator.program.queues import Queue
from cubesim.tiling.elementwise.chip_rules import get_chip_rules
from cubesim.tiling.elementwise.output_layout import count_padded_input_elements, make_output_layout
from cubesim.tiling.elementwise.problem import MAX_RANK, Elementwise
from cubesim.tiling.elementwise.tile_grid import (
    FULL_INDEX,
    INPUT_NAMES,
    OPERAND_INDICES,
    OUTPUT_NAMES,
    TileGrid,
    UbBuffer,
    count_elements,
    get_operand_index,
    list_ub_buffers,
    make_tile_grid,
)
from cubesim.tiling.elementwise.tile_groups import (
    SUMS_PER_BLOCK,
    group_tiles,
    list_traversed_operands,
)
from cubesim.tiling.elementwise.tiling import ElementwiseTiling

MAX_BROADCAST_AXES = MAX_RANK // 2  # after merging, an input's broadcast axes are never adjacent
_MIN_REDUCTION_COLUMNS = 128  # partial-sum columns per core
_ALL_OPERAND_INDICES = (*OPERAND_INDICES, FULL_INDEX)
_NO_QUEUE = Queue(NO_TENSOR, 1, 0, 0, 0, False)


class OperandBinding(NamedTuple):
    """An operand's tensor address, and the first UB slot for its tiles."""

    tensor: int
    slot: int
    elements: int  # including padding


class OperandTile(NamedTuple):
    """The part of an operand that one output tile uses."""

    row_elements: int
    has_rows: bool  # False if broadcast along the tiled axis, which leaves one row


class BroadcastAxis(NamedTuple):
    """A broadcast axis of a tile. Later axes are already expanded, and earlier axes are not."""

    axis: AxisShape  # for one row of the operand tile
    is_tiled_axis: bool  # its length is the tile's row count


class InputBroadcast(NamedTuple):
    """The steps that expand an input to the tile shape, and the UB buffer for the result."""

    expanded: int
    axis_count: int
    axes: Annotated[tuple[BroadcastAxis, ...], MAX_BROADCAST_AXES]  # innermost first


class TraversalAxis(NamedTuple):
    """An axis of the tile grid, with the element strides of the inputs and of the outputs."""

    extent: int
    input_strides: Annotated[tuple[int, ...], FULL_INDEX + 1]
    output_strides: Annotated[tuple[int, ...], FULL_INDEX + 1]
    is_tiled_axis: bool


class Traversal(NamedTuple):
    """One pass over all tiles, grouped so that tiles sharing an operand tile are consecutive.

    The shared operand is `operand_index`. A group is divided into `split_count` tasks. If there are
    several, each writes its sums to `partials` in GM.
    """

    axes: Annotated[tuple[TraversalAxis, ...], MAX_RANK]  # innermost first
    axis_count: int
    operand_index: int
    writes_gradient: Annotated[tuple[bool, ...], len(OPERAND_INDICES)]  # dx0, dx1
    task_count: int
    group_tile_count: int  # 1 unless a gradient is summed across tiles
    split_count: int
    partials: int
    column_count: int  # partial-sum columns per reduction unit


class ScratchBuffers(NamedTuple):
    """UB addresses of the intermediate buffers, or NO_TENSOR if unused."""

    half_wide: int  # intermediate result of a broadcast
    mask: int  # comparison result
    split_dy: int  # dy, halved where the inputs are equal
    zeros: int  # for a Select that cannot take the scalar 0
    picked: int  # masked dy, before its cast to float32
    terms: int  # values to sum, or the output before its cast
    half_terms: int  # intermediate result of a reduction
    total: int  # sum across tiles


class ElementwisePlan(NamedTuple):
    """The constants that the jitted kernel reads."""

    # The operation, or each gradient's comparison. That selects dy or, if ties are split, zero.
    operations: Annotated[tuple[int, ...], len(OPERAND_INDICES)]
    is_gradient: bool
    is_resident: bool
    is_empty: bool
    needs_cast: bool  # the vector unit cannot compute in the dtype
    has_element_select: bool
    copy_multiple: int
    cores: int
    row_count: int  # in a full tile
    tiled_axis_extent: int
    input_queue: Queue
    output_queue: Queue
    inputs: Annotated[tuple[OperandBinding, ...], FULL_INDEX + 1]  # input0, input1, dy
    outputs: Annotated[tuple[OperandBinding, ...], FULL_INDEX + 1]  # dx0, dx1, output
    operand_tiles: Annotated[tuple[OperandTile, ...], FULL_INDEX + 1]
    broadcasts: Annotated[tuple[InputBroadcast, ...], len(OPERAND_INDICES)]
    traversals: Annotated[tuple[Traversal, ...], len(OPERAND_INDICES)]
    scratch: ScratchBuffers


def make_plan(
    problem: Elementwise,
    operations: tuple[int, int],
    tiling: ElementwiseTiling,
    platform: Platform,
    cores: int,
) -> tuple[MemoryPlan, ElementwisePlan]:
    """Declare the tensors and queues, and return the memory plan and the kernel's plan."""
    grid = make_tile_grid(problem, tiling.tile_elements)
    rules = get_chip_rules(problem, platform)
    traversals = _make_traversals(problem, grid, cores, rules.copy_multiple)
    cores = min(cores, max(*(traversal.task_count for traversal in traversals), 1))
    memory_plan = MemoryPlan(platform, vector_cores=cores)
    roles = {name: _get_role(problem, name) for name in problem.tensor_elements}
    addresses, queues = declare_ub_buffers(
        memory_plan, list_ub_buffers(problem, tiling, platform), roles, problem.is_resident
    )

    def get_buffer(name: str) -> int:
        return addresses.get(name, NO_TENSOR)

    def bind_operand(name: str) -> OperandBinding:
        if name not in problem.tensor_elements:
            return OperandBinding(NO_TENSOR, NO_TENSOR, 0)
        elements = count_gm_elements(problem, grid, name, rules.copy_multiple)
        if problem.is_resident:
            return OperandBinding(addresses[name], NO_TENSOR, elements)
        tensor = memory_plan.declare_gm_tensor(name, problem.dtype, elements, roles[name])
        return OperandBinding(tensor, addresses[name], elements)

    inputs = tuple(map(bind_operand, INPUT_NAMES))
    outputs = tuple(map(bind_operand, OUTPUT_NAMES))
    return memory_plan, ElementwisePlan(
        operations=operations,
        is_gradient=problem.is_gradient,
        is_resident=problem.is_resident,
        is_empty=0 in problem.output_shape,
        needs_cast=rules.compute_dtype != problem.dtype,
        has_element_select=rules.has_element_select,
        copy_multiple=rules.copy_multiple,
        cores=cores,
        row_count=grid.row_count,
        tiled_axis_extent=grid.axes[grid.split_axis_index].extent,
        input_queue=queues.get("input", _NO_QUEUE),
        output_queue=queues.get("output", _NO_QUEUE),
        inputs=inputs,
        outputs=outputs,
        operand_tiles=tuple(_make_operand_tile(grid, index) for index in _ALL_OPERAND_INDICES),
        broadcasts=tuple(
            _make_input_broadcast(grid, index, get_buffer(f"wide{index}"))
            for index in OPERAND_INDICES
        ),
        traversals=tuple(
            _declare_partial_sums(memory_plan, traversal, grid, rules.copy_multiple)
            for traversal in traversals
        ),
        scratch=ScratchBuffers(*map(get_buffer, ScratchBuffers._fields)),
    )


def count_gm_elements(problem: Elementwise, grid: TileGrid, name: str, copy_multiple: int) -> int:
    """Return the size of tensor `name` in GM, including its padding."""
    if copy_multiple == 1 or not problem.tensor_elements[name]:
        return problem.tensor_elements[name]
    layout = make_output_layout(grid, get_operand_index(name), copy_multiple)
    if name in OUTPUT_NAMES:
        return layout.padded_elements
    is_read = 0 not in problem.output_shape
    return count_padded_input_elements(layout) if is_read else problem.tensor_elements[name]


def _get_role(problem: Elementwise, name: str) -> TensorRole:
    return "input" if name in problem.input_shapes else "output"


def declare_ub_buffers(
    memory_plan: MemoryPlan,
    buffers: dict[str, UbBuffer],
    roles: dict[str, TensorRole],
    is_resident: bool = False,
) -> tuple[dict[str, int], dict[str, Queue]]:
    """Declare the UB buffers. All inputs share one queue, and all outputs share another."""
    addresses: dict[str, int] = {}
    queues: dict[str, Queue] = {}
    for name, (dtype, elements, slots) in buffers.items():
        role, label = roles.get(name), f"{name}_tile"
        if role is None:
            addresses[name] = memory_plan.buffer(name, UB, dtype, elements)
        elif is_resident:
            addresses[name] = memory_plan.resident(name, dtype, elements, role)
        elif role in queues:
            companion = memory_plan.beside(queues[role], label, UB, dtype, elements)
            addresses[name] = companion.first_slot
        else:
            pipes = (MTE2, VECTOR) if role == "input" else (VECTOR, MTE3)
            queues[role] = memory_plan.queue(label, UB, dtype, elements, slots, pipes)
            addresses[name] = queues[role].first_slot
    return addresses, queues


def _make_operand_tile(grid: TileGrid, operand_index: int) -> OperandTile:
    return OperandTile(
        count_elements(grid.tile_axes[1:], operand_index),
        grid.tile_axes[0].broadcast_operand != operand_index,
    )


def _make_input_broadcast(grid: TileGrid, operand_index: int, expanded: int) -> InputBroadcast:
    axes = grid.tile_axes
    broadcast_axes = [
        BroadcastAxis(
            AxisShape(
                count_elements(axes[1:index], operand_index),
                axes[index].extent,
                count_elements(axes[index + 1 :]),
            ),
            is_tiled_axis=index == 0,
        )
        for index in reversed(grid.find_broadcast_axes(operand_index))
    ]
    padding = [BroadcastAxis(AxisShape(1, 1, 1), False)] * (
        MAX_BROADCAST_AXES - len(broadcast_axes)
    )
    return InputBroadcast(expanded, len(broadcast_axes), (*broadcast_axes, *padding))


def _make_traversals(
    problem: Elementwise, grid: TileGrid, cores: int, copy_multiple: int
) -> tuple[Traversal, Traversal]:
    """Return two traversals. The second is empty unless both gradients are summed across tiles."""
    operands = list_traversed_operands(problem, grid)
    if len(operands) > 1:
        dx0_traversal = _make_traversal(grid, 0, (True, False), cores, copy_multiple)
        return dx0_traversal, _make_traversal(grid, 1, (False, True), cores, copy_multiple)
    has_dx0, has_dx1 = (problem.tensor_elements.get(name, 0) > 0 for name in ("dx0", "dx1"))
    traversal = _make_traversal(grid, operands[0], (has_dx0, has_dx1), cores, copy_multiple)
    return traversal, traversal._replace(task_count=0, split_count=1)


def _make_traversal(
    grid: TileGrid,
    operand_index: int,
    writes_gradient: tuple[bool, bool],
    cores: int,
    copy_multiple: int,
) -> Traversal:
    def make_axis(index: int) -> TraversalAxis:
        input_strides, output_strides = (
            tuple(_get_stride(grid, index, operand, multiple) for operand in _ALL_OPERAND_INDICES)
            for multiple in (1, copy_multiple)
        )
        is_tiled_axis = index == grid.split_axis_index
        return TraversalAxis(
            grid.grid_axes[index].extent, input_strides, output_strides, is_tiled_axis
        )

    order = sorted(
        range(grid.split_axis_index, -1, -1),
        key=lambda index: grid.axes[index].broadcast_operand != operand_index,
    )
    padding = [TraversalAxis(1, (0, 0, 0), (0, 0, 0), False)] * (MAX_RANK - len(order))
    groups = group_tiles(grid, operand_index, writes_gradient[operand_index], cores, copy_multiple)
    return Traversal(
        axes=(*map(make_axis, order), *padding),
        axis_count=len(order),
        operand_index=operand_index,
        writes_gradient=writes_gradient,
        task_count=groups.task_count,
        group_tile_count=groups.tile_count,
        split_count=groups.split_count,
        partials=NO_TENSOR,
        column_count=1,
    )


def _get_stride(grid: TileGrid, axis_index: int, operand_index: int, copy_multiple: int) -> int:
    """Return the elements between operand tiles along a grid axis."""
    if grid.axes[axis_index].broadcast_operand == operand_index:
        return 0
    layout = make_output_layout(grid, operand_index, copy_multiple)
    if axis_index == grid.split_axis_index:
        return layout.tile_pitch
    inner_axes = grid.axes[axis_index + 1 : grid.split_axis_index]
    return layout.row_pitch * count_elements(inner_axes, operand_index)


def _declare_partial_sums(
    memory_plan: MemoryPlan, traversal: Traversal, grid: TileGrid, copy_multiple: int
) -> Traversal:
    if traversal.split_count == 1:
        return traversal
    elements = make_output_layout(grid, traversal.operand_index, copy_multiple).padded_elements
    name, cores = f"dx{traversal.operand_index}_partials", len(memory_plan.cores)
    rows, multiple = traversal.split_count, max(SUMS_PER_BLOCK, copy_multiple)
    max_columns = ceil_div(count_elements(grid.tile_axes), multiple) // rows * multiple
    return traversal._replace(
        partials=memory_plan.declare_gm_tensor(name, "float32", rows * elements, "workspace"),
        column_count=min(max_columns, round_up(ceil_div(elements, cores), _MIN_REDUCTION_COLUMNS)),
    )
