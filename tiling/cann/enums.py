"""The enums of Ascend C's host API."""

from enum import IntEnum

from cubesim.platforms.support.errors import ProblemError


class ConvDtype(IntEnum):
    """A tensor's element type."""

    FLOAT16 = 0
    FLOAT32 = 1
    BF16 = 2
    INT4 = 3
    INT8 = 4
    UINT8 = 5
    INT32 = 6
    INT64 = 7
    UINT64 = 8


class ConvFormat(IntEnum):
    """A tensor's layout."""

    ND = 0
    NCHW = 1
    NHWC = 2
    HWCN = 3
    DHWNC = 4
    DHWCN = 5
    NDHWC = 6
    NCDHW = 7
    NC1HWC0 = 8
    NDC1HWC0 = 9
    FRACTAL_Z_3D = 10


class TPosition(IntEnum):
    """A tensor's logical memory position. The tilers validate it and do not use it."""

    GM = 0
    A1 = 1
    A2 = 2
    B1 = 3
    B2 = 4
    C1 = 5
    C2 = 6
    CO1 = 7
    CO2 = 8
    VECIN = 9
    VECOUT = 10
    VECCALC = 11


class SocVersion(IntEnum):
    """A chip family. ASCEND910B includes the 910_93 chips."""

    ASCEND910 = 0
    ASCEND910B = 1
    ASCEND310P = 2
    ASCEND310B = 3
    ASCEND950 = 4
    ASCEND350 = 23
    RESERVED_VERSION = 99999


class CoreMemType(IntEnum):
    """A memory. FB is the Fixpipe buffer, BT the bias table."""

    L0_A = 0
    L0_B = 1
    L0_C = 2
    L1 = 3
    L2 = 4
    UB = 5
    HBM = 6
    FB = 7
    BT = 8


class NpuArch(IntEnum):
    """A core architecture. DAV_RESV means that there is none."""

    DAV_1001 = 1001
    DAV_2002 = 2002
    DAV_2201 = 2201
    DAV_3002 = 3002
    DAV_3510 = 3510
    DAV_RESV = 0xFFFF


class ReservedSize(IntEnum):
    """A size of UB that `ReserveLocalMemory` sets aside."""

    RESERVED_SIZE_8K = 0
    RESERVED_SIZE_16K = 1
    RESERVED_SIZE_32K = 2


DTYPE_NAMES = {
    ConvDtype.FLOAT16: "float16",
    ConvDtype.BF16: "bfloat16",
    ConvDtype.FLOAT32: "float32",
}


def validate_member[Member: IntEnum](enum_type: type[Member], value: object) -> Member:
    """Return the member with `value`. As in C++, a member of another enum is rejected."""
    if type(value) in (enum_type, int) and value in list(enum_type):
        return enum_type(value)  # type: ignore[arg-type]
    example = f"{enum_type.__name__}.{next(iter(enum_type)).name}"
    raise ProblemError(f"{value!r} is not a member of {enum_type.__name__}, such as {example}")
