"""The interface between the public API and an operator's kernel, tiling and reference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cubesim.kernels.formats.nz_layout import from_nz, to_nz
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import Shape
from cubesim.simulator import L2State, compute_bandwidth_cycles, compute_launch_us
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program
from cubesim.tiling.base import AnyProblem, TilingOrigin
from cubesim.tiling.elementwise.problem import Add
from cubesim.tiling.search.default import search_default_tiling
from cubesim.tiling.search.space import SearchContext, SearchSpace


class Operand(NamedTuple):
    """An input or output tensor, with its conversions to and from a storage format.

    Attributes:
        shape: The logical shape, as the user passes or receives it.
        dtype: The element type's name.
        pack: Converts an array of `shape` to the storage format.
        unpack: The inverse of `pack`. For the GM format, it accepts a flat array.
        comparisons: The predicates that the operator applies to its two compared inputs.
        is_blocked: Whether the storage format is padded to blocks, such as NZ or NDC1HWC0.
    """

    shape: Shape
    dtype: str
    pack: Callable[[Array], Array]
    unpack: Callable[[Array], Array]
    comparisons: tuple[Callable[[Array, Array], Array], ...] = ()
    is_blocked: bool = False


def make_row_major_operand(shape: Shape, dtype: str) -> Operand:
    """Return an operand stored in row-major order."""
    return Operand(shape, dtype, lambda array: array.copy(), lambda flat: flat.reshape(shape))


def make_nz_operand(shape: Shape, dtype: str) -> Operand:
    """Return an operand stored in the NZ format."""
    return Operand(shape, dtype, to_nz, partial(from_nz, shape=shape), is_blocked=True)


def make_transposed_operand(shape: Shape, dtype: str, axis_order: list[int]) -> Operand:
    """Return an operand whose stored axis `i` is logical axis `axis_order[i]`."""
    inverse_order = np.argsort(axis_order).tolist()
    return Operand(
        shape,
        dtype,
        lambda array: array.transpose(axis_order),
        lambda stored: stored.transpose(inverse_order),
    )


class RooflineInputs(NamedTuple):
    """Lower bounds on a problem's work, independent of the tiling."""

    useful_macs: int
    compute_cycles: float  # on one core at its peak rate
    read_bytes: int  # from GM
    written_bytes: int  # to GM


def make_search_context(
    work: RooflineInputs, platform: Platform, cores: int, l2: L2State = "cold"
) -> SearchContext:
    """Return the context of an unrestricted search for a problem that needs `work`."""
    one_core_us, two_core_us = (
        compute_launch_us(platform, count, count if work.useful_macs else 0) for count in (1, 2)
    )
    per_core_us = two_core_us - one_core_us
    traffic_bytes = work.read_bytes, work.written_bytes
    return SearchContext(
        platform=platform,
        cores=cores,
        scope="extended",
        is_cold=l2 == "cold",
        compute_cycles=math.ceil(work.compute_cycles / cores),
        memory_cycles=math.ceil(compute_bandwidth_cycles(platform, *traffic_bytes, l2 == "warm")),
        launch_cycles=(one_core_us - per_core_us) * platform.clock_mhz,
        launch_cycles_per_core=per_core_us * platform.clock_mhz,
    )


