"""Loading of shipped chips and users' platform files, and saving of platforms."""

import os
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import attrs

from cubesim.platforms.chip_names import suggest_chip_name
from cubesim.platforms.entries import (
    FORMAT_1_FIELD_NAMES,
    PLATFORM_FIELD_NAMES,
    Entries,
    build_platform,
    get_entry_value,
    merge_entries,
)
from cubesim.platforms.ini_format import parse_ini
from cubesim.platforms.platform import Platform, Provenance
from cubesim.platforms.support.errors import CubesimError, PlatformError
from cubesim.platforms.support.file_io import (
    PathLike,
    read_text,
    to_path,
    validate_suffix,
    write_atomically,
)
from cubesim.platforms.toml_format import format_toml, parse_toml

DEFAULT_PLATFORM = "Ascend910B1"
CHIP_DIRECTORY = Path(__file__).parent / "chips"
MAX_EXTENDS_DEPTH = 16
MAX_FILE_BYTES = 1 << 20
_DEFAULT_FAMILY = "2201"

PlatformLike = PathLike | Platform


@cache
def platform_names() -> tuple[str, ...]:
    """Return the names of the chips that ship with cubesim, sorted."""
    return tuple(sorted(path.stem for path in CHIP_DIRECTORY.glob("*.toml")))


def list_chip_names() -> tuple[str, ...]:
    """Return every name that `platform` resolves, sorted: `platform_names` and CANN's bins."""
    return tuple(sorted((*platform_names(), *_read_bins())))


def platform(chip: PlatformLike = DEFAULT_PLATFORM) -> Platform:
    """Load a platform.

    Args:
        chip: A shipped chip's name in any letter case, the path of a `.toml` or CANN `.ini` file,
            or a Platform, which is returned unchanged.

    Returns:
        The platform.

    Raises:
        PlatformError: The name is unknown, or the file is missing or invalid.
    """
    if isinstance(chip, Platform):
        return chip
    if name := _find_shipped_name(chip):
        return _load_shipped_platform(name)
    if isinstance(chip, str | os.PathLike) and _is_file_name(chip):
        return _load_user_platform(to_path(chip))
    raise PlatformError(
        f"{chip!r} is neither a platform's name nor a .toml or .ini file; "
        f"{suggest_chip_name(chip, list_chip_names())}"
    )


def save_platform(chip: PlatformLike, path: PathLike) -> None:
    """Write a standalone platform file atomically. `platform(path)` reads it back equal.

    Args:
        chip: Any argument that `platform` accepts.
        path: The output path, which must end in `.toml`.

    Raises:
        PlatformError: `chip` is invalid, or `path` has another suffix.
        CubesimError: The file cannot be written.
    """
    target = validate_suffix(path, "path", PlatformError, ".toml")
    write_atomically(target, format_toml(platform(chip)))


def fill_added_fields(values: Mapping[str, object]) -> dict[str, object]:
    """Return a saved platform's field values, with the fields that were added after it was saved.

    Each takes the value of the platform's family, or else its declared default. A family of the
    user's own has the capabilities of the default chip's family.
    """
    added_entries = get_added_entries(values.get("family"))
    return {name: get_entry_value(entry) for name, entry in added_entries.items()} | dict(values)


def get_added_entries(family: object) -> Entries:
    """Return the entries of `family` for the fields that file format 1 lacks.

    A float field takes its default, which disables its mechanism: the saved values were fitted
    without it.
    """
    if f"families/{family}" in _list_family_files():
        entries = _read_family_entries(str(family))
    else:
        entries = merge_entries(_read_family_entries(_DEFAULT_FAMILY), {"family": family})
    fields = attrs.fields_dict(Platform)
    entries = {name: entry for name, entry in entries.items() if fields[name].type is not float}
    return {
        name: entries.get(name, fields[name].default)
        for name in PLATFORM_FIELD_NAMES
        if name not in FORMAT_1_FIELD_NAMES
    }


def _is_file_name(name: PathLike) -> bool:
    return Path(name).suffix.lower() in (".toml", ".ini")


