"""An Ascend C kernel as the `ascendc` table of a case file, which holds `load_kernel`'s arguments.

An argument that TOML and JSON have no type for is a string: "input x 8x2048 float16", "int64 5",
"null", "bytes 0a00ff" or "file tiling.bin".
"""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cubesim.ascendc import AscendCKernel, InOut, Input, Output, Workspace, load_kernel
from cubesim.kernels.frontends.ascendc.arguments import Tensor
from cubesim.parsing.names import normalize_keys
from cubesim.parsing.values import format_value, parse_value
from cubesim.platforms.dtypes import DTYPES
from cubesim.platforms.support.errors import FileFormatError, ProblemError
from cubesim.platforms.support.validators import Shape, validate_mapping
from cubesim.runtime.input_arrays import pack_inputs
from cubesim.tensors.files import load_tensor

# The keys that hold one number or word, with their types.
_SCALAR_TYPES: dict[str, Any] = {
    "entry": str,
    "block_count": int,
    "core_type": str,
    "auto_sync": bool,
    "tiling_key": int,
    "useful_macs": int,
    "timeout": int,
}
KERNEL_KEYS = (
    "source",
    *_SCALAR_TYPES,
    "arguments",
    "defines",
    "include_directories",
    "tiling_header",
    "inputs",
)
SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx", ".asc", ".cce", ".h", ".hpp")
_TENSOR_TYPES = {cls.role: cls for cls in (Input, Output, InOut, Workspace)}
_MAX_STRUCT_BYTES = 1 << 20


def read_kernel(description: object, directory: Path) -> AscendCKernel:
    """Load the kernel of an `ascendc` table, whose paths are relative to `directory`."""
    table = normalize_kernel_table(description)
    if missing_keys := [key for key in (*KERNEL_KEYS[:3], "arguments") if key not in table]:
        raise ProblemError(f"an Ascend C kernel needs {' and '.join(missing_keys)}")
    options: dict[str, Any] = {
        key: table[key]
        if key == "entry"
        else parse_value(table[key], value_type, key, ProblemError)
        for key, value_type in _SCALAR_TYPES.items()
        if key in table
    }
    if "tiling_header" in table:
        options["tiling_header"] = _resolve_path(table["tiling_header"], directory)
    includes = table.get("include_directories", [])
    kernel = load_kernel(
        _resolve_path(table["source"], directory),
        arguments=_parse_argument(table["arguments"], directory),
        defines=table.get("defines"),
        include_directories=[
            _resolve_path(path, directory)
            for path in (includes if isinstance(includes, list) else [includes])
        ],
        **options,
    )
    inputs = {
        name: load_tensor(_resolve_path(value, directory), kernel, name)
        if isinstance(value, str)
        else value
        for name, value in validate_mapping(table.get("inputs", {}), "inputs", ProblemError).items()
    }
    return kernel.bind_inputs(pack_inputs(inputs, kernel.get_operands("input"), is_partial=True))


def normalize_kernel_table(description: object) -> dict[str, Any]:
    table = validate_mapping(description, "ascendc", FileFormatError)
    return normalize_keys(table, KERNEL_KEYS, "a key of an Ascend C kernel", ProblemError, {})


def describe_kernel(kernel: AscendCKernel, directory: Path) -> dict[str, object]:
    """Return the `ascendc` table of a kernel; the inverse of `read_kernel`."""
    settings = kernel.get_settings()
    paths = [settings.pop("path"), *settings["include_directories"]]
    source, *includes = (os.path.relpath(path, directory) for path in paths)
    table = {"source": source} | settings
    table["include_directories"] = includes
    table["tiling_header"] = (header := settings["tiling_header"]) and os.path.relpath(
        header, directory
    )
    table["arguments"] = _format_argument(settings["arguments"])
    table["inputs"] = {name: array.tolist() for name, array in settings["inputs"].items()}
    return {
        key: value
        for key, value in table.items()
        if value not in (None, [], {}) or key == "arguments"
    }


