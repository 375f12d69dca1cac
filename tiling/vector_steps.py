"""The vector instructions that operators of several types apply to every element."""

from collections.abc import Iterable
from typing import NamedTuple

from cubesim.platforms.capabilities import get_repeat_cost
from cubesim.platforms.dtypes import get_element_bytes
from cubesim.platforms.platform import Platform

GELU_DENOMINATOR_INSTRUCTIONS = "Muls Mul Adds Mul Exp Adds"
GELU_INSTRUCTIONS = f"{GELU_DENOMINATOR_INSTRUCTIONS} Div"


class VectorStep(NamedTuple):
    """A vector instruction that processes every element of a tile."""

    instruction: str
    source_dtype: str
    destination_dtype: str


def list_cast_steps(source_dtype: str, destination_dtype: str) -> list[VectorStep]:
    """Return the Cast between two dtypes, or no step if they are equal."""
    is_equal = source_dtype == destination_dtype
    return [] if is_equal else [VectorStep("Cast", source_dtype, destination_dtype)]


def compute_element_cycles(steps: Iterable[VectorStep], platform: Platform) -> float:
    """Return the cycles of `steps` per element, without overheads or bank conflicts."""
    byte_cycles = sum(
        get_repeat_cost(platform, *step).cycles * max(map(get_element_bytes, step[1:]))
        for step in steps
    )
    return byte_cycles / platform.vector_repeat_bytes
