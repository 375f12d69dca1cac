"""Fixpipe: write results from L0C to GM, with an optional cast."""

import math
from enum import IntEnum
from typing import NamedTuple

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, BLOCK_BYTES, FRACTAL_LINES
from cubesim.platforms.isa_limits import (
    MAX_FIXPIPE_ROWS,
    MAX_MMAD_EXTENT,
)
from cubesim.simulator.checks import races
from cubesim.simulator.checks.capabilities import require_capability, require_supported
from cubesim.simulator.checks.gm_log import log_access
from cubesim.simulator.checks.l0_dtypes import require_l0_dtype
from cubesim.simulator.checks.operands import (
    MAX_OPERAND,
    ValidationContext,
    require,
    require_address,
    require_destination,
    require_dtype,
    require_in_bounds,
    require_range,
)
from cubesim.simulator.checks.state import (
    TRACKED_L0C_FRACTALS,
    UNDEFINED,
    WRONG_ROW_PITCH,
    HazardState,
    record_fault,
)
from cubesim.simulator.instructions.copies import (
    format_atomic_mode,
    get_write_access,
    require_atomic,
)
from cubesim.simulator.instructions.l0_definedness import (
    TileExtent,
    is_tile_defined,
    require_fractals_started,
)
from cubesim.simulator.instructions.mmad import get_l0c_fractal_index
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.intrinsics import jit_as_integer
from cubesim.simulator.jit.records import Array, view_span
from cubesim.simulator.machine import (
    FIXP,
    FLOAT32,
    FLOAT_DTYPE_MASK,
    GM,
    INT32,
    L0C,
    Footprint,
    TensorContext,
    ceil_div,
    get_element_offset,
    get_tensor,
    make_strided_footprint,
    round_up,
)
from cubesim.simulator.parameters import get_instruction_id, get_parameters, is_supported
from cubesim.simulator.timing.memory import set_transfer_cost
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.moves import BlockCopy, LineNarrowing, copy_blocks, narrow_lines
from cubesim.simulator.values.storage import (
    Storage,
    get_write_target,
    must_commit_atomics,
    view_lanes,
)


@jit_as_integer
class FixpipeLayout(IntEnum):
    """The layout of a Fixpipe's result.

    Attributes:
        NZ: Strips of 16 columns, or of 32 for an 8-bit dtype.
        NZ_SPLIT: Strips of 8 columns, for float32.
        ND: Row-major.
    """

    NZ = 0
    NZ_SPLIT = 1
    ND = 2


NZ, NZ_SPLIT, ND = FixpipeLayout

_FIXPIPE, _L0C_TO_UB = map(get_instruction_id, ("Fixpipe", "DataCopy:L0C->UB"))


