"""Digests that identify a sweep point and the code that evaluated it.

Point keys are stored in sweep files, so their serialization is part of format version 1.
"""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from cubesim.cases.case import Case
from cubesim.descriptions import describe_problem, describe_tiling
from cubesim.kernels.registry import get_operator
from cubesim.platforms import loader
from cubesim.platforms.entries import FORMAT_1_FIELD_NAMES, PLATFORM_FIELD_NAMES, get_entry_value
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import CubesimError
from cubesim.platforms.support.package_sources import hash_source_files, list_source_files
from cubesim.runtime.simulation import program
from cubesim.simulator import compute_program_digest
from cubesim.sweeps.points import Point
from cubesim.tuner.kernel_factory import get_display_value

KEY_LENGTH = 20
_MODEL_DIGEST_LENGTH = 12
_MODEL_PACKAGES = ("kernels", "platforms", "simulator", "tiling", "runtime", "tuner", "parsing")
_SWEEP_MODEL_FILES = ("points.py", "evaluation.py", "rows.py")


def compute_point_key(point: Point) -> str:
    """Return a digest that is equal for equal points, in any process and any sweep."""
    case = point.case
    tune_options = point.tune_options and {
        name: value for name, value in point.tune_options.items() if name != "threads"
    }
    parts = [
        case.name,
        _identify_problem(point),
        case.tiling and describe_tiling(case.tiling),
        _compute_platform_digest(case.platform),
        case.cores,
        case.l2,
        point.overrides,
        tune_options,
    ]
    if point.factory is not None:
        parts.append({name: get_display_value(value) for name, value in point.parameters.items()})
    if case.max_instructions is not None:
        parts.append(case.max_instructions)
    text = json.dumps(parts, sort_keys=True, default=_encode_value)
    return f"p{_hash_text(text)}"[:KEY_LENGTH]


def list_model_files() -> list[Path]:
    """Return the source files that determine the values in a row."""
    return [
        *list_source_files(f"cubesim.{package}" for package in _MODEL_PACKAGES),
        *(Path(inspect.getfile(member)) for member in (Case, describe_problem)),
        *map(Path(__file__).with_name, _SWEEP_MODEL_FILES),
    ]


@cache
def compute_model_digest() -> str:
    """Return a digest of the timing model's source, so that a sweep never mixes two models."""
    return f"m{hash_source_files(list_model_files())}"[:_MODEL_DIGEST_LENGTH]


def _identify_problem(point: Point) -> object:
    """Return the problem's fields or, if it has none, the digest of its instructions."""
    problem = point.case.problem
    operator = get_operator(problem)
    if operator.has_fields:
        return describe_problem(problem)
    try:
        problem, platform = point.resolve_problem(), point.resolve_platform()
        digest = compute_program_digest(program(problem, platform=platform))
        return digest, operator.get_roofline_inputs(problem, platform).useful_macs or None
    except CubesimError as error:
        return str(error)


@lru_cache(maxsize=256)
def _compute_platform_digest(platform: Platform) -> str:
    """Hash the format 1 fields, and each later field that differs from its family's value."""
    default_values = {name: getattr(loader.platform(), name) for name in FORMAT_1_FIELD_NAMES}
    for name, entry in loader.get_added_entries(platform.family).items():
        default_values[name] = get_entry_value(entry)
    defaults = Platform(**default_values)
    later_names = sorted(
        name
        for name in PLATFORM_FIELD_NAMES
        if name not in FORMAT_1_FIELD_NAMES and getattr(platform, name) != getattr(defaults, name)
    )
    entries = (
        f"{name}={_format_literal(getattr(platform, name))}"
        for name in (*FORMAT_1_FIELD_NAMES, *later_names)
    )
    return _hash_text(f"Platform({', '.join(entries)})")


def _format_literal(value: object) -> str:
    """Format `value` as a Python literal. The JSON round trip reduces enums to built-in types."""
    builtin = json.loads(json.dumps(value))
    return repr(tuple(builtin) if isinstance(builtin, list) else builtin)


def _encode_value(value: object) -> object:
    """Return a JSON-serializable substitute for an override or a tune option."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else [type(value).__name__, str(value)]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
