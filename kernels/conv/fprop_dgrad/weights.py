"""Weight transfers of the fprop/dgrad kernel: GM to L1, and L1 to L0B.

The GM layout is [depth tap][input channel block][tap][output channel], in lines of c0 elements.
"""

from typing import NamedTuple

from cubesim.kernels.common.strided_copy import StridedCopy, emit_strided_copy
from cubesim.kernels.conv.fprop_dgrad.plan import FpropDgradPlan
from cubesim.kernels.conv.fprop_dgrad.tiles import ChannelChunk, FpropDgradTile
from cubesim.kernels.conv.input_window import PassTaps
from cubesim.kernels.conv.tensors import count_group_channels
from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_LOAD2D_FRACTALS
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import ceil_div, round_up
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.cube_calls import load_2d, load_3d, plain_sweep


class WeightSlice(NamedTuple):
    """The input and output channels of the weights that a tile needs for one chunk of K."""

    first_block: int  # of input channels
    block_count: int
    first_output: int
    outputs: int
    line_count: int  # L1 lines that the outputs occupy


class L1WeightLayout(NamedTuple):
    """The location of a filter pass's weights in L1. All fields except `tensor` are in lines."""

    tensor: int
    first: int
    block_pitch: int
    row_pitch: int
    column_pitch: int
    phase_pitch: int


@jitable
def count_mmad_phases(plan: FpropDgradPlan, tile: FpropDgradTile) -> int:
    """Return the number of stride phases that one Mmad computes."""
    return min(plan.tile.phases_per_mmad, tile.phase_count)


@jitable
def _get_weight_slice(
    plan: FpropDgradPlan, tile: FpropDgradTile, chunk: ChannelChunk
) -> WeightSlice:
    c0 = plan.image.c0
    if plan.is_dgrad:
        outputs = chunk.block_count * c0
        return WeightSlice(
            tile.first_channel // c0, tile.n // c0, chunk.first_block * c0, outputs, outputs
        )
    lines = round_up(tile.n, FRACTAL_LINES)
    return WeightSlice(chunk.first_block, chunk.block_count, tile.first_channel, tile.n, lines)


@jitable
def _count_plane_taps(plan: FpropDgradPlan) -> int:
    return plan.height.axis.taps * plan.width.axis.taps


@jitable
def _get_weight_address(
    plan: FpropDgradPlan, tile: FpropDgradTile, depth_tap: int, weights: WeightSlice, tap: int
) -> int:
    block = (tile.group * plan.depth.taps + depth_tap) * plan.weight_blocks + weights.first_block
    line = (block * _count_plane_taps(plan) + tap) * plan.weight_row_count + weights.first_output
    return plan.weight + line * plan.image.c0


@jitable
def _is_tap_major(plan: FpropDgradPlan) -> bool:
    """Return whether the taps of a phase are non-adjacent in GM, and need one copy each."""
    return plan.height.tap_step * plan.width.tap_step > 1


@jitable
def get_resident_chunk(plan: FpropDgradPlan, tile: FpropDgradTile, block_k: int) -> ChannelChunk:
    """Return the chunk that covers all of K, for `keep_weights`."""
    blocks = count_group_channels(plan.source, tile.group) // plan.image.c0
    return ChannelChunk(plan.b.queue.first_slot, 0, blocks, blocks * block_k)


@jit_noinline
def copy_resident_weights(builder: Builder, plan: FpropDgradPlan, tile: FpropDgradTile) -> None:
    """Copy all weights of the tile's channels to L1, in GM order."""
    chunk, c0 = get_resident_chunk(plan, tile, 0), plan.image.c0
    weights = _get_weight_slice(plan, tile, chunk)
    copy = StridedCopy(
        weights.block_count * _count_plane_taps(plan),
        weights.outputs,
        plan.weight_row_count,
        weights.line_count,
    )
    for depth_tap in range(plan.depth.taps):
        target = chunk.tensor + depth_tap * copy.burst_count * weights.line_count * c0
        emit_strided_copy(
            builder, target, _get_weight_address(plan, tile, depth_tap, weights, 0), c0, copy
        )


@jitable
def get_resident_layout(
    plan: FpropDgradPlan, tile: FpropDgradTile, depth_tap: int, taps: PassTaps, chunk: ChannelChunk
) -> L1WeightLayout:
    """Return the location of `taps` within the resident weights."""
    weights, row_taps = _get_weight_slice(plan, tile, chunk), plan.width.axis.taps
    block_pitch = _count_plane_taps(plan) * weights.line_count
    return L1WeightLayout(
        tensor=chunk.tensor + depth_tap * weights.block_count * block_pitch * plan.image.c0,
        first=(taps.first_row * row_taps + taps.first_column) * weights.line_count,
        block_pitch=block_pitch,
        row_pitch=plan.height.tap_step * row_taps * weights.line_count,
        column_pitch=plan.width.tap_step * weights.line_count,
        phase_pitch=weights.line_count,
    )