class Fixpipe(NamedTuple):
    """Write an m by n tile, rounded once to the destination's dtype (to nearest, ties to even).

    `src_rows` is the m of the Mmad that produced the tile. `dst_pitch` separates the strips of NZ
    and NZ_SPLIT, or the rows of ND. `atomic` combines it with GM. `src` may point at any row of the
    tile, which is L0C's alignment of 64 bytes.
    """

    dst: int
    src: int
    m: int
    n: int
    src_rows: int
    dst_pitch: int
    layout: int
    atomic: int  # an AtomicMode

    def get_pipe(self) -> int:
        return FIXP

    def validate(self, context: ValidationContext) -> None:
        require_address(context, "dst", self.dst, 1 << GM)
        validate_tile(self, context)
        require_gm_conversion(self, context)
        is_float = get_tensor(context, self.src).dtype == FLOAT32
        require_dtype(
            context, "dst without scale", self.dst, FLOAT_DTYPE_MASK if is_float else 1 << INT32
        )
        if self.atomic:
            require_atomic(context, self.dst, self.atomic)

    def track(self, hazards: HazardState) -> None:
        track_source(self, hazards)
        log_access(hazards, get_target(self, hazards), get_write_access(self.atomic))

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        target, parameters = get_target(self, chip), chip.parameters
        chip.traffic_bytes[L0C, GM] += target.blocks * target.block_bytes
        set_transfer_cost(
            chip, entry, target, get_write_access(self.atomic), parameters.fixpipe_bytes_per_cycle
        )
        read_bytes = self.m * round_up(self.n, FRACTAL_LINES) * ACCUMULATOR_BYTES
        read_cycles = math.ceil(read_bytes / parameters.l0c_bytes_per_cycle)
        entry.cycles = max(entry.cycles, read_cycles)
        if (entry.start_byte | (target.pitch_bytes if target.blocks > 1 else 0)) % BLOCK_BYTES:
            entry.cycles += int(target.blocks * parameters.unaligned_fixpipe_row_cycles)
        if parameters.results_through_ub:
            entry.first_result_cycles = read_cycles

    def execute(self, storage: Storage) -> None:
        target, tensor = get_target(self, storage), get_tensor(storage, self.dst)
        if not self.atomic and must_commit_atomics(storage, target):
            return
        output_buffer, pitch = get_write_target(storage, target, self.atomic, tensor.dtype)
        lanes = view_lanes(storage, self.src)
        scratch = view_span(storage.thread_scratch.scratch_bytes)
        saturates = get_parameters(storage).saturates_on_overflow
        line_bytes = FRACTAL_LINES * tensor.element_bytes
        for strip in range(ceil_div(self.n, FRACTAL_LINES)):
            src_lane = strip * round_up(self.src_rows, FRACTAL_LINES) * FRACTAL_LINES
            columns = min(self.n - strip * FRACTAL_LINES, FRACTAL_LINES)
            if self.layout != NZ_SPLIT and columns == FRACTAL_LINES:
                dst_byte = strip * (pitch if self.layout == NZ else line_bytes)
                dst_pitch = line_bytes if self.layout == NZ else pitch
                lines = LineNarrowing(
                    dst_byte, dst_pitch, src_lane, self.m, tensor.dtype, saturates
                )
                narrow_lines(output_buffer, lanes, lines)
                continue
            # Convert full lines into the scratch buffer, then copy the required columns.
            narrow_lines(
                scratch,
                lanes,
                LineNarrowing(0, line_bytes, src_lane, self.m, tensor.dtype, saturates),
            )
            copy_strip(self, storage, output_buffer, pitch, strip)

    def disassemble(self) -> tuple[str, dict[str, object]]:
        """Return the mnemonic and the operands."""
        return "Fixpipe", self._asdict() | {"atomic": format_atomic_mode(self.atomic)}


@jitable
def validate_tile(fixpipe: Fixpipe, context: ValidationContext) -> None:
    """Check the operands that every kind of Fixpipe shares."""
    require_address(context, "src", fixpipe.src, 1 << L0C)
    require_dtype(context, "src", fixpipe.src, 1 << FLOAT32 | 1 << INT32)
    is_layout = fixpipe.layout == NZ or fixpipe.layout == NZ_SPLIT or fixpipe.layout == ND
    require(context, is_layout, "layout must be NZ, NZ_SPLIT or ND, got {}", fixpipe.layout)
    if fixpipe.layout == NZ_SPLIT:
        require_dtype(context, "dst with layout NZ_SPLIT", fixpipe.dst, 1 << FLOAT32)
    require_range(context, "m", fixpipe.m, 1, MAX_FIXPIPE_ROWS)
    require_range(context, "src_rows", fixpipe.src_rows, fixpipe.m, MAX_FIXPIPE_ROWS)
    require_range(context, "n", fixpipe.n, 1, MAX_MMAD_EXTENT)
    require_range(context, "dst_pitch", fixpipe.dst_pitch, 0, MAX_OPERAND)
    target = get_target(fixpipe, context)
    if fixpipe.layout != ND:
        message = "n must be a multiple of 16 for NZ, or of 8 for NZ_SPLIT, got {}"
        require(
            context, fixpipe.n % _count_strip_columns(fixpipe, context) == 0, message, fixpipe.n
        )
        message = "dst_pitch must be a multiple of 32 bytes for NZ and NZ_SPLIT, got {} bytes"
        require(context, target.pitch_bytes % BLOCK_BYTES == 0, message, target.pitch_bytes)
        message = "dst must be on a 32-byte boundary for NZ and NZ_SPLIT, got byte {}"
        require(context, target.start_byte % BLOCK_BYTES == 0, message, target.start_byte)
    require_in_bounds(context, _get_source(fixpipe, context))
    require_destination(context, target)


@jitable
def require_gm_conversion(fixpipe: Fixpipe, context: ValidationContext) -> None:
    """Require that the chip can write this pair of dtypes to GM, in blocks of this size."""
    src_dtype, dst_dtype = (
        get_tensor(context, fixpipe.src).dtype,
        get_tensor(context, fixpipe.dst).dtype,
    )
    is_through_ub = not is_supported(get_parameters(context), _FIXPIPE, FLOAT32, FLOAT32)
    require_supported(context, _L0C_TO_UB if is_through_ub else _FIXPIPE, src_dtype, dst_dtype)
    if is_through_ub:
        require_capability(
            context,
            get_target(fixpipe, context).block_bytes % BLOCK_BYTES == 0,
            "has no Fixpipe, and writes results through UB in whole 32-byte blocks; pad n and dst",
        )


