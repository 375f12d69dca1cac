"""The vendor's single-core tiling classes: setters, and `GetTiling` over `tiling.cann`."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import NamedTuple, cast

import attrs

from cubesim.ascendc.hardware import PlatformAscendC, PlatformInfo, get_buffer_capacities
from cubesim.platforms.dtypes import get_block_elements, get_element_bytes
from cubesim.platforms.support.errors import ProblemError, TilingError
from cubesim.platforms.support.user_warnings import emit_warning
from cubesim.tiling.cann import dgrad, wgrad
from cubesim.tiling.cann.defects import find_defects, find_wgrad_overflows
from cubesim.tiling.cann.enums import DTYPE_NAMES, ConvDtype, ConvFormat, TPosition, validate_member
from cubesim.tiling.cann.field_values import (
    StructFields,
    compute_dgrad_fields,
    compute_wgrad_fields,
)
from cubesim.tiling.cann.sizing import ASCEND_910B, validate_range
from cubesim.tiling.cann.structs import (
    Conv3DBackpropFilterTilingData,
    Conv3DBackpropInputTilingData,
    Struct,
)
from cubesim.tiling.conv.problem import ChannelCounts, ConvAxis, ConvGeometry
from cubesim.tiling.conv.tiling import ConvTiling

UNSET = -1
MAX_FIELD = 2**32 - 1

# The dgrad API ignores its platform argument, and assumes the 910B's L1 size minus 128 bytes.
_DGRAD_BUFFERS = ASCEND_910B._replace(l1_bytes=ASCEND_910B.l1_bytes - 128)
_AXIS_NAMES = ("depth", "height", "width")


class _TensorType(NamedTuple):
    format: ConvFormat
    dtype: ConvDtype = ConvDtype.FLOAT16


def _validate_integers(*values: object) -> tuple[int, ...]:
    for value in values:
        if not isinstance(value, Integral):
            raise ProblemError(f"a setter's arguments must be integers, got {value!r}")
    return tuple(int(cast("int", value)) for value in values)


def _warn_about_defects(geometry: ConvGeometry, tiling: ConvTiling) -> None:
    if defects := find_defects(geometry, tiling):
        emit_warning(f"the vendor's library returns this tiling, but {'; '.join(defects)}")


class _Tiler:
    """The state and setters of both tilers. A setter raises ProblemError for a wrong type.

    Args:
        platform: The buffer sizes. None means the 910B's.

    Attributes:
        refusal: The reason why the last `GetTiling` returned -1, or None.
    """

    def __init__(self, platform: PlatformAscendC | PlatformInfo | None = None) -> None:
        self.refusal: str | None = None
        self._buffers = get_buffer_capacities(platform)
        self._counts = dict.fromkeys(("n", "cin", "cout"), UNSET)
        self._extents: dict[str, tuple[int, ...]] = {}
        self._types = {
            "Input": _TensorType(ConvFormat.NDC1HWC0),
            "GradOutput": _TensorType(ConvFormat.NDC1HWC0),
            "Weight": _TensorType(ConvFormat.FRACTAL_Z_3D),
        }
        self._padding: tuple[int, ...] = (0, 0, 0, 0, 0, 0)
        self._stride: tuple[int, ...] = (1, 1, 1)
        self._dilation: tuple[int, ...] = (1, 1, 1)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{f' refused: {self.refusal}' if self.refusal else ''}>"

    def SetInputShape(self, n: int, c: int, d: int, h: int, w: int) -> bool | None:
        """Set the input's batch size, channel count, depth, height and width.

        Returns:
            In dgrad, whether the counts agree with the earlier calls. In wgrad, None.
        """
        return self._set_shape("Input", ("n", "cin"), (n, c, d, h, w))

    def SetGradOutputShape(self, *shape: int) -> bool | None:
        """Set the output gradient's shape.

        Args:
            *shape: (n, c, d, h, w), or (c, d, h, w) as in the vendor's sample.

        Returns:
            In dgrad, whether the counts agree with the earlier calls. In wgrad, None.
        """
        if len(shape) not in (4, 5):
            raise ProblemError(f"SetGradOutputShape takes 5 or 4 integers, got {shape}")
        return self._set_shape("GradOutput", ("n", "cout"), shape)

    def SetWeightShape(self, *shape: int) -> bool | None:
        """Set the weight's shape.

        Args:
            *shape: (cout, cin, d, h, w), or (d, h, w) as in the vendor's sample.

        Returns:
            In dgrad, whether the counts agree with the earlier calls. In wgrad, None.
        """
        if len(shape) not in (3, 5):
            raise ProblemError(f"SetWeightShape takes 5 or 3 integers, got {shape}")
        return self._set_shape("Weight", ("cout", "cin"), shape)

    def SetInputType(self, pos: TPosition, format: ConvFormat, dtype: ConvDtype) -> None:
        """Set the input's memory position `pos`, `format` and `dtype`."""
        self._set_type("Input", pos, format, dtype)

    def SetGradOutputType(self, pos: TPosition, format: ConvFormat, dtype: ConvDtype) -> None:
        """Set the output gradient's memory position `pos`, `format` and `dtype`."""
        self._set_type("GradOutput", pos, format, dtype)

    def SetWeightType(self, pos: TPosition, format: ConvFormat, dtype: ConvDtype) -> None:
        """Set the weight's memory position `pos`, `format` and `dtype`."""
        self._set_type("Weight", pos, format, dtype)

    def SetPadding(
        self, padFront: int, padBack: int, padUp: int, padDown: int, padLeft: int, padRight: int
    ) -> None:
        """Set the padding before and after the depth, height and width axes."""
        self._padding = _validate_integers(padFront, padBack, padUp, padDown, padLeft, padRight)

    def SetStride(self, strideD: int, strideH: int, strideW: int) -> None:
        """Set the strides along depth, height and width."""
        self._stride = _validate_integers(strideD, strideH, strideW)

    def SetDilation(self, dilationD: int, dilationH: int, dilationW: int) -> None:
        """Set the dilations along depth, height and width."""
        self._dilation = _validate_integers(dilationD, dilationH, dilationW)

    def _set_type(self, tensor: str, pos: TPosition, format: ConvFormat, dtype: ConvDtype) -> None:
        validate_member(TPosition, pos)
        self._types[tensor] = _TensorType(
            validate_member(ConvFormat, format), validate_member(ConvDtype, dtype)
        )

    def _set_shape(self, tensor: str, names: Sequence[str], shape: Sequence[int]) -> bool | None:
        """Store `shape`: counts, of which a short form omits the first, then three extents."""
        integers = _validate_integers(*shape)
        counts = dict(zip(names[5 - len(shape) :], integers[:-3], strict=True))
        return self._store_shape(tensor, counts, integers[-3:])

    def _store_shape(
        self, tensor: str, counts: dict[str, int], extents: tuple[int, ...]
    ) -> bool | None:
        self._counts |= counts
        self._extents[tensor] = extents
        return None

    def _fill_struct(
        self, data: Struct, struct_type: type[Struct], compute_fields: Callable[[], StructFields]
    ) -> int:
        if not isinstance(data, struct_type):
            raise ProblemError(
                f"GetTiling fills a {struct_type.__name__}, got a {type(data).__name__}"
            )
        try:
            filled = struct_type.from_dict(compute_fields())
        except TilingError as error:
            self.refusal = str(error)
            return -1
        self.refusal = None
        memoryview(data).cast("B")[:] = filled.to_bytes()
        return 0

    def _validate_settings(self, tensors: Sequence[str], counts: Sequence[str]) -> None:
        for pad in self._padding:
            validate_range("padding", pad, 0, MAX_FIELD)
        for name, stride, dilation in zip(_AXIS_NAMES, self._stride, self._dilation, strict=True):
            validate_range(f"a {name} stride", stride, 1, MAX_FIELD)
            validate_range(f"a {name} dilation", dilation, 1, MAX_FIELD)
        for tensor in tensors:
            if tensor not in self._extents:
                raise TilingError(f"Set{tensor}Shape has not been called")
            _validate_extents(tensor, self._extents[tensor])
        for name in counts:
            validate_range(name, self._counts[name], 1, MAX_FIELD)

    def _validate_formats(self, image: str) -> None:
        for tensor, expected in (("Weight", ConvFormat.FRACTAL_Z_3D), (image, ConvFormat.NDC1HWC0)):
            actual = self._types[tensor].format
            if actual is not expected:
                raise TilingError(f"{tensor} must be {expected.name}, got {actual.name}")

    def _make_geometry(self, input_extents: Sequence[int], dtype: ConvDtype) -> ConvGeometry:
        if dtype not in DTYPE_NAMES:
            raise TilingError(f"dtype must be FLOAT16, BF16 or FLOAT32, got {dtype.name}")
        depth, height, width = map(
            ConvAxis,
            input_extents,
            self._extents["GradOutput"],
            self._extents["Weight"],
            self._stride,
            self._dilation,
            self._padding[::2],
            self._padding[1::2],
            strict=True,
        )
        cin, cout, name = self._counts["cin"], self._counts["cout"], DTYPE_NAMES[dtype]
        channels = ChannelCounts(cin, cout, groups=1, input_per_group=cin, output_per_group=cout)
        return ConvGeometry(
            self._counts["n"],
            channels,
            depth,
            height,
            width,
            get_block_elements(name),
            get_element_bytes(name),
        )

    def _warn_about_mixed_dtypes(self, tensors: Sequence[str], selected_dtype: ConvDtype) -> None:
        """Warn if element sizes differ. FLOAT16 and BF16 give the same tiling."""
        dtypes = {tensor: self._types[tensor].dtype for tensor in tensors}
        if len({_get_tiling_dtype(dtype) for dtype in dtypes.values()}) > 1:
            summary = ", ".join(f"{tensor} is {dtype.name}" for tensor, dtype in dtypes.items())
            emit_warning(
                f"{summary}, but the kernel needs a single dtype; "
                f"this tiling is for {selected_dtype.name}"
            )


