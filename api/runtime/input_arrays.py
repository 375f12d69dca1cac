"""Validation, casting and packing of input arrays. The caller's arrays are never modified."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cubesim.kernels.formats.host_arrays import iterate_chunks, to_numpy_array
from cubesim.kernels.operator import Operand
from cubesim.platforms.dtypes import DTYPES, FLOAT_DTYPES, OPERATOR_DTYPES, get_block_elements
from cubesim.platforms.support.errors import LimitError, ProblemError, suggest_fix
from cubesim.platforms.support.user_warnings import emit_warning
from cubesim.simulator import GM, Array, MemoryPlan, allocate_gm_arrays

_NPY_BFLOAT16 = np.dtype("V2")  # np.load returns bfloat16 data as two-byte void
_C0_VALUES = frozenset(map(get_block_elements, OPERATOR_DTYPES))


class HostTensors(NamedTuple):
    """Flat arrays by tensor name: the inputs as packed, and the GM that a run modifies."""

    packed_inputs: Mapping[str, Array]
    gm: Mapping[str, Array]


def pack_gm_tensors(
    layout: MemoryPlan, get_packed_inputs: Callable[[], Mapping[str, Array]]
) -> HostTensors:
    """Pack the inputs, and allocate the other GM tensors."""
    try:
        packed_inputs = get_packed_inputs()
        return HostTensors(packed_inputs, allocate_gm_arrays(layout, packed_inputs))
    except MemoryError:
        raise LimitError(
            f"the tensors need {layout.end_bytes[GM]:,} bytes, which the host cannot allocate; "
            "omit inputs to simulate timing only, or check the values on a part of the batch"
        ) from None


def pack_inputs(
    inputs: Mapping[str, object], operands: Mapping[str, Operand], is_partial: bool = False
) -> dict[str, Array]:
    """Return `inputs` as flat arrays in GM layout. With `is_partial`, some may be absent."""
    if not isinstance(inputs, Mapping):
        raise ProblemError(
            f"inputs must be a dict with the keys {', '.join(operands)}, "
            f"got {type(inputs).__name__}"
        )
    for name in inputs:
        if name not in operands:
            raise ProblemError(
                f"inputs has the unknown key {name!r}; {suggest_fix(name, operands)}"
            )
    if is_partial:
        operands = {name: operands[name] for name in inputs}
    if missing := [name for name in operands if name not in inputs]:
        raise ProblemError(f"inputs lacks {' and '.join(map(repr, missing))}")
    packed, compared_inputs = {}, {}
    for name, operand in operands.items():
        label = f"inputs[{name!r}]"
        array = validate_array(inputs[name], label, operand.shape, operand.dtype)
        cast = cast_array(array, label, operand.dtype)
        if operand.comparisons:
            compared_inputs[label] = array, cast
            if len(compared_inputs) == 2:
                _validate_comparisons(compared_inputs, operand)
        packed[name] = operand.pack(cast).reshape(-1)
    return packed


def _validate_comparisons(
    compared_inputs: Mapping[str, tuple[Array, Array]], operand: Operand
) -> None:
    """Raise ProblemError if the two (original, cast) inputs compare differently once cast."""
    (left, cast_left), (right, cast_right) = compared_inputs.values()
    if left is cast_left and right is cast_right:
        return
    arrays = np.broadcast_arrays(left, right, cast_left, cast_right)
    common_dtype = np.result_type(
        *(np.promote_types(array.dtype, np.float32) for array in (left, right))
    )
    changed_count = 0
    for chunk in iterate_chunks(arrays[0].shape):
        a, b, cast_a, cast_b = (np.asarray(array[chunk], common_dtype) for array in arrays)
        changes = [compare(a, b) != compare(cast_a, cast_b) for compare in operand.comparisons]
        changed_count += int(np.count_nonzero(np.any(changes, axis=0)))
    if changed_count:
        raise ProblemError(
            f"casting {' and '.join(compared_inputs)} to dtype={operand.dtype!r} changes "
            f"{changed_count:,} of their {arrays[0].size:,} comparisons, which sends dy to the "
            f"other input; {_suggest_cast_fix(operand.dtype)}"
        )


def _suggest_cast_fix(dtype: str) -> str:
    explicit_cast = f"convert the values with astype if {dtype} is intended"
    if dtype in ("float32", "int32"):
        return explicit_cast
    return f"set a wider dtype= where the tensor's type is declared, or {explicit_cast}"


def validate_array(value: object, label: str, shape: tuple[int, ...], dtype: str) -> Array:
    """Convert `value` to an array. Raises ProblemError for a wrong shape or dtype category."""
    try:
        array = to_numpy_array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ProblemError(f"{label} is not an array: {error}") from None
    if dtype == "bfloat16" and array.dtype == _NPY_BFLOAT16:
        array = array.view(DTYPES[dtype])
    expects_floats = dtype in FLOAT_DTYPES
    is_float = array.dtype.kind == "f" or array.dtype == DTYPES["bfloat16"]
    if not (is_float if expects_floats else array.dtype.kind in "iu"):
        raise ProblemError(
            f"{label} must hold {'floats' if expects_floats else 'integers'}, not {array.dtype}; "
            f"convert it to {dtype} with astype, or with view if it holds raw bits"
        )
    if array.shape != shape:
        raise ProblemError(
            f"{label} must have the shape {shape}, not {array.shape}"
            f"{_suggest_layout_fix(array, shape)}"
        )
    return array


def _suggest_layout_fix(array: Array, shape: tuple[int, ...]) -> str:
    """Return a message suffix if `array` appears to be the expected tensor in another layout."""
    if sorted(array.shape) == sorted(shape):
        return "; put its axes in that order"
    is_blocked = 3 < array.ndim != len(shape) and array.shape[-1] in _C0_VALUES
    if is_blocked and array.size >= math.prod(shape):
        return "; if it is packed as in GM, use from_ndc1hwc0, from_fractal_z_3d or from_nz first"
    return ""


def cast_array(array: Array, label: str, dtype: str) -> Array:
    """Cast `array` to `dtype`. Raises ProblemError on overflow, and warns on underflow to zero."""
    if array.dtype == DTYPES[dtype]:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(DTYPES[dtype])
    if cast.dtype.kind in "iu":
        if out_of_range_count := np.count_nonzero(cast != array):
            raise ProblemError(
                f"{label} has {out_of_range_count:,} values outside the range of {dtype}; "
                "rescale them, or set a wider dtype= where the tensor's type is declared"
            )
        return cast
    # Bit patterns, because NumPy's float16 comparisons are slow.
    bits = np.dtype(f"u{cast.itemsize}")
    magnitudes = cast.view(bits) & bits.type(np.iinfo(bits).max >> 1)
    flushed_count = np.count_nonzero(array[magnitudes == 0])
    infinity = np.array(np.inf, cast.dtype).view(bits)
    overflow_count = np.count_nonzero(np.isfinite(array[magnitudes == infinity]))
    if overflow_count:
        raise ProblemError(
            f"casting {label} from {array.dtype} to dtype={dtype!r} overflows {overflow_count:,} "
            f"finite values to infinity; {_suggest_cast_fix(dtype)}"
        )
    if flushed_count:
        emit_warning(
            f"casting {label} from {array.dtype} to {dtype} flushed {flushed_count:,} of its "
            f"{array.size:,} values to zero"
        )
    return cast
