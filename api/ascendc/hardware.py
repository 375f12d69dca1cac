"""Ascend C's two platform descriptions: PlatformAscendC and PlatformInfo."""

from typing import ClassVar

import attrs

from cubesim.platforms.loader import DEFAULT_PLATFORM, PlatformLike, platform
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import PlatformError, ProblemError
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.platforms.support.validators import validate_integer
from cubesim.tiling.cann.enums import (
    CoreMemType,
    NpuArch,
    ReservedSize,
    SocVersion,
    validate_member,
)
from cubesim.tiling.cann.sizing import ASCEND_910B, BufferCapacities

_RESERVED_BYTES = {
    ReservedSize.RESERVED_SIZE_8K: 8 << 10,
    ReservedSize.RESERVED_SIZE_16K: 16 << 10,
    ReservedSize.RESERVED_SIZE_32K: 32 << 10,
}


class PlatformAscendC:
    """A chip, as Ascend C's host API describes it.

    Args:
        chip: Any argument of `cubesim.platform`. It replaces the C++ tiling context.

    Attributes:
        platform: The cubesim platform.

    Raises:
        PlatformError: `chip` is invalid.
    """

    def __init__(self, chip: PlatformLike | PlatformAscendC = DEFAULT_PLATFORM) -> None:
        self.platform: Platform = (
            chip.platform if isinstance(chip, PlatformAscendC) else platform(chip)
        )
        self._reserved_ub_bytes = 0

    def __repr__(self) -> str:
        return f"PlatformAscendC({self.platform.label!r})"

    def GetSocVersion(self) -> SocVersion:
        """Return the chip's family, or RESERVED_VERSION if it is not an Ascend family."""
        return SocVersion.__members__.get(self.platform.soc_version, SocVersion.RESERVED_VERSION)

    def GetCurNpuArch(self) -> NpuArch:
        """Return the chip's core architecture, or DAV_RESV if it is not an Ascend one."""
        return NpuArch.__members__.get(f"DAV_{self.platform.npu_arch}", NpuArch.DAV_RESV)

    def GetVecRegLen(self) -> int:
        """Return the size of a vector register in bytes, or 0 if the chip has none."""
        return self.platform.vector_register_bytes

    def GetCoreMemSize(self, memType: CoreMemType) -> int:
        """Return a memory's usable bytes, which C++ returns through an output parameter.

        They exclude what CANN reserves in L1 and UB, and what `ReserveLocalMemory` reserved.

        Args:
            memType: The memory.

        Raises:
            ProblemError: `memType` is not a CoreMemType.
        """
        chip = self.platform
        return {
            CoreMemType.L0_A: chip.l0a_bytes,
            CoreMemType.L0_B: chip.l0b_bytes,
            CoreMemType.L0_C: chip.l0c_bytes,
            CoreMemType.L1: max(chip.l1_bytes - chip.l1_reserved_bytes, 0),
            CoreMemType.L2: chip.l2_bytes,
            CoreMemType.UB: max(
                chip.ub_bytes - chip.ub_reserved_bytes - self._reserved_ub_bytes, 0
            ),
            CoreMemType.HBM: chip.gm_bytes,
            CoreMemType.FB: chip.fixpipe_buffer_bytes,
            CoreMemType.BT: chip.bias_table_bytes,
        }[validate_member(CoreMemType, memType)]

    def GetCoreMemBw(self, memType: CoreMemType) -> int:
        """Return CANN's nominal bandwidth in bytes per cycle. The simulation does not use it.

        Args:
            memType: L2 or HBM. Any other memory gives 0, as in the vendor's library.

        Raises:
            ProblemError: `memType` is not a CoreMemType.
        """
        return {
            CoreMemType.L2: self.platform.nominal_l2_rate,
            CoreMemType.HBM: self.platform.nominal_gm_rate,
        }.get(validate_member(CoreMemType, memType), 0)

    def ReserveLocalMemory(self, size: ReservedSize) -> None:
        """Reduce the size of UB that `GetCoreMemSize` returns. Only the last call has an effect.

        Args:
            size: The size to reserve.

        Raises:
            ProblemError: `size` is not a ReservedSize.
        """
        self._reserved_ub_bytes = _RESERVED_BYTES[validate_member(ReservedSize, size)]

    def GetLibApiWorkSpaceSize(self) -> int:
        """Return the bytes of GM workspace that Ascend C's library needs."""
        return self.platform.library_workspace_bytes

    def GetCoreNumAic(self) -> int:
        """Return the number of cube cores."""
        return self.platform.cube_cores

    def GetCoreNumAiv(self) -> int:
        """Return the number of vector cores."""
        return self.platform.vector_cores

    def GetCoreNum(self) -> int:
        """Return the number of vector cores, which on a coupled chip is the number of cores."""
        return self.platform.vector_cores

    def GetCoreNumVector(self) -> int:
        """Return the number of vector cores outside the AI Cores, which only the 310P has."""
        return self.platform.standalone_vector_cores

    def CalcTschNumBlocks(self, sliceNum: int, aicCoreNum: int, aivCoreNum: int) -> int:
        """Return the number of blocks to launch, each a cube core with its vector cores.

        Args:
            sliceNum: The number of parts into which the data is split.
            aicCoreNum: `GetCoreNumAic()` if the kernel uses the cube, and otherwise 0.
            aivCoreNum: `GetCoreNumAiv()` if the kernel uses the vector unit, and otherwise 0.

        Returns:
            The block count. As in the vendor's library, it is 0 if each cube core has two vector
            cores and the count would exceed `aicCoreNum`.

        Raises:
            ProblemError: An argument is not a non-negative integer.
        """
        slice_count = validate_integer(sliceNum, "sliceNum", 0, ProblemError)
        cube_cores = validate_integer(aicCoreNum, "aicCoreNum", 0, ProblemError)
        vector_cores = validate_integer(aivCoreNum, "aivCoreNum", 0, ProblemError)
        if not 0 < cube_cores <= vector_cores:
            return slice_count
        vector_cores_per_block = vector_cores // cube_cores
        block_count = ceil_div(slice_count, vector_cores_per_block)
        return 0 if vector_cores_per_block == 2 and block_count > cube_cores else block_count

    def CalcTschBlockDim(self, sliceNum: int, aicCoreNum: int, aivCoreNum: int) -> int:
        """Return `CalcTschNumBlocks(sliceNum, aicCoreNum, aivCoreNum)`, by its former name."""
        return self.CalcTschNumBlocks(sliceNum, aicCoreNum, aivCoreNum)