def _validate_extents(tensor: str, extents: Sequence[int]) -> None:
    for name, extent in zip(_AXIS_NAMES, extents, strict=True):
        validate_range(f"{tensor}'s {name}", extent, 1, MAX_FIELD)


def _get_tiling_dtype(dtype: ConvDtype) -> ConvDtype:
    return ConvDtype.FLOAT16 if dtype is ConvDtype.BF16 else dtype


class Conv3DBpInputTilingBase(_Tiler):
    """The constructor and setters of the dgrad tiler.

    A shape setter that contradicts an earlier n, cin or cout returns False and has no effect.
    """

    _output_padding: tuple[int, ...] = (0, 0, 0)

    def SetOutputPadding(self, outputPadD: int, outputPadH: int, outputPadW: int) -> bool:
        """Set a transposed convolution's output padding along depth, height and width.

        Returns:
            False, with no effect, if `SetInputShape` was called. Otherwise True.
        """
        if "Input" in self._extents:
            return False
        self._output_padding = _validate_integers(outputPadD, outputPadH, outputPadW)
        return True

    def _store_shape(self, tensor: str, counts: dict[str, int], extents: tuple[int, ...]) -> bool:
        if any(0 < self._counts[name] != count for name, count in counts.items()):
            return False
        super()._store_shape(tensor, counts, extents)
        return True


