"""The vendor's tiling structs, with the same field names and binary layout."""

import ctypes
from collections.abc import Mapping
from ctypes import c_int32, c_uint32, c_uint64
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, cast

from cubesim.platforms.support.errors import TilingError, suggest_fix

_RANGES: dict[type, range] = {
    c_int32: range(-(2**31), 2**31),
    c_uint32: range(2**32),
    c_uint64: range(2**64),
}

# The API's structs have no field for a core count, so `to_struct` stores it in a spare 32-bit word.
# The tag in the upper half distinguishes it from uninitialized memory in a dump.
_CORE_COUNT_TAG = 0x4353
_WGRAD_PADDING = slice(4, 8)  # the alignment gap between `params` and `dwTiling`


def encode_core_count(core_count: int) -> int:
    """Return the `reserved` word. It is 0 for one core, as `GetTiling` leaves it."""
    return _CORE_COUNT_TAG << 16 | core_count if core_count > 1 else 0


def decode_core_count(reserved: int) -> int:
    """Return the core count in a `reserved` word, or 1 if the word has no tag."""
    tag, core_count = divmod(reserved, 1 << 16)
    return max(core_count, 1) if tag == _CORE_COUNT_TAG else 1


def _validate_range(name: str, value: object, c_type: type) -> int:
    valid_range = _RANGES[c_type]
    if not isinstance(value, Integral) or int(value) not in valid_range:
        raise TilingError(
            f"{name} must be an integer in [{valid_range[0]}, {valid_range[-1]}], got {value!r}"
        )
    return int(value)


class Struct(ctypes.LittleEndianStructure):
    """A zero-initialized C struct. Assigning an out-of-range value raises TilingError."""

    _field_types: ClassVar[dict[str, type]]

    def __init_subclass__(cls) -> None:
        cls._field_types = {field[0]: field[1] for field in cls._fields_}

    @classmethod
    def _get_layouts(cls) -> tuple[type[Struct], ...]:
        """Return the layouts that a dump of this struct can have, starting with this class."""
        return (cls,)

    @classmethod
    def from_bytes(cls, raw: bytes | bytearray | memoryview) -> Self:
        """Parse a binary dump.

        Args:
            raw: The dump. Its length selects the API's layout or the full operator's.

        Returns:
            A struct of this class, or of its V2 counterpart for the full operator's layout.

        Raises:
            TilingError: `raw` is not bytes, or its length matches neither layout.
        """
        try:
            content = memoryview(raw).tobytes()
        except TypeError:
            raise TilingError(f"raw must be bytes, got {type(raw).__name__}") from None
        by_size = {ctypes.sizeof(layout): layout for layout in cls._get_layouts()}
        if len(content) not in by_size:
            raise TilingError(
                f"a {cls.__name__} has {' or '.join(map(str, by_size))} bytes, got {len(content):,}"
            )
        return cast("Self", by_size[len(content)].from_buffer_copy(content))

    @classmethod
    def from_dict(cls, fields: Mapping[str, object]) -> Self:
        """Build a struct from a dict; the inverse of `to_dict`.

        Args:
            fields: The values by field name, in either layout. Omitted fields are 0.

        Returns:
            A struct of this class, or of its V2 counterpart for the full operator's layout.

        Raises:
            TilingError: A name is unknown or a value is out of range.
        """
        if not isinstance(fields, Mapping):
            raise TilingError(f"a {cls.__name__} must be built from a dict, got {fields!r}")
        data = min(cls._get_layouts(), key=lambda layout: layout._count_unknown_fields(fields))()
        for name, value in fields.items():
            data.__setattr__(name, value)
        return cast("Self", data)

    @classmethod
    def _count_unknown_fields(cls, fields: Mapping[str, object]) -> int:
        unknown_count = len(fields.keys() - cls._field_types.keys())
        for name, c_type in cls._field_types.items():
            if issubclass(c_type, Struct) and isinstance(nested := fields.get(name), Mapping):
                unknown_count += c_type._count_unknown_fields(nested)
        return unknown_count

    def to_bytes(self) -> bytes:
        """Return the struct's little-endian bytes."""
        return bytes(self)

    def to_dict(self) -> dict[str, object]:
        """Return the fields by name, with nested structs as nested dicts."""
        values = {name: getattr(self, name) for name in self._field_types}
        return {
            name: value.to_dict() if isinstance(value, Struct) else value
            for name, value in values.items()
        }

    def __setattr__(self, name: str, value: object) -> None:
        c_type = self._field_types.get(name)
        if c_type is None:
            raise TilingError(self._format_unknown_field(name))
        if not issubclass(c_type, Struct):
            _validate_range(name, value, c_type)
        elif not isinstance(value, c_type):
            value = c_type.from_dict(cast("Mapping[str, object]", value))
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        """Provide the host API's accessors `get_x()` and `set_x(value)` for each field `x`."""
        accessor, _, field = name.partition("_")
        if accessor in ("get", "set") and field in self._field_types:
            return partial(getattr if accessor == "get" else setattr, self, field)
        raise AttributeError(self._format_unknown_field(name))

    def _format_unknown_field(self, name: str) -> str:
        return (
            f"{type(self).__name__} has no field {name!r}; {suggest_fix(name, self._field_types)}"
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.to_dict() == self.to_dict()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._field_types)
        return f"{type(self).__name__}({fields})"


