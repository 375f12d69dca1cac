"""The Case record, and conversion of its platform to and from a file's form."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

from cubesim.descriptions import Description, describe_problem, describe_tiling
from cubesim.kernels.registry import get_operator
from cubesim.parsing.names import normalize_keys
from cubesim.parsing.values import parse_value
from cubesim.platforms import loader
from cubesim.platforms.entries import (
    FORMAT_1_FIELD_NAMES,
    PLATFORM_FIELD_NAMES,
    get_platform_fields,
)
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import PlatformError, ProblemError, TilingError
from cubesim.platforms.support.file_io import to_builtin
from cubesim.platforms.support.validators import (
    make_choice_field,
    make_converted_field,
    make_integer_field,
)
from cubesim.runtime.long_runs import parse_max_instructions
from cubesim.runtime.result import Result
from cubesim.runtime.simulation import estimate
from cubesim.simulator import L2State
from cubesim.tiling.base import AnyProblem, Tiling
lazy from cubesim.ascendc import AscendCKernel
lazy from cubesim.cases.ascendc_kernels import describe_kernel


def normalize_name(name: object, label: str) -> str:
    """Return `name` as an NFC string, with whitespace and control characters collapsed."""
    is_valid_type = isinstance(name, str | int) and not isinstance(name, bool)
    tokens = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", str(name)).split()
    if not is_valid_type or not tokens:
        raise ProblemError(f"{label} must be a non-empty string, got {name!r}")
    return unicodedata.normalize("NFC", " ".join(tokens))


def validate_unique_names(names: Iterable[str], label: str) -> None:
    """Raise ProblemError for a duplicate name. `label` is the plural noun for the message."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ProblemError(f"two {label} are named {name!r}; rename one")


@attrs.frozen(kw_only=True)
class Case:
    """A named set of arguments for `estimate`.

    Attributes:
        name: One line of text.
        problem: The problem to run.
        tiling: Its tiling, or None for the default tiling.
        platform: The chip. The constructor accepts any argument of `cubesim.platform`.
        cores: The core count, or None for all cores.
        l2: The initial state of the L2 cache: "cold" or "warm".
        max_instructions: The size of the sample of a longer run, or None for an exact run.

    Raises:
        ProblemError: `name`, `problem`, `cores`, `l2` or `max_instructions` is invalid.
        TilingError: `tiling` belongs to another operator.
        PlatformError: `platform` is invalid.
    """

    name: str = make_converted_field(normalize_name)
    problem: AnyProblem
    tiling: Tiling | None = None
    platform: Platform = attrs.field(
        factory=loader.platform, converter=loader.platform, repr=lambda chip: repr(chip.label)
    )
    cores: int | None = make_integer_field(ProblemError, None)
    l2: L2State = make_choice_field(ProblemError, "cold", "warm")
    max_instructions: int | None = make_converted_field(parse_max_instructions, None)

    def __attrs_post_init__(self) -> None:
        tiling_type = get_operator(self.problem).tiling_type
        if self.tiling is not None and type(self.tiling) is not tiling_type:
            raise TilingError(
                f"a {type(self.problem).__name__} takes a {tiling_type.__name__}, "
                f"got {self.tiling!r}"
            )

    def estimate(self) -> Result:
        """Run `cubesim.estimate` on this case.

        Returns:
            The timing result.

        Raises:
            ProblemError: The platform cannot run the problem.
            TilingError: The tiling is illegal on the platform.
        """
        return estimate(
            self.problem,
            self.tiling,
            platform=self.platform,
            cores=self.cores,
            l2=self.l2,
            max_instructions=self.max_instructions,
        )


def describe_case(case: Case, directory: Path) -> Description:
    """Return the case as the table that a case file in `directory` stores."""
    tiling = case.tiling and {"complete": True, **describe_tiling(case.tiling)}
    description = {
        "name": case.name,
        "platform": to_builtin(describe_platform(case.platform)),
        "cores": case.cores,
        "l2": case.l2,
        "max_instructions": case.max_instructions,
        **_describe_case_problem(case.problem, directory),
        "tiling": tiling,
    }
    return {key: value for key, value in description.items() if value is not None}


def _describe_case_problem(problem: AnyProblem, directory: Path) -> Description:
    if get_operator(problem).has_fields or not isinstance(problem, AscendCKernel):
        return {"problem": describe_problem(problem)}
    return {"ascendc": describe_kernel(problem, directory)}


def describe_platform(chip: Platform) -> str | Description:
    """Return a shipped chip's name and modified fields, or every field of any other chip."""
    fields = get_platform_fields(chip)
    if chip.name not in loader.list_chip_names():
        return fields
    shipped_fields = get_platform_fields(loader.platform(chip.name))
    overrides = {name: value for name, value in fields.items() if value != shipped_fields[name]}
    return {"extends": chip.name, **overrides} if overrides else chip.name


def parse_platform(description: object, directory: Path = Path()) -> Platform:
    """Load a platform from a name, a path relative to `directory`, or a table of overrides."""
    if isinstance(description, str):
        text = description.strip()
        return loader.platform(directory / Path(text).expanduser() if Path(text).suffix else text)
    if not isinstance(description, Mapping):
        return loader.platform(description)  # type: ignore[arg-type]  # it validates the type
    valid_keys = ("extends", *PLATFORM_FIELD_NAMES)
    overrides = normalize_keys(description, valid_keys, "a field of a platform", PlatformError)
    if "extends" not in overrides and overrides.keys() >= set(FORMAT_1_FIELD_NAMES):
        overrides = loader.fill_added_fields(overrides)
    parent = parse_platform(overrides.pop("extends", loader.DEFAULT_PLATFORM), directory)
    chip = override_platform_fields(parent, overrides)
    if chip.name == parent.name:
        return chip
    return attrs.evolve(chip, provenance={}, calibrated=overrides.get("calibrated") is True)


def override_platform_fields(chip: Platform, overrides: Mapping[str, object]) -> Platform:
    """Return `chip` with `overrides` applied, parsing the values that are text."""
    fields = attrs.fields_dict(Platform)
    values = {
        name: parse_value(value, fields[name].type or object, name, PlatformError)
        for name, value in overrides.items()
    }
    return attrs.evolve(chip, **values) if values else chip  # type: ignore[arg-type]