def parse_kernel_options(texts: Mapping[str, str]) -> dict[str, Any]:
    """Return the `ascendc` table for command-line options."""
    table = normalize_kernel_table(texts)
    if "arguments" in table:
        try:
            table |= tomllib.loads(f"arguments = {table['arguments']}")
        except tomllib.TOMLDecodeError:
            raise ProblemError(
                """arguments must be a TOML array, such as '["input x 1024 float16", {n = 4}]', """
                f"got {table['arguments']!r}"
            ) from None
    for key in table.keys() & {"defines", "inputs"}:
        pairs = (item.partition("=") for item in re.split(r"[,\s]+(?=\w+(?:=|$))", table[key]))
        table[key] = {name: value if separator else None for name, separator, value in pairs}
    if "include_directories" in table:
        table["include_directories"] = table["include_directories"].split(",")
    return table


def override_kernel(kernel: AscendCKernel, texts: Mapping[str, str]) -> AscendCKernel:
    """Load `kernel` again with command-line options. Macros and inputs are added to its own."""
    return read_kernel(
        merge_kernel_tables(describe_kernel(kernel, Path()), parse_kernel_options(texts)), Path()
    )


def merge_kernel_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the keys of `overrides`. Tables of macros and of inputs are merged."""
    shared_keys = base.keys() & overrides.keys() & {"defines", "inputs"}
    merged = {
        key: validate_mapping(base[key], key, ProblemError)
        | validate_mapping(overrides[key], key, ProblemError)
        for key in shared_keys
    }
    return {**base, **overrides, **merged}


def _resolve_path(path: object, directory: Path) -> Path:
    if not isinstance(path, str):
        raise ProblemError(f"a path must be a string, got {path!r}")
    return directory / Path(path.strip()).expanduser()


def _parse_argument(value: object, directory: Path) -> Any:
    if isinstance(value, list):
        return [_parse_argument(item, directory) for item in value]
    if isinstance(value, dict):
        return {key: _parse_argument(item, directory) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    keyword, *tokens = value.split() or [""]
    try:
        match keyword.lower(), tokens:
            case "null", []:
                return None
            case "bytes", _:
                return bytes.fromhex("".join(tokens))
            case "file", [_, *_]:
                return _read_struct(_resolve_path(value.split(maxsplit=1)[1], directory))
            case role, [name, *shape, dtype] if role in _TENSOR_TYPES and shape:
                extents = parse_value(" ".join(shape), Shape, f"the shape of {name}", ProblemError)
                return _TENSOR_TYPES[role](name, extents, dtype)
            case dtype, [number] if dtype in (*DTYPES, "float64"):
                return DTYPES.get(dtype, np.dtype(float)).type(number)
    except (ValueError, OverflowError, OSError) as error:
        raise ProblemError(f"the argument {value!r} is invalid: {error}") from None
    raise ProblemError(
        f"the argument {value!r} must be like 'input x 8x2048 float16' (or output, inout or "
        "workspace), 'int64 5', 'null', 'bytes 0a00ff' or 'file tiling.bin'"
    )


def _read_struct(path: Path) -> bytes:
    if path.stat().st_size > _MAX_STRUCT_BYTES:
        raise ValueError(f"a struct has at most {_MAX_STRUCT_BYTES:,} bytes")
    return path.read_bytes()


def _format_argument(value: object) -> object:
    match value:
        case tuple() | list():
            return list(map(_format_argument, value))
        case dict():
            return {key: _format_argument(item) for key, item in value.items()}
        case Tensor():
            return f"{value.role} {value.name} {format_value(value.shape)} {value.dtype}"
        case bytes():
            return f"bytes {value.hex()}"
        case np.bool_():
            return bool(value)
        case np.generic():
            return f"{value.dtype.name} {value.item()!r}"
    return "null" if value is None else value