def _find_shipped_name(chip: object) -> str | None:
    for list_names in (platform_names, _read_bins):  # the table of bins is read only if needed
        for name in list_names():
            if name.lower() == str(chip).lower():
                return name
    return None


@cache
def _read_bins() -> dict[str, dict[str, object]]:
    return tomllib.loads(read_text(CHIP_DIRECTORY / "bins" / "cann.toml", MAX_FILE_BYTES))


def _read_family_entries(family: str) -> Entries:
    return _read_shipped_entries(f"families/{family}")


@cache
def _list_family_files() -> tuple[str, ...]:
    return tuple(sorted(f"families/{path.stem}" for path in CHIP_DIRECTORY.glob("families/*.toml")))


@cache
def _load_shipped_platform(name: str) -> Platform:
    return build_platform(_read_shipped_entries(name))


@cache
def _read_shipped_entries(name: str) -> Entries:
    if name in _list_family_files():
        overrides = _parse_shipped_file(name)
        overrides |= _parse_shipped_file(f"instructions/{overrides['family']}")
    else:
        overrides = _parse_shipped_file(name) if name in platform_names() else _parse_bin(name)
    parent = overrides.pop("extends", None)
    return merge_entries(_read_shipped_entries(str(parent)), overrides) if parent else overrides


def _parse_shipped_file(name: str) -> Entries:
    path = CHIP_DIRECTORY / f"{name}.toml"
    return parse_toml(read_text(path, MAX_FILE_BYTES), path.name)


def _parse_bin(name: str) -> Entries:
    row = {"name": name, "calibrated": False} | _read_bins()[name]
    return {
        key: Provenance(value=value, basis="documented", source="CANN platform_config")
        if type(value) is int
        else value
        for key, value in row.items()
    }


def _load_user_platform(path: Path) -> Platform:
    try:
        entries = _read_user_entries(path, depth=0)
        chip = build_platform(get_added_entries(entries.get("family")) | entries)
    except CubesimError as error:
        raise PlatformError(f"cannot read the platform in {path}: {error}") from None
    # A file with a shipped chip's name gets that chip's provenance, so differences are reported.
    name = _find_shipped_name(chip.name)
    return attrs.evolve(chip, provenance=_load_shipped_platform(name).provenance) if name else chip


def _read_user_entries(path: Path, depth: int) -> Entries:
    if path.suffix.lower() == ".ini":
        overrides = parse_ini(read_text(path, MAX_FILE_BYTES), path.name, _read_family_entries)
        parent = _read_ini_parent(str(overrides["name"]), str(overrides["family"]))
    else:
        overrides = {"name": path.stem} | parse_toml(read_text(path, MAX_FILE_BYTES), path.name)
        parent = (
            _read_toml_parent(str(overrides.pop("extends")), path, depth)
            if "extends" in overrides
            else {}
        )
    if not parent or parent.get("name") != overrides["name"]:
        overrides.setdefault("calibrated", False)  # calibration is specific to one chip
    return merge_entries(parent, overrides) if parent else overrides


def _read_ini_parent(name: str, family: str) -> Entries:
    """Return the entries of the shipped chip `name` or, if there is none, of `family`."""
    shipped_name = _find_shipped_name(name)
    if shipped_name and _load_shipped_platform(shipped_name).family == family:
        return _read_shipped_entries(shipped_name)
    return _read_family_entries(family)


def _read_toml_parent(name: str, child_path: Path, depth: int) -> Entries:
    if name in _list_family_files() or _find_shipped_name(name):
        return _read_shipped_entries(_find_shipped_name(name) or name)
    if not _is_file_name(name):
        fix = suggest_chip_name(name, list_chip_names() + _list_family_files())
        raise PlatformError(f"extends = {name!r} is unknown; {fix}")
    if depth == MAX_EXTENDS_DEPTH:
        raise PlatformError(f"`extends` is circular, or nested more than {depth} files deep")
    try:
        return _read_user_entries(child_path.parent / name, depth + 1)
    except CubesimError as error:
        if depth:
            raise
        raise PlatformError(f"in {name}, or a file that it extends: {error}") from None
