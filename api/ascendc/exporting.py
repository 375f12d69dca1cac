"""Conversion of a problem and a tiling to the vendor's tiling struct."""

from typing import overload

from cubesim.ascendc.hardware import PlatformAscendC
from cubesim.kernels.built_in_operators import OPERATORS
from cubesim.platforms import loader
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.user_warnings import emit_warning
from cubesim.runtime.job import make_job
from cubesim.tiling.base import AnyProblem, Tiling
from cubesim.tiling.cann import constraints
from cubesim.tiling.cann.exportable import validate_exportable
from cubesim.tiling.cann.field_values import compute_dgrad_fields, compute_wgrad_fields
from cubesim.tiling.cann.structs import (
    Conv3DBackpropFilterTilingData,
    Conv3DBackpropInputTilingData,
    encode_core_count,
)
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Conv3dBackpropInput
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, Conv3dBackpropInputTiling

type _PlatformArgument = loader.PlatformLike | PlatformAscendC


@overload
def to_struct(
    problem: Conv3dBackpropInput,
    tiling: Conv3dBackpropInputTiling,
    platform: _PlatformArgument = ...,
    *,
    cores: int | None = None,
) -> Conv3DBackpropInputTilingData: ...
@overload
def to_struct(
    problem: Conv3dBackpropFilter,
    tiling: Conv3dBackpropFilterTiling,
    platform: _PlatformArgument = ...,
    *,
    cores: int | None = None,
) -> Conv3DBackpropFilterTilingData: ...
def to_struct(
    problem: Conv3dBackpropInput | Conv3dBackpropFilter,
    tiling: Conv3dBackpropInputTiling | Conv3dBackpropFilterTiling,
    platform: _PlatformArgument = loader.DEFAULT_PLATFORM,
    *,
    cores: int | None = None,
) -> Conv3DBackpropInputTilingData | Conv3DBackpropFilterTilingData:
    """Convert a tiling to the struct that the vendor's kernel API reads.

    Args:
        problem: A dgrad or wgrad problem.
        tiling: A tiling of the same operator.
        platform: The chip on which the tiling must be legal.
        cores: The core count to record for `struct_cores`. None means all cores, as in `tune`,
            or 1 for the tiling that `default_tiling(problem, cores=1)` returns.

    Returns:
        The operator's tiling struct.

    Raises:
        ProblemError: `problem` and `tiling` are not a dgrad pair or a wgrad pair.
        TilingError: The tiling is illegal on the platform, the struct cannot express it, or the
            vendor's kernel does not exist on the platform, rejects the problem or has a known
            defect for the tiling.
    """
    chip = PlatformAscendC(platform).platform
    operator = OPERATORS.get(type(problem))
    if operator is None or not operator.is_exportable or type(tiling) is not operator.tiling_type:
        raise ProblemError(
            "to_struct takes a Conv3dBackpropInput or a Conv3dBackpropFilter, and a tiling of the "
            f"same operator, got a {type(problem).__name__} and a {type(tiling).__name__}"
        )
    validate_exportable(problem, tiling, chip)
    constraints.validate_tiling(problem, tiling, chip)
    for message in constraints.get_capacity_warnings(problem, tiling, chip):
        emit_warning(message)
    reserved = encode_core_count(_resolve_core_count(problem, tiling, chip, cores))
    if isinstance(tiling, Conv3dBackpropInputTiling):
        fields = compute_dgrad_fields(problem.geometry, tiling, problem.hf32)
        fields["conv3DDxTiling"]["reserved"] = reserved
        return Conv3DBackpropInputTilingData.from_dict(fields)
    fields = compute_wgrad_fields(problem.geometry, tiling, chip.l1_bytes, problem.hf32)
    return Conv3DBackpropFilterTilingData.from_dict({**fields, "reserved": reserved})


def _resolve_core_count(
    problem: AnyProblem, tiling: Tiling, chip: Platform, cores: int | None
) -> int:
    if cores is None and tiling == make_job(problem, None, chip, 1).tiling:
        cores = 1
    return make_job(problem, tiling, chip, cores).cores
