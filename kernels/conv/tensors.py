"""The NDC1HWC0 tensors of a convolution in GM."""

from typing import NamedTuple

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.simulator.instructions.fixpipe import NZ, NZ_SPLIT, FixpipeLayout
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import round_up
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.tiling.conv.problem import Convolution


class BlockedTensor(NamedTuple):
    """An NDC1HWC0 tensor in GM. Channel counts are rounded up to a multiple of c0."""

    address: int
    depth: int
    channels: int
    group_channels: int
    pixel_count: int  # height * width


def get_blocked_tensors(problem: Convolution) -> tuple[BlockedTensor, BlockedTensor]:
    """Return the forward pass's input and output tensors, with address 0."""
    geometry, channels = problem.geometry, problem.geometry.channels
    depth, height, width, c0 = geometry.depth, geometry.height, geometry.width, geometry.c0
    return (
        BlockedTensor(
            0,
            depth.input,
            round_up(channels.input, c0),
            round_up(channels.input_per_group, c0),
            height.input * width.input,
        ),
        BlockedTensor(
            0,
            depth.output,
            round_up(channels.output, c0),
            round_up(channels.output_per_group, c0),
            height.output * width.output,
        ),
    )


def declare_blocked_tensor(
    memory_plan: MemoryPlan, problem: Convolution, name: str, tensor: BlockedTensor, is_output: bool
) -> BlockedTensor:
    """Declare `tensor` in GM and return it with its address."""
    elements = problem.geometry.batch * tensor.depth * tensor.channels * tensor.pixel_count
    address = memory_plan.declare_gm_tensor(
        name, problem.dtype, elements, "output" if is_output else "input"
    )
    return tensor._replace(address=address)


@jitable
def count_group_channels(tensor: BlockedTensor, group: int) -> int:
    """Return the channel count of `group`. The last group can be smaller than the others."""
    return min(tensor.group_channels, tensor.channels - group * tensor.group_channels)


@jitable
def get_plane_address(
    tensor: BlockedTensor, batch: int, depth: int, group: int, channel: int
) -> int:
    """Return the address of the channel block that starts at `channel` of `group`."""
    planes = (batch * tensor.depth + depth) * tensor.channels + group * tensor.group_channels
    return tensor.address + (planes + channel) * tensor.pixel_count


@jitable
def get_fixpipe_layout(c0: int) -> FixpipeLayout:
    """Return the Fixpipe layout that writes channel blocks of `c0` elements."""
    return NZ if c0 == FRACTAL_LINES else NZ_SPLIT