def _declare_fields[T](c_type: type[T], names: str) -> tuple[tuple[str, type[T]], ...]:
    return tuple((name, c_type) for name in names.split())


_EXTENTS = _declare_fields(c_uint32, "dout ho wo di hi wi dk hk wk group strideD strideH strideW")
_PADS = _declare_fields(c_uint32, "padFront padBack padUp padDown padLeft padRight")
_DILATIONS = _declare_fields(c_uint32, "dilationD dilationH dilationW")
_BUFFER_COUNTS = _declare_fields(c_uint32, "al0Pbuffer bl0Pbuffer cl0Pbuffer al1Pbuffer bl1Pbuffer")


class TConv3DBackpropInputTiling(Struct):
    """The shapes and tiling parameters of dgrad."""

    _fields_ = (
        *_declare_fields(c_uint32, "batch cin cout cout1 cin1 cout1G cin1G c0 c0Bits"),
        *_EXTENTS,
        *_PADS,
        *_declare_fields(c_uint32, "backpropPadTail backpropPadUp backpropPadDown"),
        *_declare_fields(c_uint32, "backpropPadLeft backpropPadRight"),
        *_DILATIONS,
        *_BUFFER_COUNTS,
        *_declare_fields(c_uint32, "singleCoreGroup singleCoreCout singleCoreCout1 singleCoreCin1"),
        *_declare_fields(
            c_uint32, "singleCoreDin singleCoreHo baseM baseK baseN baseD baseBatch baseGroup"
        ),
        *_declare_fields(c_uint32, "stepM stepN stepKa stepKb stepBatch stepGroup iterateOrder"),
        *_declare_fields(c_int32, "hf32Flag initOutputFlag reserved"),
        *_declare_fields(c_uint64, "singleCoreBatch singleCoreM singleCoreCin"),
    )


class Conv3DBackpropInputTilingData(Struct):
    """The 280-byte struct that `Conv3DBpInputTiling.GetTiling` fills."""

    _fields_ = (("conv3DDxTiling", TConv3DBackpropInputTiling),)

    @classmethod
    def _get_layouts(cls) -> tuple[type[Struct], ...]:
        return cls, Conv3DBackpropInputV2TilingData


class Conv3DBackpropInputV2Params(Struct):
    """The full dgrad operator's core count along each axis."""

    _fields_ = (
        *_declare_fields(c_uint32, "batchDim groupDim mDim kDim nDim dDim"),
        ("coreNum", c_uint64),
    )