class Operator[ProblemT, TilingT](ABC):
    """The operations that the public API needs for one problem type.

    Attributes:
        tiling_type: The tiling record's class, or NoneType if the problem takes no tiling.
        has_fields: Whether the problem is an immutable record that a file can describe.
        is_cacheable: Whether equal arguments always produce the same program.
        is_exportable: Whether its tilings convert to a vendor tiling struct.
    """

    tiling_type: type[TilingT]
    has_fields = True
    is_cacheable = True
    is_exportable = False

    @abstractmethod
    def get_max_core_count(self, problem: ProblemT, platform: Platform) -> int:
        """Return the usable core count. Raises ProblemError if `platform` cannot run `problem`."""

    def choose_default_tiling(
        self, problem: ProblemT, platform: Platform, cores: int
    ) -> tuple[TilingT, TilingOrigin]:
        """Return the default tiling for `cores` cores, and its origin."""
        context = make_search_context(self.get_roofline_inputs(problem, platform), platform, cores)
        return search_default_tiling(self.make_search_space(problem, context)), "cubesim"

    @abstractmethod
    def build_program(
        self, problem: ProblemT, tiling: TilingT, platform: Platform, cores: int
    ) -> Program:
        """Build the instruction streams. Raises TilingError if `tiling` is illegal."""

    @abstractmethod
    def get_inputs(self, problem: ProblemT) -> Mapping[str, Operand]:
        """Return the input operands, keyed by the name of their GM tensor."""

    @abstractmethod
    def get_outputs(self, problem: ProblemT) -> Mapping[str, Operand]:
        """Return the output operands, keyed by the name of their GM tensor."""

    @abstractmethod
    def get_roofline_inputs(self, problem: ProblemT, platform: Platform) -> RooflineInputs:
        """Return the minimum compute and traffic of `problem`."""

    @abstractmethod
    def compute_reference(self, problem: ProblemT, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute the outputs in float64 from the operator's definition."""

    def depends_on_inputs(self, problem: ProblemT) -> bool:
        """Return whether the program can depend on the values of the inputs."""
        return False

    def bind_inputs(self, problem: ProblemT, inputs: Mapping[str, Array]) -> ProblemT:
        """Return the problem whose program is the one for these packed inputs."""
        return problem

    def get_operands(self, problem: ProblemT) -> dict[str, Operand]:
        """Return the input operands followed by the output operands."""
        return {**self.get_inputs(problem), **self.get_outputs(problem)}

    def get_gm_operands(
        self, problem: ProblemT, tiling: TilingT, platform: Platform
    ) -> dict[str, Operand]:
        """Return the operands as a run stores them, with any padding that the chip requires."""
        return self.get_operands(problem)

    def count_total_cores(self, problem: ProblemT, platform: Platform, cores: int) -> int:
        """Return the cores of both types that a run with `cores` can use."""
        return cores

    def get_display_name(self, problem: ProblemT) -> str:
        """Return the name that reports and plots show."""
        return type(problem).__name__

    def get_file_formats(self, problem: ProblemT, name: str) -> dict[str, Operand]:
        """Return the formats in which a file can store operand `name`, with "ND" first."""
        shape, dtype, *_ = self.get_operands(problem)[name]
        formats = {"ND": make_transposed_operand(shape, dtype, list(range(len(shape))))}
        if len(shape) >= 2:
            formats |= dict.fromkeys(("NZ", "FRACTAL_NZ"), make_nz_operand(shape, dtype))
        return formats

    def get_training_passes(self, problem: ProblemT) -> dict[str, AnyProblem]:
        """Return the "forward", "dgrad" and "wgrad" problems; empty if not a layer's forward."""
        return {}

    def get_image_count(self, problem: ProblemT) -> int | None:
        """Return the batch size if the shape identifies it (convolutions), otherwise None."""
        return None

    def scale_batch(self, problem: ProblemT, scale: Callable[[int], int]) -> ProblemT:
        """Return `problem` with `scale` applied to the extent that grows with the batch size."""
        raise ProblemError(f"{type(problem).__name__} has no batch axis to scale")

    def get_conversion_problems(self, problem: ProblemT) -> dict[str, Add]:
        """Return, by operand, a problem that costs as much as converting it to or from NCDHW."""
        return {}

    def estimate_unpack_time_us(self, problem: ProblemT, platform: Platform) -> float:
        """Return the layout conversion time that `get_conversion_problems` does not cover."""
        return 0.0

    def sum_squared_terms(self, problem: ProblemT, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return, for each output element, the float64 sum of the squares of its terms."""
        return {name: array**2 for name, array in self.compute_reference(problem, inputs).items()}

    def compute_terms(
        self, problem: ProblemT, inputs: Mapping[str, Array], output: str, index: Shape
    ) -> Array:
        """Return the terms of `output[index]` as a flat float32 array, in sequential order.

        Required if an element of `output` has more than one term.
        """
        raise NotImplementedError

    def count_terms_per_element(self, problem: ProblemT, output: str) -> int:
        """Return the maximum number of terms summed into one element of `output`."""
        return 1

    def describe_tile(self, problem: ProblemT, tiling: TilingT, index: Shape) -> str | None:
        """Describe the tile that contains the output element at `index`."""
        return None

    def make_search_space(
        self, problem: ProblemT, context: SearchContext
    ) -> SearchSpace[ProblemT, Any]:
        """Return the space of tilings that `tune` searches.

        Its tiling type is TilingT, which the annotation cannot say because TilingT may be None.
        """
        raise ProblemError(
            f"a {type(problem).__name__} has no tiling to tune; pass its factory to tune_kernel"
        )

    def get_notes(self, problem: ProblemT, tiling: TilingT, platform: Platform) -> tuple[str, ...]:
        """Return warnings about `tiling`, such as a known defect in the vendor's kernel."""
        return ()
