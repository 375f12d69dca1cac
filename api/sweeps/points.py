"""The points of a sweep: the Cartesian product of its arguments."""

import math
import os
from collections.abc import Iterable, Mapping
from itertools import product
from typing import TypedDict

import attrs

from cubesim.cases.case import Case, override_platform_fields, parse_platform
from cubesim.cases.reading import read_cases
from cubesim.descriptions import describe_tiling, get_field_names, read_fields
from cubesim.kernels.frontends.python.kernel import Kernel
from cubesim.kernels.registry import get_operator
from cubesim.parsing.axes import MAX_POINTS, convert_numpy_value, read_axis, take_bounded
from cubesim.parsing.names import normalize_keys
from cubesim.parsing.values import parse_value
from cubesim.platforms.entries import PLATFORM_FIELD_NAMES
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import LimitError, ProblemError, TilingError
from cubesim.platforms.support.file_io import PathLike
from cubesim.runtime.long_runs import parse_max_instructions
from cubesim.simulator import L2State
from cubesim.tiling.base import AnyProblem, Tiling
from cubesim.tuner.kernel_factory import (
    KernelFactory,
    call_factory,
    get_factory_name,
    list_factory_keywords,
    validate_parameter_names,
)

type FieldValues = dict[str, object]
type SweepProblems = (
    AnyProblem | Case | Iterable[AnyProblem | Case] | Mapping[str, AnyProblem | Case] | PathLike
)

PLATFORM_FIELDS = tuple(
    name for name in PLATFORM_FIELD_NAMES if name not in ("name", "family", "calibrated")
)
RUN_FIELDS = ("cores", "l2", "max_instructions")


class TuneOptions(TypedDict, total=False):
    """The keywords of `tune` that a sweep passes through."""

    extended: bool
    pin: Mapping[str, object] | None
    max_bytes: Mapping[str, int] | None
    budget: int | None
    threads: int | None
    progress: bool


@attrs.frozen(kw_only=True)
class Point:
    """A case and its field overrides. These may be illegal, so they are applied on evaluation."""

    case: Case
    overrides: FieldValues = attrs.field(factory=dict)  # of problem, tiling, platform or run fields
    tune_options: TuneOptions | None  # None disables the search
    factory: KernelFactory | None = None  # if set, its kernel replaces the case's problem
    parameters: FieldValues = attrs.field(factory=dict)  # the keywords of `factory`
    samples_long_run: bool = False  # even without max_instructions, as `tune` does

    def resolve_problem(self) -> AnyProblem:
        if self.factory is not None:
            return call_factory(self.factory, self.parameters)
        problem = self.case.problem
        overrides = self._select_overrides(get_field_names(type(problem)))
        return override_problem_fields(problem, overrides)

    def resolve_platform(self) -> Platform:
        return override_platform_fields(self.case.platform, self._select_overrides(PLATFORM_FIELDS))

    def resolve_run_fields(self) -> tuple[int | None, L2State, int | None]:
        """Return (cores, l2, max_instructions)."""
        cores, l2, limit = (
            self.overrides.get(name, getattr(self.case, name)) for name in RUN_FIELDS
        )
        return (
            parse_value(cores, int | None, "cores", ProblemError),
            parse_value(l2, L2State, "l2", ProblemError),
            parse_max_instructions(
                parse_value(limit, int | None, "max_instructions", ProblemError)
            ),
        )

    def resolve_tiling_overrides(self) -> FieldValues:
        """Parse the tiling overrides. Raises TilingError for a field of another operator."""
        problem = self.case.problem
        excluded = {*get_field_names(type(problem)), *PLATFORM_FIELDS, *RUN_FIELDS}
        overrides = {name: self.overrides[name] for name in self.overrides if name not in excluded}
        return read_fields(get_operator(problem).tiling_type, overrides, TilingError)

    def _select_overrides(self, names: Iterable[str]) -> FieldValues:
        return {name: self.overrides[name] for name in names if name in self.overrides}


def override_problem_fields(problem: AnyProblem, overrides: Mapping[str, object]) -> AnyProblem:
    """Return `problem` with `overrides`, whose values may be text."""
    values = read_fields(type(problem), overrides, ProblemError)
    return attrs.evolve(problem, **values) if values else problem  # type: ignore[misc]


