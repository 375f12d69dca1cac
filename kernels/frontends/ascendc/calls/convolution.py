"""Call records for the convolution objects, which run the built-in kernels' loops.

The loops address whole tensors. A task's pointers are at its first sample, channel and row, so each
call moves the plan's tensors to where sample 0 and channel 0 fall on those pointers.
"""

import ctypes
from enum import IntEnum
from typing import NamedTuple

from cubesim.kernels.conv.fprop_dgrad.kernel import emit_filter_passes
from cubesim.kernels.conv.fprop_dgrad.output import write_tile
from cubesim.kernels.conv.fprop_dgrad.plan import FpropDgradPlan
from cubesim.kernels.conv.fprop_dgrad.tiles import FpropDgradTile
from cubesim.kernels.conv.input_window import get_pass_taps
from cubesim.kernels.conv.wgrad.kernel import emit_k_loop
from cubesim.kernels.conv.wgrad.plan import STEPS_PER_UNIT, WgradPlan
from cubesim.kernels.conv.wgrad.tiles import PlaneRange, WgradTask, get_tile
from cubesim.kernels.frontends.ascendc.call_builder import CallBuilder
from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Source
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import Span, view_span
from cubesim.simulator.machine import ceil_div
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.queues import free_tensor, get_latest_tensor, is_slot_allocated
from cubesim.tiling.cann import enums, structs

_STRUCTS = (
    structs.TConv3DBackpropInputTiling,
    structs.Conv3DBackpropInputTilingData,
    structs.TConv3DBpFilterTiling,
    structs.Conv3DBpFilterParams,
    structs.TConv3DBpFilterBasicBlockTiling,
    structs.Conv3DBackpropFilterTilingData,
)
_SCALAR_TYPES: dict[type, str] = {
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_uint64: "uint64_t",
}


class ComputeDgradTap(NamedTuple):
    """Add a depth tap to a tile of grad_input, and write the tile after the last tap."""

    grad_input: Destination
    grad_output: Source
    weight: Source
    plan_index: int
    depth: int
    first_row: int  # of the task, in grad_input
    m_index: int
    n_index: int
    m: int
    n: int
    depth_tap: int

    def emit(self, builder: CallBuilder) -> None:
        plan = _get_plan(builder.dgrad_plans, self.plan_index)
        tile = _bind_dgrad_task(plan, self)
        ends_tile = self.depth_tap == plan.depth.taps - 1
        emit_filter_passes(builder, plan, tile, self.depth_tap, 0, ends_tile)
        if ends_tile and is_slot_allocated(builder, plan.l0.c):
            write_tile(builder, plan, tile)


class FreeDgradWeights(NamedTuple):
    """Free the chunk of weights that stayed in L1, if there is one."""

    plan_index: int

    def emit(self, builder: CallBuilder) -> None:
        _free_weights(builder, _get_plan(builder.dgrad_plans, self.plan_index))


class ComputeWgradSteps(NamedTuple):
    """Run up to STEPS_PER_UNIT steps of a tile of grad_weight, and write it after its last."""

    grad_weight: Destination
    grad_output: Source
    input: Source
    plan_index: int
    m: int  # of the task, as are the next three
    channel_blocks: int
    first_row: int
    row_count: int
    tile_index: int  # which also counts the empty tiles of a partial group
    first_step: int
    is_atomic: bool

    def emit(self, builder: CallBuilder) -> None:
        plan = _get_plan(builder.wgrad_plans, self.plan_index)
        task = _bind_wgrad_task(plan, self)
        m, n = get_tile(plan, task, self.tile_index)
        emit_k_loop(builder, plan, task, m, n, self.first_step)


@jitable
def _get_plan[Plan](plans: Span[Plan], index: int) -> Plan:
    if not 0 <= index < len(view_span(plans)):
        raise ValueError("call a convolution object's Init before any scalar read of computed data")
    plan: Plan = view_span(plans)[index]
    return plan


