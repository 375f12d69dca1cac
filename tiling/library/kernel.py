"""The description of a library kernel, and the arithmetic of its blocks."""

from typing import NamedTuple

from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.base import AnyProblem, Tiling


class LibraryKernel(NamedTuple):
    """What the library probably runs.

    Attributes:
        problem: The problem, in the layout and dtype that take as long as the library's.
        tiling: Its tiling. None, where nothing is known, stands for the default tiling.
        cores: The core count.
        preceding_passes: Problems that the same launch runs first, such as layout conversions.
        is_generated_dgrad: Whether it is an input gradient from the library's code generator.
        is_int64: Whether `problem` stands for one on int64.
    """

    problem: AnyProblem
    tiling: Tiling | None
    cores: int
    preceding_passes: tuple[LibraryKernel, ...] = ()
    is_generated_dgrad: bool = False
    is_int64: bool = False


def count_cores_per_wave(block_count: int | None, max_cores: int) -> int:
    """Return the core count that takes as long as `block_count` equal blocks, run in waves."""
    return block_count // ceil_div(block_count, max_cores) if block_count else max_cores
