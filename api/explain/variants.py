"""Changes to a tiling that may remove a stall or wasted work."""

from collections.abc import Iterator
from typing import Any

import attrs

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import MAX_MMAD_EXTENT
from cubesim.platforms.support.errors import ProblemError, TilingError
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.runtime.bottleneck import list_unused_dataflows
from cubesim.runtime.job import Job
from cubesim.runtime.result import Result
from cubesim.tiling.conv.constraints import is_legal
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling
from cubesim.tiling.conv.unfolding import count_pass_taps, get_unfolded_image, is_stride_split
from cubesim.tiling.conv.windows import is_divisor_or_multiple

# By memory: the tiling fields that count its slots, and those that set the size of a slot.
_SLOT_FIELDS = {
    "L1": (("al1_buffers", "bl1_buffers"), ("step_ka", "step_kb")),
    "L0A": (("al0_buffers", "bl0_buffers"), ("base_k",)),
    "L0C": (("cl0_buffers",), ("base_m",)),
    "UB": (("buffers",), ("tile_elements",)),
}
_TILE_EXTENTS = (256, 128, 64, 32, 16)
_STEP_COUNTS = (9, 7, 4, 3, 2, 1)  # multiples of common tap counts come first


def generate_variants(result: Result) -> Iterator[tuple[str, Any]]:
    """Yield (description, legal tiling): at most three for dataflows, and one per memory."""
    job, dataflows = result.job, list_unused_dataflows(result)
    for names in [[name] for name in dataflows] + [dataflows] * (len(dataflows) > 1):
        tilings = _resize_tiles(job, attrs.evolve(job.tiling, **dict.fromkeys(names, True)))
        if tiling := next((t for t in tilings if is_legal(job.problem, t, job.platform)), None):  # type: ignore[arg-type]
            yield f"set {' and '.join(names)}", tiling
    for memory, stall_cycles in result.single_slot_stall_cycles.items():
        if stall_cycles and memory in _SLOT_FIELDS:
            tilings = _double_slots(job.tiling, *_SLOT_FIELDS[memory])
            if tiling := next((t for t in tilings if _is_buildable(job, t)), None):
                yield f"double-buffer {memory}", tiling


def _is_buildable(job: Job, tiling: object) -> bool:
    try:
        attrs.evolve(job, tiling=tiling).get_program()
    except TilingError, ProblemError:
        return False
    return True


def _double_slots(
    tiling: Any, count_fields: tuple[str, ...], size_fields: tuple[str, ...]
) -> Iterator[Any]:
    """Yield `tiling` with two slots instead of one, and then with slots of half the size too."""
    counts = {name: 2 for name in count_fields if getattr(tiling, name, None) == 1}
    if not counts:
        return
    yield attrs.evolve(tiling, **counts)
    sizes = {name: getattr(tiling, name) for name in size_fields if hasattr(tiling, name)}
    for alignment in (1, FRACTAL_LINES):
        halves = {name: round_up(ceil_div(size, 2), alignment) for name, size in sizes.items()}
        yield attrs.evolve(tiling, **counts, **halves)


def _resize_tiles(job: Job, tiling: Any) -> Iterator[Any]:
    """Yield variants of a convolution's `tiling` that suit its new image, largest tiles first."""
    problem: Any = job.problem
    geometry, image = problem.geometry, get_unfolded_image(problem, tiling)
    is_wgrad = isinstance(tiling, Conv3dBackpropFilterTiling)
    task_count = geometry.channels.groups * problem.target.depth
    task_count *= ceil_div(geometry.batch, image.stack.sample_count)
    if is_wgrad:
        task_count *= geometry.depth.taps
    else:
        task_n = tiling.task_n or tiling.base_n
        task_count *= ceil_div(problem.target.group_channels, task_n)
        phase_count = min(geometry.width.stride, _TILE_EXTENTS[0] // task_n)
        if is_stride_split(tiling) and phase_count > 1 and task_n <= tiling.base_n:
            tiling = attrs.evolve(tiling, task_n=task_n, base_n=phase_count * task_n)
    task_rows = ceil_div(image.height.positions, max(job.cores // task_count, 1))
    pixel_count = round_up(task_rows * image.width.positions, FRACTAL_LINES)
    tiling = attrs.evolve(tiling, task_rows=task_rows)
    for extent in dict.fromkeys(min(extent, pixel_count) for extent in _TILE_EXTENTS):
        sizes = {"base_k": extent} if is_wgrad else _fit_l0_tile(job, tiling, extent)
        for step_count in _STEP_COUNTS if sizes else ():
            yield attrs.evolve(tiling, **sizes, step_ka=step_count, step_kb=step_count)
        if sizes and not is_wgrad:  # a chunk of a large filter may only fit L1 once
            yield attrs.evolve(tiling, **sizes, step_ka=1, step_kb=1, al1_buffers=1)


def _fit_l0_tile(job: Job, tiling: Any, base_m: int) -> dict[str, int]:
    """Return `base_m` and the largest `base_k` that fits L0 and divides a channel block's K."""
    problem: Any = job.problem
    platform, c0 = job.platform, problem.geometry.c0
    if base_m * tiling.base_n * ACCUMULATOR_BYTES * tiling.cl0_buffers > platform.l0c_bytes:
        return {}
    line_bytes = min(platform.l0a_bytes // base_m, platform.l0b_bytes // tiling.base_n)
    max_k = line_bytes // (tiling.l0_slots * problem.geometry.element_bytes) // c0 * c0
    block_k = count_pass_taps(get_unfolded_image(problem, tiling)) * c0
    max_k = min(
        max_k,
        round_up(problem.source.group_channels, c0) * block_k // c0,
        MAX_MMAD_EXTENT // c0 * c0,
    )
    base_k = next((k for k in range(max_k, 0, -c0) if is_divisor_or_multiple(k, block_k)), None)
    return {"base_m": base_m, "base_k": base_k} if base_k else {}
