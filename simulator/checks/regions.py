"""The fast race check's division of a tensor into regions, each with its own ShadowCell.

A kernel may carve many operands out of one buffer. With one cell they would all seem to race. So an
access that starts in bytes which nothing has accessed yet begins a region, with a fresh cell. A
region extends to the start of the next, and an access is recorded in every region that it meets.
"""

from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.records import view_span

_TENSOR_SHIFT = 32  # a key has the tensor id above the byte offset


@jitable
def make_region_key(tensor: int, byte: int) -> int:
    return tensor << _TENSOR_SHIFT | byte


@jitable
def find_region(state: HazardState, key: int) -> int:
    """Return the index of the region that contains `key`. Each tensor has one at byte 0."""
    regions, low, high = view_span(state.regions), 0, state.region_count
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if regions[middle].start_key <= key else (low, middle)
    return low


@jitable
def claim_regions(state: HazardState, start_key: int, end_key: int) -> tuple[int, int]:
    """Note an access to [start_key, end_key), and return the index range of its regions."""
    regions, first = view_span(state.regions), find_region(state, start_key)
    region = regions[first]
    # Consecutive instructions that fill adjacent bytes, such as the rows of a tile, share a region.
    is_continuation = start_key == region.end_key and region.instruction == state.instruction - 1
    is_untouched = start_key >= region.end_key and start_key > region.start_key
    if is_untouched and not is_continuation and state.region_count < len(regions):
        first += 1
        _insert_region(state, first, start_key)
    end = first
    while end < state.region_count and regions[end].start_key < end_key:
        regions[end].end_key = max(regions[end].end_key, end_key)
        regions[end].instruction = state.instruction
        end += 1
    return first, end


@jitable
def _insert_region(state: HazardState, index: int, start_key: int) -> None:
    regions = view_span(state.regions)
    unused_cell = regions[state.region_count].cell
    for position in range(state.region_count, index, -1):
        regions[position] = regions[position - 1]
    regions[index].start_key = regions[index].end_key = start_key
    regions[index].cell = unused_cell
    state.region_count += 1
