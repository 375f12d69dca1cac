"""The interface that every front end implements, and the operator that runs it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import NoneType

from cubesim.kernels.operator import Operand, Operator, RooflineInputs
from cubesim.platforms.dtypes import get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program
from cubesim.simulator.program.memory_plan import TensorRole
from cubesim.tiling.base import Problem, TilingOrigin


class KernelSource(Problem[None], ABC):
    """A user-defined kernel: a problem that builds its program itself and takes no tiling.

    Attributes:
        name: The display name, or None while the kernel is incomplete.
        cube_cores: The number of cube cores that it runs on.
        vector_cores: The number of vector cores, numbered after the cube cores.
        useful_macs: The multiply-accumulate count for the roofline, or None if unknown.
    """

    __slots__ = ()

    name: str | None
    cube_cores: int
    vector_cores: int
    useful_macs: int | None

    @property
    def cores(self) -> int:
        """The total number of cube and vector cores."""
        return self.cube_cores + self.vector_cores

    def validate_platform(self, platform: Platform) -> None:
        """Raise ProblemError if the front end cannot target `platform`."""

    def fit_to_platform(self, platform: Platform) -> KernelSource:
        """Return the kernel that runs on `platform`, which may have fewer cores than this one."""
        return self

    @abstractmethod
    def build_program(self, platform: Platform) -> Program:
        """Build the instruction stream of every core."""

    @abstractmethod
    def get_operands(self, role: TensorRole) -> Mapping[str, Operand]:
        """Return the GM tensors that have `role`, by name. An inout is an input and an output."""

    @abstractmethod
    def get_peak_mac_rate(self, platform: Platform) -> float:
        """Return one cube core's MACs per cycle for this kernel's dtypes, or 0 without Mmads."""


class DataDependentSource(KernelSource, ABC):
    """A kernel whose scalar code can read its inputs, so that they determine its program."""

    __slots__ = ()

    @abstractmethod
    def bind_inputs(self, inputs: Mapping[str, Array]) -> KernelSource:
        """Return this kernel with the packed inputs that its scalar reads use."""


def _count_bytes(operands: Mapping[str, Operand]) -> int:
    return sum(
        math.prod(operand.shape) * get_element_bytes(operand.dtype) for operand in operands.values()
    )


class KernelSourceOperator(Operator[KernelSource, None]):
    """The operator for any `KernelSource`."""

    tiling_type = NoneType
    has_fields = False
    is_cacheable = False  # a body may read variables that change between runs

    def get_display_name(self, problem: KernelSource) -> str:
        return str(problem.name)

    def get_max_core_count(self, problem: KernelSource, platform: Platform) -> int:
        problem.validate_platform(platform)
        problem = problem.fit_to_platform(platform)
        for field in ("cube_cores", "vector_cores"):
            required, available = getattr(problem, field), getattr(platform, field)
            if required > available:
                raise ProblemError(
                    f"the kernel has {field}={required}, and {platform.name} has {available}"
                )
        if platform.is_coupled and problem.cores > platform.cube_cores:
            raise ProblemError(
                f"the kernel has {problem.cores} cores in all, and {platform.name} has "
                f"{platform.cube_cores}, each of which runs as a cube core or as a vector core"
            )
        return problem.cores

    def choose_default_tiling(
        self, problem: KernelSource, platform: Platform, cores: int
    ) -> tuple[None, TilingOrigin]:
        return None, "user"

    def build_program(
        self, problem: KernelSource, tiling: None, platform: Platform, cores: int
    ) -> Program:
        problem = problem.fit_to_platform(platform)
        if cores != problem.cores:
            raise ProblemError(
                f"the kernel is written for {problem.cores} cores, got cores={cores}; omit cores"
            )
        return problem.build_program(platform)

    def depends_on_inputs(self, problem: KernelSource) -> bool:
        return isinstance(problem, DataDependentSource)

    def bind_inputs(self, problem: KernelSource, inputs: Mapping[str, Array]) -> KernelSource:
        return problem.bind_inputs(inputs) if isinstance(problem, DataDependentSource) else problem

    def get_inputs(self, problem: KernelSource) -> Mapping[str, Operand]:
        return problem.get_operands("input")

    def get_outputs(self, problem: KernelSource) -> Mapping[str, Operand]:
        return problem.get_operands("output")

    def get_roofline_inputs(self, problem: KernelSource, platform: Platform) -> RooflineInputs:
        """Count the declared tensors. After a run, the caller discounts unread input bytes."""
        macs, mac_rate = problem.useful_macs or 0, problem.get_peak_mac_rate(platform)
        return RooflineInputs(
            useful_macs=macs,
            # The roofline divides this by all cores, but only the cube cores execute MACs.
            compute_cycles=macs / mac_rate * problem.cores / problem.cube_cores if mac_rate else 0,
            read_bytes=_count_bytes(self.get_inputs(problem)),
            written_bytes=_count_bytes(self.get_outputs(problem)),
        )

    def compute_reference(
        self, problem: KernelSource, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        raise ProblemError(
            f"a {type(problem).__name__} has no formula to derive error bounds from; compare "
            "result.outputs with numpy.testing"
        )