@jitable
def track_source(fixpipe: Fixpipe, hazards: HazardState) -> None:
    """Record the read of L0C, and check its row pitch and its definedness."""
    source = _get_source(fixpipe, hazards)
    races.record_read(hazards, source)
    require_l0_dtype(hazards, fixpipe.src, source)
    index = get_l0c_fractal_index(hazards, source)
    if source.blocks > 1 and index < TRACKED_L0C_FRACTALS:
        producer = hazards.accumulator_fractals[index]
        if producer.pitch_rows and producer.pitch_rows != round_up(fixpipe.src_rows, FRACTAL_LINES):
            record_fault(hazards, WRONG_ROW_PITCH, source.tensor, producer.instruction)
    rows = _get_first_line(fixpipe) + fixpipe.m
    if not is_tile_defined(hazards, source, TileExtent(rows, fixpipe.n, FRACTAL_LINES, False)):
        if hazards.has_persistent_buffers:  # a fractal may carry its undefined padding
            require_fractals_started(hazards, source)
        else:
            record_fault(hazards, UNDEFINED, source.tensor, 0)


@jitable
def copy_strip(
    fixpipe: Fixpipe, storage: Storage, output_buffer: Array, pitch_bytes: int, strip: int
) -> None:
    """Copy source strip `strip`, which the scratch buffer holds converted, to its destination."""
    element_bytes, first_column = (
        get_tensor(storage, fixpipe.dst).element_bytes,
        strip * FRACTAL_LINES,
    )
    column_count, is_nd = min(fixpipe.n - first_column, FRACTAL_LINES), fixpipe.layout == ND
    strip_columns = fixpipe.n if is_nd else _count_strip_columns(fixpipe, storage)
    for column in range(0, column_count, strip_columns):
        dst_strip, dst_column = divmod(first_column + column, strip_columns)
        block_copy = BlockCopy(
            dst_byte=dst_strip * pitch_bytes + dst_column * element_bytes,
            dst_pitch=pitch_bytes if is_nd else strip_columns * element_bytes,
            src_byte=column * element_bytes,
            src_pitch=FRACTAL_LINES * element_bytes,
            block_count=fixpipe.m,
            block_bytes=min(column_count, strip_columns) * element_bytes,
        )
        copy_blocks(output_buffer, view_span(storage.thread_scratch.scratch_bytes), block_copy)


@jitable
def _count_strip_columns(fixpipe: Fixpipe, context: TensorContext) -> int:
    """Return the width of a destination strip. Pairs of 8-bit strips are merged."""
    if get_tensor(context, fixpipe.dst).element_bytes == 1 and fixpipe.n != FRACTAL_LINES:
        return 2 * FRACTAL_LINES
    return FRACTAL_LINES // 2 if fixpipe.layout == NZ_SPLIT else FRACTAL_LINES


@jitable
def _get_first_line(fixpipe: Fixpipe) -> int:
    """Return the index of the first source row within its fractal."""
    return get_element_offset(fixpipe.src) // FRACTAL_LINES % FRACTAL_LINES


@jitable
def _get_source(fixpipe: Fixpipe, context: TensorContext) -> Footprint:
    """Return the footprint of the fractals that contain the source rows."""
    line = _get_first_line(fixpipe)
    start = fixpipe.src - line * FRACTAL_LINES
    strip = round_up(line + fixpipe.m, FRACTAL_LINES) * FRACTAL_LINES
    pitch = round_up(fixpipe.src_rows, FRACTAL_LINES) * FRACTAL_LINES
    return make_strided_footprint(context, start, strip, ceil_div(fixpipe.n, FRACTAL_LINES), pitch)


@jitable
def get_target(fixpipe: Fixpipe, context: TensorContext) -> Footprint:
    if fixpipe.layout == ND:
        return make_strided_footprint(context, fixpipe.dst, fixpipe.n, fixpipe.m, fixpipe.dst_pitch)
    columns = _count_strip_columns(fixpipe, context)
    return make_strided_footprint(
        context, fixpipe.dst, fixpipe.m * columns, fixpipe.n // columns, fixpipe.dst_pitch
    )
