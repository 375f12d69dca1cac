"""Conversion of the vendor's tiling struct to a problem and a tiling.

Both are built from the independent fields. Each derived field is recomputed and compared.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, overload

import attrs

from cubesim.platforms.dtypes import get_dtype_name
from cubesim.platforms.support.errors import ProblemError, TilingError
from cubesim.platforms.support.user_warnings import emit_warning
from cubesim.platforms.support.validators import validate_integer
from cubesim.tiling.cann import dgrad
from cubesim.tiling.cann.enums import DTYPE_NAMES, ConvDtype
from cubesim.tiling.cann.field_values import (
    AXIS_FIELDS,
    ITERATE_ORDERS,
    TILING_FIELDS,
    compute_dgrad_fields,
    compute_wgrad_fields,
)
from cubesim.tiling.cann.structs import (
    Conv3DBackpropFilterTilingData,
    Conv3DBackpropFilterV2TilingData,
    Conv3DBackpropInputTilingData,
    Conv3DBackpropInputV2TilingData,
    Struct,
    decode_core_count,
)
from cubesim.tiling.conv.problem import (
    Conv3dBackpropFilter,
    Conv3dBackpropInput,
    ConvAxis,
    Convolution,
)
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, Conv3dBackpropInputTiling

type Fields = Mapping[str, Any]  # the struct's integers, and the string "dtype"
type _DgradPair = tuple[Conv3dBackpropInput, Conv3dBackpropInputTiling]
type _WgradPair = tuple[Conv3dBackpropFilter, Conv3dBackpropFilterTiling]

_DGRAD_STRUCTS = (Conv3DBackpropInputTilingData, Conv3DBackpropInputV2TilingData)
_WGRAD_STRUCTS = (Conv3DBackpropFilterTilingData, Conv3DBackpropFilterV2TilingData)

_POSITIVE_FIELDS = (
    *("cin", "cout", "group", "stepM", "stepN", "singleCoreCin", "singleCoreCout"),
    *(name for axis in AXIS_FIELDS for name in axis if not name.startswith("pad")),
    *TILING_FIELDS,
)

# Each derived field, and the fields from which it is computed.
_SHARED_SOURCES = {
    "dout": "di dk strideD dilationD padFront padBack",
    "ho": "hi hk strideH dilationH padUp padDown",
    "wo": "wi wk strideW dilationW padLeft padRight",
    "group": "cin cout groups",
    "cin1G": "cin group dtype",
    "cout1G": "cout group dtype",
}
_DGRAD_SOURCES = _SHARED_SOURCES | {
    "c0": "dtype",
    "c0Bits": "dtype",
    "cin1": "cin dtype",
    "cout1": "cout dtype",
    "backpropPadTail": "di dout strideD padFront",
    "backpropPadUp": "hk dilationH padUp",
    "backpropPadDown": "hi ho strideH padUp",
    "backpropPadLeft": "wk dilationW padLeft",
    "backpropPadRight": "wi wo strideW padLeft",
    "singleCoreCout": "cout group dtype",
    "singleCoreCout1": "cout group dtype",
    "singleCoreCin1": "singleCoreCin dtype",
    "initOutputFlag": "di dk strideD dilationD padBack hi hk strideH padDown",
}
_WGRAD_SOURCES = _SHARED_SOURCES | dict.fromkeys(("channelSize", "m0", "k0", "n0"), "dtype")
_BLOCK_SOURCES = {"singleCoreM": "singleCoreCout", "singleCoreN": "singleCoreCin hk wk"}


@overload
def from_struct(
    data: Conv3DBackpropInputTilingData | Conv3DBackpropInputV2TilingData,
    *,
    dtype: object,
    groups: int | None = None,
) -> _DgradPair: ...
@overload
def from_struct(
    data: Conv3DBackpropFilterTilingData | Conv3DBackpropFilterV2TilingData,
    *,
    dtype: object,
    groups: int | None = None,
) -> _WgradPair: ...
@overload
def from_struct(
    data: Struct, *, dtype: object, groups: int | None = None
) -> _DgradPair | _WgradPair: ...
def from_struct(
    data: Struct, *, dtype: object, groups: int | None = None
) -> _DgradPair | _WgradPair:
    """Convert a tiling struct to a problem and a tiling.

    Args:
        data: A struct from `GetTiling`, `to_struct`, `from_bytes` or `from_dict`.
        dtype: The operands' dtype or ConvDtype, which the struct does not store.
        groups: The layer's group count. The default is the struct's count after group merging,
            which gives the same timing but a different weight shape.

    Returns:
        The problem and the tiling.

    Raises:
        TilingError: `data` is not a tiling struct, or its fields contradict each other.
        ProblemError: `dtype` or `groups` is invalid.
    """
    _validate_tiling_data(data)
    tiling_struct = data.conv3DDxTiling if isinstance(data, _DGRAD_STRUCTS) else data.dwTiling
    name = DTYPE_NAMES.get(dtype, dtype.name) if isinstance(dtype, ConvDtype) else dtype
    fields = tiling_struct.to_dict() | {
        "dtype": get_dtype_name(name),
        "groups": tiling_struct.group,
    }
    if groups is not None:
        fields["groups"] = validate_integer(groups, "groups", 1, ProblemError)
    pair = _read_dgrad(fields) if isinstance(data, _DGRAD_STRUCTS) else _read_wgrad(fields, data)
    if not _uses_contiguous_task_ranges(data):
        emit_warning(
            "this dump comes from a template that partitions work by a core grid or stream-K; "
            "cubesim keeps its block sizes, but assigns each core a contiguous range of tasks"
        )
    return pair


def struct_cores(data: Struct) -> int:
    """Return the core count for which a struct was made.

    Args:
        data: A tiling struct.

    Returns:
        An operator dump's block_dim, the count that `to_struct` recorded, or 1 for `GetTiling`.

    Raises:
        TilingError: `data` is not a tiling struct.
    """
    _validate_tiling_data(data)
    if isinstance(data, Conv3DBackpropInputV2TilingData):
        return int(data.params.coreNum)
    if isinstance(data, Conv3DBackpropFilterV2TilingData):
        return int(data.basicBlockTiling.usedCoreNum) or _count_grid_cores(data)
    owner = data.conv3DDxTiling if isinstance(data, Conv3DBackpropInputTilingData) else data
    return decode_core_count(owner.reserved)


def _validate_tiling_data(data: object) -> None:
    if not isinstance(data, _DGRAD_STRUCTS + _WGRAD_STRUCTS):
        raise TilingError(
            "expected a Conv3DBackpropInputTilingData or a Conv3DBackpropFilterTilingData, got "
            f"{type(data).__name__}; their from_bytes and from_dict read a dump"
        )


def _count_grid_cores(data: Struct) -> int:
    return math.prod(count for name, count in data.params.to_dict().items() if name.endswith("Dim"))


def _uses_contiguous_task_ranges(data: Struct) -> bool:
    if isinstance(data, Conv3DBackpropInputV2TilingData):
        return _count_grid_cores(data) == 1
    if isinstance(data, Conv3DBackpropFilterV2TilingData):
        return bool(data.basicBlockTiling.usedCoreNum and not data.basicBlockTiling.streamKType)
    return True


def _read_dgrad(fields: Fields) -> _DgradPair:
    _raise_violations(*_find_range_violations(fields, "singleCoreM"))
    problem = _make_problem(Conv3dBackpropInput, fields)
    geometry = problem.geometry
    task_rows, remainder = divmod(fields["singleCoreM"], fields["wi"])
    covers_plane = task_rows >= fields["hi"]
    tiling = Conv3dBackpropInputTiling(
        **_get_common_tiling_fields(fields),
        task_rows=max(task_rows, 1),
        task_n=_omit_default(fields["singleCoreCin"], fields["baseN"]),
        always_zero_output=fields["initOutputFlag"] == 1
        and not dgrad.get_init_output_flag(geometry),
    )
    expected = compute_dgrad_fields(geometry, tiling)["conv3DDxTiling"]
    violations = list(_find_contradictions(fields, expected, _DGRAD_SOURCES))
    if any(0 < fields[name] < expected[name] for name in ("dout", "ho", "wo")):
        violations[0] += (
            " (a transposed convolution also gives this if its output padding is not below its "
            "stride; it is then not the gradient of a convolution, and cannot be simulated)"
        )
    if remainder and not covers_plane:
        violations.append(
            f"{_format_fields(fields, 'singleCoreM')} is not a multiple of wi={fields['wi']}"
        )
    if (fields["stepM"], fields["stepN"]) != (1, 1):
        violations.append(
            f"stepM and stepN must be 1 in dgrad, got {_format_fields(fields, 'stepM stepN')}"
        )
    _raise_violations(*violations)
    return problem, tiling


def _read_wgrad(fields: Fields, data: Struct) -> _WgradPair:
    _raise_violations(*_find_range_violations(fields, "singleCoreHo", "bl1Bound"))
    problem = _make_problem(Conv3dBackpropFilter, fields)
    geometry = problem.geometry
    is_operator = isinstance(data, Conv3DBackpropFilterV2TilingData)
    # If the cores do not cover every depth tap, the operator has folded the taps into N.
    fold_depth = is_operator and fields["singleCoreDk"] * data.params.dkDim < fields["dk"]
    m, n, _ = geometry.get_wgrad_gemm_shape(fold_depth)
    tiling = Conv3dBackpropFilterTiling(
        **_get_common_tiling_fields(fields),
        step_m=fields["stepM"],
        step_n=fields["stepN"],
        task_rows=fields["singleCoreHo"],
        task_m=_omit_default(fields["singleCoreCout"], m),
        task_channels=_omit_default(fields["singleCoreCin"], n // geometry.plane_taps),
        fold_depth=fold_depth,
    )
    expected = compute_wgrad_fields(geometry, tiling, data.params.totalL1Size)
    violations = list(_find_contradictions(fields, expected["dwTiling"], _WGRAD_SOURCES))
    bl1_bound = expected["dwTiling"]["bl1Bound"]
    if _uses_contiguous_task_ranges(data):  # other templates define these fields differently
        block = {**fields, **data.basicBlockTiling.to_dict()}
        violations += _find_block_contradictions(block, expected["basicBlockTiling"], bl1_bound)
    _raise_violations(*violations)
    return problem, attrs.evolve(tiling, bl1_elements=_omit_default(fields["bl1Bound"], bl1_bound))


def _find_block_contradictions(fields: Fields, expected: Fields, bl1_bound: int) -> Iterator[str]:
    yield from _find_contradictions(fields, expected, _BLOCK_SOURCES)
    if fields["singleCoreK"] // fields["wo"] != fields["singleCoreHo"]:
        yield _format_contradiction(
            fields, "singleCoreK", "singleCoreHo wo", expected["singleCoreK"]
        )
    if fields["bl1Bound"] < bl1_bound:
        sources = "stepKb baseK stepN baseN wi"
        yield _format_contradiction(fields, "bl1Bound", sources, f"at least {bl1_bound}")


def _find_range_violations(fields: Fields, *extra_positive_fields: str) -> Iterator[str]:
    if zero_fields := [
        name for name in (*_POSITIVE_FIELDS, *extra_positive_fields) if not fields[name]
    ]:
        yield (
            f"{', '.join(zero_fields)} must be at least 1; check that the struct was filled, and "
            "by this operator's tiler"
        )
        return
    for name in ("iterateOrder", "hf32Flag"):
        if fields[name] not in (0, 1):
            yield f"{_format_fields(fields, name)} must be 0 or 1"
    if fields["hf32Flag"] == 1 and fields["dtype"] != "float32":
        yield _format_contradiction(fields, "hf32Flag", "dtype", 0)
    if fields["cin"] % fields["groups"] or fields["cout"] % fields["groups"]:
        yield (
            f"{fields['groups']} groups do not divide {_format_fields(fields, 'cin cout')}; "
            f"group={fields['group']} is the count after merging, so pass the layer's groups="
        )


def _make_problem[ProblemT: Convolution](problem_type: type[ProblemT], fields: Fields) -> ProblemT:
    axes = [ConvAxis(*(fields[name] for name in names)) for names in AXIS_FIELDS]
    for axis, names in zip(axes, AXIS_FIELDS, strict=True):
        if axis.effective_kernel_size > axis.input + axis.pad_before + axis.pad_after:
            output = ConvAxis._fields.index("output")
            sources = _SHARED_SOURCES[names[output]]
            _raise_violations(_format_contradiction(fields, names[output], sources, "no output"))
    return problem_type(
        input_shape=(fields["batch"], fields["cin"], *(axis.input for axis in axes)),
        weight_shape=(
            fields["cout"],
            fields["cin"] // fields["groups"],
            *(axis.taps for axis in axes),
        ),
        stride=[axis.stride for axis in axes],
        padding=[(axis.pad_before, axis.pad_after) for axis in axes],
        dilation=[axis.dilation for axis in axes],
        groups=fields["groups"],
        dtype=fields["dtype"],
        hf32=fields["hf32Flag"],
    )


def _get_common_tiling_fields(fields: Fields) -> dict[str, Any]:
    values = {attribute: fields[field_name] for field_name, attribute in TILING_FIELDS.items()}
    return values | {"order": ITERATE_ORDERS[fields["iterateOrder"]]}


def _omit_default(value: int, default: int) -> int | None:
    return None if value == default else value


def _find_contradictions(
    fields: Fields, expected: Fields, sources: dict[str, str]
) -> Iterator[str]:
    for name, source_names in sources.items():
        if fields[name] != expected[name]:
            yield _format_contradiction(fields, name, source_names, expected[name])


def _format_contradiction(fields: Fields, name: str, sources: str, expected: object) -> str:
    actual = _format_fields(fields, name)
    return f"{actual} contradicts {_format_fields(fields, sources)}: expected {expected}"


def _format_fields(fields: Fields, names: str) -> str:
    return ", ".join(f"{name}={fields[name]}" for name in names.split())


def _raise_violations(*violations: str) -> None:
    if violations:
        raise TilingError(*violations)
