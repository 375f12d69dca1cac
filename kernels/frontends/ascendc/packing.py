"""Conversion of an argument to the bytes of a C++ type, whose layout the kernel describes."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cubesim.kernels.frontends.ascendc.arguments import Tensor, iterate_leaves
from cubesim.platforms.dtypes import DTYPES
from cubesim.platforms.support.errors import ProblemError, suggest_fix


class ScalarField(NamedTuple):
    offset: int
    size_bytes: int
    kind: str  # NumPy's "i", "u", "f" or "?"; "b" for bfloat16; "p" for a pointer


class TypeLayout(NamedTuple):
    """A C++ type, as `Layout` in launch.h describes it."""

    argument_index: int
    fields: dict[str, ScalarField]  # by path; the path of a scalar type is ""
    default_value: bytes

    @classmethod
    def parse(cls, data: bytes) -> TypeLayout:
        argument_index, size_bytes = map(int, data.partition(b"\n")[0].split())
        rows = map(str.split, data[:-size_bytes].decode().splitlines()[1:])
        fields = {
            path[1:]: ScalarField(int(offset), int(size), kind) for path, offset, size, kind in rows
        }
        return cls(argument_index, fields, data[-size_bytes:])

    @property
    def is_pointer(self) -> bool:
        return "" in self.fields and self.fields[""].kind == "p"


def pack_argument(
    value: object,
    layout: TypeLayout,
    label: str,
    get_address: Callable[[Tensor], int],
    identifier_counts: Mapping[str, int],
) -> bytes:
    """Return `value` in `layout`. A field may be omitted if the code never names it."""
    data, unset_paths = bytearray(layout.default_value), dict.fromkeys(layout.fields)
    for path, leaf in iterate_leaves(value):
        if isinstance(leaf, bytes):
            paths = [key for key in layout.fields if f"{key}.".startswith(f"{path}.")]
            fields = [layout.fields[key] for key in paths or [_validate_path(path, layout, label)]]
            start = min(field.offset for field in fields) if path else 0
            end = max(field.offset + field.size_bytes for field in fields)
            if not end <= start + len(leaf) <= len(data):
                raise ProblemError(f"{label}{path} must have {end - start} bytes, got {len(leaf)}")
        else:
            paths = [_validate_path(path, layout, label)]
            start = layout.fields[path].offset
            number = get_address(leaf) if isinstance(leaf, Tensor) else leaf
            leaf = _pack_scalar(number, isinstance(leaf, Tensor), layout.fields[path], label + path)
        data[start : start + len(leaf)] = leaf
        for key in paths:
            unset_paths.pop(key, None)
    given_names = {path.split(".")[1] for path, _ in iterate_leaves(value) if path}
    missing_names = dict.fromkeys(
        name
        for path in unset_paths
        if path
        and (name := path.split(".")[1]) not in given_names
        and identifier_counts.get(name, 0) > 1
        and not any(data[(field := layout.fields[path]).offset :][: field.size_bytes])
    )
    if missing_names and not _is_library_struct(layout, identifier_counts):
        raise ProblemError(f"{label} lacks {', '.join(missing_names)}, which the kernel uses")
    return bytes(data)


def pack_tensor_list(
    tensors: tuple[object, ...], label: str, get_address: Callable[[Tensor], int]
) -> bytes:
    """Return the bytes that ListTensorDesc parses; see system_tensor_list.h."""
    shapes, addresses = [], []
    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise ProblemError(
                f"{label} is a list for a pointer, so it must hold only tensors, got {tensor!r}; "
                "pass other data as an Input or as bytes"
            )
        shapes += [index << 32 | len(tensor.shape), *tensor.shape]
        addresses.append(get_address(tensor))
    return np.array([8 * (1 + len(shapes)), *shapes, *addresses], np.uint64).tobytes()


def _is_library_struct(layout: TypeLayout, identifier_counts: Mapping[str, int]) -> bool:
    """Return whether the header declares the struct, in which case omitted fields are 0."""
    return not all(identifier_counts.get(path.split(".")[1]) for path in layout.fields if path)


def _validate_path(path: str, layout: TypeLayout, label: str) -> str:
    if path in layout.fields:
        return path
    if "" in layout.fields:
        expected = "a tensor" if layout.is_pointer else "a number"
        raise ProblemError(f"{label} must be {expected}, as the entry's parameter is no struct")
    if any(key.startswith(f"{path}.") for key in layout.fields):
        raise ProblemError(f"{label}{path} is a struct or an array, so it must be a dict or a list")
    names = [key[1:] for key in layout.fields] or ["(none)"]
    raise ProblemError(f"{label} has no field {path[1:]}; {suggest_fix(path[1:], names)}")


def _pack_scalar(value: object, is_address: bool, field: ScalarField, label: str) -> bytes:
    if field.kind == "p":
        if not is_address and value not in (None, 0):
            raise ProblemError(
                f"{label} is a pointer, so it must be an Input, Output, InOut, Workspace or None, "
                f"got {value!r}"
            )
        return np.uint64(value or 0).tobytes()  # type: ignore[arg-type]
    if value is None or (is_address and (field.size_bytes < 8 or field.kind == "f")):
        raise ProblemError(f"{label} must be a number, got {'a tensor' if is_address else None}")
    assert isinstance(value, int | float | np.generic)
    number = value.item() if isinstance(value, np.generic) else value
    if field.kind in "fb":
        dtype = DTYPES["bfloat16"] if field.kind == "b" else np.dtype(f"f{field.size_bytes}")
        with np.errstate(over="ignore"):
            packed = np.array(float(number), dtype)
        if math.isfinite(number) and not math.isfinite(packed):
            raise ProblemError(f"{label} overflows {dtype.name}, got {number!r}")
        return packed.tobytes()
    limits = np.iinfo(f"{field.kind.replace('?', 'u')}{field.size_bytes}")
    maximum = 1 if field.kind == "?" else limits.max
    if not (limits.min <= number <= maximum and number == int(number)):
        raise ProblemError(
            f"{label} must be an integer in [{limits.min}, {maximum}], got {number!r}"
        )
    return np.array(int(number), limits.dtype).tobytes()