@jitable
def get_chunk_layout(
    plan: FpropDgradPlan, tile: FpropDgradTile, taps: PassTaps, chunk: ChannelChunk
) -> L1WeightLayout:
    """Return a chunk's layout: [tap][block][phase][output] if tap-major, else GM order."""
    weights = _get_weight_slice(plan, tile, chunk)
    if _is_tap_major(plan):
        block_pitch = count_mmad_phases(plan, tile) * weights.line_count
        pitch = weights.block_count * block_pitch
        return L1WeightLayout(
            chunk.tensor, 0, block_pitch, taps.column_count * pitch, pitch, weights.line_count
        )
    row_pitch = taps.column_count * weights.line_count
    return L1WeightLayout(
        chunk.tensor, 0, taps.row_count * row_pitch, row_pitch, weights.line_count, 0
    )


@jitable
def copy_weight_chunk(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    depth_tap: int,
    taps: PassTaps,
    chunk: ChannelChunk,
) -> None:
    """Copy the weights of `chunk` and `taps` from GM to L1."""
    c0 = plan.image.c0
    weights = _get_weight_slice(plan, tile, chunk)
    plane_taps = _count_plane_taps(plan)
    first_tap = taps.first_row * plan.width.axis.taps + taps.first_column
    source = _get_weight_address(plan, tile, depth_tap, weights, first_tap)
    target = chunk.tensor
    tap_elements, pass_taps = plan.weight_row_count * c0, taps.row_count * taps.column_count
    if _is_tap_major(plan):
        phases = count_mmad_phases(plan, tile)
        copy = StridedCopy(
            weights.block_count,
            weights.outputs,
            plane_taps * plan.weight_row_count,
            phases * weights.line_count,
        )
        for row in range(taps.row_count):
            row_tap = row * plan.height.tap_step * plan.width.axis.taps
            for column in range(taps.column_count):
                for phase in range(phases):
                    tap = row_tap + column * plan.width.tap_step + phase
                    phase_target = target + phase * weights.line_count * c0
                    emit_strided_copy(builder, phase_target, source + tap * tap_elements, c0, copy)
                target += weights.block_count * copy.dst_pitch * c0
        return
    copy_count, count = (
        (1, weights.block_count * plane_taps)
        if pass_taps == plane_taps
        else (weights.block_count, pass_taps)
    )
    copy = StridedCopy(count, weights.outputs, plan.weight_row_count, weights.line_count)
    for _ in range(copy_count):
        emit_strided_copy(builder, target, source, c0, copy)
        source = source + plane_taps * tap_elements
        target = target + count * weights.line_count * c0


@jitable
def load_fprop_weights(
    builder: Builder,
    plan: FpropDgradPlan,
    l0b: int,
    layout: L1WeightLayout,
    taps: PassTaps,
    k_range: tuple[int, int],
) -> None:
    """Load `k_range`, as (first, count) within the chunk, to L0B. L1 is already in L0B order."""
    first_k, k_extent = k_range
    c0, strips = plan.image.c0, layout.column_pitch // FRACTAL_LINES
    block_fractals, fractal = taps.row_count * taps.column_count * strips, FRACTAL_LINES * c0
    gap = layout.block_pitch // FRACTAL_LINES - block_fractals  # the taps of other passes
    index, end = first_k // c0 * strips, (first_k + k_extent) // c0 * strips
    while index < end:
        block = index // block_fractals
        contiguous_end = min(end, (block + 1) * block_fractals) if gap else end
        fractals = min(contiguous_end - index, MAX_LOAD2D_FRACTALS)
        source = layout.tensor + layout.first * c0 + (index + block * gap) * fractal
        load_2d(builder, l0b, source, fractals, 1, 1, False)
        index, l0b = index + fractals, l0b + fractals * fractal


@jitable
def load_dgrad_weights(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    l0b: int,
    layout: L1WeightLayout,
    taps: PassTaps,
    k_range: tuple[int, int],
) -> None:
    """Load `k_range` to L0B transposed, in reverse tap order, which flips the filter.

    The columns of an Mmad over several stride phases are ordered [channel block][phase].
    """
    first_k, k_extent = k_range
    c0 = plan.image.c0
    strips = ceil_div(tile.n, FRACTAL_LINES)
    phases = count_mmad_phases(plan, tile)
    load_count, fractals, pitch = phases, strips, layout.block_pitch
    if phases > 1 and (strips == 1 or layout.block_pitch == phases * layout.phase_pitch):
        load_count, fractals, pitch = 1, phases * strips, layout.phase_pitch
    block, tap = divmod(first_k // c0, taps.row_count * taps.column_count)
    row, column = divmod(taps.row_count * taps.column_count - 1 - tap, taps.column_count)
    for _ in range(k_extent // c0):
        line = layout.first + row * layout.row_pitch + column * layout.column_pitch + block * c0
        for phase in range(load_count):
            if c0 == FRACTAL_LINES:
                source = layout.tensor + (line + phase * layout.phase_pitch) * c0
                target = l0b + phase * FRACTAL_LINES * c0
                load_2d(builder, target, source, fractals, pitch // FRACTAL_LINES, load_count, True)
            else:  # only Load3d transposes float32
                first = line % pitch
                source, lines = layout.tensor + (line - first) * c0, plain_sweep(pitch)
                load_3d(builder, l0b, source, plain_sweep(1), lines, (first, c0), (0, tile.n), True)
        l0b += phases * strips * FRACTAL_LINES * c0
        row, column = (row, column - 1) if column else (row - 1, taps.column_count - 1)
        if row < 0:
            block, row = block + 1, taps.row_count - 1
