"""Nd2Nz: copy a row-major matrix in GM to fractals in L1."""

import math
from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.isa_limits import (
    MAX_ND2NZ_PITCH,
    MAX_ND2NZ_ROWS,
)
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_supported
from cubesim.simulator.checks.definedness import mark_defined, mark_range
from cubesim.simulator.checks.gm_log import log_access
from cubesim.simulator.checks.operands import (
    ValidationContext,
    require,
    require_address,
    require_destination,
    require_in_bounds,
    require_range,
    require_same_dtype,
)
from cubesim.simulator.checks.state import READ, HazardState
from cubesim.simulator.checks.undefined_reads import (
    ByteRange,
    find_overlapping_blocks,
    get_block_overlap,
)
from cubesim.simulator.instructions.copies import get_l2_flag, require_l2_hint
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import (
    GM,
    L1,
    MTE2,
    Footprint,
    TensorContext,
    count_blocks,
    get_c0,
    get_tensor,
    make_strided_footprint,
)
from cubesim.simulator.parameters import get_instruction_id
from cubesim.simulator.timing.memory import set_transfer_cost
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.moves import BlockCopy, copy_blocks
from cubesim.simulator.values.storage import Storage, must_commit_atomics, view_bytes

_ND2NZ = get_instruction_id("Nd2Nz")


class Nd2Nz(NamedTuple):
    """Copy a block of a row-major matrix to L1, as [strip of c0 columns][dst_rows][c0].

    Each row's last 32-byte block is padded with zeros. Rows from `rows` to `dst_rows` are not
    written.
    """

    dst: int
    src: int
    rows: int
    columns: int
    src_pitch: int
    dst_rows: int
    bypasses_l2: bool

    def get_pipe(self) -> int:
        return MTE2

    def validate(self, context: ValidationContext) -> None:
        _validate_source(self, context)
        require_range(context, "dst_rows", self.dst_rows, self.rows, MAX_ND2NZ_ROWS)
        require_destination(context, _get_target(self, context, 0, self.rows))

    def track(self, hazards: HazardState) -> None:
        target = _get_target(self, hazards, 0, self.rows)
        log_access(hazards, _get_source(self, hazards), READ)
        is_disjoint = self.rows < self.dst_rows and races.is_interleaved_write(hazards, target)
        races.record_write(hazards, target, is_disjoint)
        mark_defined(hazards, target)

    def mark_undefined(self, hazards: HazardState, gm_range: ByteRange) -> None:
        _mark_undefined(self, hazards, gm_range, 1)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _set_cost(self, chip, entry)

    def execute(self, storage: Storage) -> None:
        _execute(self, storage, 1)


class StridedNd2Nz(NamedTuple):
    """An Nd2Nz whose rows are `dst_row_stride` blocks apart, so that strips may interleave."""

    dst: int
    src: int
    rows: int
    columns: int
    src_pitch: int
    dst_rows: int
    bypasses_l2: bool
    dst_row_stride: int

    def get_pipe(self) -> int:
        return MTE2

    def validate(self, context: ValidationContext) -> None:
        _validate_source(self, context)
        require_range(context, "dst_rows", self.dst_rows, 1, MAX_ND2NZ_ROWS)
        require_range(context, "dst_row_stride", self.dst_row_stride, 1, MAX_ND2NZ_ROWS)
        first_row = _get_target(self, context, 0, 1)
        require_destination(context, first_row)
        last_row = _get_target(self, context, (self.rows - 1) * self.dst_row_stride, 1)
        require_destination(context, last_row)
        # The first collision is at the least common multiple of the two strides.
        divisor = max(math.gcd(self.dst_rows, self.dst_row_stride), 1)
        row, strip = self.dst_rows // divisor, self.dst_row_stride // divisor
        message = "dst_rows and dst_row_stride make row {} overlap a later strip of row 0"
        require(context, row >= self.rows or strip >= first_row.blocks, message, row)

    def track(self, hazards: HazardState) -> None:
        log_access(hazards, _get_source(self, hazards), READ)
        for row in range(self.rows):
            target = _get_target(self, hazards, row * self.dst_row_stride, 1)
            races.record_write(hazards, target, False)
            mark_defined(hazards, target)

    def mark_undefined(self, hazards: HazardState, gm_range: ByteRange) -> None:
        _mark_undefined(self, hazards, gm_range, self.dst_row_stride)

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        _set_cost(self, chip, entry)

    def execute(self, storage: Storage) -> None:
        _execute(self, storage, self.dst_row_stride)