@jitable
def _free_weights(builder: Builder, plan: FpropDgradPlan) -> None:
    if is_slot_allocated(builder, plan.b.queue):
        free_tensor(builder, plan.b.queue, get_latest_tensor(builder, plan.b.queue))


@jitable
def _bind_dgrad_task(plan: FpropDgradPlan, call: ComputeDgradTap) -> FpropDgradTile:
    height, width, c0 = plan.image.height, plan.image.width, plan.image.c0
    source_row = ceil_div(max(call.first_row - height.pad_before, 0), height.spacing)
    first_pixel = call.first_row * width.positions
    plan.source.address = call.grad_output - source_row * width.length * c0  # type: ignore[misc]
    plan.target.address = call.grad_input - first_pixel * c0  # type: ignore[misc]
    plan.weight = call.weight  # type: ignore[misc]
    return FpropDgradTile(
        batch=0,
        depth=call.depth,
        group=0,
        m_index=call.m_index,
        n_index=call.n_index,
        first_pixel=first_pixel + call.m_index * plan.base_m,
        m=call.m,
        first_channel=call.n_index * plan.base_n,
        n=call.n,
        row_phase=0,
        column_phase=0,
        phase_count=1,
    )


@jitable
def _bind_wgrad_task(plan: WgradPlan, call: ComputeWgradSteps) -> WgradTask:
    height, width, c0 = plan.image.height, plan.image.width, plan.image.c0
    input_row = max(call.first_row * height.stride - height.pad_before, 0)
    first_pixel, n = (
        call.first_row * width.positions,
        call.channel_blocks * height.taps * width.taps,
    )
    plan.input.address = call.input - input_row * width.length * c0  # type: ignore[misc]
    plan.grad_output.address = call.grad_output - first_pixel * c0  # type: ignore[misc]
    plan.uses_atomic_add = call.is_atomic  # type: ignore[misc]
    plan.depth.pad_before = 0  # type: ignore[misc]
    plan.m.group_count = ceil_div(call.m, plan.m.group_tiles * plan.m.base)  # type: ignore[misc]
    plan.n.group_count = ceil_div(n * c0, plan.n.group_tiles * plan.n.base)  # type: ignore[misc]
    return WgradTask(
        group=0,
        depth_tap=0,
        first_m=0,
        m=call.m,
        first_block=0,
        channel_blocks=call.channel_blocks,
        grad_weight=call.grad_weight,
        taps=get_pass_taps(plan.image, 0),
        planes=PlaneRange(0, 1, 0, 1),
        first_row=call.first_row,
        row_count=call.row_count,
        segments=1,
        segment_pixels=call.row_count * width.positions,
    )


def generate_header() -> str:
    """Return the enumerations and the tiling structs of the host API."""
    return "\n".join(
        [
            f"namespace cubesim {{ constexpr int64_t WGRAD_STEPS_PER_CALL = {STEPS_PER_UNIT}; }}",
            "namespace ConvCommonApi {",
            *map(_format_enum, (enums.TPosition, enums.ConvFormat, enums.ConvDtype)),
            "}",
            "namespace AscendC::tiling {",
            *map(_format_struct, _STRUCTS),
            "}",
            *(f"using AscendC::tiling::{cls.__name__};" for cls in _STRUCTS),
        ]
    )


def _format_enum(cls: type[IntEnum]) -> str:
    members = ", ".join(f"{name} = {member.value}" for name, member in cls.__members__.items())
    return f"enum class {cls.__name__} {{ {members} }};"


def _format_struct(cls: type[structs.Struct]) -> str:
    members = [
        f"{_SCALAR_TYPES.get(field[1], field[1].__name__)} {field[0]}{{}};"
        for field in cls._fields_
    ]
    if cls is structs.Conv3DBackpropFilterTilingData:
        members.insert(1, "uint32_t reserved{};")  # the padding that `to_dict` may list
    return f"struct {cls.__name__} {{ {' '.join(members)} }};"


CALLS = (ComputeDgradTap, FreeDgradWeights, ComputeWgradSteps)