class Conv3DBackpropInputV2TilingData(Struct):
    """The 312-byte dump of the full dgrad and transposed convolution operators."""

    _fields_ = (
        ("params", Conv3DBackpropInputV2Params),
        ("conv3DDxTiling", TConv3DBackpropInputTiling),
    )


class TConv3DBpFilterTiling(Struct):
    """The shapes and tiling parameters of wgrad."""

    _fields_ = (
        *_declare_fields(c_uint32, "batch cin cout cin1G cout1G"),
        *_EXTENTS,
        *_PADS,
        *_DILATIONS,
        ("channelSize", c_uint32),
        *_BUFFER_COUNTS,
        *_declare_fields(
            c_uint32, "baseM baseK baseN m0 k0 n0 stepM stepN stepKa stepKb iterateOrder"
        ),
        *_declare_fields(c_uint32, "bl1Bound hf32Flag singleCoreDk singleCoreGroup singleCoreCout"),
        ("singleCoreHo", c_uint32),
        *_declare_fields(c_uint64, "singleCoreBatch singleCoreCin"),
    )


class Conv3DBpFilterParams(Struct):
    """The L1 size for which a wgrad tiling was computed."""

    _fields_ = (("totalL1Size", c_uint32),)


class TConv3DBpFilterBasicBlockTiling(Struct):
    """The M, N and K extents of one wgrad task."""

    _fields_ = _declare_fields(c_uint32, "singleCoreM singleCoreN singleCoreK")


class Conv3DBackpropFilterTilingData(Struct):
    """The 240-byte struct that `Conv3dBpFilterTiling.GetTiling` fills."""

    _fields_ = (
        ("params", Conv3DBpFilterParams),
        ("dwTiling", TConv3DBpFilterTiling),
        ("basicBlockTiling", TConv3DBpFilterBasicBlockTiling),
    )

    @classmethod
    def _get_layouts(cls) -> tuple[type[Struct], ...]:
        return cls, Conv3DBackpropFilterV2TilingData

    @property
    def reserved(self) -> int:
        """The padding word after `params`, which holds the encoded core count."""
        return int.from_bytes(self.to_bytes()[_WGRAD_PADDING], "little")

    def to_dict(self) -> dict[str, object]:
        """Return the fields by name, and "reserved" if it records a core count."""
        has_core_count = decode_core_count(self.reserved) > 1
        return super().to_dict() | ({"reserved": self.reserved} if has_core_count else {})

    def __setattr__(self, name: str, value: object) -> None:
        if name != "reserved":
            return super().__setattr__(name, value)
        word = _validate_range(name, value, c_uint32)
        memoryview(self).cast("B")[_WGRAD_PADDING] = word.to_bytes(4, "little")
        return None


class Conv3DBackpropFilterV2Params(Struct):
    """The full wgrad operator's core count along each axis, and the L1 size."""

    _fields_ = (
        ("batchDim", c_uint64),
        *_declare_fields(c_uint32, "groupDim mDim kDim nDim dkDim totalL1Size"),
    )


class Conv3DBackpropFilterV2BasicBlockTiling(Struct):
    """The full wgrad operator's task extents and their assignment to cores."""

    _fields_ = (
        *_declare_fields(c_uint32, "coreBindOrder usedCoreNum singleCoreM singleCoreN"),
        ("singleCoreK", c_uint64),
        *_declare_fields(c_uint32, "streamKType coreStreamK"),
    )


class Conv3DBackpropFilterV2TilingData(Struct):
    """The 280-byte dump of the full wgrad operator."""

    _fields_ = (
        ("params", Conv3DBackpropFilterV2Params),
        ("dwTiling", TConv3DBpFilterTiling),
        ("basicBlockTiling", Conv3DBackpropFilterV2BasicBlockTiling),
    )