def make_points(
    problems: SweepProblems | KernelFactory,
    tilings: object,
    platforms: object,
    vary: Mapping[str, object],
    tune_options: TuneOptions | None,
) -> list[Point]:
    """Return the points in argument order, with the last field of `vary` changing fastest."""
    factory = problems if callable(problems) else None
    cases = _make_cases(problems)
    if not cases:
        return []
    problem_fields, tiling_fields = list_field_names(cases)
    parameter_names = [] if factory is None else _select_parameter_names(factory, vary)
    field_names = [*problem_fields, *tiling_fields, *PLATFORM_FIELDS, *RUN_FIELDS]
    if factory is None:
        description = "a field of these problems or tilings, or a platform"
        vary = normalize_keys(vary, dict.fromkeys(field_names), description, ProblemError)
    axes = {name: read_axis(vary[name], name) for name in vary}
    tiling_axis = [_read_tiling(tiling, tiling_fields) for tiling in read_axis(tilings, "tilings")]
    platform_axis = [
        parse_platform(platform) if platform else None
        for platform in read_axis(platforms, "platforms")
    ]
    point_count = len(cases) * len(tiling_axis) * len(platform_axis)
    point_count *= math.prod(map(len, axes.values()))
    if point_count > MAX_POINTS:
        raise LimitError(
            f"the sweep has {point_count:,} points, and the limit is {MAX_POINTS:,}; split it"
        )
    points = []
    for case, tiling_overrides, platform in product(cases, tiling_axis, platform_axis):
        platform_case = attrs.evolve(case, platform=platform) if platform else case
        for values in product(*axes.values()):
            overrides = tiling_overrides | dict(zip(axes, values, strict=True))
            parameters = {name: overrides.pop(name) for name in parameter_names}
            points.append(
                Point(
                    case=platform_case,
                    overrides=overrides,
                    tune_options=tune_options,
                    factory=factory,
                    parameters=parameters,
                )
            )
    return points


def _select_parameter_names(factory: KernelFactory, names: Iterable[str]) -> list[str]:
    """Return the names that are not platform or run fields, or that `factory` declares."""
    field_names = {*PLATFORM_FIELDS, *RUN_FIELDS} - set(list_factory_keywords(factory)[0])
    parameter_names = [name for name in names if name not in field_names]
    validate_parameter_names(factory, parameter_names)
    return parameter_names


def list_field_names(cases: Iterable[Case]) -> tuple[list[str], list[str]]:
    """Return the distinct (problem field names, tiling field names) of the operators of `cases`."""
    problems = {type(case.problem): case.problem for case in cases}
    tiling_types = [get_operator(problem).tiling_type for problem in problems.values()]
    problem_fields, tiling_fields = (
        list(dict.fromkeys(name for cls in record_types for name in get_field_names(cls)))
        for record_types in (problems, tiling_types)
    )
    return problem_fields, tiling_fields


def _make_cases(problems: SweepProblems | KernelFactory) -> list[Case]:
    if callable(problems):  # Each point replaces this empty kernel.
        return [Case(name=get_factory_name(problems), problem=Kernel(vector_cores=1))]
    if isinstance(problems, str | os.PathLike):
        return read_cases(problems)
    if isinstance(problems, Mapping):
        return [attrs.evolve(_to_case(item, name), name=name) for name, item in problems.items()]
    items = take_bounded(problems, "problems") if isinstance(problems, Iterable) else [problems]
    return [_to_case(item, f"problem-{number}") for number, item in enumerate(items, start=1)]


def _to_case(item: AnyProblem | Case, default_name: str) -> Case:
    return item if isinstance(item, Case) else Case(name=default_name, problem=item)


def _read_tiling(tiling: object, field_names: list[str]) -> FieldValues:
    """Return the fields that a complete or partial tiling sets."""
    if tiling is None:
        return {}
    fields = describe_tiling(tiling) if isinstance(tiling, Tiling) else tiling
    if not isinstance(fields, Mapping):
        raise TilingError(f"tilings must hold tilings or dicts of tiling fields, got {tiling!r}")
    fields = normalize_keys(fields, field_names, "a field of these tilings", TilingError)
    return {name: convert_numpy_value(value) for name, value in fields.items()}
