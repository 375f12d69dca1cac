"""Validation of the `budget`, `pin` and `max_bytes` arguments of `tune`."""

from collections.abc import Mapping

import attrs

from cubesim.platforms.support.errors import ProblemError, TilingError, suggest_fix
from cubesim.platforms.support.validators import convert_integral_float, validate_integer
from cubesim.runtime.job import Job
from cubesim.tiling.search.space import FieldValue

_MAX_BUDGET = 10**15


def parse_budget(budget: object) -> int | None:
    if budget is None:
        return None
    return validate_integer(convert_integral_float(budget), "budget", 0, ProblemError, _MAX_BUDGET)


def parse_pins(job: Job, pin: object) -> dict[str, FieldValue]:
    """Return the pinned values, converted and validated by the tiling's fields."""
    pins = _parse_mapping(pin, "pin", "{'base_m': 128}")
    if pins and job.tiling is None:
        raise TilingError(f"a {type(job.problem).__name__} has no tiling to pin")
    for name in pins:
        if name not in (fields := attrs.fields_dict(type(job.tiling))):
            raise TilingError(
                f"pin has the key {name!r}, which is not a field of {type(job.tiling).__name__}; "
                f"{suggest_fix(name, fields)}"
            )
    return {name: getattr(attrs.evolve(job.tiling, **pins), name) for name in pins}


def parse_max_bytes(max_bytes: object) -> dict[str, int]:
    """Return the limits, keyed by upper-case buffer name."""
    return {
        str(name).upper(): validate_integer(
            convert_integral_float(size), f"max_bytes[{name!r}]", 0, TilingError
        )
        for name, size in _parse_mapping(max_bytes, "max_bytes", "{'L1': 262144}").items()
    }


def _parse_mapping(value: object, name: str, example: str) -> Mapping[str, object]:
    if value is not None and not isinstance(value, Mapping):
        raise TilingError(f"{name} must be a dict such as {example}, got {value!r}")
    return value or {}
