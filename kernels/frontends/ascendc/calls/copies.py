"""Call records for copies between memories. Lengths and pitches count elements."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Source
from cubesim.simulator.instructions.channel_fixpipe import ScaleCopy
from cubesim.simulator.instructions.fill import FillValue
from cubesim.simulator.instructions.padded_copy import DataCopyPad
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.copy_calls import copy_nd2nz_batch, data_copy
from cubesim.simulator.program.cube_calls import copy_bias


class Blocks(NamedTuple):
    """Equal blocks at a fixed pitch in each operand."""

    block_elements: int
    block_count: int
    src_pitch: int
    dst_pitch: int


class CopyBlocks(NamedTuple):
    """Copy between GM and L1 or UB, or within UB."""

    dst: Destination
    src: Source
    blocks: Blocks
    atomic: int  # an AtomicMode
    bypasses_l2: bool

    def emit(self, builder: Builder) -> None:
        options = self.atomic, False, self.bypasses_l2
        data_copy(builder, self.dst, self.src, *self.blocks[:], *options)  # type: ignore[arg-type]


class CopyBias(NamedTuple):
    """Copy from L1 to the bias table."""

    dst: Destination
    src: Source
    blocks: Blocks

    def emit(self, builder: Builder) -> None:
        copy_bias(builder, self.dst, self.src, *self.blocks[:])


class CopyScales(NamedTuple):
    """Copy from L1 to the Fixpipe buffer."""

    dst: Destination
    src: Source
    blocks: Blocks

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, ScaleCopy(self.dst, self.src, *self.blocks[:]))


class CopyPadded(NamedTuple):
    """Copy blocks of any length between GM and UB."""

    dst: Destination
    src: Source
    block_elements: int
    block_count: int
    src_gap_bytes: int
    dst_gap_bytes: int
    left_padding: int
    right_padding: int
    has_pad_value: bool
    pad_bits: int  # as from `encode_scalar`
    atomic: int
    bypasses_l2: bool

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, DataCopyPad(*self[:-2], False, self.atomic, self.bypasses_l2))


class CopyNd2Nz(NamedTuple):
    """Copy row-major matrices from GM to fractals in L1."""

    dst: Destination
    src: Source
    rows: int
    columns: int
    src_pitch: int
    dst_rows: int
    dst_row_stride: int
    matrix_count: int
    src_matrix_pitch: int
    dst_matrix_pitch: int
    bypasses_l2: bool

    def emit(self, builder: Builder) -> None:
        copy_nd2nz_batch(builder, *self[:])


class FillBlocks(NamedTuple):
    """Write one value to L1, L0A or L0B."""

    dst: Destination
    value_bits: int  # as from `encode_scalar`
    block_elements: int
    block_count: int
    dst_pitch: int

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, FillValue(*self[:]))


CALLS = (CopyBlocks, CopyBias, CopyScales, CopyPadded, CopyNd2Nz, FillBlocks)
