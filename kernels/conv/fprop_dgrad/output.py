"""Output writes of the fprop/dgrad kernel: tiles, and zeros for positions that no tile covers."""

from cubesim.kernels.common.zeroing import acquire_zeroed_accumulator
from cubesim.kernels.conv.fprop_dgrad.phases import get_first_position
from cubesim.kernels.conv.fprop_dgrad.plan import FpropDgradPlan
from cubesim.kernels.conv.fprop_dgrad.tiles import FpropDgradTile
from cubesim.kernels.conv.fprop_dgrad.weights import count_mmad_phases
from cubesim.kernels.conv.tensors import get_fixpipe_layout, get_plane_address
from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.simulator.instructions.fixpipe import ND
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import ceil_div, round_up
from cubesim.simulator.program.batches import share
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.cube_calls import fixpipe
from cubesim.simulator.program.queues import free_tensor, get_latest_tensor, hand_over
from cubesim.simulator.program.sync_calls import sync_all


@jitable
def write_tile(builder: Builder, plan: FpropDgradPlan, tile: FpropDgradTile) -> None:
    """Write the accumulator of `tile` to GM and free it."""
    l0c = get_latest_tensor(builder, plan.l0.c)
    plane = get_plane_address(plan.target, tile.batch, tile.depth, tile.group, tile.first_channel)
    hand_over(builder, plan.l0.c, l0c)
    if plan.scatters_tiles:
        _scatter_tile(builder, plan, tile, plane, l0c)
    else:
        _write_pixels(builder, plan, tile, plane + tile.first_pixel * plan.image.c0, l0c, tile.m)
    free_tensor(builder, plan.l0.c, l0c)


@jitable
def _write_pixels(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    target: int,
    source: int,
    pixels: int,
) -> None:
    """Write pixels that are contiguous in GM, for all of the tile's channels."""
    c0 = plan.image.c0
    pitch = plan.target.pixel_count * c0
    fixpipe(builder, target, source, pixels, tile.n, pitch, get_fixpipe_layout(c0), tile.m, False)


@jit_noinline
def _scatter_tile(
    builder: Builder, plan: FpropDgradPlan, tile: FpropDgradTile, plane: int, l0c: int
) -> None:
    """Write a tile one row or one sample at a time, dropping out-of-bounds pixels."""
    height, width, c0, output = plan.height, plan.width, plan.image.c0, plan.target
    top = get_first_position(height, tile.row_phase)
    left = get_first_position(width, tile.column_phase)
    row_pixels, pixel_offset = plan.image.width.positions, 0
    while pixel_offset < tile.m:
        row, position = divmod(tile.first_pixel + pixel_offset, row_pixels)
        sample, row = divmod(row, plan.image.stack.positions)
        row, column = top + row * height.step, left + position * width.step
        rows = max(height.output_extent - row, 1) if height.step * width.step == 1 else 1
        pixel_count = min(rows * row_pixels - position, tile.m - pixel_offset)
        target = plane + sample * output.depth * output.channels * output.pixel_count
        target += (row * width.output_extent + column) * c0
        source = l0c + pixel_offset * FRACTAL_LINES
        pixel_offset += pixel_count
        if row >= height.output_extent:
            continue
        last_pixel_phases = rows * width.output_extent - column - (pixel_count - 1) * width.step
        full_count = pixel_count - (last_pixel_phases < tile.phase_count)
        if full_count:
            _write_phases(builder, plan, tile, (target, source), full_count, tile.phase_count)
        if full_count < pixel_count and last_pixel_phases > 0:
            addresses = (target + full_count * width.step * c0, source + full_count * FRACTAL_LINES)
            _write_phases(builder, plan, tile, addresses, 1, last_pixel_phases)


@jit_noinline
def _write_phases(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    addresses: tuple[int, int],
    pixels: int,
    phases: int,
) -> None:
    """Write pixels to `addresses` (target, source), interleaving the phases that L0C separates.

    Fixpipe reads consecutive strips, so it writes several phases at once only if they are adjacent.
    """
    (target, source), c0 = addresses, plan.image.c0
    pitch, blocks = plan.width.step * c0, tile.n // c0
    mmad_phases = count_mmad_phases(plan, tile)
    if plan.width.step == 1:
        _write_pixels(builder, plan, tile, target, source, pixels)
    elif phases * mmad_phases == 1 and (plan.image.width.positions < blocks or c0 < FRACTAL_LINES):
        for pixel in range(pixels):
            _write_pixels(
                builder, plan, tile, target + pixel * pitch, source + pixel * FRACTAL_LINES, 1
            )
    else:
        strip_elements = round_up(tile.m, FRACTAL_LINES) * FRACTAL_LINES
        adjacent_phases = phases if mmad_phases > 1 or blocks == 1 else 1
        columns = adjacent_phases * c0
        for phase in range(0, phases, adjacent_phases):
            for block in range(blocks):
                dst = target + (block * plan.target.pixel_count + phase) * c0
                src = source + (phase * blocks + block * mmad_phases) * strip_elements
                fixpipe(builder, dst, src, pixels, columns, pitch, ND, tile.m, False)


@jitable
def _count_output_blocks(plan: FpropDgradPlan) -> int:
    target = plan.target
    return plan.batch * target.depth * target.channels // plan.image.c0 * target.pixel_count


@jitable
def count_zeroing_units(plan: FpropDgradPlan) -> int:
    """Return the units of work per core that zero the output before the first tile."""
    if not plan.zeroes_output:
        return 0
    return ceil_div(
        ceil_div(_count_output_blocks(plan), plan.cores), plan.base_m * plan.base_n // plan.image.c0
    )


@jitable
def zero_output(builder: Builder, plan: FpropDgradPlan, core: int, unit: int) -> None:
    """Zero one tile of this core's partition with Fixpipe. The last unit ends in SyncAll."""
    m, n, c0 = plan.base_m, plan.base_n, plan.image.c0
    l0c = acquire_zeroed_accumulator(builder, plan.l0, plan.b.queue, m, n)
    first, count = share(_count_output_blocks(plan), plan.cores, core)
    block_offset = unit * m * n // c0
    strips, remainder = divmod(max(min(count - block_offset, m * n // c0), 0), m)
    target = plan.target.address + (first + block_offset) * c0
    layout = get_fixpipe_layout(c0)
    if strips:
        fixpipe(builder, target, l0c, m, strips * c0, m * c0, layout, m, False)
    if remainder:
        fixpipe(builder, target + strips * m * c0, l0c, remainder, c0, m * c0, layout, m, False)
    if unit == count_zeroing_units(plan) - 1:
        free_tensor(builder, plan.l0.partial_c, l0c)
        sync_all(builder)