class Conv3DBpInputTiling(Conv3DBpInputTilingBase):
    """The dgrad tiler. Without `SetInputShape`, it tiles a transposed convolution."""

    def GetTiling(self, tilingData: Conv3DBackpropInputTilingData) -> int:
        """Compute the vendor's single-core tiling.

        Args:
            tilingData: The struct to fill.

        Returns:
            0 on success. Otherwise -1, with `tilingData` unchanged and the reason in `refusal`.

        Raises:
            ProblemError: `tilingData` is not this operator's struct.
        """
        return self._fill_struct(tilingData, Conv3DBackpropInputTilingData, self._compute_fields)

    def _compute_fields(self) -> StructFields:
        self._validate_settings(("Weight", "GradOutput"), ("n", "cout", "cin"))
        self._validate_formats("GradOutput")
        dtype = self._select_operand_dtype()
        is_transposed = "Input" not in self._extents
        extents = self._compute_transposed_extents() if is_transposed else self._extents["Input"]
        _validate_extents("Input", extents)
        geometry = self._make_geometry(extents, dtype)
        if not is_transposed:
            _validate_output_extents(geometry)
        tiling = dgrad.choose_tiling(geometry, _DGRAD_BUFFERS, cores=1)
        if is_transposed and dgrad.get_transposed_init_output_flag(geometry):
            tiling = attrs.evolve(tiling, always_zero_output=True)
        self._warn_about_mixed_dtypes(("Weight", "GradOutput", "Input"), dtype)
        _warn_about_defects(geometry, tiling)
        return compute_dgrad_fields(geometry, tiling)

    def _select_operand_dtype(self) -> ConvDtype:
        """Return the weight's dtype, as the vendor does, unless the other two tensors agree."""
        weight, grad_output, result = (
            self._types[tensor].dtype for tensor in ("Weight", "GradOutput", "Input")
        )
        return (
            grad_output if _get_tiling_dtype(grad_output) is _get_tiling_dtype(result) else weight
        )

    def _compute_transposed_extents(self) -> list[int]:
        extents = []
        for axis, output_pad in enumerate(self._output_padding):
            validate_range("output padding", output_pad, 0, MAX_FIELD)
            dilated_extent = (self._extents["GradOutput"][axis] - 1) * self._stride[axis] + 1
            filter_span = (self._extents["Weight"][axis] - 1) * self._dilation[axis]
            extents.append(
                dilated_extent + filter_span + output_pad - sum(self._padding[2 * axis :][:2])
            )
        return extents


