"""The arguments of a kernel's entry: tensors, structs and scalars."""

import math
from collections.abc import Buffer, Iterator, Mapping, Sequence
from typing import ClassVar

import attrs
import numpy as np

from cubesim.platforms.dtypes import DTYPES, get_dtype_name, get_element_bytes
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import Shape, validate_integer
from cubesim.simulator.program.memory_plan import TensorRole


def _convert_shape(shape: int | Sequence[int]) -> Shape:
    extents = shape if isinstance(shape, Sequence) else [shape]
    return tuple(validate_integer(extent, "shape", 1, ProblemError) for extent in extents)


def _convert_dtype(dtype: object) -> str:
    return get_dtype_name(dtype, choices=DTYPES)


@attrs.frozen
class Tensor:
    """A row-major tensor in GM, passed as a pointer.

    Attributes:
        name: A Python identifier that is unique within the kernel.
        shape: The tensor's shape, or its element count.
        dtype: The element type, such as "float16", or a NumPy or PyTorch dtype.

    Raises:
        ProblemError: If a field is invalid.
    """

    role: ClassVar[TensorRole]

    name: str = attrs.field()
    shape: Shape = attrs.field(converter=_convert_shape)
    dtype: str = attrs.field(converter=_convert_dtype)

    @name.validator
    def _validate_name(self, _: object, name: object) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise ProblemError(f"a tensor's name must be an identifier such as 'x', got {name!r}")

    @property
    def size_bytes(self) -> int:
        """The size of the tensor in GM."""
        return math.prod(self.shape) * get_element_bytes(self.dtype)


@attrs.frozen
class Input(Tensor):
    """A read-only tensor, filled from `inputs[name]`."""

    role = "input"


@attrs.frozen
class Output(Tensor):
    """A tensor that the kernel must write completely: `result.outputs[name]`."""

    role = "output"


@attrs.frozen
class InOut(Tensor):
    """A tensor that starts as `inputs[name]` and ends as `result.outputs[name]`."""

    role = "inout"


@attrs.frozen
class Workspace(Tensor):
    """A tensor that is initially undefined and is not returned."""

    role = "workspace"


def normalize_argument(value: object, label: str) -> object:
    """Return a copy of `value` made of tensors, numbers, None, bytes, tuples and dicts."""
    if value is None or isinstance(value, Tensor | int | float):
        return value
    if isinstance(value, np.generic) and value.dtype.names is None and value.dtype.kind not in "SU":
        return value
    if isinstance(value, Mapping):
        for key in value:
            if not (isinstance(key, str) and key.isidentifier() and key.isascii()):
                raise ProblemError(f"the keys of {label} must be field names, got {key!r}")
        return {key: normalize_argument(item, f"{label}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype.names is None
    ):
        return tuple(
            normalize_argument(item, f"{label}[{index}]") for index, item in enumerate(value)
        )
    if isinstance(value, Buffer) or hasattr(value, "__bytes__"):
        return bytes(value)
    raise ProblemError(
        f"{label} must be an Input, Output, InOut or Workspace, a number, None, a dict of a "
        f"struct's fields, or its bytes; got {value!r}"
    )


def iterate_leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield each scalar, tensor or bytes in `value`, with a path such as ".shape.0"."""
    if isinstance(value, dict | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_leaves(item, f"{path}.{key}")
    else:
        yield path, value


def collect_tensors(arguments: tuple[object, ...]) -> list[Tensor]:
    """Return each tensor once. Passing one tensor twice makes two pointers alias."""
    tensors: dict[str, Tensor] = {}
    for _, leaf in iterate_leaves(arguments):
        if isinstance(leaf, Tensor) and tensors.setdefault(leaf.name, leaf) != leaf:
            raise ProblemError(f"two different tensors are named {leaf.name!r}; rename one")
    return list(tensors.values())