class PlatformAscendCManager:
    """The factory of PlatformAscendC for host code that has no tiling context."""

    _instance: ClassVar[PlatformAscendC | None] = None

    @classmethod
    def GetInstance(cls, customSocVersion: PlatformLike | None = None) -> PlatformAscendC:
        """Return the process's shared PlatformAscendC.

        The vendor's library ignores a second chip name, whereas this replaces the shared instance.

        Args:
            customSocVersion: Any argument of `cubesim.platform`. None means the chip that was
                last named here, or Ascend910B1 if there is none.

        Raises:
            PlatformError: `customSocVersion` is invalid.
        """
        instance = cls._instance or PlatformAscendC()
        if (
            customSocVersion is not None
            and (chip := platform(customSocVersion)) != instance.platform
        ):
            instance = PlatformAscendC(chip)
        cls._instance = instance
        return instance


@attrs.define
class PlatformInfo:
    """One core's buffer sizes in bytes. Fill it from a `PlatformAscendC`.

    Attributes:
        socVersion: The chip family.
        l1Size: The size of L1.
        l0CSize: The size of L0C.
        ubSize: The size of UB; unused by the tilers.
        l0ASize: The size of L0A.
        l0BSize: The size of L0B.
        btSize: The size of the bias table; unused by the tilers.
        fbSize: The size of the Fixpipe buffer; unused by the tilers.
    """

    socVersion: SocVersion = SocVersion.RESERVED_VERSION
    l1Size: int = 0
    l0CSize: int = 0
    ubSize: int = 0
    l0ASize: int = 0
    l0BSize: int = 0
    btSize: int = 0
    fbSize: int = 0


def get_buffer_capacities(chip: PlatformAscendC | PlatformInfo | None) -> BufferCapacities:
    """Return the buffer capacities for a tiler's constructor argument."""
    if chip is None:
        return ASCEND_910B
    if isinstance(chip, PlatformAscendC):
        l1_bytes = chip.GetCoreMemSize(CoreMemType.L1)
        return BufferCapacities.from_platform(chip.platform)._replace(l1_bytes=l1_bytes)
    if isinstance(chip, PlatformInfo):
        names = ("l1Size", "l0ASize", "l0BSize", "l0CSize")
        return BufferCapacities(
            *(validate_integer(getattr(chip, name), name, 0, PlatformError) for name in names)
        )
    raise PlatformError(
        f"a tiler takes a PlatformAscendC, a PlatformInfo or None, got {type(chip).__name__}; "
        'write PlatformAscendC("Ascend910B1")'
    )