def _validate_output_extents(geometry: ConvGeometry) -> None:
    axes = (geometry.depth, geometry.height, geometry.width)
    for name, axis in zip(_AXIS_NAMES, axes, strict=True):
        window_range = axis.input + axis.pad_before + axis.pad_after - axis.effective_kernel_size
        stride_count = (
            window_range // axis.stride if window_range >= 0 else -(-window_range // axis.stride)
        )  # C truncates
        if axis.output != stride_count + 1:
            raise TilingError(
                f"GradOutput's {name} is {axis.output}, but an input of {axis.input} with padding "
                f"({axis.pad_before}, {axis.pad_after}), {axis.taps} taps, dilation "
                f"{axis.dilation} and stride {axis.stride} gives {stride_count + 1}"
            )


class Conv3dBpFilterTilingBase(_Tiler):
    """The constructor and setters of the wgrad tiler. A later call overrides an earlier one."""


class Conv3dBpFilterTiling(Conv3dBpFilterTilingBase):
    """The wgrad tiler. Like the vendor's, it does not check GradOutput's shape against Input's."""

    def GetTiling(self, tilingData: Conv3DBackpropFilterTilingData) -> int:
        """Compute the vendor's single-core tiling.

        If the vendor returns 0 for a tiling that overflows a buffer or is known to give a wrong
        gradient, this returns 0 too, and warns.

        Args:
            tilingData: The struct to fill.

        Returns:
            0 on success. Otherwise -1, with `tilingData` unchanged and the reason in `refusal`.

        Raises:
            ProblemError: `tilingData` is not this operator's struct.
        """
        return self._fill_struct(tilingData, Conv3DBackpropFilterTilingData, self._compute_fields)

    def _compute_fields(self) -> StructFields:
        self._validate_settings(("Weight", "Input", "GradOutput"), ("cout", "cin"))
        self._validate_formats("Input")
        dtype = self._types["Input"].dtype
        geometry = self._make_geometry(self._extents["Input"], dtype)
        tiling = wgrad.choose_tiling(geometry, self._buffers, cores=1)
        self._warn_about_mixed_dtypes(("Input", "GradOutput"), dtype)
        if overflows := find_wgrad_overflows(geometry, tiling, self._buffers):
            emit_warning(
                f"the vendor's library returns this tiling, but it overflows: "
                f"{'; '.join(overflows)}. cubesim.default_tiling gives one that fits"
            )
        _warn_about_defects(geometry, tiling)
        return compute_wgrad_fields(geometry, tiling, self._buffers.l1_bytes)
