"""The validated arguments of one run, with defaults applied."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from types import NoneType
from typing import Any, get_args

import attrs

from cubesim.kernels.operator import Operand, Operator
from cubesim.kernels.registry import get_operator
from cubesim.platforms import loader
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError, TilingError
from cubesim.platforms.support.validators import validate_integer
from cubesim.runtime.input_arrays import pack_inputs
from cubesim.simulator import Array, L2State, Program
from cubesim.tiling.base import Problem, TilingOrigin


@attrs.frozen(kw_only=True)
class Job[T = Any]:
    """Everything that determines the timing of a run. `T` is the tiling type.

    Attributes:
        problem: The operator problem or kernel.
        tiling: The tiling; None for a kernel.
        platform: The chip.
        cores: The number of cores available to the kernel.
        l2: The initial state of the L2 cache.
        packed_inputs: The inputs by name, if the program can depend on their values.
    """

    problem: Problem[T]
    tiling: T
    platform: Platform
    cores: int
    l2: L2State
    packed_inputs: Mapping[str, Array] = attrs.field(eq=False, repr=False, factory=dict)

    @property
    def operator(self) -> Operator[Problem[T], T]:
        """The operator that implements `problem`."""
        return get_operator(self.problem)

    @cached_property
    def tiling_origin(self) -> TilingOrigin:
        """The source of the default tiling if `tiling` equals it, and otherwise "user"."""
        default, origin = _get_default_tiling(self.problem, self.platform, self.cores)
        return origin if self.tiling == default else "user"

    def get_gm_operands(self, names: Iterable[str]) -> dict[str, Operand]:
        """Return the operands `names`, with conversions to and from this run's GM layout."""
        operands = self.operator.get_gm_operands(self.problem, self.tiling, self.platform)
        return {name: operands[name] for name in names}

    def get_program(self) -> Program:
        """Return the job's program. Raises TilingError if the tiling is illegal."""
        if not self.operator.is_cacheable:
            return self._pinned_program
        return _build_cached_program(self.problem, self.tiling, self.platform, self.cores)

    @cached_property
    def _pinned_program(self) -> Program:
        """The program as first built. A user's body may read variables that change afterwards."""
        problem = self.bound_problem
        return self.operator.build_program(problem, self.tiling, self.platform, self.cores)

    @property
    def bound_problem(self) -> Problem[T]:
        """The problem that gives this job's program without further inputs."""
        return self.operator.bind_inputs(self.problem, self.packed_inputs)

    def bind_inputs(self, inputs: Mapping[str, object] | None, is_partial: bool) -> Job[T]:
        """Return the job for these inputs, which is this one unless its program depends on them."""
        if inputs is None or not self.operator.depends_on_inputs(self.problem):
            return self
        operands = self.operator.get_inputs(self.problem)
        return attrs.evolve(self, packed_inputs=pack_inputs(inputs, operands, is_partial))


def make_job[T](
    problem: Problem[T],
    tiling: T | None,
    platform: loader.PlatformLike,
    cores: int | None,
    l2: L2State = "cold",
) -> Job[T]:
    """Validate the arguments of `simulate` and apply their defaults."""
    operator, platform = get_operator(problem), loader.platform(platform)
    problem_name = type(problem).__name__
    max_cores = operator.get_max_core_count(problem, platform)
    cores = max_cores if cores is None else validate_integer(cores, "cores", 1, ProblemError)
    if cores > max_cores:
        raise ProblemError(
            f"cores={cores} is more than the {max_cores} that {platform.name} provides for this "
            f"{problem_name}; cores must be in [1, {max_cores}]"
        )
    validate_l2_state(l2)
    if tiling is None:
        tiling = _get_default_tiling(problem, platform, cores)[0]
    elif operator.tiling_type is NoneType:
        raise TilingError(f"a {problem_name} takes no tiling; omit the tiling argument")
    elif type(tiling) is not operator.tiling_type:
        raise TilingError(
            f"a {problem_name} takes a {operator.tiling_type.__name__}, not a "
            f"{type(tiling).__name__}; start from default_tiling(problem)"
        )
    return Job(problem=problem, tiling=tiling, platform=platform, cores=cores, l2=l2)


def validate_l2_state(l2: L2State) -> L2State:
    if not isinstance(l2, str) or l2 not in get_args(L2State):
        raise ProblemError(f"l2 must be 'cold' or 'warm', got {l2!r}")
    return l2


def _get_default_tiling[T](
    problem: Problem[T], platform: Platform, cores: int
) -> tuple[T, TilingOrigin]:
    operator = get_operator(problem)
    if not operator.is_cacheable:  # the cache would keep a custom kernel and its machine code
        return operator.choose_default_tiling(problem, platform, cores)
    return _get_cached_default_tiling(problem, platform, cores)


@lru_cache(maxsize=256)
def _get_cached_default_tiling[T](
    problem: Problem[T], platform: Platform, cores: int
) -> tuple[T, TilingOrigin]:
    return get_operator(problem).choose_default_tiling(problem, platform, cores)


@lru_cache(maxsize=16)
def _build_cached_program[T](
    problem: Problem[T], tiling: T, platform: Platform, cores: int
) -> Program:
    """Build a program once for all runs, plots and traces of a job. It holds no instructions."""
    return get_operator(problem).build_program(problem, tiling, platform, cores)