type _Copy = Nd2Nz | StridedNd2Nz


@jitable
def _get_source(copy: _Copy, context: TensorContext) -> Footprint:
    return make_strided_footprint(context, copy.src, copy.columns, copy.rows, copy.src_pitch)


@jitable
def _get_target(copy: _Copy, context: TensorContext, first_block: int, blocks: int) -> Footprint:
    """Return the footprint of `blocks` consecutive 32-byte blocks in every strip."""
    tensor = get_tensor(context, copy.dst)
    c0, strips = get_c0(tensor), count_blocks(tensor, copy.columns)
    start = copy.dst + first_block * c0
    return make_strided_footprint(context, start, blocks * c0, strips, copy.dst_rows * c0)


@jitable
def _validate_source(copy: _Copy, context: ValidationContext) -> None:
    require_address(context, "dst", copy.dst, 1 << L1)
    require_address(context, "src", copy.src, 1 << GM)
    require_same_dtype(context, "dst", copy.dst, copy.src)
    dtype = get_tensor(context, copy.src).dtype
    require_supported(context, _ND2NZ, dtype, dtype)
    require_range(context, "rows", copy.rows, 1, MAX_ND2NZ_ROWS)
    require_range(context, "columns", copy.columns, 1, MAX_ND2NZ_PITCH)
    name = "src_pitch (copy a wider matrix one row at a time)"
    require_range(context, name, copy.src_pitch, 1, MAX_ND2NZ_PITCH)
    require_in_bounds(context, _get_source(copy, context))
    if copy.bypasses_l2:
        require_l2_hint(context, copy.src)


@jitable
def _mark_undefined(
    copy: _Copy, hazards: HazardState, gm_range: ByteRange, row_stride: int
) -> None:
    source = _get_source(copy, hazards)
    for row in range(*find_overlapping_blocks(source, gm_range)):
        start, end = get_block_overlap(source, row, gm_range)
        target = _get_target(copy, hazards, row * row_stride, 1)
        for strip in range(start // BLOCK_BYTES, (end - 1) // BLOCK_BYTES + 1):
            start_byte = target.start_byte + strip * target.pitch_bytes
            mark_range(hazards, target.tensor, start_byte, start_byte + BLOCK_BYTES, 0)


@jitable
def _set_cost(copy: _Copy, chip: ChipState, entry: QueueEntry) -> None:
    source = _get_source(copy, chip)
    chip.traffic_bytes[GM, L1] += source.blocks * source.block_bytes
    rate = chip.parameters.nd2nz_bytes_per_cycle
    if (source.start_byte | (source.pitch_bytes if copy.rows > 1 else 0)) % BLOCK_BYTES:
        rate = min(rate, chip.parameters.unaligned_nd2nz_bytes_per_cycle)
    set_transfer_cost(chip, entry, source, READ | get_l2_flag(copy.bypasses_l2), rate)
    cycles = entry.requested_bytes / rate + copy.rows * chip.parameters.nd2nz_row_cycles
    entry.cycles = max(entry.cycles, math.ceil(cycles))


@jitable
def _execute(copy: _Copy, storage: Storage, row_stride: int) -> None:
    source, target = _get_source(copy, storage), _get_target(copy, storage, 0, 1)
    if must_commit_atomics(storage, source):
        return
    matrix, strips = view_bytes(storage, source), view_bytes(storage, target)
    full_blocks, tail_bytes = divmod(source.block_bytes, BLOCK_BYTES)
    row_pitch_bytes = row_stride * BLOCK_BYTES
    for row in range(copy.rows):
        row_copy = BlockCopy(
            dst_byte=row * row_pitch_bytes,
            dst_pitch=target.pitch_bytes,
            src_byte=row * source.pitch_bytes,
            src_pitch=BLOCK_BYTES,
            block_count=full_blocks,
            block_bytes=BLOCK_BYTES,
        )
        copy_blocks(strips, matrix, row_copy)
    if tail_bytes:
        last_strip = strips[full_blocks * target.pitch_bytes :]
        for row in range(copy.rows):
            block = last_strip[row * row_pitch_bytes :]
            for byte in range(BLOCK_BYTES):
                block[byte] = 0
        tail_copy = BlockCopy(
            dst_byte=0,
            dst_pitch=row_pitch_bytes,
            src_byte=full_blocks * BLOCK_BYTES,
            src_pitch=source.pitch_bytes,
            block_count=copy.rows,
            block_bytes=tail_bytes,
        )
        copy_blocks(last_strip, matrix, tail_copy)
